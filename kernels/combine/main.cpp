#include "combine/combine.h"
#include "runtime/cpu.h"
#include "runtime/files.h"

namespace kg {
namespace {

// A negative value wraps round to one that is above every limit.
bool is_below(int32_t value, size_t limit) { return static_cast<size_t>(value) < limit; }

size_t read_row_count(const MoeCall& call) {
  const std::string path = call.input("ep_recv_count");
  const int32_t rows = read_file<int32_t>(path, call.shape.experts())[call.shape.experts() - 1];
  if (!is_below(rows, call.shape.capacity() + 1)) {
    fail(path + " counts " + std::to_string(rows) + " rows, and there is room for " +
         std::to_string(call.shape.capacity()));
  }
  return static_cast<size_t>(rows);
}

// These become addresses in other ranks' memory.
Buffer<Origin> read_origins(const MoeCall& call, size_t rows) {
  const std::string path = call.input("assist_info");
  const MoeShape& shape = call.shape;
  Buffer<Origin> origins = read_file<Origin>(path, shape.capacity(), rows);
  for (size_t row = 0; row < rows; ++row) {
    const auto [rank, token, slot] = origins[row];
    if (!is_below(rank, shape.pes) || !is_below(token, shape.bs) || !is_below(slot, shape.topk)) {
      fail(path + " has a rank, token or slot out of range in row " + std::to_string(row));
    }
  }
  return origins;
}

CombineInputs read_inputs(const MoeCall& call) {
  const MoeShape& shape = call.shape;
  const size_t rows = read_row_count(call);
  return {read_origins(call, rows),
          read_file<std::byte>(call.input("expand_x"), volume({shape.capacity(), shape.row_bytes()}),
                               rows * shape.row_bytes()),
          call.read_expert_ids(), read_file<float>(call.input("expert_scales"), shape.slots())};
}

void run(const Arguments& arguments) {
  const MoeCall call(arguments);
  const MoeShape& shape = call.shape;
  if (shape.quantised) fail("combine takes no int8_t");
  const size_t threads = thread_count(shape.pes);

  // Joining comes first, so that the others notice at once if this rank fails on its files.
  Ranks ranks(call.membership);
  const CombineInputs inputs = read_inputs(call);
  const Window returned = ranks.share(shape.slots() * shape.row_bytes());
  Buffer<std::byte> x_out(shape.bs * shape.row_bytes());
  x_out.prefault();

  const double duration =
      ranks.timed([&] { combine(ranks, returned, shape, inputs, x_out.data(), threads); });

  write_file(call.output("x_out"), x_out);
  if (ranks.rank() == 0) report_duration(duration);
}

}  // namespace
}  // namespace kg

int main(int argc, char** argv) {
  return kg::run_program(argc, argv, kg::MoeCall::kArguments, kg::MoeCall::kUsage, kg::run);
}
