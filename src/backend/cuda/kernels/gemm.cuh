// A block's matrix product: a pipeline of asynchronous copies into shared memory, and tensor-core
// instructions over it. The result has up to MAX_ROWS rows, in multiples of 16, and COLUMNS columns.

// One stage of an operand: EXTENT rows or columns of the result, by DEPTH terms of their sums. The
// padding puts the eight rows that `ldmatrix` reads at once in different banks.
template <bool TERMS_CONTIGUOUS, int EXTENT, int DEPTH> struct alignas(16) Operand {
  static constexpr bool K_MAJOR = TERMS_CONTIGUOUS;
  static constexpr int TERMS = DEPTH, LINES = K_MAJOR ? EXTENT : DEPTH, LINE_VECTORS = (K_MAJOR ? DEPTH : EXTENT) / VECTOR;
  static constexpr int PITCH = 16 * LINE_VECTORS + (K_MAJOR ? 16 : 8 * ELEMENT_BYTES);
  // Each thread copies one vector in each of PASSES passes.
  static constexpr int PASS_LINES = THREADS / LINE_VECTORS, PASSES = (LINES + PASS_LINES - 1) / PASS_LINES;

  u8 bytes[LINES][PITCH];
};

template <class Stage> DEVICE int get_copy_line(int pass) { return get_thread_index() / Stage::LINE_VECTORS + pass * Stage::PASS_LINES; }
template <class Stage> DEVICE int get_copy_vector() { return get_thread_index() % Stage::LINE_VECTORS; }
template <class Stage> DEVICE bool is_copying(int pass) { return Stage::LINES % Stage::PASS_LINES == 0 || get_copy_line<Stage>(pass) < Stage::LINES; }

template <class Stage> DEVICE uint4* get_copy_target(Stage& stage, int pass) {
  return (uint4*)stage.bytes[get_copy_line<Stage>(pass)] + get_copy_vector<Stage>();
}

template <class Stage> DEVICE const u8* get_element(const Stage& stage, int index, int term) {
  return Stage::K_MAJOR ? stage.bytes[index] + term * ELEMENT_BYTES : stage.bytes[term] + index * ELEMENT_BYTES;
}

// Loads 16 rows by 2 × VECTOR terms as one A fragment of `mma`, or 16 columns as two B fragments.
template <bool IS_A, class Stage> DEVICE void load_fragment(u32 (&fragment)[4], const Stage& stage, int index, int term) {
  int lane = get_thread_index() % 32;
  auto get_quadrant = [&](int quadrant, int index_offset, int term_offset) {
    return get_element(stage, index + 8 * (IS_A ? quadrant % 2 : quadrant / 2) + index_offset,
                       term + VECTOR * (IS_A ? quadrant / 2 : quadrant % 2) + term_offset);
  };
  if constexpr (Stage::K_MAJOR) load_matrices(fragment, get_quadrant(lane / 8, lane % 8, 0));
  else if constexpr (PRECISION == BF16) load_matrices_transposed(fragment, get_quadrant(lane / 8, 0, lane % 8));
  else UNROLL for (int i = 0; i < 4; i++) fragment[i] = *(const u32*)get_quadrant(i, lane / 4, lane % 4);
  if constexpr (PRECISION == TF32)
    UNROLL for (int i = 0; i < 4; i++) fragment[i] = to_tf32(__uint_as_float(fragment[i]));
}

// A warp's part of the result, in the layout of `mma`. Warps interleave in steps of 16 rows, so that a
// tile with fewer than MAX_ROWS still uses them evenly.
template <int MAX_ROWS, int COLUMNS> struct Accumulators {
  static constexpr int WARP_COLUMNS = COLUMNS > 32 ? 4 : 2, WARP_ROWS = WARPS / WARP_COLUMNS;
  static constexpr int M_TILES = MAX_ROWS / 16 / WARP_ROWS, N_TILES = COLUMNS / 8 / WARP_COLUMNS;

  float elements[M_TILES][N_TILES][4];
};

template <class Sums> DEVICE int get_first_row(int m) { return 16 * (m * Sums::WARP_ROWS + get_thread_index() / 32 / Sums::WARP_COLUMNS); }
template <class Sums> DEVICE int get_first_column(int n) { return 8 * (get_thread_index() / 32 % Sums::WARP_COLUMNS * Sums::N_TILES + n); }

