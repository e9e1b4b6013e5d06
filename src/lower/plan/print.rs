//! A plan as text, for `netc emit` and for snapshots.

use std::fmt::{self, Display, Formatter};

use super::axis::ConvAxis;
use super::draft::PlanDraft;
use super::operation::{ChannelOp, ConvInput, Convolution, MapKind, Op};
use super::storage::{BufferId, View};
use crate::network::Pooling;

impl Display for PlanDraft {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (batch, lanes) = (self.options.batch, self.options.target.lanes);
        let block_count = self.options.count_blocks();
        writeln!(f, "# batch {batch}, as {block_count} × {lanes} lanes")?;
        let mut indices = 0..;
        for (level, ops) in self.levels.iter().enumerate() {
            writeln!(f, "level {level}")?;
            for (op, index) in ops.iter().zip(&mut indices) {
                let description = self.describe_op(op).replace('\n', "\n    ");
                writeln!(f, "  {index}: {description}")?;
                let dependencies = self.dependencies.get(index).map(Vec::as_slice);
                if let Some(dependencies @ [_, ..]) = dependencies {
                    writeln!(f, "    after {dependencies:?}")?;
                }
            }
        }
        write!(f, "buffers")?;
        for buffer in &self.buffers {
            write!(f, "\n  {}: {}", buffer.name, buffer.shape)?;
            if self.arena_rows > 0 {
                let row_bytes = lanes * size_of::<f32>();
                let rows = buffer.get_rows();
                let bytes = rows.start * row_bytes..rows.end * row_bytes;
                write!(f, ", bytes {bytes:?}")?;
            }
        }
        Ok(())
    }
}

impl PlanDraft {
    /// The operation on the first line, then one line per input of a convolution.
    pub fn describe_op(&self, op: &Op) -> String {
        match op {
            Op::LoadInput => format!("load {}", self.get_name(self.input)),
            Op::Loss => format!("loss of {}", self.get_name(self.logits)),
            Op::ConvForward(conv) => self.describe_convolution("conv", conv),
            Op::ConvBackward(conv, _) => self.describe_convolution("conv backward", conv),
            Op::Channelwise(chain) => {
                Vec::from_iter(chain.iter().map(|step| self.describe_step(step))).join("; ")
            }
            Op::Update(id) => format!("update {}", self[*id].name),
        }
    }

    fn describe_convolution(&self, operator: &str, conv: &Convolution) -> String {
        let format = if conv.is_sparse { "sparse" } else { "dense" };
        let names = Vec::from_iter(conv.iter_output_buffers().map(|id| self.get_name(id)));
        let mut text = format!("{format} {operator} {}", names.join(", "));
        for (ConvInput { view, axes }, kernel) in conv.inputs.iter().zip(conv.iter_kernels()) {
            let parameter = &self[kernel.parameter];
            let (source, window) = (self.describe_view(view), describe_window(axes));
            text += &format!("\nfrom {source}, {window}");
            if parameter.value_count < parameter.size {
                text += &format!(", {} of {} weights", parameter.value_count, parameter.size);
            }
        }
        text
    }

    fn describe_step(&self, step: &ChannelOp) -> String {
        let map = match step {
            ChannelOp::BatchNormStats(id) => {
                return format!("statistics of {}", self.get_name(*id));
            }
            ChannelOp::BatchNormBackward(step) => {
                return format!("norm and bias backward {}", self.get_name(step.buffer));
            }
            ChannelOp::MapBackward(map, _) => {
                return format!("backward {}", self.get_name(map.output));
            }
            ChannelOp::Map(map) => map,
        };
        let kind = match &map.kind {
            MapKind::Copy => "copy".into(),
            MapKind::Gate(index) => format!("gate({index})"),
            MapKind::Elementwise(operator) => operator.get_name().into(),
            MapKind::Dropout { probability, .. } => format!("dropout({probability})"),
            MapKind::Pool { pooling, axes, .. } => match pooling {
                Pooling::Max => format!("maxpool({})", describe_window(axes)),
                Pooling::Average => format!("avgpool({})", describe_window(axes)),
            },
        };
        let inputs = Vec::from_iter(map.inputs.iter().map(|view| self.describe_view(view)));
        let output = self.get_name(map.output);
        format!("{output} = {kind} of {}", inputs.join(", "))
    }

    fn describe_view(&self, view: &View) -> String {
        let mut text = format!("{} [{}]", self.get_name(view.buffer), view.channels.len());
        for (applies, stage) in [(view.norm.is_some(), "batchnorm"), (view.relu, "relu")] {
            if applies {
                text = format!("{stage}({text})");
            }
        }
        text
    }

    fn get_name(&self, id: BufferId) -> &str {
        &self[id].name
    }
}

fn describe_window([y_axis, x_axis]: &[ConvAxis; 2]) -> String {
    format!("{}×{} stride {}", y_axis.taps, x_axis.taps, y_axis.stride)
}
