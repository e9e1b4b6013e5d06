// The emulator's settings, assertions and random permutations.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <vector>

// Reads an integer environment variable. docs/gpu.md lists them.
inline long read_setting(const char* name, long default_value) {
  const char* text = getenv(name);
  return text ? atol(text) : default_value;
}

// Aborts on a condition under which a GPU would hang or fault.
inline void assert_condition(bool condition, const char* message) {
  if (condition) return;
  fprintf(stderr, "emulator: %s\n", message);
  abort();
}

// While set, device memory is read-only, and the arrays that a step computes are inaccessible.
void protect_device_memory(bool is_protected);
inline const long prologue_check = read_setting("EMULATOR_CHECK_PROLOGUE", 0);

inline std::minstd_rand rng(read_setting("EMULATOR_SEED", 1));

inline std::vector<int> generate_permutation(int count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), rng);
  return order;
}
