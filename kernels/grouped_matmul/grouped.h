// Tokens sorted by expert, each times its expert's weights: in bfloat16, or in int8 with scales.
#pragma once

#include <cstdint>

#include "runtime/cpu.h"

namespace kg {

struct Grouped {
  size_t n, k, experts;
  const int64_t* group_list;
  bool lists_counts;       // and not running totals
  const void *x, *weight;  // [m,k] and [experts,k,n]
  const uint16_t* scale;   // bfloat16 [experts,n]; null if x and the weights are bfloat16
  const float* per_token_scale;
  uint16_t* y;  // bfloat16 [m,n]
};

void grouped_matmul(const Grouped& call, size_t threads);

}  // namespace kg
