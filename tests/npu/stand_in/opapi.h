// The arguments of an aclnn operator, each kept as the Python literal that calls.py reads.
#pragma once

#include <cstdint>
#include <vector>

#include "stand_in.h"

namespace stand_in {

struct Literal {
  std::string text;
  std::vector<int64_t> shape;  // of a tensor. An operator such as Nonzero may shorten it
};
struct Plan {
  std::string name, arguments;
};

inline std::string literal(const Literal* argument) { return (argument ? argument->text : "None") + ","; }
inline std::string literal(int64_t number) { return std::to_string(number) + ","; }
std::string literal(double number);
std::string literal(const char* text);

}  // namespace stand_in
