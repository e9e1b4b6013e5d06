// Softmax cross-entropy. A block processes LOSS_IMAGES images, and the threads of an image partition its classes.

struct LossMemory {
  float values[WARPS][LOSS_IMAGES];
};

// Combines one value from each thread of an image, in a fixed order.
template <class Combine> DEVICE float reduce_image(float value, Combine combine) {
  auto& values = get_shared_memory<LossMemory>().values;
  UNROLL for (int mask = LOSS_IMAGES; mask < 32; mask *= 2) value = combine(value, shuffle_xor(value, mask));
  if (get_thread_index() % 32 < LOSS_IMAGES) values[get_thread_index() / 32][get_thread_index() % 32] = value;
  synchronize_block();
  value = values[0][get_thread_index() % LOSS_IMAGES];
  UNROLL for (int warp = 1; warp < WARPS; warp++) value = combine(value, values[warp][get_thread_index() % LOSS_IMAGES]);
  synchronize_block();
  return value;
}

DEVICE void run_cross_entropy(const Launch& launch) {
  constexpr int CLASS_STEP = THREADS / LOSS_IMAGES;
  int block;
  const Loss job = load_job<Loss>(launch, block);
  int image = block * LOSS_IMAGES + get_thread_index() % LOSS_IMAGES, first_class = get_thread_index() / LOSS_IMAGES, image_count = launch.step->image_count;
  int label = image < image_count ? launch.samples[image].label : 0, metrics = launch.step->first_metric + block;
  auto get_element = [&](int first_row, int index) { return get_row(launch, first_row + index * job.class_rows + image / LANES) + image % LANES * ELEMENT_BYTES; };
  auto load_logit = [&](int index) {
    const u8* element = get_element(job.row, index);
    return PRECISION == BF16 ? __uint_as_float((u32) * (const u16*)element << 16) : *(const float*)element;
  };
  auto add_values = [](float a, float b) { return a + b; };
  wait_for_dependencies(launch);

  float label_logit = load_logit(label), max_logit = label_logit, rank = 0, sum = 0;
  UNROLL_BY_8 for (int index = first_class; index < job.classes; index += CLASS_STEP) {
    float logit = load_logit(index);
    max_logit = fmaxf(max_logit, logit);
    rank += index < label ? !(logit < label_logit) : index > label && !(logit <= label_logit);
  }
  max_logit = reduce_image(max_logit, [](float a, float b) { return fmaxf(a, b); });
  UNROLL_BY_8 for (int index = first_class; index < job.classes; index += CLASS_STEP) sum += expf(load_logit(index) - max_logit);
  rank = reduce_image(rank, add_values), sum = reduce_image(sum, add_values);
  for (int index = first_class; launch.is_training && job.gradient != NONE && index < job.classes; index += CLASS_STEP) {
    float gradient = image < image_count ? (expf(load_logit(index) - max_logit) / sum - (index == label)) / image_count : 0;
    if (PRECISION == BF16) *(u16*)get_element(job.gradient, index) = to_bf16_pair(gradient, 0);
    else *(float*)get_element(job.gradient, index) = gradient;
  }
  auto sum_images = [&](float value) { return reduce_lanes(image < image_count ? value : 0, LOSS_IMAGES); };
  MetricSums sums = {sum_images(logf(sum) + (max_logit - label_logit)), sum_images(rank < 1), sum_images(rank < 5)};
  if (get_thread_index() == 0) launch.metrics[metrics] = sums;
}
