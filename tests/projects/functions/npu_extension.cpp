// A custom operator as they are usually written for torch_npu: it allocates its output, takes the tensors'
// addresses from their storages, and launches through the task queue on the current stream.
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#include "torch_npu/csrc/core/npu/NPUStream.h"
#include "torch_npu/csrc/framework/OpCommand.h"

struct Launch {
  const float* x;
  float* y;
  int64_t size, width;
  std::string fault;
};

static void kernel(void* launch) {
  const auto [x, y, size, width, fault] = *std::unique_ptr<Launch>(static_cast<Launch*>(launch));
  for (int64_t i = 0; i < size - 2 * width * (fault == "leaves_rows"); ++i)
    y[i] = 2 * x[i] + x[i / width * width + width - 1];
  if (fault == "writes_past") y[size] = y[size + 1] = y[size + 2] = 1;
  if (fault == "reads_past") y[size - 1] += 0 * x[size];
}

static at::Tensor twice(const at::Tensor& x, std::string fault) {
  const at::Tensor y = at::empty_like(x);
  const aclrtStream stream = c10_npu::getCurrentNPUStream().stream(false);
  auto* launch = new Launch{static_cast<const float*>(x.storage().data()),
                            static_cast<float*>(const_cast<void*>(y.storage().data())), x.numel(), x.size(1), fault};
  at_npu::native::OpCommand::RunOpApi("twice", [=] { return aclrtLaunchHostFunc(stream, kernel, launch); });
  return y;
}

TORCH_LIBRARY(mine, library) { library.def("twice(Tensor x, str fault) -> Tensor"); }
TORCH_LIBRARY_IMPL(mine, PrivateUse1, library) { library.impl("twice", twice); }
