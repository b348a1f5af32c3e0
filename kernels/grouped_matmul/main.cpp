#include "grouped_matmul/grouped.h"
#include "include/kernelgold.h"
#include "runtime/blas.h"

int main() {
  kernelgold::Host host;
  const bool is_int8 = host.text("quant") == "w8a8";
  if (!is_int8 && host.text("quant") != "none") kernelgold::fail("this kernel takes only quant none or w8a8");
  const kg::Grouped call{host.number("n"),
                         host.number("k"),
                         host.number("experts"),
                         host.input<int64_t>("group_list"),
                         host.flag("group_list_type"),
                         host.input("x"),
                         host.input("weight"),
                         is_int8 ? host.input<uint16_t>("scale") : nullptr,
                         is_int8 ? host.input<float>("per_token_scale") : nullptr,
                         host.output<uint16_t>("y")};
  const size_t threads = kg::thread_count();
  kg::load_blas();
  return host.run([&] { kg::grouped_matmul(call, threads); });
}
