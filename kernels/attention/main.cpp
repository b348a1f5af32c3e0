#include "attention/batch.h"
#include "include/kernelgold.h"
#include "runtime/blas.h"

int main() {
  using namespace kg;
  kernelgold::Host host;
  const std::string layout = host.text("layout");
  const BatchShape shape{host.number("batch"),
                         host.number("s0"),
                         host.number("s1"),
                         host.number("heads"),
                         host.number("kv_heads"),
                         host.number("head_size"),
                         host.number("page"),
                         layout == "bsnd"   ? Layout::bsnd
                         : layout == "bnsd" ? Layout::bnsd
                                            : Layout::tnd,
                         host.text("dtype") == "float16" ? Dtype::float16 : Dtype::bfloat16,
                         host.flag("causal"),
                         host.number("head_size_v"),
                         host.number("window"),
                         static_cast<float>(host.real("scale")),
                         static_cast<float>(host.real("softcap"))};
  const std::string values = host.flag("latent") ? "k" : "v";
  const BatchTensors tensors{host.input<uint16_t>("q"),
                             host.input<uint16_t>("k"),
                             host.input<uint16_t>(values),
                             host.tensor("q").row_stride,
                             host.tensor(values).row_stride,
                             host.input<int32_t>("q_len"),
                             host.input<int32_t>("kv_len"),
                             shape.page ? host.input<int32_t>("block_table") : nullptr,
                             shape.page ? host.tensor("block_table").row_stride : 0,
                             host.has("sinks") ? host.input<float>("sinks") : nullptr,
                             host.output<uint16_t>("o"),
                             host.has("lse") ? host.output<float>("lse") : nullptr};
  const size_t threads = thread_count();
  load_blas();
  return host.run([&] { batch_attention(shape, tensors, threads); });
}
