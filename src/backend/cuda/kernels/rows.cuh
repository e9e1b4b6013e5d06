// Definitions shared by all kernels. A row is one channel at one pixel of LANES images. A group of
// adjacent threads holds one row, 16 bytes per thread.

static_assert(THREADS <= 256, "see get_thread_index");
constexpr int WARPS = THREADS / 32;
constexpr int ELEMENT_BYTES = PRECISION == BF16 ? 2 : 4, VECTOR = 16 / ELEMENT_BYTES, ROW_BYTES = LANES * ELEMENT_BYTES;
constexpr int GROUP_THREADS = LANES / VECTOR, GROUPS = THREADS / GROUP_THREADS;

DEVICE int get_thread_in_group() { return get_thread_index() % GROUP_THREADS; }
DEVICE int get_group_index() { return get_thread_index() / GROUP_THREADS; }
DEVICE int divide_round_up(int value, int divisor) { return (value + divisor - 1) / divisor; }

// For a kernel without shared memory.
struct NoMemory {};

// A thread's part of a row. A uint4 holds the same values in the storage type.
struct Values {
  float elements[VECTOR];
};

DEVICE Values unpack_values(uint4 packed) {
  u32 words[4] = {packed.x, packed.y, packed.z, packed.w};
  Values values;
  UNROLL for (int i = 0; i < VECTOR; i++)
    values.elements[i] = __uint_as_float(PRECISION != BF16 ? words[i % 4] : i % 2 ? words[i / 2] & 0xffff0000 : words[i / 2] << 16);
  return values;
}

DEVICE uint4 pack_values(const Values& values) {
  u32 words[4];
  UNROLL for (int i = 0; i < 4; i++)
    words[i] = PRECISION == BF16 ? to_bf16_pair(values.elements[2 * i % VECTOR], values.elements[(2 * i + 1) % VECTOR]) : __float_as_uint(values.elements[i]);
  return {words[0], words[1], words[2], words[3]};
}

DEVICE float sum_values(const Values& values) {
  float sum = 0;
  UNROLL for (int i = 0; i < VECTOR; i += 2) sum += values.elements[i] + values.elements[i + 1];
  return sum;
}

DEVICE u8* get_row(const Launch& launch, int row) { return launch.arena + (u64)(u32)row * ROW_BYTES; }
DEVICE uint4& get_vector(const Launch& launch, int row) { return ((uint4*)get_row(launch, row))[get_thread_in_group()]; }

template <class T> DEVICE const T* get_table(const Launch& launch, int offset) { return (const T*)(launch.tables + offset); }

// A launch runs many jobs. Returns this block's job, and sets `block` to its index within the job.
template <class Job> DEVICE Job load_job(const Launch& launch, int& block) {
  int2 entry = get_table<int2>(launch, launch.block_jobs)[get_block_index()];
  block = entry.y;
  return *get_table<Job>(launch, entry.x);
}

// As `load_job`, for a job that would take too many registers. The whole block calls it.
template <class Job> DEVICE const Job& load_shared_job(const Launch& launch, Job& job, int& block) {
  int2 entry = get_table<int2>(launch, launch.block_jobs)[get_block_index()];
  block = entry.y;
  if (get_thread_index() < (int)sizeof(Job) / 4) ((int*)&job)[get_thread_index()] = launch.tables[entry.x + get_thread_index()];
  synchronize_block();
  return job;
}

// Every thread calls this once. Before it, a kernel writes no global memory, and reads only
// constant data: tables, the step's arguments and weights. No other data may be read through
// `__restrict__` or `__ldg`, because the compiler can move such a load above the wait.
DEVICE void wait_for_dependencies(const Launch& launch) {
  synchronize_grid_dependencies();
  // The maximum of the complements is the earliest time.
  if (launch.timestamps && get_thread_index() == 0) atomicMax(launch.timestamps, ~read_nanoseconds());
}

DEVICE void record_end_time(const Launch& launch) {
  if (launch.timestamps && get_thread_index() == 0) atomicMax(launch.timestamps + 1, read_nanoseconds());
}

// A row's index within its channel, and its coordinates.
struct RowIndex {
  int row, block, y, x;
};

