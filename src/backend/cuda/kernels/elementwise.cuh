// Gates and elementwise functions, with one group per row. `compute_function_value` and
// `compute_function_derivative` are generated from the table in src/elementwise.

DEVICE void run_elementwise_forward(const Launch& launch) {
  int block, channel;
  const Channels job = load_job<Channels>(launch, block);
  const Map& map = job.map;
  RowIndex index = get_group_row(launch, block, map.y_axis.outputs, map.x_axis.outputs, channel);
  InputChannel input = load_input_channel(launch, map.inputs, channel, job.channel_count);
  OutputChannel output = load_output_channel(launch, map.outputs, channel, job.channel_count);
  wait_for_dependencies(launch);
  Values values = {};
  if (input.row != NONE) values = apply_view(get_vector(launch, input.row + index.row), get_affine(launch, input.view), input.view);
  UNROLL for (int i = 0; i < VECTOR; i++)
    values.elements[i] = map.kind == GATE ? launch.gates[map.key] * values.elements[i] : compute_function_value(map.key, values.elements[i]);
  write_row(launch, output, index.row, values, count_statistics_images(launch, map.computes_statistics, index.block));
}

DEVICE void run_elementwise_backward(const Launch& launch) {
  int block, channel;
  const Channels job = load_job<Channels>(launch, block);
  const Map& map = job.map;
  RowIndex index = get_group_row(launch, block, map.y_axis.outputs, map.x_axis.outputs, channel);
  InputChannel input = load_input_channel(launch, map.inputs, channel, job.channel_count);
  int gradient_row = load_output_channel(launch, map.outputs, channel, job.channel_count).gradient;
  wait_for_dependencies(launch);
  Values gradient = {};
  if (input.gradient != NONE) gradient = unpack_values(get_vector(launch, gradient_row + index.row));
  if (input.gradient != NONE && map.kind == FUNCTION) {
    Values values = unpack_values(get_vector(launch, input.row + index.row));
    UNROLL for (int i = 0; i < VECTOR; i++) gradient.elements[i] *= compute_function_derivative(map.key, values.elements[i]);
  }
  float scale = map.kind == GATE ? launch.gates[map.key] : 1;
  add_view_gradient(launch, input, index.row, load_view_operands(launch, input, index.row), gradient, scale, map.view_flags);
}
