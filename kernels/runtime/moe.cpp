#include "runtime/moe.h"

#include "runtime/files.h"

namespace kg {

using std::to_string;

MoeCall::MoeCall(const Arguments& arguments) : membership(parse_membership(arguments)), shape() {
  parse_number("the number of cards", arguments.at(3));
  parse_number("the first rank", arguments.at(4), 0);
  parse_number("first_card", arguments.at(5), 0);
  constexpr Dtype kDtypes[] = {Dtype::int32, Dtype::int32, Dtype::float16, Dtype::bfloat16, Dtype::int32};
  shape.dtype = kDtypes[parse_choice("dtype", arguments.at(6),
                                     {"int32_t", "int", "float16_t", "bfloat16_t", "int8_t"})];
  shape.quantised = arguments.at(6) == "int8_t";
  shape.pes = membership.size;
  shape.bs = parse_number("bs", arguments.at(7));
  shape.h = parse_number("h", arguments.at(8));
  shape.topk = parse_number("topk", arguments.at(9));
  shape.experts_per_rank = parse_number("experts_per_rank", arguments.at(10), 1, kLargestExtent / shape.pes);
  if (shape.capacity() > kLargestExtent) fail("P * bs * topk does not fit the int32 row counts");
}

std::string MoeCall::input(const std::string& stem) const {
  std::string folder = "golden/shape";
  for (const size_t extent : {shape.bs, shape.h, shape.topk, shape.experts(), shape.pes}) {
    folder += "_" + to_string(extent);
  }
  return folder + "/rank_" + to_string(membership.rank) + "/" + stem + ".bin";
}

std::string MoeCall::output(const std::string& stem) const {
  return "output/" + stem + "_" + to_string(membership.rank) + ".bin";
}

Buffer<int32_t> MoeCall::read_expert_ids() const {
  const std::string path = input("expert_ids");
  Buffer<int32_t> ids = read_file<int32_t>(path, shape.slots());
  size_t tokens = shape.bs;
  if (env_choice("KERNELGOLD_LOAD", {"even", "ragged", "idle"}) != 0) {
    tokens = static_cast<size_t>(read_file<int32_t>(input("token_count"), 1)[0]);
    if (tokens > shape.bs) fail(input("token_count") + " must be from 0 to " + to_string(shape.bs));
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i >= tokens * shape.topk) ids[i] = kDropped;
    if (ids[i] != kDropped && static_cast<size_t>(ids[i]) >= shape.experts()) {
      fail(path + " names expert " + to_string(ids[i]) + ", and there are " + to_string(shape.experts()));
    }
  }
  return ids;
}

}  // namespace kg
