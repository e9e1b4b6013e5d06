// `run_update` updates every unshared parameter that no weight-gradient kernel has updated. A gradient in
// many parts is summed by `part_threads` adjacent threads.

DEVICE void run_update(const Launch& launch) {
  int block;
  const Update job = load_job<Update>(launch, block);
  const StepArguments step = *launch.step;
  int thread = block * THREADS + get_thread_index(), index = 4 * ((u32)thread / job.part_threads), first_part = thread & (job.part_threads - 1);
  u32 mask = index < job.count ? load_vector_mask(launch, job.mask, index) & ((1 << min(4, job.count - index)) - 1) : 0;
  wait_for_dependencies(launch);
  ParameterVector parameters;
  if (mask && first_part == 0) parameters = load_parameter_vector(launch, step, job.weights + index);
  float4 sum = {};
  NO_UNROLL for (int first = first_part; mask && first < job.parts; first += 4 * job.part_threads) {
    float4 terms[4] = {};
    UNROLL for (int i = 0; i < 4; i++)
      if (int part = first + i * job.part_threads; part < job.parts) terms[i] = *(float4*)(launch.gradients + job.gradients + part * job.part_stride + index);
    UNROLL for (int i = 0; i < 4; i++) sum.x += terms[i].x, sum.y += terms[i].y, sum.z += terms[i].z, sum.w += terms[i].w;
  }
  sum = {reduce_lanes(sum.x, job.part_threads), reduce_lanes(sum.y, job.part_threads), reduce_lanes(sum.z, job.part_threads),
         reduce_lanes(sum.w, job.part_threads)};
  if (mask && first_part == 0) update_parameter_vector(launch, step, job.weights + index, mask, parameters, sum);
}

// Updates a parameter with several uses, with one thread per value. It sums the uses' gradients in a
// fixed order, keeps the moments with the first copy, and writes the weight to every copy.
DEVICE void run_shared_update(const Launch& launch) {
  int block;
  const SharedUpdate job = load_job<SharedUpdate>(launch, block);
  const SharedUse* uses = get_table<SharedUse>(launch, job.uses);
  const StepArguments step = *launch.step;
  int index = block * THREADS + get_thread_index(), first = NONE;
  auto get_offset = [&](int use) { return get_table<int>(launch, uses[use].offsets)[index]; };
  wait_for_dependencies(launch);
  if (index >= job.count) return;
  float gradient = 0;
  NO_UNROLL for (int use = 0; use < job.use_count; use++) {
    int offset = get_offset(use);
    if (first == NONE) first = offset;
    for (int part = 0; offset != NONE && !job.reads_store && part < uses[use].parts; part++)
      gradient += launch.gradients[uses[use].gradients + offset + part * uses[use].part_stride];
  }
  if (job.reads_store) gradient = launch.gradients[first];
  float weight = launch.weights[first], second_moment = step.rule == ADAM ? launch.second_moments[first] : 0;
  update_weight(step, gradient, weight, launch.first_moments[first], second_moment);
  if (step.rule == ADAM) launch.second_moments[first] = second_moment;
  NO_UNROLL for (int use = 0; use < job.use_count; use++) {
    int offset = get_offset(use);
    if (offset == NONE) continue;
    launch.weights[offset] = weight;
    if (PRECISION == BF16) ((u16*)launch.operand_weights)[offset] = to_bf16_pair(weight, 0);
  }
}