DEVICE RowIndex split_row_index(int row, int height, int width) {
  int line = (u32)row / (u32)width, block = (u32)line / (u32)height;
  return {row, block, line - block * height, row - line * width};
}

// For a job with one group per row: returns the group's row, and sets `channel`, which may exceed the channel count.
DEVICE RowIndex get_group_row(const Launch& launch, int block, int height, int width, int& channel) {
  int unit = block * GROUPS + get_group_index(), rows = launch.image_blocks * height * width;
  channel = unit / rows;
  return split_row_index(unit % rows, height, width);
}

DEVICE int count_images(int batch_images, int block) { return max(0, min(LANES, batch_images - block * LANES)); }

struct Span {
  int start, count;
};

// The outputs whose index times the stride is in the closed interval [`low`, `high`].
DEVICE Span get_outputs_between(const ConvAxis& axis, int low, int high) {
  int start = low <= 0 ? 0 : (u32)(low + axis.stride - 1) / (u32)axis.stride;
  int end = high < 0 ? 0 : min(axis.outputs, (int)((u32)high / (u32)axis.stride) + 1);
  return {start, max(0, end - start)};
}

// The outputs for which some tap from `first` to `last` is inside the input.
DEVICE Span get_valid_outputs(const ConvAxis& axis, int first, int last) {
  return get_outputs_between(axis, -axis.first_offset - last, axis.inputs - 1 - axis.first_offset - first);
}

DEVICE int get_origin(const ConvAxis& axis, int output) { return output * axis.stride + axis.first_offset; }

// The inputs that `count` outputs from `first` read or, if BACKWARD, the outputs that read such inputs.
template <bool BACKWARD> DEVICE Span get_operand_span(const ConvAxis& axis, int first, int count = 1) {
  int last = first + count - 1;
  if (BACKWARD) return get_outputs_between(axis, first - axis.first_offset - axis.taps + 1, last - axis.first_offset);
  int start = max(0, get_origin(axis, first));
  return {start, max(0, min(axis.inputs, get_origin(axis, last) + axis.taps) - start)};
}

template <bool BACKWARD> DEVICE int get_tap(const ConvAxis& axis, int result, int operand) {
  return BACKWARD ? result - get_origin(axis, operand) : operand - get_origin(axis, result);
}

// Sums over each `width` adjacent lanes, in a fixed order. The whole warp calls it.
DEVICE float reduce_lanes(float value, int width) {
  UNROLL for (int mask = 1; mask < 32; mask *= 2)
    if (mask < width) value += shuffle_xor(value, mask);
  return value;
}

DEVICE float apply_affine(float value, const Affine& affine) { return fmaf(value - affine.mean, affine.gain, affine.shift); }
DEVICE const Affine& get_affine(const Launch& launch, int view) { return launch.affines[view >> FLAG_BITS]; }

// Applies a view's batch norm and ReLU.
DEVICE Values apply_view(uint4 packed, const Affine& affine, int view) {
  Values values = unpack_values(packed);
  float lower_bound = __uint_as_float(view & RELU ? 0 : 0xff800000);
  UNROLL for (int i = 0; i < VECTOR; i++) values.elements[i] = select_max_or_nan(apply_affine(values.elements[i], affine), lower_bound);
  return values;
}

// Writes a row unless `output.row` is NONE. If `statistics_image_count` is not NONE, it also writes the
// statistics of that many stored values, for batch norm. The whole warp calls it.
DEVICE void write_row(const Launch& launch, const OutputChannel& output, int row, Values values, int statistics_image_count) {
  uint4 packed = pack_values(values);
  if (output.row != NONE) get_vector(launch, output.row + row) = packed;
  if (statistics_image_count == NONE) return;
  values = unpack_values(packed);
  // Subtracting a pivot avoids cancellation where a channel is nearly constant.
  float pivot = shuffle_lane(values.elements[0], get_thread_index() % 32 - get_thread_in_group());
  int count = statistics_image_count - VECTOR * get_thread_in_group();
  UNROLL for (int i = 0; i < VECTOR; i++) values.elements[i] = i < count ? values.elements[i] - pivot : 0;
  float offset = __fdividef(reduce_lanes(sum_values(values), GROUP_THREADS), max(statistics_image_count, 1)), squared_deviations = 0;
  UNROLL for (int i = 0; i < VECTOR; i++)
    if (i < count) squared_deviations = fmaf(values.elements[i] - offset, values.elements[i] - offset, squared_deviations);
  squared_deviations = reduce_lanes(squared_deviations, GROUP_THREADS);
  if (output.statistics != NONE && get_thread_in_group() == 0)
    launch.statistics[output.statistics + row] = float4{pivot, offset, squared_deviations, (float)statistics_image_count};
}

