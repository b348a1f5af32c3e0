#include "grouped_matmul/grouped.h"

#include <vector>

#include "runtime/blas.h"
#include "runtime/formats.h"

namespace kg {
namespace {

constexpr size_t kTaskRows = 256, kTaskColumns = 256;
// float32 holds a sum of so many products of int8 exactly.
constexpr size_t kDepth = 1024;

struct Task {
  size_t expert;
  Span rows, columns;
};

// Those rows and columns of a matrix that is `width` wide.
std::vector<float> widened(const void* matrix, bool is_int8, size_t width, Span rows, Span columns) {
  std::vector<float> values(rows.count * columns.count);
  for (size_t row = 0; row < rows.count; ++row) {
    const size_t first = (rows.first + row) * width + columns.first;
    float* to = &values[row * columns.count];
    if (is_int8) {
      std::copy_n(static_cast<const int8_t*>(matrix) + first, columns.count, to);
    } else {
      widen(Dtype::bfloat16, static_cast<const uint16_t*>(matrix) + first, to, columns.count);
    }
  }
  return values;
}

void multiply(const Grouped& call, const Task& task) {
  const bool is_int8 = call.scale != nullptr;
  const size_t rows = task.rows.count, columns = task.columns.count;
  std::vector<float> part(rows * columns), scales(columns, 1.0f);
  std::vector<double> sums(part.size());
  for (size_t step = 0; step * kDepth < call.k; ++step) {
    const Span depth = nth_span(step, kDepth, call.k);
    const auto a = widened(call.x, is_int8, call.k, task.rows, depth);
    const auto b = widened(call.weight, is_int8, call.n, {task.expert * call.k + depth.first, depth.count},
                           task.columns);
    gemm(rows, columns, depth.count, {a.data(), depth.count}, {b.data(), columns}, 0.0f, part.data());
    for (size_t i = 0; i < part.size(); ++i) sums[i] += static_cast<double>(part[i]);
  }
  if (is_int8)
    widen(Dtype::bfloat16, call.scale + task.expert * call.n + task.columns.first, scales.data(), columns);
  for (size_t row = 0; row < rows; ++row) {
    const size_t token = task.rows.first + row;
    const float token_scale = is_int8 ? call.per_token_scale[token] : 1.0f;
    for (size_t j = 0; j < columns; ++j)
      part[j] = static_cast<float>(sums[row * columns + j]) * scales[j] * token_scale;
    narrow(Dtype::bfloat16, part.data(), call.y + token * call.n + task.columns.first, columns);
  }
}

}  // namespace

void grouped_matmul(const Grouped& call, size_t threads) {
  std::vector<Task> tasks;
  for (size_t expert = 0, first = 0; expert < call.experts; ++expert) {
    const size_t end = static_cast<size_t>(call.group_list[expert]) + (call.lists_counts ? first : 0);
    for (; first < end; first = std::min(first + kTaskRows, end)) {
      for (size_t across = 0; across * kTaskColumns < call.n; ++across) {
        tasks.push_back(
            {expert, {first, std::min(kTaskRows, end - first)}, nth_span(across, kTaskColumns, call.n)});
      }
    }
  }
  parallel_for(threads, tasks.size(), [&](size_t index) { multiply(call, tasks[index]); });
}

}  // namespace kg
