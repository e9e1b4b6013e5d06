//! Resizes windows of images to the input's shape, in a launch that precedes a step's graph.

use std::sync::Arc;

use bytemuck::cast_slice;
use cudarc::driver::{CudaFunction, CudaStream, LaunchConfig, PushKernelArg};

use super::array::DeviceArray;
use super::device::Gpu;
use super::kernel::{Kernel, RowFormat};
use super::records::{Launch, Resize, THREADS};
use super::staging::StagingBuffer;
use crate::backend::{CudaError, ImageWindow};
use crate::network::Shape;

pub(super) struct Resizer {
    function: CudaFunction,
    shape: Shape,
    /// `[image][channel][y][x]`.
    pub output: DeviceArray<u8>,
}

impl Resizer {
    pub fn new(
        gpu: &Gpu,
        stream: &Arc<CudaStream>,
        format: RowFormat,
        shape: Shape,
        batch_size: usize,
    ) -> Result<Self, CudaError> {
        Ok(Self {
            function: gpu.load_kernel(stream, Kernel::ResizeImages, format)?.0,
            shape,
            output: DeviceArray::new(stream, batch_size * shape.units())?,
        })
    }

    /// The staging memory that one image may take.
    pub fn count_max_staged_bytes(shape: Shape) -> usize {
        size_of::<Resize>() + ImageWindow::count_max_bytes(shape)
    }

    /// Uploads a [`Resize`] record for each window, followed by the arrays that the records address.
    pub fn upload_windows<'a>(
        &self,
        windows: &'a [ImageWindow],
        buffer: &mut StagingBuffer,
        copy_stream: &Arc<CudaStream>,
    ) -> Result<(), CudaError> {
        let (mut parts, mut end) = (Vec::new(), windows.len() * size_of::<Resize>());
        let mut append_part = |bytes: &'a [u8]| {
            let offset = end;
            parts.push((offset, bytes));
            end += bytes.len().next_multiple_of(size_of::<u32>());
            offset
        };
        let describe_window = |window: &'a ImageWindow| {
            let ([x_filter, y_filter], device) = (&window.filters, &buffer.device);
            Resize {
                x_filter: device.get_pointer(append_part(cast_slice(&x_filter.table))),
                y_filter: device.get_pointer(append_part(cast_slice(&y_filter.table))),
                pixels: device.get_pointer(append_part(&window.pixels)),
                x_tap_count: x_filter.tap_count as i32,
                y_tap_count: y_filter.tap_count as i32,
                source_width: x_filter.source_length as i32,
                channels: self.shape.channels as i32,
                height: self.shape.height as i32,
                width: self.shape.width as i32,
            }
        };
        let records = Vec::from_iter(windows.iter().map(describe_window));
        parts.push((0, cast_slice(&records)));
        buffer.upload_parts(copy_stream, &parts)
    }

    /// Compares the last of `windows` with the host's result.
    pub fn verify_output(&self, windows: &[ImageWindow]) -> Result<(), CudaError> {
        let (index, length) = (windows.len() - 1, self.shape.units());
        let actual: Vec<u8> = self.output.read_values(index * length, length)?;
        let problem = "a resized image differs from the CPU's";
        (actual == windows[index].resize_on_host(self.shape))
            .ok_or_else(|| CudaError::VerificationFailed(problem.into()))
    }

    /// # Safety
    /// `buffer` must hold `image_count` validated windows, and the step's arguments in `pointers`
    /// must have that image count and [`Self::output`] as their pixels.
    pub unsafe fn launch_kernel(
        &self,
        buffer: &StagingBuffer,
        image_count: usize,
        pointers: Launch,
    ) -> Result<(), CudaError> {
        let tables = buffer.device.get_pointer(0);
        let parameter = Launch { tables, ..pointers };
        let block_count = image_count * self.shape.count_pixels().div_ceil(THREADS as usize);
        let config = LaunchConfig {
            grid_dim: (block_count as u32, 1, 1),
            block_dim: (THREADS as u32, 1, 1),
            shared_mem_bytes: 0,
        };
        let mut builder = self.output.bytes.stream().launch_builder(&self.function);
        unsafe { builder.arg(&parameter).launch(config) }?;
        Ok(())
    }
}
