// Sparse convolutions, with f32 weights in every precision. A group computes one row from a
// list of entries. The groups of a block are on adjacent pixels, so they mostly read the same list.

// Adds the entries of one list, whose offsets count from (y, x) on a map of `height` by `width`.
DEVICE void add_entries(Values& sums, const Launch& launch, const Segment& segment, int list, int block, int y, int x, int height, int width) {
  const int* starts = get_table<int>(launch, segment.lists);
  for (int i = starts[list]; i < starts[list + 1]; i++) {
    SparseEntry entry = get_table<SparseEntry>(launch, segment.entries)[i];
    if ((u32)(y + entry.y) >= (u32)height || (u32)(x + entry.x) >= (u32)width) continue;
    Values values = unpack_values(get_vector(launch, entry.row + (block * height + y + entry.y) * width + x + entry.x));
    float weight = launch.weights[entry.operand];
    UNROLL for (int j = 0; j < VECTOR; j++) sums.elements[j] += weight * values.elements[j];
  }
}

// Each segment has a list for each output channel.
DEVICE void run_sparse_forward(const Launch& launch) {
  int block, channel;
  const Conv job = load_job<Conv>(launch, block);
  const Segment* segments = get_table<Segment>(launch, job.segments);
  RowIndex index = get_group_row(launch, block, segments->y_axis.outputs, segments->x_axis.outputs, channel);
  OutputChannel output = load_output_channel(launch, job.outputs, channel, job.output_count);
  wait_for_dependencies(launch);
  Values sums = {};
  for (int i = 0; channel < job.output_count && i < job.segment_count; i++) {
    const ConvAxis &y_axis = segments[i].y_axis, &x_axis = segments[i].x_axis;
    add_entries(sums, launch, segments[i], channel, index.block, get_origin(y_axis, index.y), get_origin(x_axis, index.x), y_axis.inputs, x_axis.inputs);
  }
  write_conv_row(launch, job, output, index.row, sums, load_bias(launch, output), count_statistics_images(launch, job.computes_statistics, index.block));
}

// Under a stride, a pixel is read only by the taps of its phase, so each input channel has one list per phase.
DEVICE void run_sparse_input_grad(const Launch& launch) {
  int block, channel;
  const Conv job = load_job<Conv>(launch, block);
  const Segment segment = *get_table<Segment>(launch, job.segments);
  const ConvAxis &y_axis = segment.y_axis, &x_axis = segment.x_axis;
  RowIndex index = get_group_row(launch, block, y_axis.inputs, x_axis.inputs, channel);
  InputChannel input = load_input_channel(launch, segment.inputs, channel, segment.input_count);
  int y = index.y - y_axis.first_offset, y_phase = y % y_axis.stride, y_phases = min(y_axis.stride, y_axis.taps);
  int x = index.x - x_axis.first_offset, x_phase = x % x_axis.stride, x_phases = min(x_axis.stride, x_axis.taps);
  wait_for_dependencies(launch);
  Values sums = {};
  if (channel < segment.input_count && y_phase < y_phases && x_phase < x_phases) {
    int list = (channel * y_phases + y_phase) * x_phases + x_phase;
    add_entries(sums, launch, segment, list, index.block, y / y_axis.stride, x / x_axis.stride, y_axis.outputs, x_axis.outputs);
  }
  add_view_gradient(launch, input, index.row, load_view_operands(launch, input, index.row), sums, job.scale, 0);
}

// A group sums one weight's gradient over one block of images, as one partial sum.
DEVICE void run_sparse_weight_grad(const Launch& launch) {
  int block;
  const Conv job = load_job<Conv>(launch, block);
  const Segment segment = *get_table<Segment>(launch, job.segments);
  const ConvAxis &y_axis = segment.y_axis, &x_axis = segment.x_axis;
  int unit = block * GROUPS + get_group_index(), part = unit / segment.entry_count, index = unit % segment.entry_count;
  SparseEntry entry = get_table<SparseEntry>(launch, segment.entries)[index];
  Span ys = get_valid_outputs(y_axis, entry.y, entry.y), xs = get_valid_outputs(x_axis, entry.x, entry.x);
  wait_for_dependencies(launch);
  Values sums = {};
  for (int y = ys.start; part < launch.image_blocks && y < ys.start + ys.count; y++)
    for (int x = xs.start; x < xs.start + xs.count; x++) {
      int input = (part * y_axis.inputs + get_origin(y_axis, y) + entry.y) * x_axis.inputs + get_origin(x_axis, x) + entry.x;
      Values values = unpack_values(get_vector(launch, entry.row + input));
      Values gradients = unpack_values(get_vector(launch, entry.operand + (part * y_axis.outputs + y) * x_axis.outputs + x));
      UNROLL for (int i = 0; i < VECTOR; i++) sums.elements[i] += values.elements[i] * gradients.elements[i];
    }
  float gradient = reduce_lanes(sum_values(sums), GROUP_THREADS);
  if (part < launch.image_blocks && get_thread_in_group() == 0) launch.gradients[job.gradients + part * job.part_stride + index] = job.scale * gradient;
}
