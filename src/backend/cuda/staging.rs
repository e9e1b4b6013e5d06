//! Pinned host memory, and its asynchronous copies to the device.

use std::sync::Arc;

use cudarc::driver::{CudaEvent, CudaStream, PinnedHostSlice};

use super::array::DeviceArray;
use crate::backend::CudaError;

pub(super) fn allocate_pinned_bytes(
    stream: &CudaStream,
    length: usize,
) -> Result<PinnedHostSlice<u8>, CudaError> {
    // SAFETY: the bytes are initialized before they are read.
    let mut bytes = unsafe { stream.context().alloc_pinned(length) }?;
    bytes.as_mut_slice()?.fill(0);
    Ok(bytes)
}

/// One half of the double buffer for pixels.
pub(super) struct StagingBuffer {
    host: PinnedHostSlice<u8>,
    pub device: DeviceArray<u8>,
    copy_complete: CudaEvent,
    pub read_complete: CudaEvent,
}

impl StagingBuffer {
    /// `stream` is the one on which the kernels run.
    pub fn create_pair(stream: &Arc<CudaStream>, length: usize) -> Result<[Self; 2], CudaError> {
        let create_buffer = || -> Result<_, CudaError> {
            Ok(Self {
                host: allocate_pinned_bytes(stream, length)?,
                device: DeviceArray::new(stream, length)?,
                copy_complete: stream.context().new_event(None)?,
                // This orders the first copy after the allocation.
                read_complete: stream.record_event(None)?,
            })
        };
        Ok([create_buffer()?, create_buffer()?])
    }

    /// Copies each of `parts` to its offset on the device, before any later kernel runs.
    pub fn upload_parts(
        &mut self,
        copy_stream: &Arc<CudaStream>,
        parts: &[(usize, &[u8])],
    ) -> Result<(), CudaError> {
        self.copy_complete.synchronize()?;
        let (pinned, mut length) = (self.host.as_mut_slice()?, 0);
        for &(offset, bytes) in parts {
            pinned[offset..][..bytes.len()].copy_from_slice(bytes);
            length = length.max(offset + bytes.len());
        }
        copy_stream.wait(&self.read_complete)?;
        if length > 0 {
            copy_stream.memcpy_htod(&pinned[..length], &mut self.device.bytes)?;
        }
        self.copy_complete.record(copy_stream)?;
        Ok(self.device.bytes.stream().wait(&self.copy_complete)?)
    }
}
