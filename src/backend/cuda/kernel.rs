//! The kernels: a few templates, specialized by row format and tile. Shapes come from tables, so
//! every network uses the same cubins.

use std::fmt;
use std::str::FromStr;

use super::records::{self, THREADS};
use crate::elementwise::{Elementwise, Expression, Syntax};

/// The operand format of dense convolutions. bf16 is also the storage type of activations and their
/// gradients. Accumulators, statistics and master weights are always f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Precision {
    F32,
    #[default]
    Tf32,
    Bf16,
}

impl Precision {
    pub const ALL: [Self; 3] = [Self::F32, Self::Tf32, Self::Bf16];

    /// Returns the host equivalent of `to_tf32` or `to_bf16_pair` in the prelude.
    pub(super) fn get_rounding_function(self) -> fn(f32) -> f32 {
        match self {
            Self::F32 => |value| value,
            Self::Tf32 => |value| f32::from_bits(value.to_bits().wrapping_add(0x1000) & !0x1fff),
            Self::Bf16 => |value| {
                let bits = value.to_bits();
                f32::from_bits(bits.wrapping_add(0x7fff + (bits >> 16 & 1)) & !0xffff)
            },
        }
    }

    fn get_name(self) -> &'static str {
        ["f32", "tf32", "bf16"][self as usize]
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.get_name())
    }
}

impl FromStr for Precision {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_named = |precision: &Self| precision.get_name() == text;
        let precision = Self::ALL.into_iter().find(is_named);
        precision.ok_or("expected f32, tf32 or bf16")
    }
}

/// The storage format of a row: one channel at one pixel of a block of images.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RowFormat {
    pub precision: Precision,
    /// Images in a row: one of [`RowFormat::LANE_COUNTS`].
    pub lanes: usize,
}

impl RowFormat {
    pub const LANE_COUNTS: [usize; 2] = [32, 128];

    /// Long rows are faster, unless over half of their lanes would be empty.
    pub fn from_batch_size(batch: usize, precision: Precision) -> Self {
        let [short, long] = Self::LANE_COUNTS;
        let lanes = if batch > long / 2 { long } else { short };
        Self { precision, lanes }
    }

    pub(super) fn count_element_bytes(self) -> usize {
        match self.precision {
            Precision::Bf16 => 2,
            Precision::F32 | Precision::Tf32 => 4,
        }
    }

    pub(super) fn count_row_bytes(self) -> usize {
        self.lanes * self.count_element_bytes()
    }

    /// The rows that a block processes at once, at 16 bytes per thread.
    pub(super) fn count_block_rows(self) -> usize {
        THREADS as usize * 16 / self.count_row_bytes()
    }
}

/// The maximum row count of a tile. The smaller size lets more blocks share a multiprocessor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TileSize {
    Small = 64,
    Large = 128,
}

/// Launches with one schedule index are ordered as these variants are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kernel {
    /// It precedes a graph, and is in none.
    ResizeImages,
    LoadRunningStats,
    LoadImages,
    ConvForward(TileSize),
    SparseForward,
    ChannelForward,
    ElementwiseForward,
    CrossEntropy,
    ConvInputGrad(TileSize),
    SparseInputGrad,
    ChannelBackward,
    ElementwiseBackward,
    ConvWeightGrad(TileSize),
    SparseWeightGrad,
    SharedUpdate,
    Update,
}

macro_rules! include_sources {
    ($($name:literal),*) => {
        &[$(include_str!(concat!("kernels/", $name, ".cuh"))),*]
    };
}

/// A kernel's name, the type of its shared memory, and the files that define them.
struct Template(&'static str, &'static str, &'static [&'static str]);

/// Returns a device function that evaluates one formula of the elementwise table.
fn generate_function(name: &str, get_formula: fn(Elementwise) -> Expression) -> String {
    let mut source = format!("DEVICE float compute_function_{name}(int index, float x) {{\n");
    for function in Elementwise::iter_operators() {
        let formula = get_formula(function).format_source(Syntax::Cuda);
        let index = function.to_index();
        source += &format!("  if (index == {index}) return {formula};\n");
    }
    source + "  return 0;\n}\n"
}

impl Kernel {
    #[cfg(feature = "internals")]
    pub fn list_variants() -> Vec<Self> {
        use Kernel::*;
        let untiled = [
            ResizeImages,
            LoadRunningStats,
            LoadImages,
            SparseForward,
            ChannelForward,
            CrossEntropy,
            SparseInputGrad,
            ChannelBackward,
            SparseWeightGrad,
            ElementwiseForward,
            ElementwiseBackward,
            SharedUpdate,
            Update,
        ];
        let tiled = [TileSize::Small, TileSize::Large]
            .into_iter()
            .flat_map(|size| [ConvForward(size), ConvInputGrad(size), ConvWeightGrad(size)]);
        tiled.chain(untiled).collect()
    }

