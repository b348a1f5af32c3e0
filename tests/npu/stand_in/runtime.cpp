// libascendcl.so without a card. Device memory lies on the host, and only a copy or launched work can touch it.
#include <acl/acl.h>
#include <acl/acl_op_compiler.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>
#include <utility>
#include <vector>

#include "stand_in.h"

namespace {

struct Device {
  std::mutex lock;
  std::recursive_mutex running;
  std::map<char*, size_t> memories;
  std::deque<std::function<std::string()>> launched;
  std::string message;
};
Device& device = *new Device;  // torch_npu still calls in while the process ends
thread_local int selected = -1;
using Event = std::shared_ptr<std::atomic<int>>;  // its records that are still to come

std::string variable(const char* name, const char* usual) { return getenv(name) ? getenv(name) : usual; }

std::vector<int> visible_cards() {
  std::vector<int> cards;
  const int count = std::stoi(variable("STAND_IN_CARDS", "16"));
  std::istringstream listed(variable("ASCEND_RT_VISIBLE_DEVICES", ""));
  for (std::string word; std::getline(listed, word, ',') && std::stoi(word) < count;)
    cards.push_back(std::stoi(word));
  for (int card = 0; !getenv("ASCEND_RT_VISIBLE_DEVICES") && card < count; ++card) cards.push_back(card);
  return cards;
}

void allow(int access) {
  std::lock_guard guard(device.lock);
  for (const auto& [memory, size] : device.memories) mprotect(memory, size, access);
}

bool is_on_device(const void* address, size_t size) {
  std::lock_guard guard(device.lock);
  char* first = static_cast<char*>(const_cast<void*>(address));
  auto after = device.memories.upper_bound(first);
  return after != device.memories.begin() && (--after, first + size <= after->first + after->second);
}

std::function<std::string()> next_launched() {
  std::lock_guard guard(device.lock);
  if (device.launched.empty()) return nullptr;
  const auto work = std::move(device.launched.front());
  device.launched.pop_front();
  return work;
}

aclError wait() {
  std::lock_guard guard(device.running);
  std::string error;
  while (const auto work = next_launched()) {
    allow(PROT_READ | PROT_WRITE);
    if (error.empty()) error = work();
    allow(PROT_NONE);
  }
  if (error.empty()) return ACL_SUCCESS;
  std::fprintf(stderr, "stand-in: %s\n", error.c_str());  // torch_npu may raise without the text
  return stand_in::fail(error);
}

aclError check_copy(void* to, size_t room, const void* from, size_t size, aclrtMemcpyKind kind) {
  const bool fits = size <= room && is_on_device(to, size) == (kind != ACL_MEMCPY_DEVICE_TO_HOST) &&
                    is_on_device(from, size) == (kind != ACL_MEMCPY_HOST_TO_DEVICE);
  return fits || !size ? ACL_SUCCESS : stand_in::fail("a copy's memory is not where its kind says");
}

}  // namespace

void stand_in::launch(std::function<std::string()> work) {
  std::lock_guard guard(device.lock);
  device.launched.push_back(std::move(work));
}

int stand_in::fail(const std::string& message) {
  std::lock_guard guard(device.lock);
  device.message = "stand-in: " + message;
  return ACL_ERROR_INTERNAL_ERROR;
}

int stand_in::card() { return selected < 0 ? -1 : visible_cards().at(selected); }

