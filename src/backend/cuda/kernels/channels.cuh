// Per-channel operations: batch norm's reduction of per-row sums, and the maps fused with it.
// `channel_threads` adjacent threads run the job's phases on one part of one channel.
// Each part repeats the small reduction over the whole channel.

struct ChannelMemory {
  Channels job;
  float2 warp_sums[WARPS];
  // For each channel of the block: the affine through which the fused map reads it.
  Affine map_affines[WARPS];
};

struct ChannelPart {
  int channel, part, thread;
  // The rows from `first_row` to `end_row`, of which a group processes every `row_step`-th.
  int first_row, end_row, row_step;
};

DEVICE ChannelPart get_channel_part(const Channels& job, int block) {
  int thread = get_thread_index() & (job.channel_threads - 1), part = (u32)block % (u32)job.part_count;
  int channel = ((u32)block / (u32)job.part_count * THREADS + get_thread_index()) / job.channel_threads;
  return {channel, part, thread, part * job.part_rows, min(job.row_count, (part + 1) * job.part_rows), job.channel_threads / GROUP_THREADS};
}

// Sums two values over a channel's threads, in a fixed order. The whole block calls it.
DEVICE float2 reduce_channel(const Channels& job, float first, float second) {
  float2 sums = {reduce_lanes(first, 32), reduce_lanes(second, 32)};
  if (job.channel_threads == 32) return sums;
  float2* warp_sums = get_shared_memory<ChannelMemory>().warp_sums;
  if (get_thread_index() % 32 == 0) warp_sums[get_thread_index() / 32] = sums;
  synchronize_block();
  sums = {};
  for (int i = 0, start = (get_thread_index() & -job.channel_threads) / 32; i < job.channel_threads / 32; i++)
    sums.x += warp_sums[start + i].x, sums.y += warp_sums[start + i].y;
  synchronize_block();
  return sums;
}

DEVICE NormedChannel load_normed_channel(const Launch& launch, const Channels& job, int channel) {
  if (job.normed_channels != NONE && channel < job.channel_count) return get_table<NormedChannel>(launch, job.normed_channels)[channel];
  return {NONE, NONE, NONE};
}

DEVICE float compute_inverse_std(float variance) { return 1 / sqrtf(variance + NORM_EPSILON); }

DEVICE Affine create_affine(float scale, float shift, float mean, float residual, float inverse_std) {
  float gain = scale * inverse_std;
  return {mean, gain, shift - gain * residual, inverse_std};
}

DEVICE Affine& get_map_affine(const Channels& job) { return get_shared_memory<ChannelMemory>().map_affines[get_thread_index() / job.channel_threads]; }

// For evaluation and frozen norms: every affine from its running statistics.
DEVICE void run_load_running_stats(const Launch& launch) {
  int block;
  const NormChannels job = load_job<NormChannels>(launch, block);
  int index = block * THREADS + get_thread_index();
  wait_for_dependencies(launch);
  if (index >= job.count) return;
  NormChannel norm = get_table<NormChannel>(launch, job.table)[index];
  const float* weights = launch.weights;
  launch.affines[norm.affine] = create_affine(weights[norm.scale], weights[norm.shift], weights[norm.running_mean], 0, compute_inverse_std(weights[norm.running_variance]));
  launch.mean_residuals[norm.affine] = 0;
}

// One of the norms that read a channel, with its parameters.
struct NormParameters {
  NormChannel norm;
  float scale, shift;
};

DEVICE NormParameters load_norm_parameters(const Launch& launch, const NormedChannel& channel, int index) {
  if (index >= channel.norm_count) return {};
  NormChannel norm = get_table<NormChannel>(launch, channel.norms)[index];
  return {norm, launch.weights[norm.scale], launch.weights[norm.shift]};
}

