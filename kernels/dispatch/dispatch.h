// Mixture-of-experts dispatch: every token goes to the ranks that hold its experts.
#pragma once

#include "runtime/moe.h"

namespace kg {

// What one rank receives, ordered by local expert, then source rank, token and slot.
struct Received {
  explicit Received(const MoeShape& shape);

  size_t rows = 0;
  Buffer<std::byte> expand_x;         // [capacity, h]
  Buffer<float> expand_scales;        // [capacity], for int8 rows
  Buffer<Origin> assist_info;         // [capacity]
  Buffer<int32_t> ep_recv_count;      // [experts_per_rank, pes], as running totals
  Buffer<int32_t> expert_token_nums;  // [experts_per_rank]
};

// Each rank shows its tokens and their routes here once, and the receivers fetch what is theirs.
struct DispatchWindows {
  DispatchWindows(Ranks& ranks, const MoeShape& shape);

  Window x, x_scales, expert_ids;
};

// `x_scales` is read only for int8 rows.
void dispatch(Ranks& ranks, const DispatchWindows& windows, const MoeShape& shape, const std::byte* x,
              const float* x_scales, const int32_t* expert_ids, Received& received, size_t threads);

}  // namespace kg
