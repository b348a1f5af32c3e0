// A host program from a kernel's launch call:
//
//   int main() {
//     kernelgold::Host host;
//     const float* x = host.input<float>("x");
//     float* y = host.output<float>("y");
//     const size_t n = host.number("n");
//     return host.run([&] { my_kernel(x, y, n); });
//   }
//
// It loads the case's tensors, guards their memory, times the call and writes the outputs.
// It needs C++17 and Linux. docs/programs.md describes it.
#pragma once

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <set>
#include <sstream>
#include <string>
#include <type_traits>
#include <vector>

#if __has_include(<acl/acl.h>)
#include <acl/acl.h>
#endif

namespace kernelgold {

using std::size_t;

// ---- Numbers of 16 bits. They convert to and from float, to nearest with ties to even.

template <int ExponentBits>
struct Float16Bits {
  uint16_t bits = 0;

  Float16Bits() = default;
  Float16Bits(float value) {
    uint32_t wide;
    std::memcpy(&wide, &value, sizeof wide);
    uint32_t size = wide & 0x7fffffff;
    if (std::isnan(value)) {
      size = kInfinity | 1u << (kFraction - 1) | (size & 0x7fffff) >> kDropped;
    } else if (size < kRebias + (1u << 23) && ExponentBits < 8) {
      size = static_cast<uint32_t>(std::nearbyint(std::fabs(value) * 0x1p24f));
    } else {
      size -= kRebias;
      size = std::min((size + (1u << (kDropped - 1)) - 1 + (size >> kDropped & 1)) >> kDropped, kInfinity);
    }
    bits = static_cast<uint16_t>(size | (wide >> 16 & 0x8000));
  }
  operator float() const {
    const uint32_t size = bits & 0x7fffu;
    uint32_t wide = size >= kInfinity ? 0x7f800000 | size << kDropped : (size << kDropped) + kRebias;
    float value;
    std::memcpy(&value, &wide, sizeof value);
    if (size >> kFraction == 0 && ExponentBits < 8) value = static_cast<float>(size) * 0x1p-24f;
    return bits & 0x8000 ? -value : value;
  }

 private:
  static constexpr uint32_t kFraction = 15 - ExponentBits, kDropped = 23 - kFraction;
  static constexpr uint32_t kInfinity = ((1u << ExponentBits) - 1) << kFraction;
  static constexpr uint32_t kRebias = (128 - (1u << (ExponentBits - 1))) << 23;
};
using Half = Float16Bits<5>;
using BFloat16 = Float16Bits<8>;

[[noreturn]] inline void fail(const std::string& message) {
  std::fprintf(stderr, "error: %s\n", message.c_str());
  std::exit(2);
}

inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

// ---- Backends. A tensor's memory is a zone, its content, and another zone.

using Bytes = std::vector<unsigned char>;
struct Memory {
  unsigned char* image = nullptr;   // the host's copy of all three
  unsigned char* device = nullptr;  // what the kernel gets; on the CPU it is the same
  size_t zone = 0, content = 0;
  size_t size() const { return 2 * zone + content; }
};

// The content ends where a page does, and the zone after it cannot be touched unseen during a call.
class Cpu {
 public:
  // Contents then begin at multiples of `alignment`, and a read of the bytes that this adds may go unseen.
  explicit Cpu(size_t alignment = 1) : alignment_(alignment) {}
  static bool runs_on(const std::string& device) { return device == "cpu"; }

