// The forward pass and the input gradient of dense convolutions, as implicit matrix products.
//
// A tile's columns are the images of one block. Its rows are the channels at each pixel of a patch,
// so that a narrow layer still fills the tile and shares its loads between pixels. A term of its
// sums is one row of the arena, which every pixel of the patch multiplies by another tap.
//
// A segment's weights are one matrix, [tap][input channel][output channel], with the last count
// padded. The input gradient reads the same matrix transposed.

constexpr int CONV_STAGES = 4, CONV_DEPTH = CHUNK_BYTES / ELEMENT_BYTES;
// Terms are listed THREADS at a time, into alternate halves of a ring.
constexpr int RING_TERMS = 2 * THREADS, HALF_RING_CHUNKS = THREADS / CONV_DEPTH;
static_assert(CONV_STAGES <= HALF_RING_CHUNKS);

struct alignas(8) TermRow {
  int row, view;
};

struct alignas(16) TermWeights {
  // The weights for the patch's first pixel, and the strides to those of adjacent pixels.
  int offset, y_step, x_step;
  // Bits y and 16 + x are set if the patch's pixel (y, x) has a tap for this term.
  u32 mask;
};

template <bool BACKWARD, int MAX_ROWS> struct ConvMemory {
  using A = Operand<BACKWARD, MAX_ROWS, CONV_DEPTH>;
  using B = Operand<false, LANES, CONV_DEPTH>;

  union {
    struct {
      A weights;
      B rows;
    } stages[CONV_STAGES];
    float results[MAX_ROWS][LANES + 8];
  };
  TermWeights term_weights[RING_TERMS];
  TermRow term_rows[RING_TERMS];
  // For each row of the tile: its channel, its row within that, and its bias.
  union {
    InputChannel inputs[MAX_ROWS];
    OutputChannel outputs[MAX_ROWS];
  };
  int result_rows[MAX_ROWS];
  float biases[MAX_ROWS];
  Conv job;
  // Values that the main loop rarely reads, stored here to save registers.
  RowIndex patch;
  int first_term, tile, split, statistics_image_count, is_last_split;
};

// The terms that a segment has for a patch: one per operand pixel in its window and operand channel.
struct TermSpace {
  Span ys, xs;
  int channels, count;
};

template <bool BACKWARD> DEVICE TermSpace get_term_space(const Conv& job, const Segment& segment, RowIndex patch) {
  Span ys = get_operand_span<BACKWARD>(segment.y_axis, patch.y, min(job.patch_height, job.height - patch.y));
  Span xs = get_operand_span<BACKWARD>(segment.x_axis, patch.x, min(job.patch_width, job.width - patch.x));
  int channels = BACKWARD ? job.padded_outputs : segment.input_count;
  return {ys, xs, channels, ys.count * xs.count * channels};
}

DEVICE u32 get_tap_mask(int first_tap, int step, int taps, int pixels) {
  u32 mask = 0;
  NO_UNROLL for (int i = 0; i < pixels; i++) mask |= ((u32)(first_tap + i * step) < (u32)taps) << i;
  return mask;
}

// Describes the patch's term `term`. Beyond the last term, both operands are zero.
template <bool BACKWARD> DEVICE void describe_term(const Launch& launch, const Conv& job, const RowIndex& patch, int term, TermRow& row, TermWeights& weights) {
  row = {NONE, 0}, weights = {};
  NO_UNROLL for (int i = 0; i < job.segment_count; i++) {
    const Segment& segment = get_table<Segment>(launch, job.segments)[i];
    TermSpace space = get_term_space<BACKWARD>(job, segment, patch);
    if (term >= space.count) {
      term -= space.count;
      continue;
    }
    const ConvAxis &y_axis = segment.y_axis, &x_axis = segment.x_axis;
    RowIndex coordinates = split_row_index(term, space.xs.count, space.channels);
    int y = space.ys.start + coordinates.block, x = space.xs.start + coordinates.y, channel = coordinates.x;
    if constexpr (BACKWARD) {
      int start = load_output_channel(launch, job.outputs, channel, job.output_count).gradient;
      if (start != NONE) row = {start + (patch.block * y_axis.outputs + y) * x_axis.outputs + x, 0};
    } else {
      InputChannel input = get_table<InputChannel>(launch, segment.inputs)[channel];
      row = {input.row + (patch.block * y_axis.inputs + y) * x_axis.inputs + x, input.view};
    }
    int tap_y = get_tap<BACKWARD>(y_axis, patch.y, y), y_step = BACKWARD ? 1 : -y_axis.stride;
    int tap_x = get_tap<BACKWARD>(x_axis, patch.x, x), x_step = BACKWARD ? 1 : -x_axis.stride;
    // Offsets for taps outside the kernel may wrap around, and are never used.
    u32 tap_size = segment.input_count * job.padded_outputs;
    weights = {(int)(segment.weights + (tap_y * x_axis.taps + tap_x) * tap_size + channel * (BACKWARD ? 1 : job.padded_outputs)),
               (int)(y_step * x_axis.taps * tap_size), (int)(x_step * tap_size),
               get_tap_mask(tap_y, y_step, y_axis.taps, job.patch_height) | get_tap_mask(tap_x, x_step, x_axis.taps, job.patch_width) << 16};
    return;
  }
}

