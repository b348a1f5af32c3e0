// The shape, command line and folders that dispatch and combine have in common.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/formats.h"
#include "runtime/ranks.h"

namespace kg {

// The expert id of a slot that goes nowhere.
constexpr int32_t kDropped = -1;

struct MoeShape {
  size_t pes, bs, h, topk, experts_per_rank;
  Dtype dtype;
  bool quantised;  // rows are int8 instead, each with a float32 scale

  size_t experts() const { return pes * experts_per_rank; }
  size_t slots() const { return bs * topk; }
  size_t row_bytes() const { return h * (quantised ? 1 : size_of(dtype)); }
  // The rows that a rank receives if every slot of every rank names one of its experts.
  size_t capacity() const { return volume({pes, bs, topk}); }
};

// A row of assist_info: where a received row came from.
struct Origin {
  int32_t rank, token, slot;
};

struct MoeCall {
  static constexpr size_t kArguments = 11;
  static constexpr char kUsage[] =
      "P rank tcp://127.0.0.1:PORT P 0 first_card dtype bs h topk experts_per_rank";

  explicit MoeCall(const Arguments& arguments);

  // The paths of this rank's files, by their names without rank and extension.
  std::string input(const std::string& stem) const;
  std::string output(const std::string& stem) const;

  // Fails on an id that is neither an expert nor kDropped. Tokens past the rank's count are dropped.
  Buffer<int32_t> read_expert_ids() const;

  Membership membership;
  MoeShape shape;
};

}  // namespace kg
