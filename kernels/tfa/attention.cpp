#include "tfa/attention.h"

#include <cmath>
#include <vector>

#include "runtime/formats.h"
#include "tfa/dumps.h"
#include "tfa/factor.h"
#include "tfa/rows.h"

namespace kg {
namespace {

// A block's q, scores and o share the second-level cache with one tile of k and v.
constexpr size_t kBlockRows = 96;

struct KeyTile {
  size_t index;
  Span keys;
  std::unique_ptr<Factor> k, v;
};

// A query sees the keys up to, and not including, this one.
size_t keys_seen(const AttentionShape& shape, size_t query) {
  if (shape.mask == Mask::none) return shape.s1;
  if (shape.mask == Mask::top_left) return std::min(query + 1, shape.s1);
  return std::max(query + 1 + shape.s1, shape.s0) - shape.s0;
}

size_t first_seen(const AttentionShape& shape, size_t query) {
  return shape.window ? std::max(keys_seen(shape, query), shape.window) - shape.window : 0;
}

// The running softmax of a block of queries, whose rows of o it updates in place.
class QueryBlock {
 public:
  QueryBlock(const AttentionShape& shape, Span queries, const uint16_t* q, float* o)
      : shape_(shape),
        queries_(queries),
        scale_(shape.softcap > 0 ? shape.softcap : shape.scale),
        o_(o + queries.first * shape.value_size),
        q_(queries.count * shape.head_size),
        scores_(queries.count * std::min(shape.tile_s1, shape.s1)),
        max_(queries.count, -INFINITY),
        sum_(queries.count, 0.0f),
        rescale_(queries.count, 1.0f) {
    widen(shape.dtype, q + queries.first * shape.head_size, q_.data(), q_.size());
    std::fill_n(o_, queries.count * shape.value_size, 0.0f);
  }

  void add_tile(const KeyTile& tile, Dumps* dumps) {
    const size_t rows = queries_.count, keys = tile.keys.count;
    float* p = scores_.data();

    tile.k->multiply(rows, q_.data(), nullptr, p);
    if (dumps) dumps->record_scores(queries_, tile.keys, p);
    for (size_t row = 0; row < rows; ++row) softmax_step(row, tile.keys, p + row * keys);
    if (dumps) dumps->record_p(queries_, tile.keys, p);

    round_to(shape_.dtype, p, rows * keys);
    tile.v->multiply(rows, p, rescale_.data(), o_);
    if (dumps) {
      // The product above never stores p * v alone.
      std::vector<float> pv(rows * shape_.value_size);
      tile.v->multiply(rows, p, nullptr, pv.data());
      dumps->record_tile(queries_, tile.index, pv.data(), o_, sum_.data(), rescale_.data());
    }
  }

  // A row that saw no key keeps its zeros.
  void normalise(float* lse) {
    const size_t h = shape_.value_size;
    for (size_t row = 0; row < queries_.count; ++row) {
      const float sum = sum_[row];
      if (lse) lse[queries_.first + row] = max_[row] * scale_ + std::log(sum);
      if (sum == 0.0f) continue;
      for (size_t j = 0; j < h; ++j) o_[row * h + j] /= sum;
    }
  }

 private:
  // Turns one row of a tile's scores into p, and moves the row's maximum and sum on.
  void softmax_step(size_t row, Span keys, float* scores) {
    const auto in_tile = [&](size_t key) { return std::clamp(key, keys.first, keys.end()) - keys.first; };
    const size_t first = in_tile(first_seen(shape_, queries_.first + row));
    const size_t seen = in_tile(keys_seen(shape_, queries_.first + row)) - first;
    std::fill(scores, scores + first, 0.0f);
    std::fill(scores + first + seen, scores + keys.count, 0.0f);
    scores += first;
    for (size_t i = 0; shape_.softcap > 0 && i < seen; ++i) {
      scores[i] = std::tanh(scores[i] * (shape_.scale / shape_.softcap));
    }
    const float old_max = max_[row], new_max = running_max(old_max, scores, seen);
    const bool max_rose = new_max > old_max && old_max != -INFINITY;
    rescale_[row] = max_rose ? std::exp((old_max - new_max) * scale_) : 1.0f;
    sum_[row] = rescale_[row] * sum_[row] + exponentiate(scores, seen, new_max, scale_);
    max_[row] = new_max;
  }

  const AttentionShape& shape_;
  const Span queries_;
  const float scale_;  // of what the maximum is taken of: the products, or their tanh
  float* const o_;
  std::vector<float> q_, scores_, max_, sum_, rescale_;
};

}  // namespace

void attention(const AttentionShape& shape, const uint16_t* q, const uint16_t* kt, const uint16_t* v,
               float* o, Dumps* dumps, size_t threads, float* lse) {
  const size_t h = shape.head_size, width = shape.value_size;
  std::vector<KeyTile> tiles(shape.tiles());
  parallel_for(threads, tiles.size(), [&](size_t index) {
    const Span keys = nth_span(index, shape.tile_s1, shape.s1);
    tiles[index] = {index, keys, make_factor({kt + keys.first * h, h, keys.count, true, shape.dtype}),
                    make_factor({v + keys.first * width, keys.count, width, false, shape.dtype})};
  });

  const size_t blocks = ceil_div(shape.s0, kBlockRows);
  parallel_for(threads, blocks, [&](size_t task) {
    // Under a mask the last queries see the most keys. Starting with them lets the threads end together.
    const Span queries = nth_span(blocks - 1 - task, kBlockRows, shape.s0);
    QueryBlock block(shape, queries, q, o);
    for (const KeyTile& tile : tiles) {
      // A tile that the whole block cannot see changes nothing, but the dumps have a place for it.
      const bool is_seen = tile.keys.first < keys_seen(shape, queries.end() - 1) &&
                           tile.keys.end() > first_seen(shape, queries.first);
      if (dumps || is_seen) block.add_tile(tile, dumps);
    }
    block.normalise(lse);
  });
}

}  // namespace kg