  Memory allocate(size_t zone, size_t content) {
    const size_t page = static_cast<size_t>(sysconf(_SC_PAGESIZE)), padded = round_up(content, alignment_);
    const size_t before = round_up(zone + padded, page), after = round_up(zone, page);
    void* all = mmap(nullptr, before + after, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (all == MAP_FAILED || count_ == kMostTraps) fail("there is no memory for the tensors");
    unsigned char* end = static_cast<unsigned char*>(all) + before;
    Trap& trap = traps_[count_++];
    trap.first = end, trap.size = after;
    return {end - padded - zone, end - padded - zone, zone, content};
  }
  void upload(const Memory&) {}
  void download(const Memory&) {}
  void wait() {}

  void set_traps(bool armed) {
    struct sigaction ours{};
    ours.sa_sigaction = on_fault, ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, armed ? &ours : &previous_, armed ? &previous_ : nullptr);
    for (size_t i = 0; i < count_; ++i) {
      mprotect(traps_[i].first, traps_[i].size, armed ? PROT_NONE : PROT_READ | PROT_WRITE);
    }
  }
  // The first address past the content that was touched, if any.
  const unsigned char* touched(const Memory& memory) {
    for (size_t i = 0; i < count_; ++i) {
      if (traps_[i].first == memory.image + memory.zone + round_up(memory.content, alignment_)) {
        return traps_[i].touched.exchange(nullptr);
      }
    }
    return nullptr;
  }

 private:
  struct Trap {
    unsigned char* first;
    size_t size;
    std::atomic<const unsigned char*> touched;
  };
  static size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

  // It opens the zone and lets the kernel go on. The zone's poison then tells a write from a read.
  static void on_fault(int, siginfo_t* fault, void*) {
    const auto* address = static_cast<const unsigned char*>(fault->si_addr);
    for (size_t i = 0; i < count_; ++i) {
      if (address < traps_[i].first || address >= traps_[i].first + traps_[i].size) continue;
      const unsigned char* none = nullptr;
      traps_[i].touched.compare_exchange_strong(none, address);
      mprotect(traps_[i].first, traps_[i].size, PROT_READ | PROT_WRITE);
      return;
    }
    static const char hint[] =
        "error: if the kernel needs aligned tensors, give the host kernelgold::Cpu(64)\n";
    if (fault->si_code == SI_KERNEL && write(STDERR_FILENO, hint, sizeof hint - 1) < 0) _exit(2);
    sigaction(SIGSEGV, &previous_, nullptr);
    if (fault->si_code <= 0) raise(SIGSEGV);  // it was sent, and so would not come again
  }

  static constexpr size_t kMostTraps = 4096;
  static inline Trap traps_[kMostTraps];
  static inline size_t count_ = 0;
  static inline struct sigaction previous_;
  size_t alignment_;
};

#if __has_include(<acl/acl.h>)
// An Ascend card. It has been tested only against a stand-in for the runtime.
class Acl {
 public:
  Acl() {
    require(aclInit(nullptr), "aclInit");
    require(aclrtSetDevice(std::atoi(variable("KERNELGOLD_CARD").c_str())), "aclrtSetDevice");
    require(aclrtCreateStream(&stream), "aclrtCreateStream");
  }
  Acl(const Acl&) = delete;
  ~Acl() {
    for (const Memory& memory : memories_) aclrtFree(memory.device), delete[] memory.image;
    aclrtDestroyStream(stream);
    aclrtResetDevice(std::atoi(variable("KERNELGOLD_CARD").c_str()));
    aclFinalize();
  }
  static bool runs_on(const std::string& device) { return device == "npu" || device == "sim"; }

  Memory allocate(size_t zone, size_t content) {
    void* device = nullptr;
    require(aclrtMalloc(&device, 2 * zone + content, ACL_MEM_MALLOC_HUGE_FIRST), "aclrtMalloc");
    memories_.push_back(
        {new unsigned char[2 * zone + content], static_cast<unsigned char*>(device), zone, content});
    return memories_.back();
  }
  void upload(const Memory& m) {
    require(aclrtMemcpy(m.device, m.size(), m.image, m.size(), ACL_MEMCPY_HOST_TO_DEVICE), "aclrtMemcpy");
  }
  void download(const Memory& m) {
    require(aclrtMemcpy(m.image, m.size(), m.device, m.size(), ACL_MEMCPY_DEVICE_TO_HOST), "aclrtMemcpy");
  }
  void wait() { require(aclrtSynchronizeDevice(), "aclrtSynchronizeDevice"); }
  void set_traps(bool) {}
  const unsigned char* touched(const Memory&) { return nullptr; }

