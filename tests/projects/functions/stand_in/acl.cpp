// Its "device" memory can be touched only by a copy or a launched kernel.
#include "acl/acl.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <vector>

static std::map<void*, size_t> memories;
static std::vector<std::function<void()>> launched;
static bool has_card = false;

static void allow(int access) {
  for (const auto& [memory, size] : memories) mprotect(memory, size, access);
}

aclError aclInit(const char*) { return 0; }
aclError aclFinalize() { return 0; }
const char* aclGetRecentErrMsg() { return "the stand-in says no"; }
aclError aclrtSetDevice(int32_t) { return has_card = true, 0; }
aclError aclrtResetDevice(int32_t) { return has_card = false, 0; }
aclError aclrtCreateStream(aclrtStream* stream) { return *stream = &launched, !has_card; }
aclError aclrtDestroyStream(aclrtStream) { return 0; }
aclError aclrtFree(void* memory) { return !memories.erase(memory); }

aclError aclrtMalloc(void** memory, size_t size, aclrtMemMallocPolicy) {
  memories[*memory = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)] = size;
  return !has_card;
}

aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t size, aclrtMemcpyKind kind) {
  if (size > room || !memories.count(kind == ACL_MEMCPY_HOST_TO_DEVICE ? to : const_cast<void*>(from)))
    return 1;
  allow(PROT_READ | PROT_WRITE), std::memcpy(to, from, size), allow(PROT_NONE);
  return 0;
}

aclError aclrtSynchronizeDevice() {
  if (!launched.empty() && std::getenv("STAND_IN_FAILS")) return 507015;
  allow(PROT_READ | PROT_WRITE);
  for (const auto& kernel : launched) kernel();
  launched.clear(), allow(PROT_NONE);
  return 0;
}

void standInLaunch(aclrtStream stream, std::function<void()> kernel) {
  if (stream == &launched) launched.push_back(kernel);
}
