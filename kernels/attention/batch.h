// Attention for a batch of sequences with grouped key heads. Each head is gathered, and goes through tfa's
// tiles.
#pragma once

#include "tfa/attention.h"

namespace kg {

enum class Layout { bsnd, bnsd, tnd };

struct BatchShape {
  size_t batch, s0, s1, heads, kv_heads, head_size, page;
  Layout layout;
  Dtype dtype;
  bool causal;
  size_t value_size, window;
  float scale, softcap;
};

struct BatchTensors {
  const uint16_t *q, *k, *v;  // with latent attention, v is k
  size_t stride, v_stride;    // of q and k, and of v, in elements from one head's row to the next
  const int32_t *q_len, *kv_len;
  const int32_t* block_table;  // null without pages
  size_t table_stride;
  const float* sinks;  // may be null
  uint16_t* o;
  float* lse;  // may be null
};

void batch_attention(const BatchShape& shape, const BatchTensors& tensors, size_t threads);

}  // namespace kg
