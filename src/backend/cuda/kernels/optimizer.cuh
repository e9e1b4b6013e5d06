// The optimizers, with PyTorch's update formulas.

DEVICE void update_weight(const StepArguments& step, float gradient, float& weight, float& first_moment, float& second_moment) {
  if (step.rule == ACCUMULATE) {
    first_moment += gradient;
    return;
  }
  gradient += step.weight_decay * weight;
  float direction = first_moment = step.first_moment_decay * first_moment + step.first_moment_gain * gradient;
  if (step.rule == ADAM) {
    second_moment = step.second_moment_decay * second_moment + step.second_moment_gain * gradient * gradient;
    direction /= sqrtf(second_moment) * step.second_bias_correction + step.epsilon;
  }
  weight = step.weight_scale * weight - step.learning_rate * direction;
}

// Four adjacent parameters with their moments, loaded separately so that several loads overlap.
struct ParameterVector {
  float4 weights, first_moments, second_moments;
};

// One bit for each of the four parameters from `index` in a tensor, set if it is trained.
DEVICE u32 load_vector_mask(const Launch& launch, int mask, int index) {
  return mask == NONE ? 15 : get_table<u32>(launch, mask)[(u32)index / 32] >> (u32)index % 32 & 15;
}

DEVICE ParameterVector load_parameter_vector(const Launch& launch, const StepArguments& step, int offset) {
  return {*(float4*)(launch.weights + offset), *(float4*)(launch.first_moments + offset),
          step.rule == ADAM ? *(float4*)(launch.second_moments + offset) : float4{}};
}

DEVICE void update_parameter_vector(const Launch& launch, const StepArguments& step, int offset, u32 mask, ParameterVector parameters, float4 gradients) {
  if (mask & 1) update_weight(step, gradients.x, parameters.weights.x, parameters.first_moments.x, parameters.second_moments.x);
  if (mask & 2) update_weight(step, gradients.y, parameters.weights.y, parameters.first_moments.y, parameters.second_moments.y);
  if (mask & 4) update_weight(step, gradients.z, parameters.weights.z, parameters.first_moments.z, parameters.second_moments.z);
  if (mask & 8) update_weight(step, gradients.w, parameters.weights.w, parameters.first_moments.w, parameters.second_moments.w);
  *(float4*)(launch.weights + offset) = parameters.weights;
  *(float4*)(launch.first_moments + offset) = parameters.first_moments;
  if (step.rule == ADAM) *(float4*)(launch.second_moments + offset) = parameters.second_moments;
  if (PRECISION == BF16)
    ((uint2*)launch.operand_weights)[offset / 4] = {to_bf16_pair(parameters.weights.x, parameters.weights.y), to_bf16_pair(parameters.weights.z, parameters.weights.w)};
}
