// matmul_allreduce in bfloat16. The ranks exchange their products through files.
#include "kernelgold.h"

int main() {
  kernelgold::Host host;
  const auto *a = host.input<kernelgold::BFloat16>("a"), *b = host.input<kernelgold::BFloat16>("b");
  auto* c = host.output<kernelgold::BFloat16>("c");
  const size_t m = host.number("m"), n = host.number("n"), k = host.number("k");
  const size_t rank = host.number("rank"), ranks = host.number("ranks");
  size_t call = 0;
  return host.run([&] {
    const auto file = [&, now = ++call](size_t of) { return std::to_string(now) + "-" + std::to_string(of); };
    std::vector<float> own(m * n), sum(m * n);
    for (size_t i = 0; i < m * n * k; ++i) own[i / k] += a[i / k / n * k + i % k] * b[i % k * n + i / k % n];
    std::ofstream("new" + file(rank)).write(reinterpret_cast<char*>(own.data()), 4 * own.size());
    std::filesystem::rename("new" + file(rank), file(rank));
    for (size_t other = 0; other < ranks; ++other) {
      while (!std::ifstream(file(other)).read(reinterpret_cast<char*>(own.data()), 4 * own.size()))
        usleep(100);
      for (size_t i = 0; i < m * n; ++i) sum[i] += own[i];
    }
    std::copy(sum.begin(), sum.end(), c);
    if (rank == 1 && host.flag("reads_before")) c[0] = c[0] + 0 * a[-1];
  });
}