// Split-K. Each block of a tile saves its partial sums, and the last to finish adds them all in a
// fixed order. Returns whether this block is that one.
template <int MAX_ROWS, class Memory> DEVICE bool reduce_split_k(const Launch& launch, const Conv& job, Memory& memory) {
  constexpr int ROW_FLOAT4S = LANES / 4, THREAD_FLOAT4S = MAX_ROWS / 32, SPLITS = 4;
  int tile = memory.tile, split = memory.split, vector_count = job.tile_rows * ROW_FLOAT4S;
  float4* partials = launch.split_sums + job.split_sums + (u64)tile * job.split_count * vector_count;
  auto get_result = [&](int vector) { return (float4*)memory.results[vector / ROW_FLOAT4S] + vector % ROW_FLOAT4S; };
  for (int vector = get_thread_index(); vector < vector_count; vector += THREADS) partials[split * vector_count + vector] = *get_result(vector);
  synchronize_block();
  if (get_thread_index() == 0) {
    __threadfence();
    // The counter wraps to 0 for the next launch.
    memory.is_last_split = atomicInc(launch.split_counters + job.split_counters + tile, job.split_count - 1) == (u32)job.split_count - 1;
    __threadfence();
  }
  synchronize_block();
  if (!memory.is_last_split) return false;
  NO_UNROLL for (int first = get_thread_index(); first < vector_count; first += THREAD_FLOAT4S * THREADS) {
    float4 sums[THREAD_FLOAT4S] = {};
    NO_UNROLL for (int first_split = 0; first_split < job.split_count; first_split += SPLITS) {
      float4 terms[THREAD_FLOAT4S][SPLITS] = {};
      UNROLL for (int i = 0; i < THREAD_FLOAT4S; i++)
        UNROLL for (int j = 0; j < SPLITS; j++)
          if (first + i * THREADS < vector_count && first_split + j < job.split_count)
            terms[i][j] = __ldcg(partials + (first_split + j) * vector_count + first + i * THREADS);
      UNROLL for (int i = 0; i < THREAD_FLOAT4S; i++)
        UNROLL for (int j = 0; j < SPLITS; j++)
          sums[i].x += terms[i][j].x, sums[i].y += terms[i][j].y, sums[i].z += terms[i][j].z, sums[i].w += terms[i][j].w;
    }
    UNROLL for (int i = 0; i < THREAD_FLOAT4S; i++)
      if (first + i * THREADS < vector_count) *get_result(first + i * THREADS) = sums[i];
  }
  synchronize_block();
  return true;
}

template <class Memory> DEVICE Values load_result_row(const Memory& memory, int row) {
  Values values;
  UNROLL for (int i = 0; i < VECTOR; i += 4) {
    float4 vector = *(const float4*)&memory.results[row][VECTOR * get_thread_in_group() + i];
    values.elements[i] = vector.x, values.elements[i + 1] = vector.y, values.elements[i + 2] = vector.z, values.elements[i + 3] = vector.w;
  }
  return values;
}

