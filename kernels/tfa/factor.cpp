#include "tfa/factor.h"

#include <vector>

#include "runtime/blas.h"
#include "runtime/formats.h"

namespace kg {
namespace {

class BlasFactor : public Factor {
 public:
  explicit BlasFactor(const Tile& tile) : tile_(tile), values_(tile.terms * tile.columns) {
    widen(tile.dtype, tile.data, values_.data(), values_.size());
  }

  void multiply(size_t rows, const float* a, const float* keep, float* c) const override {
    const size_t terms = tile_.terms, columns = tile_.columns;
    for (size_t i = 0; keep != nullptr && i < rows; ++i) {
      if (keep[i] == 1.0f) continue;
      for (size_t j = 0; j < columns; ++j) c[i * columns + j] *= keep[i];
    }
    const Operand b{values_.data(), tile_.transposed ? terms : columns, tile_.transposed};
    gemm(rows, columns, terms, {a, terms}, b, keep != nullptr ? 1.0f : 0.0f, c);
  }

 private:
  Tile tile_;
  std::vector<float> values_;
};

}  // namespace

std::unique_ptr<Factor> make_factor(const Tile& tile) {
#ifdef KG_AVX2
  if (use_avx2()) return avx2::make_factor(tile);
#endif
  return std::make_unique<BlasFactor>(tile);
}

}  // namespace kg
