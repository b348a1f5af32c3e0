#include <torch/csrc/utils/pybind.h>

void twice(at::Tensor x, at::Tensor y, const std::string& fault) {
  const float* from = x.data_ptr<float>();
  const int64_t width = x.size(1);
  for (int64_t i = 0; i < x.numel(); ++i)
    y.data_ptr<float>()[i] = 2 * from[i] + from[i / width * width + width - 1];
  if (fault == "writes_past") y.data_ptr<float>()[x.numel()] = 1;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("twice", &twice); }
