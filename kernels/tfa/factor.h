// A tile of k or v, prepared once to be the right-hand factor for every block of queries.
#pragma once

#include <cstdint>
#include <memory>

#include "runtime/cpu.h"
#include "runtime/formats.h"

namespace kg {

// A 16-bit matrix [terms,columns], stored as it is or transposed.
struct Tile {
  const uint16_t* data;
  size_t terms, columns;
  bool transposed;
  Dtype dtype;
};

class Factor {
 public:
  virtual ~Factor() = default;

  // c [rows,columns] = keep * c + a [rows,terms] * this, in float32.
  // `keep` has a number for each row; if it is null, c is overwritten.
  virtual void multiply(size_t rows, const float* a, const float* keep, float* c) const = 0;
};

// Picks the version for this machine.
std::unique_ptr<Factor> make_factor(const Tile& tile);

#ifdef KG_AVX2
namespace avx2 {
std::unique_ptr<Factor> make_factor(const Tile& tile);
}
#endif

}  // namespace kg
