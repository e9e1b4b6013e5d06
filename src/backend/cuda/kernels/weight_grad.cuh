// The gradient of one segment's weights, as an implicit matrix product over images and patches.
//
// A tile's rows are the output channels at each pixel of a patch, as in the forward pass. Its columns
// are input channels at each position of the patch's joint window. Each pixel of the patch, and each
// split of the sum, gives one part of the gradient. A gradient in one part updates the weights directly.

constexpr int GRAD_STAGES = 4;

// A position in the patch's joint window, and an input channel.
struct alignas(16) GradColumn {
  int y, x, channel, is_valid;
};

template <int MAX_ROWS> struct ConvWeightGradMemory {
  using A = Operand<true, MAX_ROWS, CHUNK_BYTES / ELEMENT_BYTES>;
  using B = Operand<true, GRAD_COLUMNS, CHUNK_BYTES / ELEMENT_BYTES>;

  union {
    struct {
      A gradients;
      B inputs;
    } stages[GRAD_STAGES];
    float results[GRAD_COLUMNS][MAX_ROWS + 4];
  };
  GradColumn columns[GRAD_COLUMNS];
  Conv job;
  // Stored here to save registers in the main loop.
  Affine affines[GRAD_COLUMNS];
  int views[GRAD_COLUMNS], split, first_row, column_count;
};

// The axis whose outputs are patches.
DEVICE ConvAxis get_patch_axis(const ConvAxis& axis, int patch_size, int patch_count) {
  return {axis.inputs, patch_count, axis.taps + (patch_size - 1) * axis.stride, axis.stride * patch_size, axis.first_offset};
}

// A row that a thread copies in every chunk: its index for the patch at (0, 0) of block 0, and its
// pixel relative to that. A row that does not exist has a `y` outside every map.
struct CopiedRow {
  int row, y, x;
};

constexpr int OUTSIDE = -(1 << 30);

