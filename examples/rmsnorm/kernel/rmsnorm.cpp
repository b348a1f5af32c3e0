#include <cmath>

#include "kernelgold.h"

template <typename T>
void normalise(const T* x, const T* weight, T* y, size_t width, float eps) {
  float squares = 0;
  for (size_t i = 0; i < width; ++i) squares += x[i] * x[i];
  const float scale = 1 / std::sqrt(squares / width + eps);
  for (size_t i = 0; i < width; ++i) y[i] = x[i] * scale * weight[i];
}

template <typename T>
int run(kernelgold::Host<>& host) {
  const T *x = host.input<T>("x"), *weight = host.input<T>("weight");
  T* y = host.output<T>("y");
  const size_t tokens = host.number("tokens"), width = host.number("width");
  const float eps = host.real("eps");
  return host.run([&] {
    for (size_t token = 0; token < tokens; ++token)
      normalise(x + token * width, weight, y + token * width, width, eps);
  });
}

int main() {
  kernelgold::Host host;
  return host.text("dtype") == "bfloat16" ? run<kernelgold::BFloat16>(host) : run<float>(host);
}