  aclrtStream stream = nullptr;

 private:
  static void require(aclError status, const std::string& call) {
    if (status == ACL_SUCCESS) return;
    const char* cause = aclGetRecentErrMsg();
    fail(call + " failed with " + std::to_string(status) + (cause ? std::string(": ") + cause : ""));
  }
  std::vector<Memory> memories_;
};
#endif

// ---- A tensor, as the case's description has it.

struct Tensor {
  std::string name, dtype;
  std::vector<size_t> shape;
  std::vector<size_t> strides;  // in elements. Only an input's can be other than contiguous
  size_t row_stride = 0;        // the last but one of them; of a vector, its length
};

namespace detail {

using Place = std::pair<std::string, std::string>;  // a tensor's name, and a side of it
using Tensors = std::map<std::string, Bytes>;  // by name, each in C order

inline std::vector<std::string> split(const std::string& line) {
  std::vector<std::string> words;
  std::istringstream stream(line);
  for (std::string word; std::getline(stream, word, '\t');) words.push_back(word);
  return words;
}

// From JSON, in which only these characters are escaped.
inline std::string unquoted(const std::string& text) {
  if (text.empty() || text[0] != '"') return text;
  std::string plain;
  for (size_t i = 1; i + 1 < text.size(); ++i) {
    const bool escaped = text[i] == '\\';
    const char c = text[i += escaped];
    plain += escaped && c == 'n' ? '\n' : escaped && c == 't' ? '\t' : c;
  }
  return plain;
}

// Which elements of something differ from what they should be.
struct Changes {
  size_t first = 0, last = 0, count = 0;
  void add(size_t at) { first = count++ ? std::min(first, at) : at, last = std::max(last, at); }
  std::string json() const {
    return ", \"first\": " + std::to_string(first) + ", \"last\": " + std::to_string(last) +
           ", \"count\": " + std::to_string(count);
  }
};

struct Buffer : Tensor {
  std::string role, file, other, result;
  Bytes poisons[2];
  size_t width, rows = 1, row_bytes, gap, lead = 0;  // `lead` is the bytes that the layout `offset` skips
  bool transposed = false;
  Memory memory;

  Buffer(const std::vector<std::string>& words, const std::string& layout) {
    name = words[1], role = words[2], dtype = words[3], file = words[6], other = words[7], result = words[8];
    for (size_t which : {0u, 1u}) {
      for (size_t at = 0; at < words[4 + which].size(); at += 2) {
        poisons[which].push_back(
            static_cast<unsigned char>(std::stoul(words[4 + which].substr(at, 2), nullptr, 16)));
      }
    }
    for (size_t at = 10; at < words.size(); ++at) shape.push_back(std::stoull(words[at]));
    for (size_t axis = 0; axis + 1 < shape.size(); ++axis) rows *= shape[axis];
    width = poisons[0].size(), gap = std::stoull(words[9]),
    row_bytes = (shape.empty() ? 1 : shape.back()) * width;
    const size_t axes = shape.size();
    lead = layout == "offset" && !file.empty() ? width : 0;
    transposed = layout == "transposed" && !file.empty() && axes > 1 && dtype.find("_x2") == dtype.npos;
    strides.assign(axes, 1);
    for (size_t axis = axes; axis-- > 1;)
      strides[axis - 1] = axis + 1 == axes ? (row_bytes + gap) / width : strides[axis] * shape[axis];
    if (transposed) strides[axes - 2] = 1, strides[axes - 1] = shape[axes - 2];
    row_stride = transposed ? 1 : (row_bytes + gap) / width;
  }
  bool is_output() const { return file.empty() || !result.empty(); }
  size_t content_bytes() const { return rows ? rows * (row_bytes + gap) - gap : 0; }
  unsigned char* row(size_t index) const {
    return memory.image + memory.zone + lead + index * (row_bytes + gap);
  }

