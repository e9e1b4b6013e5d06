//! Converts a batch's bytes to normalised rows. A task converts some pixels of one block's channel.

use super::builder::Builder;
use super::context::Context;
use super::partition::Partition;
use crate::backend::step::Normalisation;

const TASK_PIXELS: usize = 4096;
/// The rows that are filled together, lane by lane, while they are in L1.
const TILE_PIXELS: usize = 64;

pub(super) struct InputLoad {
    /// Each channel's arena offset, and the normalised value of each byte.
    channels: Vec<(usize, [f32; 256])>,
    pixels: usize,
    partition: Partition,
    pub task_count: usize,
}

impl InputLoad {
    pub fn new(builder: &Builder, normalisation: &Normalisation) -> Self {
        let input = builder.plan.input;
        let statistics = normalisation.mean.iter().zip(&normalisation.deviation);
        let channels = statistics.enumerate().map(|(channel, (mean, deviation))| {
            let values = std::array::from_fn(|byte| (byte as f32 / 255.0 - mean) / deviation);
            (builder.get_offset(input, channel), values)
        });
        let pixels = builder.plan[input].shape.count_pixels();
        let partition = Partition::with_max_size(pixels, TASK_PIXELS);
        Self {
            task_count: channels.len() * builder.blocks * partition.count_chunks(),
            channels: channels.collect(),
            pixels,
            partition,
        }
    }

    /// # Safety
    /// The [task contract](super::context).
    pub unsafe fn run_task(&self, task: usize, context: &Context) {
        let (plane, pixels) = self.partition.split_index(task);
        let (channel, block) = (plane / context.blocks, plane % context.blocks);
        let ((start, values), lanes) = (&self.channels[channel], context.lanes);
        for first in pixels.clone().step_by(TILE_PIXELS) {
            let length = TILE_PIXELS.min(pixels.end - first);
            let rows = context.arena + (start + (block * self.pixels + first) * lanes);
            for lane in 0..lanes {
                let plane = context.get_image_index(block, lane) * self.channels.len() + channel;
                let bytes = &context.arguments.pixels[plane * self.pixels + first..][..length];
                for (pixel, &byte) in bytes.iter().enumerate() {
                    // SAFETY: tasks partition the input's (channel, block, pixel) rows.
                    unsafe { rows.write_float(pixel * lanes + lane, values[usize::from(byte)]) };
                }
            }
        }
    }
}
