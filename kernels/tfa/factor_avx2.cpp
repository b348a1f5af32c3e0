// BLAS packs both operands and clears its result on every call, which is costly for products as small as
// one tile. Here the tile is packed once, and the left operand is read where it lies.
#include "tfa/factor.h"

#ifdef KG_AVX2
#include <immintrin.h>

#include <vector>

#include "runtime/formats.h"

namespace kg::avx2 {
namespace {

// A patch of c fills 12 of the 16 vector registers.
constexpr size_t kLanes = 8, kPatchRows = 6, kPatchVectors = 2, kPatchColumns = kPatchVectors * kLanes;

// One term of a panel, which is kPatchColumns columns of the tile.
struct alignas(64) PanelRow {
  float values[kPatchColumns];
};

void pack_panel(const Tile& tile, Span columns, PanelRow* panel) {
  const size_t term_step = tile.transposed ? 1 : tile.columns, column_step = tile.transposed ? tile.terms : 1;
  std::vector<uint16_t> halves(tile.terms * kPatchColumns);
  for (size_t term = 0; term < tile.terms; ++term) {
    const uint16_t* from = tile.data + term * term_step + columns.first * column_step;
    for (size_t j = 0; j < columns.count; ++j) halves[term * kPatchColumns + j] = from[j * column_step];
  }
  widen(tile.dtype, halves.data(), reinterpret_cast<float*>(panel), halves.size());
}

KG_AVX2 void multiply_patch(const float* const (&a)[kPatchRows], const PanelRow* panel, size_t terms,
                            const float* keep, float* c, size_t stride) {
  __m256 sums[kPatchRows][kPatchVectors];
#pragma GCC unroll 6
  for (auto& row : sums) row[0] = row[1] = _mm256_setzero_ps();
#pragma GCC unroll 4
  for (size_t term = 0; term < terms; ++term) {
    const __m256 left = _mm256_load_ps(panel[term].values),
                 right = _mm256_load_ps(panel[term].values + kLanes);
#pragma GCC unroll 6
    for (size_t i = 0; i < kPatchRows; ++i) {
      const __m256 value = _mm256_set1_ps(a[i][term]);
      sums[i][0] = _mm256_fmadd_ps(value, left, sums[i][0]);
      sums[i][1] = _mm256_fmadd_ps(value, right, sums[i][1]);
    }
  }
#pragma GCC unroll 6
  for (size_t i = 0; i < kPatchRows; ++i) {
    for (size_t v = 0; v < kPatchVectors; ++v) {
      float* place = c + i * stride + v * kLanes;
      _mm256_storeu_ps(place, keep != nullptr ? keep[i] * _mm256_loadu_ps(place) + sums[i][v] : sums[i][v]);
    }
  }
}

// A patch that overhangs c is computed in a copy.
void multiply_edge(const float* const (&a)[kPatchRows], const PanelRow* panel, size_t terms,
                   const float* keep, float* c, size_t stride, size_t rows, size_t columns) {
  float patch[kPatchRows * kPatchColumns] = {}, patch_keep[kPatchRows] = {};
  for (size_t i = 0; keep != nullptr && i < rows; ++i) {
    std::copy_n(c + i * stride, columns, patch + i * kPatchColumns);
    patch_keep[i] = keep[i];
  }
  multiply_patch(a, panel, terms, keep != nullptr ? patch_keep : nullptr, patch, kPatchColumns);
  for (size_t i = 0; i < rows; ++i) std::copy_n(patch + i * kPatchColumns, columns, c + i * stride);
}

class PackedFactor : public Factor {
 public:
  explicit PackedFactor(const Tile& tile)
      : terms_(tile.terms), columns_(tile.columns), panels_(ceil_div(columns_, kPatchColumns) * terms_) {
    for (size_t across = 0; across * kPatchColumns < columns_; ++across) {
      pack_panel(tile, nth_span(across, kPatchColumns, columns_), &panels_[across * terms_]);
    }
  }

  void multiply(size_t rows, const float* a, const float* keep, float* c) const override {
    for (size_t across = 0; across * kPatchColumns < columns_; ++across) {
      const Span columns = nth_span(across, kPatchColumns, columns_);
      const PanelRow* panel = &panels_[across * terms_];
      for (size_t first = 0; first < rows; first += kPatchRows) {
        const size_t height = std::min(kPatchRows, rows - first);
        const float* a_rows[kPatchRows];
        for (size_t i = 0; i < kPatchRows; ++i) a_rows[i] = a + (first + std::min(i, height - 1)) * terms_;
        const float* patch_keep = keep != nullptr ? keep + first : nullptr;
        float* patch = c + first * columns_ + columns.first;
        if (height == kPatchRows && columns.count == kPatchColumns) {
          multiply_patch(a_rows, panel, terms_, patch_keep, patch, columns_);
        } else {
          multiply_edge(a_rows, panel, terms_, patch_keep, patch, columns_, height, columns.count);
        }
      }
    }
  }

 private:
  size_t terms_, columns_;
  std::vector<PanelRow> panels_;
};

}  // namespace

std::unique_ptr<Factor> make_factor(const Tile& tile) { return std::make_unique<PackedFactor>(tile); }

}  // namespace kg::avx2
#endif