  // Calls `visit` with each stretch of that side, its size, and its row.
  template <typename Visit>
  void stretches(const std::string& side, Visit visit) const {
    if (side == "before") visit(memory.image, memory.zone + lead, size_t{0});
    if (side == "after")
      visit(row(0) + content_bytes(), memory.zone + memory.content - lead - content_bytes(), size_t{0});
    for (size_t r = 0; side == "between" && gap && r + 1 < rows; ++r) visit(row(r) + row_bytes, gap, r);
    for (size_t r = 0; side == "inside" && r < rows; ++r) visit(row(r), row_bytes, r);
  }
  void fill(const std::string& side, const Bytes& element) const {
    stretches(side, [&](unsigned char* to, size_t size, size_t) {
      std::memcpy(to, element.data(), std::min(size, width));
      for (size_t done = width; done < size; done *= 2)
        std::memcpy(to + done, to, std::min(done, size - done));
    });
  }
  Changes written(const std::string& side, const Bytes& poison) const {
    Changes changes;
    stretches(side, [&](const unsigned char* now, size_t size, size_t r) {
      if (!std::memcmp(now, poison.data(), width) && !std::memcmp(now, now + width, size - width)) return;
      for (size_t i = 0; i < size / width; ++i) {
        if (!std::memcmp(now + i * width, poison.data(), width)) continue;
        changes.add(side == "between" ? r : side == "before" ? size / width - 1 - i : i);
      }
    });
    return changes;
  }
  // Calls `visit` with each stretch of the content, its place in C order, and its size.
  template <typename Visit>
  void in_order(Visit visit) const {
    for (size_t r = 0; !transposed && r < rows; ++r) visit(row(r), r * row_bytes, row_bytes);
    for (size_t i = 0; transposed && i < rows * shape.back(); ++i) {
      const size_t columns = shape.back(), height = strides.back(), within = i % (height * columns);
      visit(row(0) + (i - within + within % columns * height + within / columns) * width, i * width, width);
    }
  }
  Bytes read(const std::string& path) const {
    Bytes stored(rows * row_bytes);
    std::ifstream stream(path, std::ios::binary);
    if (!stream.read(reinterpret_cast<char*>(stored.data()), static_cast<std::streamsize>(stored.size())))
      fail("cannot read " + name + " from " + path);
    return stored;
  }
  void put(const Bytes& data) const {
    in_order([&](unsigned char* now, size_t at, size_t size) { std::copy_n(data.data() + at, size, now); });
  }
  Bytes content() const {
    Bytes all(rows * row_bytes);
    in_order([&](unsigned char* now, size_t at, size_t size) { std::copy_n(now, size, all.data() + at); });
    return all;
  }
  Changes changes_from(const Bytes& data) const {
    Changes changes;
    in_order([&](const unsigned char* now, size_t at, size_t size) {
      if (std::equal(now, now + size, data.data() + at)) return;
      for (size_t i = 0; i < size; i += width) {
        if (std::memcmp(now + i, &data[at + i], width)) changes.add((at + i) / width);
      }
    });
    return changes;
  }
  void move_on(Bytes& data, size_t places) const {
    if (data.empty()) return;
    const auto moved = static_cast<std::ptrdiff_t>(places * width % data.size());
    std::rotate(data.begin(), data.end() - moved, data.end());
  }
  // Each normal float shrinks at random, to no less than half. Other elements move on by `seed` places.
  void vary(Bytes& data, size_t seed) const {
    static const std::map<std::string, unsigned> fractions = {{"float64", 52},      {"float32", 23},
                                                              {"float16", 10},      {"bfloat16", 7},
                                                              {"float8_e4m3fn", 3}, {"float8_e5m2", 2}};
    if (!fractions.count(dtype)) return move_on(data, seed);
    const uint64_t one = uint64_t{1} << fractions.at(dtype);
    const uint64_t exponents = (uint64_t{1} << (8 * width - 1)) - one;
    std::mt19937_64 random(seed);
    for (size_t at = 0; at < data.size(); at += width) {
      uint64_t bits = 0;
      std::memcpy(&bits, &data[at], width);
      if ((bits & exponents) > one && (bits & exponents) < exponents) bits -= random() & (one - 1);
      std::memcpy(&data[at], &bits, width);
    }
  }