    pub(super) fn get_tile_size(self) -> Option<TileSize> {
        match self {
            Self::ConvForward(size) | Self::ConvInputGrad(size) | Self::ConvWeightGrad(size) => {
                Some(size)
            }
            _ => None,
        }
    }

    pub(super) fn with_tile_size(mut self, tile_size: TileSize) -> Self {
        if let Self::ConvForward(size) | Self::ConvInputGrad(size) | Self::ConvWeightGrad(size) =
            &mut self
        {
            *size = tile_size;
        }
        self
    }

    /// Only the update depends on such a kernel, so it can overlap the backward pass.
    pub(super) fn is_weight_gradient(self) -> bool {
        matches!(self, Self::ConvWeightGrad(_) | Self::SparseWeightGrad)
    }

    fn get_template(self) -> Template {
        let conv = include_sources!("gemm", "conv");
        let weight_grad = include_sources!("gemm", "optimizer", "weight_grad");
        let (sparse, unary) = (include_sources!("sparse"), include_sources!("elementwise"));
        let channels = include_sources!("maps", "channels");
        let update = include_sources!("optimizer", "update");
        match self {
            Self::ElementwiseForward => Template("elementwise_forward", "NoMemory", unary),
            Self::ElementwiseBackward => Template("elementwise_backward", "NoMemory", unary),
            Self::SharedUpdate => Template("shared_update", "NoMemory", update),
            Self::ConvForward(_) => Template("conv_forward", "ConvForwardMemory", conv),
            Self::ConvInputGrad(_) => Template("conv_input_grad", "ConvInputGradMemory", conv),
            Self::ConvWeightGrad(_) => {
                Template("conv_weight_grad", "ConvWeightGradMemory", weight_grad)
            }
            Self::SparseForward => Template("sparse_forward", "NoMemory", sparse),
            Self::SparseInputGrad => Template("sparse_input_grad", "NoMemory", sparse),
            Self::SparseWeightGrad => Template("sparse_weight_grad", "NoMemory", sparse),
            Self::LoadRunningStats => Template("load_running_stats", "ChannelMemory", channels),
            Self::ChannelForward => Template("channel_forward", "ChannelMemory", channels),
            Self::ChannelBackward => Template("channel_backward", "ChannelMemory", channels),
            Self::ResizeImages => Template("resize_images", "NoMemory", include_sources!("resize")),
            Self::LoadImages => Template("load_images", "ImageMemory", include_sources!("images")),
            Self::CrossEntropy => Template("cross_entropy", "LossMemory", include_sources!("loss")),
            Self::Update => Template("update", "NoMemory", update),
        }
    }

    /// The minimum blocks per multiprocessor, which bounds the registers per thread.
    fn count_resident_blocks(self) -> usize {
        match (self, self.get_tile_size()) {
            (_, Some(TileSize::Large)) => 2,
            (_, Some(TileSize::Small)) | (Self::ChannelForward | Self::ChannelBackward, _) => 3,
            _ => 4,
        }
    }

    pub fn get_name(self) -> String {
        let Template(function, ..) = self.get_template();
        match self.get_tile_size() {
            Some(size) => format!("netc_{function}_{}", size as usize),
            None => format!("netc_{function}"),
        }
    }

    /// Returns a self-contained translation unit that defines `kernels`, each with a
    /// variable `NAME_shared_bytes`, the size of its dynamic shared memory.
    pub fn generate_source(kernels: &[Self], format: RowFormat) -> String {
        let declarations = format!(
            "{}constexpr int PRECISION = {}, LANES = {};\n",
            records::generate_declarations(),
            format.precision.get_name().to_uppercase(),
            format.lanes
        );
        let mut parts = vec![
            include_str!("kernels/prelude.cuh"),
            &declarations,
            include_str!("kernels/rows.cuh"),
        ];
        let functions = generate_function("value", Elementwise::get_value)
            + &generate_function("derivative", Elementwise::get_derivative);
        if kernels.contains(&Self::ElementwiseForward)
            || kernels.contains(&Self::ElementwiseBackward)
        {
            parts.push(&functions);
        }
        let mut entries = String::new();
        for kernel in kernels {
            let Template(function, memory, files) = kernel.get_template();
            for file in files {
                if !parts.contains(file) {
                    parts.push(file);
                }
            }
            let arguments = kernel
                .get_tile_size()
                .map_or_default(|size| format!("<{}>", size as usize));
            let (name, resident_blocks) = (kernel.get_name(), kernel.count_resident_blocks());
            entries += &format!(
                "EXPORT int {name}_shared_bytes = sizeof({memory}{arguments});\n\
                 KERNEL({THREADS}, {resident_blocks}) {name}(const Launch launch) {{ run_{function}{arguments}(launch), record_end_time(launch); }}\n"
            );
        }
        parts.push(&entries);
        parts.join("\n")
    }
}
