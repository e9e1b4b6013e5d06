//! The records that the host and the kernels share. Their C declarations are generated.
//!
//! A field that names a table holds its offset in [`Launch::tables`]. A `row` or a `gradient` is
//! a channel's first row in the arena. Other offsets are into the array of the same name.

use std::fmt::Write;
use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use cudarc::driver::DeviceRepr;

use crate::backend::{SampleDescriptor, window};
use crate::lower::plan;

trait CType {
    fn get_c_type() -> String;
}

macro_rules! impl_c_types {
    ($($type:ty => $name:literal),*) => {$(
        impl CType for $type {
            fn get_c_type() -> String {
                $name.into()
            }
        }
    )*};
}

impl_c_types!(u8 => "u8", i32 => "int", u32 => "u32", u64 => "u64", f32 => "float", [f32; 2] => "float2", [f32; 4] => "float4", SampleDescriptor => "SampleDescriptor");

/// An address on the GPU.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Pointer<T>(u64, PhantomData<T>);

impl<T> From<u64> for Pointer<T> {
    fn from(address: u64) -> Self {
        Self(address, PhantomData)
    }
}

// SAFETY: it is a `u64`.
unsafe impl<T> Zeroable for Pointer<T> {}
unsafe impl<T: Pod> Pod for Pointer<T> {}

impl<T: CType> CType for Pointer<T> {
    fn get_c_type() -> String {
        T::get_c_type() + "*"
    }
}