template <bool BACKWARD, int MAX_ROWS> DEVICE void compute_conv_tile(const Launch& launch) {
  using Memory = ConvMemory<BACKWARD, MAX_ROWS>;
  using A = typename Memory::A;
  using B = typename Memory::B;
  Memory& memory = get_shared_memory<Memory>();
  int block;
  const Conv& job = load_shared_job(launch, memory.job, block);
  const int tile_rows = job.tile_rows;
  const Segment* segments = get_table<Segment>(launch, job.segments);
  RowIndex coordinates = split_row_index(block, job.row_tiles, job.split_count);
  RowIndex patch = split_row_index(coordinates.block, job.patch_rows, job.patch_columns);
  patch.y *= job.patch_height, patch.x *= job.patch_width;
  int split = coordinates.x, first_row = coordinates.y * tile_rows;

  int term_count = 0;
  NO_UNROLL for (int i = 0; i < job.segment_count; i++) term_count += get_term_space<BACKWARD>(job, segments[i], patch).count;
  int total_chunks = divide_round_up(term_count, CONV_DEPTH), split_chunks = divide_round_up(total_chunks, job.split_count);
  int first_term = split * split_chunks * CONV_DEPTH, chunk_count = min(split_chunks, total_chunks - split * split_chunks);
  auto fill_half_ring = [&](int half, const RowIndex& patch, int first_term) {
    int index = half % 2 * THREADS + get_thread_index(), term = half * THREADS + get_thread_index();
    if (term < chunk_count * CONV_DEPTH)
      describe_term<BACKWARD>(launch, job, patch, first_term + term, memory.term_rows[index], memory.term_weights[index]);
  };
  NO_UNROLL for (int half = 0; half < 2; half++) fill_half_ring(half, patch, first_term);

  // A row's `x` is its channel. Its `block` and `y` are its pixel's y and x in the patch.
  auto split_tile_row = [&](int row) { return split_row_index(first_row + row, job.patch_width, job.pixel_rows); };
  if (int row = THREADS - 1 - get_thread_index(); row < MAX_ROWS) {
    RowIndex pixel = split_tile_row(row);
    int y = patch.y + pixel.block, x = patch.x + pixel.y;
    bool is_valid = row < tile_rows && pixel.block < job.patch_height && y < job.height && x < job.width;
    memory.result_rows[row] = (patch.block * job.height + y) * job.width + x;
    if constexpr (BACKWARD) {
      memory.inputs[row] = load_input_channel(launch, segments->inputs, pixel.x, is_valid ? job.pixel_rows : 0);
    } else {
      memory.outputs[row] = load_output_channel(launch, job.outputs, pixel.x, is_valid ? job.output_count : 0);
      memory.biases[row] = load_bias(launch, memory.outputs[row]);
    }
  }
  if (get_thread_index() == 0) {
    memory.patch = patch, memory.first_term = first_term, memory.tile = coordinates.block * job.row_tiles + coordinates.y, memory.split = split;
    memory.statistics_image_count = count_statistics_images(launch, job.computes_statistics, patch.block);
  }

  auto get_weight_row = [&](int pass) { return BACKWARD ? get_copy_line<A>(pass) : VECTOR * get_copy_vector<A>(); };
  RowIndex weight_pixels[A::PASSES];
  u32 weight_masks[A::PASSES];
  UNROLL for (int pass = 0; pass < A::PASSES; pass++) {
    RowIndex pixel = weight_pixels[pass] = split_tile_row(get_weight_row(pass));
    weight_masks[pass] = pixel.block < job.patch_height ? 1u << pixel.block | 0x10000u << pixel.y : ~0u;
    if (BACKWARD) weight_pixels[pass].x *= job.padded_outputs;
  }
  auto get_ring_index = [&](int chunk, int term) { return (u32)chunk % (2 * HALF_RING_CHUNKS) * CONV_DEPTH + term; };
  auto copy_weights = [&](int chunk) {
    TermWeights terms[A::PASSES];
    UNROLL for (int pass = 0; pass < A::PASSES; pass++)
      terms[pass] = memory.term_weights[get_ring_index(chunk, BACKWARD ? VECTOR * get_copy_vector<A>() : get_copy_line<A>(pass) % CONV_DEPTH)];
    UNROLL for (int pass = 0; pass < A::PASSES; pass++) {
      const RowIndex& pixel = weight_pixels[pass];
      u32 offset = (u32)terms[pass].offset + pixel.block * (u32)terms[pass].y_step + pixel.y * (u32)terms[pass].x_step + pixel.x;
      bool is_valid = (terms[pass].mask & weight_masks[pass]) == weight_masks[pass];
      if (is_copying<A>(pass) && get_weight_row(pass) < tile_rows)
        copy_async(get_copy_target(memory.stages[(u32)chunk % CONV_STAGES].weights, pass),
                   launch.operand_weights + (u64)(is_valid ? offset : 0) * ELEMENT_BYTES, is_valid);
    }
  };
  auto get_term_row = [&](int chunk, int pass) { return memory.term_rows[get_ring_index(chunk, get_copy_line<B>(pass) % CONV_DEPTH)]; };
  auto copy = [&](int chunk, bool is_prologue) {
    int rows[B::PASSES];
    UNROLL for (int pass = 0; pass < B::PASSES; pass++) rows[pass] = get_term_row(chunk, pass).row;
    if (!is_prologue) copy_weights(chunk);
    UNROLL for (int pass = 0; pass < B::PASSES; pass++)
      if (is_copying<B>(pass))
        copy_async(get_copy_target(memory.stages[(u32)chunk % CONV_STAGES].rows, pass), &get_vector(launch, max(rows[pass], 0)), rows[pass] != NONE);
  };

  // Views are applied in shared memory, with affines that were loaded during the previous chunk.
  auto has_views = [&] { return !BACKWARD && job.view_flags; };
  int views[B::PASSES] = {};
  Affine affines[B::PASSES] = {};
  auto load_affines = [&](int chunk) {
    if (!has_views() || chunk >= chunk_count) return;
    UNROLL for (int pass = 0; pass < B::PASSES; pass++) views[pass] = is_copying<B>(pass) ? get_term_row(chunk, pass).view : 0;
    UNROLL for (int pass = 0; pass < B::PASSES; pass++) affines[pass] = get_affine(launch, views[pass]);
  };
  auto transform = [&](int chunk) {
    if (has_views()) apply_stage_views(memory.stages[(u32)chunk % CONV_STAGES].rows, views, affines);
    load_affines(chunk + 1);
  };

  synchronize_block();
  NO_UNROLL for (int chunk = 0; chunk < min(chunk_count, CONV_STAGES - 1); chunk++) copy_weights(chunk);
  wait_for_dependencies(launch);
  load_affines(0);
  Accumulators<MAX_ROWS, LANES> sums = {};
  run_pipeline<CONV_STAGES>(chunk_count, copy, transform, [&](int chunk) {
    const auto& stage = memory.stages[(u32)chunk % CONV_STAGES];
    multiply_stage(sums, stage.weights, stage.rows, tile_rows);
    if (chunk > 0 && (u32)chunk % HALF_RING_CHUNKS == 0) fill_half_ring((u32)chunk / HALF_RING_CHUNKS + 1, memory.patch, memory.first_term);
  });

  for_each_sum_pair(sums, tile_rows, [&](int row, int column, float even, float odd) { *(float2*)&memory.results[row][column] = {even, odd}; });
  synchronize_block();
  if (job.split_count > 1 && !reduce_split_k<MAX_ROWS>(launch, job, memory)) return;
  // `tile_rows` is a multiple of the groups in a warp, so the lanes of a warp do not diverge.
  constexpr int ROWS = BACKWARD ? 4 : 2;
  NO_UNROLL for (int first = get_group_index(); first < tile_rows; first += ROWS * GROUPS) {
    ViewOperands operands[ROWS];
    if constexpr (BACKWARD)
      UNROLL for (int i = 0; i < ROWS; i++)
        if (int row = first + i * GROUPS; row < tile_rows) operands[i] = load_view_operands(launch, memory.inputs[row], memory.result_rows[row]);
    UNROLL for (int i = 0; i < ROWS; i++) {
      int row = first + i * GROUPS;
      if (row >= tile_rows) break;
      Values values = load_result_row(memory, row);
      if constexpr (BACKWARD) add_view_gradient(launch, memory.inputs[row], memory.result_rows[row], operands[i], values, job.scale, job.view_flags);
      else write_conv_row(launch, job, memory.outputs[row], memory.result_rows[row], values, memory.biases[row], memory.statistics_image_count);
    }
  }
}

template <int MAX_ROWS> using ConvForwardMemory = ConvMemory<false, MAX_ROWS>;
template <int MAX_ROWS> using ConvInputGradMemory = ConvMemory<true, MAX_ROWS>;
template <int MAX_ROWS> DEVICE void run_conv_forward(const Launch& launch) { compute_conv_tile<false, MAX_ROWS>(launch); }
template <int MAX_ROWS> DEVICE void run_conv_input_grad(const Launch& launch) { compute_conv_tile<true, MAX_ROWS>(launch); }
