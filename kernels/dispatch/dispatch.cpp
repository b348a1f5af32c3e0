#include "dispatch/dispatch.h"

#include <cstring>
#include <vector>

#include "runtime/cpu.h"

namespace kg {
namespace {

// Enough to be worth handing to a thread.
constexpr size_t kBytesPerTask = size_t{1} << 20;

// A slot routed to this rank. A segment holds the rows of one local expert from one source rank.
struct Route {
  Origin origin;
  size_t segment;
};

// In the order of source rank, token and slot.
std::vector<Route> routes_to(size_t rank, const Window& expert_ids, const MoeShape& shape) {
  std::vector<Route> routes;
  for (size_t source = 0; source < shape.pes; ++source) {
    const int32_t* ids = expert_ids.of<int32_t>(source);
    for (size_t i = 0; i < shape.slots(); ++i) {
      if (ids[i] == kDropped) continue;
      const auto expert = static_cast<size_t>(ids[i]);
      if (expert / shape.experts_per_rank != rank) continue;
      const Origin origin{static_cast<int32_t>(source), static_cast<int32_t>(i / shape.topk),
                          static_cast<int32_t>(i % shape.topk)};
      routes.push_back({origin, expert % shape.experts_per_rank * shape.pes + source});
    }
  }
  return routes;
}

// A stable counting sort by segment, which yields the counts on the way.
void arrange(const std::vector<Route>& routes, const MoeShape& shape, Received& received) {
  std::vector<size_t> next_row(shape.experts() + 1);
  for (const Route& route : routes) {
    ++next_row[route.segment + 1];
    ++received.expert_token_nums[route.segment / shape.pes];
  }
  for (size_t segment = 0; segment < shape.experts(); ++segment) {
    next_row[segment + 1] += next_row[segment];
    received.ep_recv_count[segment] = static_cast<int32_t>(next_row[segment + 1]);
  }
  for (const Route& route : routes) received.assist_info[next_row[route.segment]++] = route.origin;
  received.rows = routes.size();
}

void fetch_rows(const DispatchWindows& windows, const MoeShape& shape, Received& received, size_t threads) {
  const size_t row_bytes = shape.row_bytes(), rows_per_task = ceil_div(kBytesPerTask, row_bytes);
  parallel_for(threads, ceil_div(received.rows, rows_per_task), [&](size_t task) {
    const Span rows = nth_span(task, rows_per_task, received.rows);
    for (size_t row = rows.first; row < rows.end(); ++row) {
      const Origin origin = received.assist_info[row];
      const auto source = static_cast<size_t>(origin.rank), token = static_cast<size_t>(origin.token);
      std::memcpy(&received.expand_x[row * row_bytes], windows.x.of(source) + token * row_bytes, row_bytes);
      if (shape.quantised) received.expand_scales[row] = windows.x_scales.of<float>(source)[token];
    }
  });
}

}  // namespace

Received::Received(const MoeShape& shape)
    : expand_x(volume({shape.capacity(), shape.row_bytes()})),
      expand_scales(shape.capacity()),
      assist_info(shape.capacity()),
      ep_recv_count(shape.experts()),
      expert_token_nums(shape.experts_per_rank) {
  // Under even routing a rank receives about as many rows as it sends, far fewer than its capacity.
  const size_t likely_rows = std::min(shape.capacity(), shape.slots() + shape.slots() / 8);
  prefault(expand_x.data(), likely_rows * shape.row_bytes());
}

DispatchWindows::DispatchWindows(Ranks& ranks, const MoeShape& shape)
    : x(ranks.share(shape.bs * shape.row_bytes())),
      x_scales(ranks.share(shape.bs * sizeof(float))),
      expert_ids(ranks.share(shape.slots() * sizeof(int32_t))) {}

void dispatch(Ranks& ranks, const DispatchWindows& windows, const MoeShape& shape, const std::byte* x,
              const float* x_scales, const int32_t* expert_ids, Received& received, size_t threads) {
  std::memcpy(windows.x.of(ranks.rank()), x, shape.bs * shape.row_bytes());
  std::memcpy(windows.expert_ids.of(ranks.rank()), expert_ids, shape.slots() * sizeof(int32_t));
  if (shape.quantised) std::memcpy(windows.x_scales.of(ranks.rank()), x_scales, shape.bs * sizeof(float));
  ranks.barrier();
  arrange(routes_to(ranks.rank(), windows.expert_ids, shape), shape, received);
  fetch_rows(windows, shape, received, threads);
}

}  // namespace kg
