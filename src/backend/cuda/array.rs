//! Arrays in device memory.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY;
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DriverError};

use super::records::Pointer;
use crate::backend::CudaError;

/// A zero-initialized array of `T`. Offsets count elements of `T`, but values are copied as any
/// [`Pod`] type, because the storage type is chosen at run time.
pub(super) struct DeviceArray<T> {
    pub bytes: CudaSlice<u8>,
    element: PhantomData<T>,
}

impl<T> DeviceArray<T> {
    pub fn new(stream: &Arc<CudaStream>, length: usize) -> Result<Self, CudaError> {
        // The driver rejects an empty allocation.
        let required_bytes = (length * size_of::<T>()).max(1);
        match stream.alloc_zeros(required_bytes) {
            Err(DriverError(CUDA_ERROR_OUT_OF_MEMORY)) => Err(CudaError::OutOfMemory {
                required_bytes,
                free_bytes: stream.context().mem_get_info()?.0,
            }),
            result => Ok(Self {
                bytes: result?,
                element: PhantomData,
            }),
        }
    }

    /// Returns the address of element `offset`, as a pointer to `U`.
    pub fn get_pointer<U>(&self, offset: usize) -> Pointer<U> {
        let (address, _guard) = self.bytes.device_ptr(self.bytes.stream());
        (address + (offset * size_of::<T>()) as u64).into()
    }

    /// Copies `values` to the device, and synchronizes the array's stream.
    pub fn write_values<U: Pod>(&mut self, offset: usize, values: &[U]) -> Result<(), CudaError> {
        let stream = self.bytes.stream().clone();
        if !values.is_empty() {
            let mut destination = self.bytes.slice_mut(offset * size_of::<T>()..);
            stream.memcpy_htod(bytemuck::cast_slice::<_, u8>(values), &mut destination)?;
        }
        Ok(stream.synchronize()?)
    }

    /// Copies `count` values to the host, and synchronizes the array's stream.
    pub fn read_values<U: Pod>(&self, offset: usize, count: usize) -> Result<Vec<U>, CudaError> {
        let (stream, start) = (self.bytes.stream(), offset * size_of::<T>());
        let mut values = vec![U::zeroed(); count];
        if count > 0 {
            let source = self.bytes.slice(start..start + count * size_of::<U>());
            stream.memcpy_dtoh(&source, bytemuck::cast_slice_mut::<_, u8>(&mut values))?;
        }
        stream.synchronize()?;
        Ok(values)
    }
}