  template <typename T>
  static double as(const unsigned char* element) {
    T value;
    std::memcpy(static_cast<void*>(&value), element, sizeof value);
    if constexpr (std::is_class_v<T>)
      return static_cast<double>(static_cast<float>(value));
    else
      return static_cast<double>(value);
  }
  // By more than another order of a sum explains. What neither call wrote does not count.
  bool differ_widely(const Bytes& a, const Bytes& b) const {
    if (a == b) return false;
    const auto number = dtype == "float16"    ? as<Half>
                        : dtype == "bfloat16" ? as<BFloat16>
                        : dtype == "float32"  ? as<float>
                        : dtype == "float64"  ? as<double>
                        : width == 8          ? as<int64_t>
                        : width == 4          ? as<int32_t>
                        : width == 2          ? as<int16_t>
                                              : as<int8_t>;
    const auto is_unwritten = [&](const unsigned char* at) {
      return !std::memcmp(at, poisons[0].data(), width) || !std::memcmp(at, Bytes(width).data(), width);
    };
    double total = 0, count = 0;
    for (const bool compares : {false, true}) {
      for (size_t i = 0; i < a.size(); i += width) {
        if (is_unwritten(&a[i]) && is_unwritten(&b[i])) continue;
        const double x = number(&a[i]), y = number(&b[i]);
        const double smaller =
            std::isfinite(x) && std::isfinite(y) ? std::min(std::fabs(x), std::fabs(y)) : 0;
        if (!compares) total += smaller, count += 1;
        const bool same = !std::memcmp(&a[i], &b[i], width) || (std::isnan(x) && std::isnan(y));
        if (compares && !same && !(std::fabs(x - y) <= (smaller + total / count) / 8)) return true;
      }
    }
    return false;
  }
};

// Ranks wait for each other, and agree on whether to call again. A rank writes twice its step, plus its flag.
class Meeting {
 public:
  void join(const std::string& file, size_t rank, size_t ranks) {
    rank_ = rank, ranks_ = ranks;
    if (ranks == 1) return;
    const int descriptor = open(file.c_str(), O_RDWR);
    void* shared = mmap(nullptr, 16 * ranks, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (shared == MAP_FAILED) fail("cannot share " + file + " with the other ranks");
    close(descriptor);
    slots_ = static_cast<std::atomic<uint64_t>*>(shared);
  }
  bool any(bool flag = false) {
    if (!slots_) return flag;
    std::atomic<uint64_t>* slots = slots_ + ++step_ % 2 * ranks_;
    slots[rank_] = 2 * step_ + flag;
    for (size_t rank = 0; rank < ranks_; ++rank) {
      while (slots[rank] < 2 * step_) usleep(20);
      flag |= (slots[rank] & 1) != 0;
    }
    return flag;
  }

 private:
  std::atomic<uint64_t>* slots_ = nullptr;
  size_t rank_ = 0, ranks_ = 1, step_ = 0;
};

}  // namespace detail

// ---- The host.

template <typename Backend = Cpu>
class Host {
 public:
  Host() { begin(); }
  explicit Host(Backend own) : backend(std::move(own)) { begin(); }

  // The case's fields, `tuning` keys, "rank" and "ranks".
  const std::string& text(const std::string& name) const { return named(values_, name, "value"); }
  size_t number(const std::string& name) const { return static_cast<size_t>(std::stoll(numeral(name))); }
  double real(const std::string& name) const { return std::stod(numeral(name)); }
  bool flag(const std::string& name) const { return real(name) > 0; }

  bool has(const std::string& name) const { return buffers_.count(name) != 0; }
  const Tensor& tensor(const std::string& name) const { return named(buffers_, name, "tensor"); }
  // On the device. The addresses hold for every call, and the contents only during one.
  template <typename T = void>
  const T* input(const std::string& name) {
    return address<T>(name);
  }
  template <typename T = void>
  T* output(const std::string& name) {
    return address<T>(name);
  }