template <int MAX_ROWS> DEVICE void run_conv_weight_grad(const Launch& launch) {
  using Memory = ConvWeightGradMemory<MAX_ROWS>;
  using A = typename Memory::A;
  using B = typename Memory::B;
  constexpr int ROW_CHUNKS = ROW_BYTES / CHUNK_BYTES;
  Memory& memory = get_shared_memory<Memory>();
  int block;
  const Conv& job = load_shared_job(launch, memory.job, block);
  const Segment& segment = *get_table<Segment>(launch, job.segments);
  const ConvAxis y_axis = get_patch_axis(segment.y_axis, job.patch_height, job.patch_rows);
  const ConvAxis x_axis = get_patch_axis(segment.x_axis, job.patch_width, job.patch_columns);
  int total_columns = y_axis.taps * x_axis.taps * segment.input_count;
  RowIndex coordinates = split_row_index(block, divide_round_up(total_columns, GRAD_COLUMNS), job.row_tiles);
  int split = coordinates.block, first_column = coordinates.y * GRAD_COLUMNS;
  int column_count = min(GRAD_COLUMNS, total_columns - first_column);

  if (get_thread_index() < GRAD_COLUMNS) {
    RowIndex column = split_row_index(first_column + get_thread_index(), x_axis.taps, segment.input_count);
    memory.columns[get_thread_index()] = {column.block, column.y, column.x, get_thread_index() < column_count};
    memory.views[get_thread_index()] = get_table<InputChannel>(launch, segment.inputs)[column.x].view;
  }
  if (get_thread_index() == 0) memory.column_count = column_count, memory.split = split, memory.first_row = coordinates.x * job.tile_rows;
  synchronize_block();

  // The tile visits only the patches for which some of its columns are inside the input.
  GradColumn first_entry = memory.columns[0], last_entry = memory.columns[column_count - 1];
  Span ys = get_valid_outputs(y_axis, first_entry.y, last_entry.y), xs = first_entry.y == last_entry.y ? get_valid_outputs(x_axis, first_entry.x, last_entry.x) : Span{0, x_axis.outputs};
  int total_patches = launch.image_blocks * ys.count * xs.count, split_patches = divide_round_up(total_patches, job.split_count);
  int patch_count = max(0, min(split_patches, total_patches - split * split_patches));
  RowIndex patch = patch_count ? split_row_index(split * split_patches, ys.count, xs.count) : RowIndex{};

  // A row's `x` is its channel. Its `block` and `y` are its pixel's y and x in the patch.
  auto split_tile_row = [&](int row) { return split_row_index(memory.first_row + row, job.patch_width, job.pixel_rows); };
  CopiedRow gradients[A::PASSES], inputs[B::PASSES];
  UNROLL for (int pass = 0; pass < A::PASSES; pass++) {
    RowIndex pixel = split_tile_row(get_copy_line<A>(pass));
    int start = load_output_channel(launch, job.outputs, pixel.x, pixel.block < job.patch_height ? job.output_count : 0).gradient;
    gradients[pass] = {start + pixel.block * job.width + pixel.y, start == NONE ? OUTSIDE : pixel.block, pixel.y};
  }
  UNROLL for (int pass = 0; pass < B::PASSES; pass++) {
    GradColumn column = memory.columns[get_copy_line<B>(pass)];
    InputChannel input = get_table<InputChannel>(launch, segment.inputs)[column.channel];
    inputs[pass] = {input.row + column.y * x_axis.inputs + column.x, column.is_valid ? column.y : OUTSIDE, column.x};
  }
  wait_for_dependencies(launch);
  if (get_thread_index() < GRAD_COLUMNS) memory.affines[get_thread_index()] = get_affine(launch, memory.views[get_thread_index()]);
  synchronize_block();

  // For each stage, one bit for each pass: whether the input is inside its map. Padding stays zero.
  u32 inside_bits = 0;
  auto copy = [&](int chunk, bool) {
    int stage = (u32)chunk % GRAD_STAGES, byte = (u32)chunk % ROW_CHUNKS * CHUNK_BYTES + 16 * get_copy_vector<A>();
    auto copy_row = [&](uint4* target, const CopiedRow& row, int y, int x, int height, int width) {
      bool is_inside = (u32)(y + row.y) < (u32)height && (u32)(x + row.x) < (u32)width;
      copy_async(target, get_row(launch, is_inside ? row.row + (patch.block * height + y) * width + x : 0) + byte, is_inside);
      return is_inside;
    };
    int y = ys.start + patch.y, x = xs.start + patch.x;
    UNROLL for (int pass = 0; pass < A::PASSES; pass++)
      if (get_copy_line<A>(pass) < job.tile_rows)
        copy_row(get_copy_target(memory.stages[stage].gradients, pass), gradients[pass], y * job.patch_height, x * job.patch_width, job.height, job.width);
    u32 bits = 0;
    UNROLL for (int pass = 0; pass < B::PASSES; pass++)
      bits |= copy_row(get_copy_target(memory.stages[stage].inputs, pass), inputs[pass], get_origin(y_axis, y), get_origin(x_axis, x), y_axis.inputs,
                       x_axis.inputs) << pass;
    inside_bits = (inside_bits & ~(255u << 8 * stage)) | bits << 8 * stage;
    if ((u32)chunk % ROW_CHUNKS != ROW_CHUNKS - 1) return;
    if (++patch.x == xs.count) patch.x = 0, patch.y++;
    if (patch.y == ys.count) patch.y = 0, patch.block++;
  };
  auto transform = [&](int chunk) {
    if (!job.view_flags) return;
    int stage = (u32)chunk % GRAD_STAGES;
    int inside_views[B::PASSES];
    UNROLL for (int pass = 0; pass < B::PASSES; pass++) inside_views[pass] = inside_bits >> (8 * stage + pass) & 1 ? memory.views[get_copy_line<B>(pass)] : 0;
    Affine affines[B::PASSES];
    UNROLL for (int pass = 0; pass < B::PASSES; pass++) affines[pass] = memory.affines[get_copy_line<B>(pass)];
    apply_stage_views(memory.stages[stage].inputs, inside_views, affines);
  };
  using Sums = Accumulators<MAX_ROWS, GRAD_COLUMNS>;
  Sums sums = {};
  run_pipeline<GRAD_STAGES>(patch_count * ROW_CHUNKS, copy, transform, [&](int chunk) {
    const auto& stage = memory.stages[(u32)chunk % GRAD_STAGES];
    if (get_first_column<Sums>(0) < memory.column_count) multiply_stage(sums, stage.gradients, stage.inputs, job.tile_rows);
  });

  for_each_sum_pair(sums, job.tile_rows, [&](int row, int column, float even, float odd) {
    memory.results[column][row] = job.scale * even, memory.results[column + 1][row] = job.scale * odd;
  });
  synchronize_block();

  // Each thread processes four adjacent output channels, in every COLUMN_STEP-th column.
  constexpr int COLUMN_STEP = THREADS / (MAX_ROWS / 4), THREAD_FLOAT4S = MAX_ROWS / 32;
  int row = get_thread_index() % (MAX_ROWS / 4) * 4;
  RowIndex pixel = split_tile_row(row);
  if (row >= job.tile_rows || pixel.block >= job.patch_height) return;
  auto get_weight_index = [&](int index) {
    GradColumn column = memory.columns[index];
    int tap_y = column.y - pixel.block * segment.y_axis.stride, tap_x = column.x - pixel.y * segment.x_axis.stride;
    bool is_valid = column.is_valid && (u32)tap_y < (u32)segment.y_axis.taps && (u32)tap_x < (u32)segment.x_axis.taps;
    return is_valid ? ((tap_y * segment.x_axis.taps + tap_x) * segment.input_count + column.channel) * job.padded_outputs + pixel.x : NONE;
  };
  auto get_gradients = [&](int column) { return *(float4*)&memory.results[column][row]; };
  if (job.gradients != NONE) {
    int part = (memory.split * job.patch_height + pixel.block) * job.patch_width + pixel.y;
    for (int column = get_thread_index() / (MAX_ROWS / 4); column < memory.column_count; column += COLUMN_STEP)
      if (int index = get_weight_index(column); index != NONE) *(float4*)(launch.gradients + job.gradients + part * job.part_stride + index) = get_gradients(column);
    return;
  }
  const StepArguments step = *launch.step;
  NO_UNROLL for (int first = get_thread_index() / (MAX_ROWS / 4); first < memory.column_count; first += THREAD_FLOAT4S * COLUMN_STEP) {
    int indices[THREAD_FLOAT4S];
    u32 masks[THREAD_FLOAT4S];
    ParameterVector parameters[THREAD_FLOAT4S];
    UNROLL for (int i = 0; i < THREAD_FLOAT4S; i++) {
      indices[i] = get_weight_index(first + i * COLUMN_STEP);
      masks[i] = indices[i] == NONE ? 0 : load_vector_mask(launch, job.mask, indices[i]);
    }
    UNROLL for (int i = 0; i < THREAD_FLOAT4S; i++)
      if (masks[i]) parameters[i] = load_parameter_vector(launch, step, segment.weights + indices[i]);
    UNROLL for (int i = 0; i < THREAD_FLOAT4S; i++)
      if (masks[i]) update_parameter_vector(launch, step, segment.weights + indices[i], masks[i], parameters[i], get_gradients(first + i * COLUMN_STEP));
  }
}
