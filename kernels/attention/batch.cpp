#include "attention/batch.h"

#include <vector>

namespace kg {
namespace {

constexpr size_t kTileKeys = 128;

// A sequence's place in a tensor whose rows are each one head at one position.
struct Sequence {
  Layout layout;
  size_t index, packed_start, length, longest, heads;

  size_t row(size_t position, size_t head) const {
    if (layout == Layout::bnsd) return (index * heads + head) * longest + position;
    return ((layout == Layout::tnd ? packed_start : index * longest) + position) * heads + head;
  }
};

template <class Row>
std::vector<uint16_t> gather(const uint16_t* from, size_t stride, size_t length, size_t width, Row row) {
  std::vector<uint16_t> rows(length * width);
  for (size_t position = 0; position < length; ++position) {
    std::copy_n(from + row(position) * stride, width, &rows[position * width]);
  }
  return rows;
}

// One more score in a row's softmax, which has no value.
void add_sink(float sink, float* o, size_t width, float& lse) {
  const float top = std::max(lse, sink), of_keys = std::exp(lse - top), sum = of_keys + std::exp(sink - top);
  for (size_t j = 0; j < width; ++j) o[j] *= of_keys / sum;
  lse = top + std::log(sum);
}

// The query heads of one key head. Without a mask between them, they are rows of one call.
void attend_group(const BatchShape& shape, const BatchTensors& t, const Sequence& queries,
                  const Sequence& keys, size_t key_head, size_t threads) {
  // The keys before the first query's window are never read.
  const size_t reach = shape.window ? shape.window + queries.length - 1 : keys.length;
  const size_t length = std::min(keys.length, reach);
  const auto key_row = [&](size_t position) {
    position += keys.length - length;
    if (!shape.page) return keys.row(position, key_head);
    const auto page = static_cast<size_t>(t.block_table[keys.index * t.table_stride + position / shape.page]);
    return (page * shape.page + position % shape.page) * shape.kv_heads + key_head;
  };
  const size_t width = shape.value_size, group = shape.heads / shape.kv_heads;
  const auto k = gather(t.k, t.stride, length, shape.head_size, key_row),
             v = gather(t.v, t.v_stride, length, width, key_row);
  const bool is_masked = shape.causal && queries.length > 1;
  const size_t together = is_masked ? 1 : group, rows = together * queries.length;
  const Mask mask = is_masked ? Mask::bottom_right : Mask::none;
  const AttentionShape one{shape.head_size, rows,  length,       kTileKeys,   mask,
                           shape.dtype,     width, shape.window, shape.scale, shape.softcap};
  std::vector<float> o(rows * width), lse(rows);
  for (size_t head = key_head * group; head < (key_head + 1) * group; head += together) {
    const auto row_of = [&](size_t row) { return queries.row(row / together, head + row % together); };
    const auto q = gather(t.q, t.stride, rows, shape.head_size, row_of);
    attention(one, q.data(), k.data(), v.data(), o.data(), nullptr, threads, lse.data());
    for (size_t row = 0; row < rows; ++row) {
      if (t.sinks) add_sink(t.sinks[head + row % together], &o[row * width], width, lse[row]);
      narrow(shape.dtype, &o[row * width], t.o + row_of(row) * width, width);
      if (t.lse) t.lse[row_of(row)] = lse[row];
    }
  }
}

}  // namespace

void batch_attention(const BatchShape& shape, const BatchTensors& tensors, size_t threads) {
  std::vector<Sequence> queries, keys;
  for (size_t index = 0, q_start = 0, kv_start = 0; index < shape.batch; ++index) {
    queries.push_back(
        {shape.layout, index, q_start, static_cast<size_t>(tensors.q_len[index]), shape.s0, shape.heads});
    keys.push_back({shape.layout, index, kv_start, static_cast<size_t>(tensors.kv_len[index]), shape.s1,
                    shape.kv_heads});
    q_start += queries.back().length, kv_start += keys.back().length;
  }
  const size_t tasks = shape.batch * shape.kv_heads;
  const bool has_enough_tasks = tasks >= 2 * threads;
  parallel_for(has_enough_tasks ? threads : 1, tasks, [&](size_t task) {
    const size_t index = task / shape.kv_heads;
    if (!queries[index].length) return;
    attend_group(shape, tensors, queries[index], keys[index], task % shape.kv_heads,
                 has_enough_tasks ? 1 : threads);
  });
}

}  // namespace kg