  // Calls `launch` several times, and gives main's status.
  template <typename Launch>
  int run(Launch launch) {
    const auto once = [&](const detail::Tensors& data, const std::set<detail::Place>& changed = {},
                          bool marked = false) { return call(launch, data, changed, marked); };
    const bool again = is_on("second_call");
    const detail::Tensors real = inputs(&detail::Buffer::file);
    const detail::Tensors other = again ? inputs(&detail::Buffer::other) : detail::Tensors{};
    const detail::Tensors first = again ? once(other, unread_places()) : detail::Tensors{};
    const size_t warm = std::stoul(settings_["warm_up"]), count = warm + std::stoul(settings_["calls"]);
    detail::Tensors timed;
    std::vector<double> times;
    for (size_t index = 1; index <= count; ++index) {
      timed = again && index < count ? once(unseen(other, index)) : once(real);
      if (index > warm) times.push_back(duration_us_);
    }
    if (again) look_back(once, real, other, first, timed);
    else keep(timed, "");
    if (number("rank") == 0) report(times);
    save_facts(true);
    return 0;
  }

  Backend backend;

 private:
  template <typename Map>
  static const typename Map::mapped_type& named(const Map& map, const std::string& name,
                                                const std::string& kind) {
    if (const auto found = map.find(name); found != map.end()) return found->second;
    std::string known;
    for (const auto& entry : map) known += (known.empty() ? "" : ", ") + entry.first;
    fail("this case has no " + kind + " '" + name + "' (valid: " + known + ")");
  }
  std::string numeral(const std::string& name) const {
    const std::string& value = text(name);
    if (value == "true" || value == "false") return value == "true" ? "1" : "0";
    if (value.find_first_of("-0123456789") != 0) fail(name + " is '" + value + "', which is no number");
    return value;
  }
  template <typename T>
  T* address(const std::string& name) {
    const detail::Buffer& buffer = named(buffers_, name, "tensor");
    if constexpr (!std::is_void_v<T>) {
      const bool is_other = (std::is_same_v<T, Half> && buffer.dtype != "float16") ||
                            (std::is_same_v<T, BFloat16> && buffer.dtype != "bfloat16") ||
                            (std::is_floating_point_v<T> && buffer.dtype.find("float") != 0);
      if (is_other || sizeof(T) != buffer.width)
        fail(name + " is " + buffer.dtype + ", and not of the type asked for");
    }
    return static_cast<T*>(static_cast<void*>(buffer.memory.device + buffer.memory.zone + buffer.lead));
  }
  bool lists(const std::string& setting, const std::string& name) {
    return settings_[setting].find('"' + name + '"') != std::string::npos;
  }
  bool is_on(const std::string& guard) { return lists("guards", guard); }

  void begin() {
    std::ifstream description(variable("KERNELGOLD_CALL"));
    if (!description)
      fail(
          "start this through kernelgold or a replay.sh; if a script starts it, give the kernel `guards: "
          "true`");
    if (const std::string device = variable("KERNELGOLD_DEVICE"); !Backend::runs_on(device)) {
      fail("the kernel's device is " + device + ", and this host's backend is for another");
    }
    for (std::string line; std::getline(description, line);) {
      const std::vector<std::string> words = detail::split(line);
      if (words[0] == "format" && words[1] != "1" && words[1] != "2")
        fail("kernelgold.h is older than kernelgold: take the one from `kernelgold init`");
      if (words[0] == "tensor") buffers_.try_emplace(words[1], words, settings_["layout"]);
      if (words[0] == "value") values_[words[1]] = detail::unquoted(words[2]);
      if (words[0] == "setting") settings_[words[1]] = detail::unquoted(words[2]);
    }
    for (auto& [name, buffer] : buffers_) {
      for (std::string* path : {&buffer.file, &buffer.other, &buffer.result})
        if (!path->empty()) *path = folder_ / *path;
      const size_t zone = std::clamp<size_t>(128 * (buffer.row_bytes + buffer.gap), 1 << 16, 1 << 24);
      const size_t content = buffer.lead + buffer.content_bytes(), aligned = (content + 63) / 64 * 64;
      buffer.memory = backend.allocate((zone + 511) / 512 * 512, buffer.lead ? aligned : content);
    }
    meeting_.join(settings_["meeting"], number("rank"), number("ranks"));
    save_facts(false);
  }

