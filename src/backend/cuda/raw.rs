//! The driver calls that cudarc's safe API lacks: device queries without a context, a non-zero
//! memset, and explicit graph construction.
//!
//! cudarc panics on a missing symbol, so a function newer than CUDA 12.0 needs a version check.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::CUresult::{CUDA_ERROR_NO_DEVICE, CUDA_ERROR_STUB_LIBRARY};
use cudarc::driver::{CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtrMut};
use cudarc::driver::{DriverError, LaunchConfig, result, sys};

use super::records::Launch;
use crate::backend::CudaError;

#[derive(Debug)]
pub(super) struct DeviceProperties {
    pub name: String,
    /// The compute capability: 90 for `sm_90`.
    pub architecture: u32,
    /// The driver's CUDA version, as 1000 × major + 10 × minor.
    pub driver_version: i32,
    pub multiprocessor_count: usize,
    /// Whether the GPU shares the host's memory.
    pub is_integrated: bool,
}

/// Returns the number of GPUs, which is at least 1.
pub(super) fn count_devices() -> Result<usize, CudaError> {
    // SAFETY: this only tries to load the driver library.
    if !unsafe { sys::is_culib_present() } {
        return Err(CudaError::NoGpu("no driver is installed"));
    }
    match CudaContext::device_count() {
        Ok(0) | Err(DriverError(CUDA_ERROR_NO_DEVICE | CUDA_ERROR_STUB_LIBRARY)) => {
            Err(CudaError::NoGpu("the driver reports no device"))
        }
        count => Ok(count? as usize),
    }
}

/// Creates no context, because a context allocates device memory.
pub(super) fn query_properties(ordinal: usize) -> Result<DeviceProperties, CudaError> {
    let count = count_devices()?;
    if ordinal >= count {
        return Err(CudaError::NoSuchGpu { ordinal, count });
    }
    let (device, mut driver_version) = (result::device::get(ordinal as i32)?, 0);
    // SAFETY: the driver is loaded.
    unsafe { sys::cuDriverGetVersion(&mut driver_version) }.result()?;
    // SAFETY: the driver returned `device`.
    let get_attribute = |attribute| unsafe { result::device::get_attribute(device, attribute) };
    let major = get_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = get_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    Ok(DeviceProperties {
        name: result::device::get_name(device)?,
        architecture: (10 * major + minor) as u32,
        driver_version,
        multiprocessor_count: get_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
        is_integrated: get_attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
    })
}

pub(super) fn fill_bytes(slice: &mut CudaSlice<u8>, byte: u8) -> Result<(), CudaError> {
    let (stream, length) = (slice.stream().clone(), slice.len());
    stream.context().bind_to_thread()?;
    let (address, _guard) = slice.device_ptr_mut(&stream);
    // SAFETY: the range is `slice`, which is freed in the order of the same stream.
    Ok(unsafe { result::memset_d8_async(address, byte, length, stream.cu_stream()) }?)
}

pub(super) struct KernelLaunch<'a> {
    pub function: &'a CudaFunction,
    pub config: LaunchConfig,
    pub parameter: Launch,
    /// The indices of earlier nodes of the graph.
    pub dependencies: &'a [usize],
    pub is_low_priority: bool,
}

/// The dependent kernel may start early, and waits for its predecessor in its own code.
const PROGRAMMATIC_EDGE: sys::CUgraphEdgeData = sys::CUgraphEdgeData {
    from_port: sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8,
    to_port: 0,
    type_: sys::CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8,
    reserved: [0; 5],
};

/// An instantiated graph. It keeps neither its kernels nor their buffers alive.
pub(super) struct Graph {
    stream: Arc<CudaStream>,
    graph: sys::CUgraph,
    executable: sys::CUgraphExec,
}

// SAFETY: driver handles belong to a context, not to a thread.
unsafe impl Send for Graph {}

impl Graph {
    pub fn new<'a>(
        stream: &Arc<CudaStream>,
        device: &DeviceProperties,
        launches: impl Iterator<Item = KernelLaunch<'a>>,
    ) -> Result<Self, DriverError> {
        let has_programmatic_edges = device.architecture >= 90 && device.driver_version >= 12_030;
        stream.context().bind_to_thread()?;
        let mut graph = null_mut();
        // SAFETY: the context is current, and the driver copies each argument before it returns.
        unsafe {
            sys::cuGraphCreate(&mut graph, 0).result()?;
            let mut owner = Self {
                stream: stream.clone(),
                graph,
                executable: null_mut(),
            };
            let mut nodes: Vec<sys::CUgraphNode> = Vec::new();
            for mut launch in launches {
                let mut parameters = [(&raw mut launch.parameter).cast()];
                let mut description: sys::CUDA_KERNEL_NODE_PARAMS = std::mem::zeroed();
                let (kernel, config) = (&mut description, launch.config);
                kernel.func = launch.function.cu_function();
                (kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ) = config.grid_dim;
                (kernel.blockDimX, kernel.blockDimY, kernel.blockDimZ) = config.block_dim;
                kernel.sharedMemBytes = config.shared_mem_bytes;
                kernel.kernelParams = parameters.as_mut_ptr();

                let edges: Vec<_> = launch.dependencies.iter().map(|&i| nodes[i]).collect();
                // A block that starts early holds its resources, so low-priority nodes do not.
                // Several programmatic edges into one node are allowed, but untested.
                let is_programmatic =
                    has_programmatic_edges && !launch.is_low_priority && edges.len() == 1;
                let count = if is_programmatic { 0 } else { edges.len() };
                let first = if count == 0 { null() } else { edges.as_ptr() };
                let mut node = null_mut();
                sys::cuGraphAddKernelNode_v2(&mut node, graph, first, count, kernel).result()?;
                if is_programmatic {
                    sys::cuGraphAddDependencies_v2(graph, &edges[0], &node, &PROGRAMMATIC_EDGE, 1)
                        .result()?;
                }
                if !launch.is_low_priority {
                    let mut value: sys::CUkernelNodeAttrValue = std::mem::zeroed();
                    // A lower value is a higher priority, and 0 is the default.
                    value.priority = -1;
                    let attribute = sys::CUkernelNodeAttrID::CU_LAUNCH_ATTRIBUTE_PRIORITY;
                    sys::cuGraphKernelNodeSetAttribute(node, attribute, &value).result()?;
                }
                nodes.push(node);
            }
            let flags =
                sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
            owner.executable = result::graph::instantiate(graph, flags)?;
            Ok(owner)
        }
    }

    /// # Safety
    /// Each node's function, and all memory that it accesses, must outlive the launch.
    pub unsafe fn launch_nodes(&self) -> Result<(), DriverError> {
        self.stream.context().bind_to_thread()?;
        unsafe { result::graph::launch(self.executable, self.stream.cu_stream()) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // Errors are ignored: a destructor cannot recover from them.
        let _ = self.stream.synchronize();
        // SAFETY: the handles have no other owner, and the graph is not running.
        unsafe {
            if !self.executable.is_null() {
                let _ = result::graph::exec_destroy(self.executable);
            }
            let _ = result::graph::destroy(self.graph);
        }
    }
}
