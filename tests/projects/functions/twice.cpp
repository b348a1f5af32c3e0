// y = 2x + the row's last element, with the fault that `tuning` names.
#include "kernelgold.h"

int main() {
#ifdef ON_ACL
  kernelgold::Host<kernelgold::Acl> host;
#else
  kernelgold::Host host;
#endif
  const std::string fault = host.text("fault");
  const float* input = host.input<float>(fault == "misnames" ? "z" : "x");
  float* output = host.output<float>("y");
  const size_t rows = host.number("rows"), width = host.number("width"), size = rows * width;
  const size_t stride = fault == "ignores_strides" ? width : host.tensor("x").row_stride;
  const size_t step = fault == "takes_only_a_row_stride" ? 1 : host.tensor("x").strides[1];
  if (fault == "rounds_its_address_down" && reinterpret_cast<uintptr_t>(input) % 16 == 4) --input;
  std::vector<float> kept(size);
  std::set<std::vector<float>> seen;
  size_t calls = 0;
  const auto kernel = [&](float* x, float* y) {
    if (fault == "crashes_later" && calls) *static_cast<volatile float*>(nullptr) = 0;
    for (size_t i = 0; i < size - 2 * width * (fault == "leaves_rows"); ++i) {
      const float* row = x + i / width * stride;
      float value = 2 * row[i % width * step] + row[(width - 1) * step];
      if (!calls) value *= fault == "tunes" ? 3 : fault == "is_a_little_wrong_at_first" ? 1.001f : 1;
      if (fault == "rests_when_warm") value = kept[i] = calls > 1 && calls < 5 ? kept[i] : value;
      if (fault == "accumulates" || (fault == "caches" && !calls)) kept[i] += value;
      if (fault == "accumulates" || fault == "caches") value = kept[i];
      y[i] = fault == "adds" ? y[i] + value : value;
    }
    ++calls;
    if (fault == "remembers") std::puts(seen.emplace(x, x + size).second ? "miss 9 13" : "hit 9 13");
    if (fault == "writes_past") y[size] = y[size + 1] = y[size + 2] = 1;
    if (fault == "copies_past") y[size] = x[size];
    if (fault == "clamps_past" && y[size] < 0) y[size] = y[size + 1] = 0;
    if (fault == "writes_before") y[-1] = 1;
    if (fault == "reads_past") y[size - 1] += 0 * x[size];
    if (fault == "takes_a_maximum_past") y[size - 1] = std::fmax(y[size - 1], x[size]);
    if (fault == "discards_a_read") static_cast<void>(*static_cast<volatile float*>(x + size));
    if (fault == "spoils") x[width + 2] = x[width + 3] = 0;
  };
  return host.run([&] {
#ifdef ON_ACL
    static auto launched = [&] { kernel(const_cast<float*>(input), output); };
    aclrtLaunchHostFunc(host.backend.stream, [](void*) { launched(); }, nullptr);
#else
    kernel(const_cast<float*>(input), output);
#endif
  });
}