  // Those whose content no right kernel's result depends on.
  std::set<detail::Place> unread_places() {
    std::set<detail::Place> places;
    for (const auto& [name, buffer] : buffers_) {
      if (is_on("bounds")) places.insert({{name, "before"}, {name, "after"}});
      if (is_on("bounds") && buffer.gap) places.insert({name, "between"});
      if (buffer.file.empty()) places.insert({name, "inside"});
    }
    return places;
  }

  // One call. The sides in `changed` get the second poison, and contents zeros. If it is `marked`, each tensor's
  // zones get a negative number of their own, which shows a copy from one zone to another.
  template <typename Launch>
  detail::Tensors call(Launch& launch, const detail::Tensors& data,
                       const std::set<detail::Place>& changed, bool marked) {
    const auto poison = [&](const detail::Buffer& buffer, const char* side) {
      const auto mark = 0xC0 + std::distance(buffers_.begin(), buffers_.find(buffer.name)) % 48;
      return marked ? Bytes(buffer.width, static_cast<unsigned char>(mark))
                    : buffer.poisons[changed.count({buffer.name, side})];
    };
    for (const auto& [name, buffer] : buffers_) {
      for (const char* side : kSides) buffer.fill(side, poison(buffer, side));
      if (!buffer.file.empty())
        buffer.put(data.at(name));
      else
        buffer.fill("inside", is_on("unwritten") && !changed.count({name, "inside"}) ? buffer.poisons[0]
                                                                                     : Bytes(buffer.width));
      backend.upload(buffer.memory);
    }
    if (is_on("bounds")) backend.set_traps(true);
    backend.wait(), meeting_.any();
    const auto start = std::chrono::steady_clock::now();
    launch();
    backend.wait(), meeting_.any();
    duration_us_ =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    if (is_on("bounds")) backend.set_traps(false);

    detail::Tensors results;
    for (const auto& [name, buffer] : buffers_) {
      backend.download(buffer.memory);
      const unsigned char* touched = backend.touched(buffer.memory);
      for (const char* side : kSides) {
        const detail::Changes changes =
            is_on("bounds") ? buffer.written(side, poison(buffer, side)) : detail::Changes{};
        if (changes.count) add_finding("write", name, side, changes.json());
        if (changes.count && side == std::string("after")) touched = nullptr;
      }
      if (touched) {
        const size_t beyond = static_cast<size_t>(touched - buffer.row(0)) - buffer.content_bytes();
        add_finding("read", name, "after", ", \"first\": " + std::to_string(beyond / buffer.width));
      }
      if (is_on("inputs") && buffer.role == "input") {
        const detail::Changes changes = buffer.changes_from(data.at(name));
        if (changes.count) add_finding("spoiled", name, "inside", changes.json());
      }
      if (buffer.is_output()) results[name] = buffer.content();
    }
    ++calls_;
    save_facts(false);
    return results;
  }

  detail::Tensors inputs(std::string detail::Buffer::*file) const {
    detail::Tensors data;
    for (const auto& [name, buffer] : buffers_) {
      if (!buffer.file.empty()) data[name] = buffer.read(buffer.*file);
    }
    return data;
  }
  detail::Tensors unseen(detail::Tensors data, size_t seed) {
    for (auto& [name, bytes] : data) {
      if (lists("varied", name)) buffers_.at(name).vary(bytes, seed);
      if (lists("moved", name)) buffers_.at(name).move_on(bytes, seed);
    }
    return data;
  }
  // Writes a call's outputs to that folder within the output folder.
  void keep(const detail::Tensors& results, const std::string& folder) const {
    for (const auto& [name, bytes] : results) {
      const std::string& file = buffers_.at(name).result;
      if (!file.empty()) write(output_ / folder / std::filesystem::relative(file, output_), bytes);
    }
  }