// Returns the `statistics_image_count` argument of `write_row`.
DEVICE int count_statistics_images(const Launch& launch, int computes_statistics, int block) {
  return computes_statistics && launch.is_training ? count_images(launch.step->image_count, block) : NONE;
}

DEVICE float load_bias(const Launch& launch, const OutputChannel& output) { return output.bias == NONE ? 0 : launch.weights[output.bias]; }

// Writes a row of a convolution: `scale` × `sums`, plus the bias or the row's previous values.
DEVICE void write_conv_row(const Launch& launch, const Conv& job, const OutputChannel& output, int row, Values sums, float bias,
                                 int statistics_image_count) {
  UNROLL for (int i = 0; i < VECTOR; i++) sums.elements[i] = fmaf(sums.elements[i], job.scale, bias);
  if (job.accumulates && output.row != NONE) {
    Values previous = unpack_values(get_vector(launch, output.row + row));
    UNROLL for (int i = 0; i < VECTOR; i++) sums.elements[i] += previous.elements[i];
  }
  write_row(launch, output, row, sums, statistics_image_count);
}

// The operands of `add_view_gradient`. They are loaded separately, so that several rows' loads overlap.
struct ViewOperands {
  Affine affine;
  uint4 input, gradient;
};

DEVICE ViewOperands load_view_operands(const Launch& launch, const InputChannel& input, int row) {
  ViewOperands operands = {get_affine(launch, input.view)};
  if (input.gradient != NONE && input.view & (NORM | RELU)) operands.input = get_vector(launch, input.row + row);
  if (input.gradient != NONE && !(input.view & OVERWRITE)) operands.gradient = get_vector(launch, input.gradient + row);
  return operands;
}

// Backpropagates `scale` × `gradient` through a view, into the gradient of the view's buffer.
// `job_flags` is the union of the flags of the job's views. The whole warp calls it.
DEVICE void add_view_gradient(const Launch& launch, const InputChannel& input, int row, const ViewOperands& operands, const Values& gradient,
                              float scale, int job_flags) {
  Values inputs = unpack_values(operands.input), totals = unpack_values(operands.gradient);
  float sum = 0, weighted_sum = 0;
  UNROLL for (int i = 0; i < VECTOR; i++) {
    float term = input.view & RELU && apply_affine(inputs.elements[i], operands.affine) <= 0 ? 0 : scale * gradient.elements[i];
    sum += term, weighted_sum = fmaf(term, inputs.elements[i] - operands.affine.mean, weighted_sum);
    totals.elements[i] = fmaf(term, operands.affine.gain, totals.elements[i]);
  }
  if (input.gradient != NONE) get_vector(launch, input.gradient + row) = pack_values(totals);
  if (!(job_flags & NORM)) return;
  float2 sums = {reduce_lanes(sum, GROUP_THREADS), reduce_lanes(weighted_sum, GROUP_THREADS)};
  if (input.view & NORM && get_thread_in_group() == 0) launch.norm_sums[input.sums + row] = sums;
}

// These return a channel with no rows if `channel` is at least `count`.
DEVICE OutputChannel load_output_channel(const Launch& launch, int table, int channel, int count) {
  if (channel < count) return get_table<OutputChannel>(launch, table)[channel];
  return {NONE, NONE, NONE, NONE};
}

DEVICE InputChannel load_input_channel(const Launch& launch, int table, int channel, int count) {
  if (channel < count) return get_table<InputChannel>(launch, table)[channel];
  return {NONE, NONE, NONE, 0};
}