// Combines the statistics of a channel's rows, and sets the affine of each norm that reads it. Only
// part 0 stores to global memory, and every part keeps the affine of `map_view` in shared memory.
// `parameters` are those of the norm at the thread's index.
DEVICE void compute_batch_stats(const Launch& launch, const Channels& job, const ChannelPart& part, const NormedChannel& channel, NormParameters parameters,
                                int map_view) {
  // Each entry is a row's pivot, its mean minus the pivot, its sum of squared deviations and its image count.
  const float4* statistics = launch.statistics + max(channel.statistics, 0);
  int rows = channel.norm_count ? launch.image_blocks * job.pixels : 0;
  float count = (float)launch.step->image_count * job.pixels, pivot = rows ? statistics->x : 0, sum = 0, squared_deviations = 0;
  bool updates_running_stats = part.part == 0 && launch.step->rule != ACCUMULATE;
  for (int row = part.thread; row < rows; row += job.channel_threads) {
    float4 entry = statistics[row];
    sum += entry.w * (entry.x - pivot + entry.y);
  }
  float offset = reduce_channel(job, sum, 0).x / count, mean = pivot + offset;
  for (int row = part.thread; row < rows; row += job.channel_threads) {
    float4 entry = statistics[row];
    float distance = entry.x - pivot + entry.y - offset;
    squared_deviations += entry.z + entry.w * distance * distance;
  }
  squared_deviations = reduce_channel(job, squared_deviations, 0).x;
  for (int i = part.thread; i < channel.norm_count; i += job.channel_threads, parameters = load_norm_parameters(launch, channel, i)) {
    const NormChannel& norm = parameters.norm;
    // A single value always normalizes to 0. An `inverse_std` of 0 makes its gradient exactly 0.
    float residual = pivot - mean + offset, inverse_std = count > 1 ? compute_inverse_std(squared_deviations / count) : 0;
    Affine affine = create_affine(parameters.scale, parameters.shift, mean, residual, inverse_std);
    if (norm.affine == map_view >> FLAG_BITS) get_map_affine(job) = affine;
    if (part.part == 0) launch.affines[norm.affine] = affine, launch.mean_residuals[norm.affine] = residual;
    if (!updates_running_stats) continue;
    float &running_mean = launch.weights[norm.running_mean], &running_variance = launch.weights[norm.running_variance];
    float old_mean = running_mean, old_variance = running_variance;
    running_mean = old_mean + NORM_MOMENTUM * (mean - old_mean);
    running_variance = old_variance + NORM_MOMENTUM * (squared_deviations / (count > 1 ? count - 1 : 1) - old_variance);
  }
}

DEVICE void run_channel_forward(const Launch& launch) {
  int block;
  const Channels& job = load_shared_job(launch, get_shared_memory<ChannelMemory>().job, block);
  ChannelPart part = get_channel_part(job, block);
  int phases = job.phases & launch.phases, map_channels = job.phases & MAP_PHASE ? job.channel_count : 0;
  NormedChannel channel = load_normed_channel(launch, job, part.channel);
  InputChannel input = load_input_channel(launch, job.map.inputs, part.channel, map_channels);
  OutputChannel output = load_output_channel(launch, job.map.outputs, part.channel, map_channels);
  NormParameters parameters = load_norm_parameters(launch, channel, part.thread);
  wait_for_dependencies(launch);
  if (phases & NORM_PHASE) compute_batch_stats(launch, job, part, channel, parameters, input.view);
  if (!(phases & MAP_PHASE)) return;
  synchronize_block();
  Affine affine = phases & NORM_PHASE && input.view & NORM ? get_map_affine(job) : get_affine(launch, input.view);
  NO_UNROLL for (int first = part.first_row; first < part.end_row; first += part.row_step) {
    int row = first + part.thread / GROUP_THREADS;
    compute_map_row(launch, job.map, part.channel, input, affine, row < part.end_row ? output : OutputChannel{NONE, NONE, NONE, NONE}, row);
  }
}