macro_rules! define_records {
    (
        $($(#[$constant_doc:meta])* const $constant:ident: $constant_type:ty = $value:expr;)*
        ---
        $($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*
    ) => {
        $($(#[$constant_doc])* pub const $constant: $constant_type = $value;)*
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default)]
            #[repr(C)]
            pub struct $name {
                $($(#[$field_doc])* pub $field: $type,)*
            }

            const _: () = assert!(size_of::<$name>() == 0 $(+ size_of::<$type>())*);
            // SAFETY: the fields are plain numbers, and the line above rules out padding.
            unsafe impl Zeroable for $name {}
            unsafe impl Pod for $name {}

            impl CType for $name {
                fn get_c_type() -> String {
                    stringify!($name).into()
                }
            }
        )*

        /// Returns the C declarations of all constants and records.
        pub fn generate_declarations() -> String {
            let mut text = SampleDescriptor::C_DECLARATION.to_owned();
            $(let _ = writeln!(text, "constexpr {} {} = {:?};", <$constant_type>::get_c_type(), stringify!($constant), $constant);)*
            $(
                let (name, bytes) = (stringify!($name), size_of::<$name>());
                // This alignment lets a kernel load four words at once.
                let alignment = if bytes % 16 == 0 { "alignas(16) " } else { "" };
                let members = [$(format!("{} {};", <$type>::get_c_type(), stringify!($field))),*].join(" ");
                let _ = writeln!(text, "struct {alignment}{name} {{ {members} }};");
                let _ = writeln!(text, "static_assert(sizeof({name}) == {bytes});");
            )*
            text
        }
    };
}

define_records! {
    /// Threads per block, in every kernel.
    const THREADS: i32 = 256;
    /// The bytes of each row and column of a tile that one pipeline stage holds.
    const CHUNK_BYTES: i32 = 64;
    /// Columns in a tile of a weight gradient.
    const GRAD_COLUMNS: i32 = 128;
    /// Pixels that a block of the image loader transposes.
    const LOAD_PIXELS: i32 = 64;
    /// Images per block of the loss kernel.
    const LOSS_IMAGES: i32 = 8;
    const WEIGHT_BITS: u32 = window::WEIGHT_BITS;
    const LUMA_RED: u32 = window::LUMA_WEIGHTS[0];
    const LUMA_GREEN: u32 = window::LUMA_WEIGHTS[1];
    const LUMA_BLUE: u32 = window::LUMA_WEIGHTS[2];
    const NONE: i32 = -1;
    const NORM_EPSILON: f32 = plan::NORM_EPSILON;
    const NORM_MOMENTUM: f32 = plan::NORM_MOMENTUM;
    // The flags of a view. A frozen norm has none, because it records no sums.
    const NORM: i32 = 1;
    const RELU: i32 = 2;
    /// The operation is the first to write this channel's gradient.
    const OVERWRITE: i32 = 4;
    const FLAG_BITS: i32 = 3;
    // The kinds of map.
    const COPY: i32 = 0;
    const AVERAGE: i32 = 1;
    const MAXIMUM: i32 = 2;
    const GATE: i32 = 3;
    const FUNCTION: i32 = 4;
    // The phases of a channel job.
    const NORM_PHASE: i32 = 1;
    const MAP_PHASE: i32 = 2;
    // The update rules. A graph without a backward pass has rule 0.
    /// Adds the gradients to [`Launch::first_moments`], and leaves the running statistics.
    const ACCUMULATE: i32 = 1;
    const SGD: i32 = 2;
    const ADAM: i32 = 3;
    // The precisions.
    const F32: i32 = 0;
    const TF32: i32 = 1;
    const BF16: i32 = 2;
    ---

    /// `(x − mean) × gain + shift`. Affine 0 is the identity.
    Affine {
        mean: f32,
        gain: f32,
        shift: f32,
        /// The reciprocal standard deviation, for a norm.
        inverse_std: f32,
    }

    /// A channel of a view.
    InputChannel {
        row: i32,
        gradient: i32,
        /// Under a norm, the offset of its [`NormChannel::sums`].
        sums: i32,
        /// The index of its affine, above [`FLAG_BITS`] flags. It is 0 for a plain view.
        view: i32,
    }

    /// A channel of a buffer, for its writer.
    OutputChannel {
        row: i32,
        gradient: i32,
        bias: i32,
        statistics: i32,
    }

    /// A channel of a norm.
    NormChannel {
        affine: i32,
        scale: i32,
        shift: i32,
        running_mean: i32,
        running_variance: i32,
        scale_gradient: i32,
        shift_gradient: i32,
        /// The offset of each row's Σ`d` and Σ`d`·(x − mean), in [`Launch::norm_sums`].
        sums: i32,
    }

    /// A channel of a buffer, with the trained norms that read it.
    NormedChannel {
        row: i32,
        gradient: i32,
        statistics: i32,
        norms: i32,
        norm_count: i32,
    }

    /// See [`plan::ConvAxis`].
    ConvAxis {
        inputs: i32,
        outputs: i32,
        taps: i32,
        stride: i32,
        first_offset: i32,
    }

    /// A sparse weight.
    SparseEntry {
        /// The channel that it reads.
        row: i32,
        y: i32,
        x: i32,
        /// The weight or, for the weight's gradient, the output channel's gradient.
        operand: i32,
    }

    /// The inputs of a convolution that share one window, concatenated.
    Segment {
        y_axis: ConvAxis,
        x_axis: ConvAxis,
        inputs: i32,
        input_count: i32,
        /// The matrix, if it is dense.
        weights: i32,
        /// If it is sparse: its entries, and where each list of them starts.
        entries: i32,
        entry_count: i32,
        lists: i32,
    }

    /// A convolution, or one segment of its backward pass.
    Conv {
        segments: i32,
        segment_count: i32,
        outputs: i32,
        output_count: i32,
        /// The length of a matrix's rows.
        padded_outputs: i32,
        scale: f32,
        accumulates: i32,
        computes_statistics: i32,
        /// The union of the inputs' view flags, which is 0 only if all are plain.
        view_flags: i32,
        /// The map that patches tile: the input for its gradient, and otherwise the output.
        height: i32,
        width: i32,
        patch_height: i32,
        patch_width: i32,
        /// Patches along each axis.
        patch_rows: i32,
        patch_columns: i32,
        /// Rows of a tile for each pixel of its patch.
        pixel_rows: i32,
        tile_rows: i32,
        row_tiles: i32,
        split_count: i32,
        split_sums: i32,
        split_counters: i32,
        /// The offset of the partial weight gradients, or [`NONE`] to update the weights directly.
        gradients: i32,
        part_stride: i32,
        /// As [`Update::mask`].
        mask: i32,
    }

    Map {
        y_axis: ConvAxis,
        x_axis: ConvAxis,
        inputs: i32,
        outputs: i32,
        view_flags: i32,
        computes_statistics: i32,
        kind: i32,
        argmax_row: i32,
        argmax_channel_rows: i32,
        /// An index into [`Launch::dropout_keys`], [`Launch::gates`] or the elementwise table.
        key: i32,
        probability: f32,
        scale: f32,
    }

    /// A batch-norm reduction, a map, or both, for each channel of a buffer.
    Channels {
        map: Map,
        phases: i32,
        normed_channels: i32,
        channel_count: i32,
        /// The pixel count of the normalized buffer.
        pixels: i32,
        /// The rows that the job writes in each channel.
        row_count: i32,
        part_count: i32,
        part_rows: i32,
        channel_threads: i32,
        norm_threads: i32,
        max_norm_count: i32,
        bias_gradients: i32,
        part_stride: i32,
    }

    NormChannels {
        table: i32,
        count: i32,
    }

    Load {
        outputs: i32,
        channels: i32,
        height: i32,
        width: i32,
        affines: i32,
        computes_statistics: i32,
    }

    Loss {
        row: i32,
        gradient: i32,
        class_rows: i32,
        classes: i32,
    }

    /// Adjacent parameters, whose gradient is the sum of `parts` parts.
    Update {
        weights: i32,
        count: i32,
        gradients: i32,
        parts: i32,
        part_stride: i32,
        part_threads: i32,
        /// A table of one bit for each parameter, set where it is trained, or [`NONE`].
        mask: i32,
    }

    /// One use of a shared parameter.
    SharedUse {
        /// A table with the offset of each value in this use's copy, or [`NONE`].
        offsets: i32,
        /// The offset of a value's first partial gradient, minus the value's offset.
        gradients: i32,
        parts: i32,
        part_stride: i32,
    }

    SharedUpdate {
        uses: i32,
        use_count: i32,
        count: i32,
        /// Whether [`Launch::gradients`] is the gradient store, instead of the partial gradients.
        reads_store: i32,
    }

    /// A [`window::ImageWindow`] on the device, and the shape that it is resized to.
    Resize {
        x_filter: Pointer<u32>,
        y_filter: Pointer<u32>,
        pixels: Pointer<u8>,
        x_tap_count: i32,
        y_tap_count: i32,
        source_width: i32,
        channels: i32,
        height: i32,
        width: i32,
    }

    /// The metrics of [`LOSS_IMAGES`] images.
    MetricSums {
        loss: f32,
        top1: f32,
        top5: f32,
    }

    /// The arguments that change between steps.
    StepArguments {
        pixels: Pointer<u8>,
        image_count: i32,
        first_metric: i32,
        rule: i32,
        learning_rate: f32,
        weight_decay: f32,
        weight_scale: f32,
        first_moment_decay: f32,
        first_moment_gain: f32,
        second_moment_decay: f32,
        second_moment_gain: f32,
        second_bias_correction: f32,
        epsilon: f32,
    }

    /// The only parameter of every kernel.
    Launch {
        tables: Pointer<i32>,
        arena: Pointer<u8>,
        weights: Pointer<f32>,
        /// The weights in the storage type: a copy in bf16, and otherwise the same array.
        operand_weights: Pointer<u8>,
        first_moments: Pointer<f32>,
        second_moments: Pointer<f32>,
        gradients: Pointer<f32>,
        statistics: Pointer<[f32; 4]>,
        norm_sums: Pointer<[f32; 2]>,
        affines: Pointer<Affine>,
        /// The rounding error of each affine's mean, for which its shift compensates.
        mean_residuals: Pointer<f32>,
        split_sums: Pointer<[f32; 4]>,
        /// They are 0 between launches.
        split_counters: Pointer<u32>,
        metrics: Pointer<MetricSums>,
        step: Pointer<StepArguments>,
        dropout_keys: Pointer<u64>,
        gates: Pointer<f32>,
        samples: Pointer<SampleDescriptor>,
        /// When profiling: the complement of the launch's start time, and its end time.
        timestamps: Pointer<u64>,
        image_blocks: i32,
        is_training: i32,
        /// The phases of channel jobs that the forward pass runs.
        phases: i32,
        /// For each block: the offset of its job, and its index within the job.
        block_jobs: i32,
    }
}

// SAFETY: it is `repr(C)` and plain data.
unsafe impl DeviceRepr for Launch {}

impl From<plan::ConvAxis> for ConvAxis {
    fn from(axis: plan::ConvAxis) -> Self {
        let [inputs, outputs, taps, stride] =
            [axis.inputs, axis.outputs, axis.taps, axis.stride].map(|size| size as i32);
        Self {
            inputs,
            outputs,
            taps,
            stride,
            first_offset: axis.first as i32,
        }
    }
}
