// Flash attention for one head: o = softmax(q * k / sqrt(H)) * v, by an online softmax over tiles of keys.
#pragma once

#include <cmath>
#include <cstdint>

#include "runtime/cpu.h"
#include "runtime/formats.h"

namespace kg {

enum class Mask { none, top_left, bottom_right };

struct AttentionShape {
  size_t head_size, s0, s1, tile_s1;
  Mask mask;
  Dtype dtype = Dtype::float16;  // of q, k, v and p
  size_t value_size = head_size;
  size_t window = 0;  // a query sees only the last so many of its keys; 0 is off
  float scale = static_cast<float>(1.0 / std::sqrt(static_cast<double>(head_size)));
  float softcap = 0;  // scaled scores s become softcap * tanh(s / softcap); 0 is off

  size_t tiles() const { return ceil_div(s1, tile_s1); }
};

class Dumps;

// q [s0,H], kt [s1,H] and v [s1,value_size] are 16-bit, o is [s0,value_size], and the log-sum-exp [s0].
// `dumps` and `lse` may be null.
void attention(const AttentionShape& shape, const uint16_t* q, const uint16_t* kt, const uint16_t* v,
               float* o, Dumps* dumps, size_t threads, float* lse = nullptr);

}  // namespace kg