extern "C" {

int stand_in_lacks(const char* name) { return stand_in::fail(std::string("it lacks ") + name); }

const char* aclGetRecentErrMsg() {
  static thread_local std::string given;
  std::lock_guard guard(device.lock);
  given = std::exchange(device.message, "");
  return given.empty() ? nullptr : given.c_str();
}

// torch_npu turns to this for each operator that libopapi.so lacks.
aclError aclopCompileAndExecute(const char* name, int, const aclTensorDesc* const[], const aclDataBuffer* const[],
                                int, const aclTensorDesc* const[], aclDataBuffer* const[], const aclopAttr*,
                                aclopEngineType, aclopCompileType, const char*, aclrtStream) {
  // A status would do, but torch_npu's queue then waits a minute before it raises.
  return stand_in::launch([text = std::string("it lacks the operator ") + name] { return text; }), ACL_SUCCESS;
}
size_t aclGetCompileoptSize(aclCompileOpt) { return sizeof "disable"; }
aclError aclGetCompileopt(aclCompileOpt, char* value, size_t size) {
  return std::strncpy(value, "disable", size), ACL_SUCCESS;
}

aclError aclrtGetSysParamOpt(aclSysParamOpt, int64_t* value) { return *value = 0, ACL_SUCCESS; }

const char* aclrtGetSocName() { return getenv("STAND_IN_CHIP") ? getenv("STAND_IN_CHIP") : "Ascend910B3"; }
aclError aclrtGetDeviceCount(uint32_t* count) { return *count = visible_cards().size(), ACL_SUCCESS; }
aclError aclrtSetDevice(int32_t card) {
  if (card < 0 || card >= static_cast<int>(visible_cards().size())) return stand_in::fail("no such card");
  return selected = card, ACL_SUCCESS;
}
aclError aclrtGetDevice(int32_t* card) {
  return selected < 0 ? ACL_ERROR_RT_CONTEXT_NULL : (*card = selected, ACL_SUCCESS);
}
aclError aclrtGetCurrentContext(aclrtContext* context) {
  *context = reinterpret_cast<aclrtContext>(intptr_t{selected + 1});
  return selected < 0 ? ACL_ERROR_RT_CONTEXT_NULL : ACL_SUCCESS;
}
aclError aclrtSetCurrentContext(aclrtContext context) {
  return aclrtSetDevice(reinterpret_cast<intptr_t>(context) - 1);
}
aclError aclrtGetMemInfo(aclrtMemAttr, size_t* free, size_t* total) {
  return *free = *total = size_t{1} << 36, ACL_SUCCESS;
}

aclError aclrtMalloc(void** memory, size_t size, aclrtMemMallocPolicy) {
  if (selected < 0) return stand_in::fail("this thread has selected no card");
  *memory = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (*memory == MAP_FAILED) return ACL_ERROR_RT_MEMORY_ALLOCATION;
  std::lock_guard guard(device.lock);
  return device.memories[static_cast<char*>(*memory)] = size, ACL_SUCCESS;
}
aclError aclrtMallocAlign32(void** memory, size_t size, aclrtMemMallocPolicy policy) {
  return aclrtMalloc(memory, size, policy);
}
aclError aclrtFree(void* memory) {
  const aclError status = wait();
  std::lock_guard guard(device.lock);
  const auto freed = device.memories.extract(static_cast<char*>(memory));
  return freed && !munmap(memory, freed.mapped()) ? status : ACL_ERROR_INVALID_PARAM;
}
aclError aclrtMallocHost(void** memory, size_t size) { return posix_memalign(memory, 64, size); }
aclError aclrtFreeHost(void* memory) { return free(memory), ACL_SUCCESS; }

// As on a card, it does not wait for launched work.
aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t size, aclrtMemcpyKind kind) {
  if (const aclError status = check_copy(to, room, from, size, kind)) return status;
  std::lock_guard guard(device.running);
  return allow(PROT_READ | PROT_WRITE), std::memcpy(to, from, size), allow(PROT_NONE), ACL_SUCCESS;
}
aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t size, aclrtMemcpyKind kind,
                          aclrtStream) {
  if (const aclError status = check_copy(to, room, from, size, kind)) return status;
  const std::string held(static_cast<const char*>(from), kind == ACL_MEMCPY_HOST_TO_DEVICE ? size : 0);
  stand_in::launch([=] { return std::memmove(to, held.empty() ? from : held.data(), size), ""; });
  return ACL_SUCCESS;
}

// All streams are one queue. This is how the tests launch their kernels.
aclError aclrtLaunchHostFunc(aclrtStream stream, void (*function)(void*), void* argument) {
  if (stream != &device) return stand_in::fail("no such stream");
  stand_in::launch([=] { return function(argument), variable("STAND_IN_FAULT", ""); });
  return ACL_SUCCESS;
}
aclError aclrtCreateStream(aclrtStream* stream) {
  return selected < 0 ? ACL_ERROR_RT_CONTEXT_NULL : (*stream = &device, ACL_SUCCESS);
}
aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t, uint32_t) { return aclrtCreateStream(stream); }
aclError aclrtSynchronizeStream(aclrtStream) { return wait(); }
aclError aclrtSynchronizeStreamWithTimeout(aclrtStream, int32_t) { return wait(); }
aclError aclrtSynchronizeDevice() { return wait(); }
aclError aclrtSynchronizeDeviceWithTimeout(int32_t) { return wait(); }
aclError aclrtSynchronizeEvent(aclrtEvent) { return wait(); }

aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t) {
  return *event = new Event(new std::atomic<int>(0)), ACL_SUCCESS;
}
aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t flag) {
  return aclrtCreateEventWithFlag(event, flag);
}
aclError aclrtDestroyEvent(aclrtEvent event) { return delete static_cast<Event*>(event), ACL_SUCCESS; }
aclError aclrtRecordEvent(aclrtEvent event, aclrtStream) {
  const Event to_come = *static_cast<Event*>(event);
  ++*to_come;
  return stand_in::launch([=] { return --*to_come, ""; }), ACL_SUCCESS;
}
aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status) {
  *status = **static_cast<Event*>(event) ? ACL_EVENT_RECORDED_STATUS_NOT_READY : ACL_EVENT_RECORDED_STATUS_COMPLETE;
  return ACL_SUCCESS;
}

}  // extern "C"