// Calls `visit` with the row, the even column and the two sums of each pair that the thread holds.
template <class Sums, class Visit> DEVICE void for_each_sum_pair(Sums& sums, int row_count, Visit visit) {
  int lane = get_thread_index() % 32;
  UNROLL for (int m = 0; m < Sums::M_TILES; m++)
    if (get_first_row<Sums>(m) < row_count)
      UNROLL for (int n = 0; n < Sums::N_TILES; n++)
        UNROLL for (int half = 0; half < 2; half++)
          visit(get_first_row<Sums>(m) + 8 * half + lane / 4, get_first_column<Sums>(n) + lane % 4 * 2, sums.elements[m][n][2 * half],
                sums.elements[m][n][2 * half + 1]);
}

// Multiplies the first M_COUNT of the warp's tiles, or fewer if `row_count` ends before them. Each
// count has code without branches, so that loads and multiplications overlap.
template <int M_COUNT, class Sums, class A, class B> DEVICE void multiply_tiles(Sums& sums, const A& a, const B& b, int row_count) {
  if (get_first_row<Sums>(M_COUNT - 1) >= row_count) {
    if constexpr (M_COUNT > 1) multiply_tiles<M_COUNT - 1>(sums, a, b, row_count);
    return;
  }
  UNROLL for (int term = 0; term < A::TERMS; term += 2 * VECTOR) {
    u32 right[Sums::N_TILES / 2][4];
    UNROLL for (int n = 0; n < Sums::N_TILES; n += 2) load_fragment<false>(right[n / 2], b, get_first_column<Sums>(n), term);
    UNROLL for (int m = 0; m < M_COUNT; m++) {
      u32 left[4];
      load_fragment<true>(left, a, get_first_row<Sums>(m), term);
      UNROLL for (int n = 0; n < Sums::N_TILES; n++) {
        u32 pair[2] = {right[n / 2][n % 2 * 2], right[n / 2][n % 2 * 2 + 1]};
        if (PRECISION == TF32) multiply_accumulate_tf32(sums.elements[m][n], left, pair);
        else multiply_accumulate_bf16(sums.elements[m][n], left, pair);
      }
    }
  }
}

template <class Sums, class A, class B> DEVICE void multiply_stage(Sums& sums, const A& a, const B& b, int row_count) {
  if constexpr (PRECISION != F32) {
    multiply_tiles<Sums::M_TILES>(sums, a, b, row_count);
  } else {
    NO_UNROLL for (int term = 0; term < A::TERMS; term++)
      for_each_sum_pair(sums, row_count, [&](int row, int column, float& even, float& odd) {
        float left = *(const float*)get_element(a, row, term);
        even = fmaf(left, *(const float*)get_element(b, column, term), even);
        odd = fmaf(left, *(const float*)get_element(b, column + 1, term), odd);
      });
  }
}

// Applies a view to each vector that the thread has copied, unless the view is 0.
template <class Stage> DEVICE void apply_stage_views(Stage& stage, const int (&views)[Stage::PASSES], const Affine (&affines)[Stage::PASSES]) {
  uint4 vectors[Stage::PASSES] = {};
  UNROLL for (int pass = 0; pass < Stage::PASSES; pass++)
    if (views[pass]) vectors[pass] = *get_copy_target(stage, pass);
  UNROLL for (int pass = 0; pass < Stage::PASSES; pass++) vectors[pass] = pack_values(apply_view(vectors[pass], affines[pass], views[pass]));
  UNROLL for (int pass = 0; pass < Stage::PASSES; pass++)
    if (views[pass]) *get_copy_target(stage, pass) = vectors[pass];
}

// Runs the main loop over chunks of terms. `copy` starts a chunk's copies, STAGES − 1 chunks ahead.
// `transform` may change what the calling thread has copied, and `multiply` may read the whole chunk.
// Afterwards the stages are free for other use.
template <int STAGES, class Copy, class Transform, class Multiply>
DEVICE void run_pipeline(int chunk_count, Copy copy, Transform transform, Multiply multiply) {
  NO_UNROLL for (int chunk = 0; chunk < STAGES - 1; chunk++) {
    if (chunk < chunk_count) copy(chunk, true);
    commit_copies();
  }
  NO_UNROLL for (int chunk = 0; chunk < chunk_count; chunk++) {
    wait_for_copies<STAGES - 2>();
    transform(chunk);
    synchronize_block();
    if (chunk + STAGES - 1 < chunk_count) copy(chunk + STAGES - 1, false);
    commit_copies();
    multiply(chunk);
  }
  synchronize_block();
}