  // Calls again on the case's data, and on the first call's with the other poison. Results that differ are
  // kept for a verdict of their own, and more calls find out why.
  template <typename Once>
  void look_back(Once once, const detail::Tensors& real, const detail::Tensors& other,
                 const detail::Tensors& first, const detail::Tensors& timed) {
    const auto differ = [&](const detail::Tensors& a, const detail::Tensors& b) {
      return meeting_.any(std::any_of(a.begin(), a.end(), [&](const auto& one) {
        return buffers_.at(one.first).differ_widely(one.second, b.at(one.first));
      }));
    };
    const auto varies = [&](const auto& one) {
      return std::set<unsigned char>(one.second.begin(), one.second.end()).size() >
             buffers_.at(one.first).width;
    };
    if (first == timed && std::any_of(timed.begin(), timed.end(), varies)) add_finding("cached");
    detail::Tensors later = once(real, {}, true);
    keep(later, "");
    if (meeting_.any(later != timed)) keep(timed, "timed_call");
    later = once(other);
    unsteady_ = meeting_.any(first != later);
    if (unsteady_) keep(first, "first_call"), keep(later, "later_call");
    if (!unsteady_ || !differ(first, later)) return;
    const std::set<detail::Place> places = unread_places();
    if (differ(first, once(other, places)) || differ(later, once(other))) return add_finding("state");
    for (auto place = places.begin();
         meeting_.any(place != places.end());) {  // ranks may have different numbers of them
      std::set<detail::Place> others = places;
      if (place != places.end()) others.erase(*place);
      const bool matters = differ(first, once(other, others));
      if (place == places.end()) continue;
      if (matters) add_finding(place->second == "inside" ? "initial" : "read", place->first, place->second);
      ++place;
    }
  }

  // The first of its kind at each place.
  void add_finding(const std::string& kind, const std::string& name = "", const std::string& side = "",
                   const std::string& more = "") {
    const std::string key =
        "\"kind\": \"" + kind + "\", \"tensor\": \"" + name + "\", \"side\": \"" + side + "\"";
    if (findings_.find(key) == std::string::npos)
      findings_ += (findings_.empty() ? "{" : ", {") + key + more + "}";
  }
  void save_facts(bool finished) {
    const std::string facts =
        "{\"format\": 1, \"on\": " + settings_["guards"] + ", \"calls\": " + std::to_string(calls_) +
        ", \"finished\": " + (finished ? "true" : "false") + ", \"unsteady\": " + (unsteady_ ? "true" : "false") +
        ", \"findings\": [" + findings_ + "]}";
    write(output_ / ("guards_" + text("rank") + ".json"), facts);
  }
  template <typename Content>
  static void write(const std::string& path, const Content& content) {
    std::filesystem::create_directories(std::filesystem::absolute(path).parent_path());
    std::ofstream file(path, std::ios::binary);
    file.write(static_cast<const char*>(static_cast<const void*>(content.data())),
               static_cast<std::streamsize>(content.size()));
    if (!file.flush()) fail("cannot write " + path);
  }
  void report(std::vector<double> times) {
    std::sort(times.begin(), times.end());
    const double median = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
    const size_t quarter = times.size() / 4;  // the spread is that of the middle half
    const std::string spread =
        times.size() > 1 ? std::to_string(times[times.size() - 1 - quarter] - times[quarter]) : "";
    write(folder_ / "report.csv", "duration_us,spread_us\n" + std::to_string(median) + "," + spread + "\n");
  }

  static constexpr const char* kSides[] = {"before", "after", "between"};
  std::map<std::string, detail::Buffer> buffers_;
  std::map<std::string, std::string> values_, settings_;
  detail::Meeting meeting_;
  std::filesystem::path folder_ = std::filesystem::current_path();  // the kernel may change it
  std::filesystem::path output_ = folder_ / variable("KERNELGOLD_OUTPUT");
  std::string findings_;
  bool unsteady_ = false;
  size_t calls_ = 0;
  double duration_us_ = 0;
};

}  // namespace kernelgold