// Computes the gradients of the scale and shift of each norm that reads a channel. Returns the
// term to subtract from the channel's gradient, as an affine function of its values. `norm_threads` adjacent
// threads sum for each norm, and `norm` is the thread's first.
DEVICE Affine compute_norm_gradients(const Launch& launch, const Channels& job, const ChannelPart& part, const NormedChannel& channel, NormChannel norm,
                                     float count) {
  const NormChannel* norms = get_table<NormChannel>(launch, channel.norms);
  int thread = part.thread & (job.norm_threads - 1);
  float mean = channel.norm_count ? launch.affines[norm.affine].mean : 0, gain = 0, shift = 0;
  NO_UNROLL for (int first = 0; first < job.max_norm_count; first += job.channel_threads / job.norm_threads) {
    int index = first + part.thread / job.norm_threads;
    bool is_valid = index < channel.norm_count;
    if (is_valid && first > 0) norm = norms[index];
    Affine affine = launch.affines[norm.affine];
    float residual = launch.mean_residuals[norm.affine], sum = 0, weighted_sum = 0;
    UNROLL_BY_8 for (int row = thread; row < (is_valid ? job.row_count : 0); row += job.norm_threads) {
      float2 sums = launch.norm_sums[norm.sums + row];
      sum += sums.x, weighted_sum += sums.y;
    }
    float2 sums = job.norm_threads > 32 ? reduce_channel(job, sum, weighted_sum) : float2{reduce_lanes(sum, job.norm_threads), reduce_lanes(weighted_sum, job.norm_threads)};
    if (!is_valid || thread != 0) continue;
    float shift_gradient = sums.x, scale_gradient = (sums.y - shift_gradient * residual) * affine.inverse_std;
    gain += affine.gain * affine.inverse_std * scale_gradient / count;
    shift += affine.gain * (shift_gradient - scale_gradient * affine.inverse_std * residual) / count;
    if (part.part == 0) launch.gradients[norm.shift_gradient] = shift_gradient, launch.gradients[norm.scale_gradient] = scale_gradient;
  }
  float2 totals = reduce_channel(job, gain, shift);
  return {mean, totals.x, totals.y};
}

DEVICE void run_channel_backward(const Launch& launch) {
  int block;
  const Channels& job = load_shared_job(launch, get_shared_memory<ChannelMemory>().job, block);
  ChannelPart part = get_channel_part(job, block);
  int map_channels = job.phases & MAP_PHASE ? job.channel_count : 0, group = part.thread / GROUP_THREADS;
  NormedChannel channel = load_normed_channel(launch, job, part.channel);
  InputChannel input = load_input_channel(launch, job.map.inputs, part.channel, map_channels);
  int gradient_row = load_output_channel(launch, job.map.outputs, part.channel, map_channels).gradient;
  auto load_norm = [&] {
    return channel.norm_count ? get_table<NormChannel>(launch, channel.norms)[min(part.thread / job.norm_threads, channel.norm_count - 1)] : NormChannel{};
  };
  NormChannel norm = load_norm();
  wait_for_dependencies(launch);
  if (job.phases & MAP_PHASE) {
    NO_UNROLL for (int first = part.first_row; first < part.end_row; first += part.row_step)
      backpropagate_map_row(launch, job.map, part.channel, first + group < part.end_row ? input : InputChannel{NONE, NONE, NONE, 0}, gradient_row, first + group);
    // Reloading these frees their registers for the map.
    channel = load_normed_channel(launch, job, part.channel), norm = load_norm();
    synchronize_block();
  }
  if (!(job.phases & NORM_PHASE)) return;

  // The first rows load during the reduction.
  constexpr int ROWS = 4;
  uint4 gradients[ROWS] = {}, inputs[ROWS] = {};
  int first = part.first_row + group, end = channel.gradient == NONE ? 0 : part.end_row;
  auto load_rows = [&] {
    UNROLL for (int i = 0; i < ROWS; i++) {
      int row = first + i * part.row_step;
      if (row < end) gradients[i] = get_vector(launch, channel.gradient + row);
      if (row < end && channel.norm_count) inputs[i] = get_vector(launch, channel.row + row);
    }
  };
  load_rows();
  Affine correction = job.max_norm_count ? compute_norm_gradients(launch, job, part, channel, norm, (float)launch.step->image_count * job.pixels) : Affine{};
  int batch_images = launch.step->image_count;
  float sum = 0;
  NO_UNROLL for (; first < end; first += ROWS * part.row_step, load_rows())
    UNROLL for (int i = 0; i < ROWS; i++) {
      int row = first + i * part.row_step;
      if (row >= end) break;
      Values gradient = unpack_values(gradients[i]), values = unpack_values(inputs[i]);
      if (channel.norm_count) {
        int count = count_images(batch_images, (u32)row / (u32)job.pixels) - VECTOR * get_thread_in_group();
        UNROLL for (int j = 0; j < VECTOR; j++)
          if (j < count) gradient.elements[j] -= apply_affine(values.elements[j], correction);
        get_vector(launch, channel.gradient + row) = pack_values(gradient);
      }
      sum += sum_values(gradient);
    }
  if (job.bias_gradients == NONE) return;
  sum = reduce_channel(job, sum, 0).x;
  if (part.thread == 0 && part.channel < job.channel_count) launch.gradients[job.bias_gradients + part.part * job.part_stride + part.channel] = sum;
}
