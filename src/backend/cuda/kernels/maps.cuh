// Pools, dropout and copies, one row at a time. The last two are average pools of one tap.

// These match the key derivation and the dropout test of `Key` in src/random.rs.
DEVICE u64 derive_key(u64 key, u64 index) {
  u64 z = key + (index + 1) * 0x9e3779b97f4a7c15ull;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ z >> 27) * 0x94d049bb133111ebull;
  return z ^ z >> 31;
}

DEVICE bool is_unit_kept(u64 key, u32 image, float probability) {
  u32 z = (u32)key + image * 0x9e3779b9u;
  z = (z ^ z >> 16) * 0x85ebca6bu ^ (u32)(key >> 32);
  z = (z ^ z >> 13) * 0xc2b2ae35u;
  return (float)(z >> 8) >= probability * (1 << 24);
}

// Dropout and the division of an average are their own transposes, so both passes call this.
DEVICE Values apply_map_scale(const Launch& launch, const Map& map, int channel, RowIndex index, Values values) {
  if (map.key != NONE && launch.is_training) {
    u64 key = derive_key(launch.dropout_keys[map.key], ((u64)channel * map.y_axis.outputs + index.y) * map.x_axis.outputs + index.x);
    UNROLL for (int i = 0; i < VECTOR; i++)
      values.elements[i] = is_unit_kept(key, index.block * LANES + VECTOR * get_thread_in_group() + i, map.probability) ? values.elements[i] * map.scale : 0;
  } else if (map.key == NONE) {
    UNROLL for (int i = 0; i < VECTOR; i++) values.elements[i] *= map.scale;
  }
  return values;
}

// A max pool's argmax indices are unsigned integers as wide as the storage type.
DEVICE uint4& get_argmax_vector(const Launch& launch, const Map& map, int channel, int row) {
  return get_vector(launch, map.argmax_row + channel * map.argmax_channel_rows + row);
}

DEVICE uint4 pack_indices(const u32 (&indices)[VECTOR]) {
  u32 words[4];
  UNROLL for (int i = 0; i < 4; i++) words[i] = VECTOR == 4 ? indices[i] : indices[2 * i % VECTOR] | indices[(2 * i + 1) % VECTOR] << 16;
  return {words[0], words[1], words[2], words[3]};
}

DEVICE u32 unpack_index(uint4 packed, int i) {
  u32 words[4] = {packed.x, packed.y, packed.z, packed.w};
  return VECTOR == 4 ? words[i % 4] : words[i / 2] >> i % 2 * 16 & 0xffff;
}

// Visits the operands of a window in order. `load` takes a row within the channel, and runs for
// BATCH operands of a line before `visit` gets their values and taps, so that the loads overlap.
template <bool BACKWARD, int BATCH, class Load, class Visit> DEVICE void for_each_operand(const Map& map, RowIndex index, Load load, Visit visit) {
  const ConvAxis &y_axis = map.y_axis, &x_axis = map.x_axis;
  Span ys = get_operand_span<BACKWARD>(y_axis, index.y), xs = get_operand_span<BACKWARD>(x_axis, index.x);
  int width = BACKWARD ? x_axis.outputs : x_axis.inputs;
  int row = (index.block * (BACKWARD ? y_axis.outputs : y_axis.inputs) + ys.start) * width + xs.start;
  int tap = get_tap<BACKWARD>(y_axis, index.y, ys.start) * x_axis.taps + get_tap<BACKWARD>(x_axis, index.x, xs.start);
  int y_step = (BACKWARD ? -y_axis.stride : 1) * x_axis.taps, x_step = BACKWARD ? -x_axis.stride : 1;
  NO_UNROLL for (int y = 0; y < ys.count; y++, row += width, tap += y_step)
    NO_UNROLL for (int x = 0; x < xs.count; x += BATCH) {
      decltype(load(0)) operands[BATCH];
      UNROLL for (int i = 0; i < BATCH; i++) operands[i] = load(row + min(x + i, xs.count - 1));
      UNROLL for (int i = 0; i < BATCH; i++)
        if (x + i < xs.count) visit(operands[i], tap + (x + i) * x_step);
    }
}

// Computes one output row, unless `output.row` is NONE. The whole warp calls it.
DEVICE void compute_map_row(const Launch& launch, const Map& map, int channel, const InputChannel& input, const Affine& affine, const OutputChannel& output, int row) {
  RowIndex index = split_row_index(row, map.y_axis.outputs, map.x_axis.outputs);
  auto load = [&](int operand) { return get_vector(launch, input.row + operand); };
  auto get_values = [&](uint4 packed) { return map.view_flags ? apply_view(packed, affine, input.view) : unpack_values(packed); };
  Values results = {};
  if (output.row == NONE) {
  } else if (map.kind == COPY) {
    results = get_values(load(row));
  } else if (map.kind == AVERAGE) {
    for_each_operand<false, 4>(map, index, load, [&](uint4 packed, int) {
      Values values = get_values(packed);
      UNROLL for (int i = 0; i < VECTOR; i++) results.elements[i] += values.elements[i];
    });
  } else {
    u32 argmax[VECTOR] = {};
    bool is_first = true;
    for_each_operand<false, 3>(map, index, load, [&](uint4 packed, int tap) {
      Values values = get_values(packed);
      UNROLL for (int i = 0; i < VECTOR; i++)
        if (is_first || values.elements[i] > results.elements[i] || values.elements[i] != values.elements[i]) results.elements[i] = values.elements[i], argmax[i] = tap;
      is_first = false;
    });
    if (map.argmax_row != NONE) get_argmax_vector(launch, map, channel, row) = pack_indices(argmax);
  }
  write_row(launch, output, row, apply_map_scale(launch, map, channel, index, results), count_statistics_images(launch, map.computes_statistics, index.block));
}

// Backpropagates to one input row, unless `input.gradient` is NONE. It gathers from the windows over
// the row, so it needs no atomics. The whole warp calls it.
DEVICE void backpropagate_map_row(const Launch& launch, const Map& map, int channel, const InputChannel& input, int gradient_row, int row) {
  RowIndex index = split_row_index(row, map.y_axis.inputs, map.x_axis.inputs);
  ViewOperands operands = load_view_operands(launch, input, row);
  Values sums = {};
  if (input.gradient == NONE) {
  } else if (map.kind == COPY) {
    sums = unpack_values(get_vector(launch, gradient_row + row));
  } else {
    struct Window {
      uint4 gradient, argmax;
    };
    auto load = [&](int output) {
      return Window{get_vector(launch, gradient_row + output), map.kind == MAXIMUM ? get_argmax_vector(launch, map, channel, output) : uint4{}};
    };
    for_each_operand<true, 2>(map, index, load, [&](const Window& window, int tap) {
      Values values = unpack_values(window.gradient);
      u32 expected = map.kind == MAXIMUM ? tap : 0;
      UNROLL for (int i = 0; i < VECTOR; i++)
        if (unpack_index(window.argmax, i) == expected) sums.elements[i] += values.elements[i];
    });
  }
  add_view_gradient(launch, input, row, operands, apply_map_scale(launch, map, channel, index, sums), 1, map.view_flags);
}
