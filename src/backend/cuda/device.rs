//! Opens a GPU, and loads kernels into its context.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fmt;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use cudarc::driver::{CudaContext, CudaFunction, CudaStream};
use cudarc::nvrtc::Ptx;
use sysinfo::System;

use super::kernel::{Kernel, Precision, RowFormat};
use super::nvrtc::Compiler;
use super::raw::{self, DeviceProperties};
use crate::backend::CudaError;

/// A GPU and its primary context, which is retained until the process exits.
#[derive(Debug)]
pub(super) struct Gpu {
    pub context: Arc<CudaContext>,
    pub properties: DeviceProperties,
    pub compiler: Compiler,
}

/// A supported GPU, and the precision of its dense convolutions.
#[derive(Clone, Copy, Debug)]
pub struct Cuda {
    pub(super) gpu: &'static Gpu,
    pub precision: Precision,
    /// The multiprocessor count that tilings are chosen for. It defaults to the GPU's.
    pub multiprocessor_count: usize,
}

fn check_support(ordinal: usize) -> Result<(DeviceProperties, Compiler), CudaError> {
    let properties = raw::query_properties(ordinal)?;
    let (architecture, driver_major) = (properties.architecture, properties.driver_version / 1000);
    if driver_major < 12 {
        return Err(CudaError::UnsupportedDriver(driver_major));
    }
    if architecture < 80 {
        let name = properties.name;
        return Err(CudaError::UnsupportedGpu { name, architecture });
    }
    Ok((properties, Compiler::new(architecture, driver_major)?))
}

impl Cuda {
    /// Returns the number of GPUs, which is at least 1.
    pub(crate) fn count_devices() -> Result<usize, CudaError> {
        raw::count_devices()
    }

    /// Checks that GPU `ordinal` is supported, without allocating any of its memory.
    pub(crate) fn probe_device(ordinal: usize) -> Result<(), CudaError> {
        check_support(ordinal).map(drop)
    }

    pub fn open_device(ordinal: usize, precision: Precision) -> Result<Self, CudaError> {
        static GPUS: Mutex<BTreeMap<usize, &Gpu>> = Mutex::new(BTreeMap::new());
        let mut gpus = GPUS.lock().expect("opening a GPU does not panic");
        if let Entry::Vacant(entry) = gpus.entry(ordinal) {
            let (properties, compiler) = check_support(ordinal)?;
            let context = CudaContext::new(ordinal)?;
            // SAFETY: nothing is allocated yet. Kernels get raw addresses, which tracking cannot
            // see, so the input pipeline orders its two streams with its own events.
            unsafe { context.disable_event_tracking() };
            let gpu = Gpu {
                context,
                properties,
                compiler,
            };
            entry.insert(Box::leak(Box::new(gpu)));
        }
        Ok(Self {
            gpu: gpus[&ordinal],
            precision,
            multiprocessor_count: gpus[&ordinal].properties.multiprocessor_count,
        })
    }
}

impl fmt::Display for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ordinal, precision) = (self.gpu.context.ordinal(), self.precision);
        let (name, architecture) = (&self.gpu.properties.name, self.gpu.properties.architecture);
        write!(f, "cuda:{ordinal} ({name}, sm_{architecture}, {precision})")
    }
}

impl Gpu {
    pub fn query_free_bytes(&self) -> Result<usize, CudaError> {
        // The stream-ordered allocator returns freed memory only at a synchronization.
        self.context.synchronize()?;
        let (free, total) = self.context.mem_get_info()?;
        // An integrated GPU's driver omits the page cache, which the kernel frees on demand.
        if self.properties.is_integrated
            && let Ok(mut system) = System::new()
        {
            system.refresh_memory();
            return Ok((system.available_memory() as usize).clamp(free.min(total), total));
        }
        Ok(free)
    }

    /// Creates the stream of an executable, if its `required_bytes` are free.
    pub fn create_stream(&self, required_bytes: usize) -> Result<Arc<CudaStream>, CudaError> {
        let free_bytes = self.query_free_bytes()?;
        if required_bytes > free_bytes {
            return Err(CudaError::OutOfMemory {
                required_bytes,
                free_bytes,
            });
        }
        Ok(self.context.new_stream()?)
    }

    /// Returns the function of `kernel`, and the bytes of its dynamic shared memory.
    pub fn load_kernel(
        &self,
        stream: &Arc<CudaStream>,
        kernel: Kernel,
        format: RowFormat,
    ) -> Result<(CudaFunction, u32), CudaError> {
        let name = kernel.get_name();
        let source = Kernel::generate_source(&[kernel], format);
        let cubin = self.compiler.load_or_compile_cubin(&name, &source)?;
        let module = self.context.load_module(Ptx::from_binary(cubin))?;
        let function = module.load_function(&name)?;
        let global = module.get_global(&format!("{name}_shared_bytes"), stream)?;
        let mut bytes = [0; 4];
        stream.memcpy_dtoh(&global, &mut bytes)?;
        stream.synchronize()?;
        let shared_bytes = i32::from_le_bytes(bytes);
        let attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        function.set_attribute(attribute, shared_bytes)?;
        Ok((function, shared_bytes as u32))
    }
}
