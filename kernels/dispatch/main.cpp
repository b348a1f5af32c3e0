#include "dispatch/dispatch.h"
#include "runtime/cpu.h"
#include "runtime/files.h"

namespace kg {
namespace {

void run(const Arguments& arguments) {
  const MoeCall call(arguments);
  const MoeShape& shape = call.shape;
  const size_t threads = thread_count(shape.pes);

  // Joining comes first, so that the others notice at once if this rank fails on its files.
  Ranks ranks(call.membership);
  const auto x = read_file<std::byte>(call.input("x"), shape.bs * shape.row_bytes());
  const auto x_scales =
      shape.quantised ? read_file<float>(call.input("x_scales"), shape.bs) : Buffer<float>(1);
  const auto expert_ids = call.read_expert_ids();
  const DispatchWindows windows(ranks, shape);
  Received received(shape);

  const double duration = ranks.timed([&] {
    dispatch(ranks, windows, shape, x.data(), x_scales.data(), expert_ids.data(), received, threads);
  });

  const size_t unused = shape.capacity() - received.rows;
  write_file(call.output("expand_x"), received.expand_x.data(), received.rows * shape.row_bytes(),
             unused * shape.row_bytes());
  write_file(call.output("assist_info"), received.assist_info.data(), received.rows * sizeof(Origin),
             unused * sizeof(Origin));
  if (shape.quantised) {
    write_file(call.output("expand_scales"), received.expand_scales.data(), received.rows * sizeof(float),
               unused * sizeof(float));
  }
  write_file(call.output("ep_recv_count"), received.ep_recv_count);
  write_file(call.output("expert_token_nums"), received.expert_token_nums);
  if (ranks.rank() == 0) report_duration(duration);
}

}  // namespace
}  // namespace kg

int main(int argc, char** argv) {
  return kg::run_program(argc, argv, kg::MoeCall::kArguments, kg::MoeCall::kUsage, kg::run);
}
