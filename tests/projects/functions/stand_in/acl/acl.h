// A stand-in for the few calls of CANN's runtime that kernelgold.h makes. It runs on the CPU.
#pragma once
#include <cstddef>
#include <cstdint>
#include <functional>

using aclError = int;
using aclrtStream = void*;
constexpr aclError ACL_SUCCESS = 0;
enum aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST };
enum aclrtMemcpyKind { ACL_MEMCPY_HOST_TO_DEVICE = 1, ACL_MEMCPY_DEVICE_TO_HOST };

aclError aclInit(const char* config);
aclError aclFinalize();
const char* aclGetRecentErrMsg();
aclError aclrtSetDevice(int32_t card);
aclError aclrtResetDevice(int32_t card);
aclError aclrtCreateStream(aclrtStream* stream);
aclError aclrtDestroyStream(aclrtStream stream);
aclError aclrtMalloc(void** memory, size_t size, aclrtMemMallocPolicy policy);
aclError aclrtFree(void* memory);
aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t size, aclrtMemcpyKind kind);
aclError aclrtSynchronizeDevice();

// The kernel runs only when the device is waited for.
void standInLaunch(aclrtStream stream, std::function<void()> kernel);
