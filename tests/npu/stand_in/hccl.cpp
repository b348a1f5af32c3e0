// libhccl.so for ranks on one machine. A communicator's name is the folder in which they meet, its rank and size.
#include <third_party/hccl/inc/hccl/hccl.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "opapi.h"

namespace {

using stand_in::literal;

struct Communicator {
  std::string name;
  uint32_t ranks;
};

template <typename... Arguments>
HcclResult collective(const char* name, HcclComm communicator, Arguments... arguments) {
  const char* own = static_cast<Communicator*>(communicator)->name.c_str();
  stand_in::launch_operator(name, (literal(own) + ... + literal((int64_t)arguments)));
  return HCCL_SUCCESS;
}

}  // namespace

extern "C" {

HcclResult HcclGetRootInfo(HcclRootInfo* root) {
  std::strcpy(root->internal, (std::filesystem::temp_directory_path() / "hccl-XXXXXX").c_str());
  return mkdtemp(root->internal) ? HCCL_SUCCESS : HCCL_E_SYSCALL;
}
HcclResult HcclCommInitRootInfo(uint32_t ranks, const HcclRootInfo* root, uint32_t rank, HcclComm* made) {
  const std::string place = " " + std::to_string(rank) + " " + std::to_string(ranks);
  return *made = new Communicator{root->internal + place, ranks}, HCCL_SUCCESS;
}
HcclResult HcclCommInitRootInfoConfig(uint32_t ranks, const HcclRootInfo* root, uint32_t rank,
                                      const HcclCommConfig*, HcclComm* made) {
  return HcclCommInitRootInfo(ranks, root, rank, made);
}
HcclResult HcclGetCommName(HcclComm communicator, char* name) {
  return std::strcpy(name, static_cast<Communicator*>(communicator)->name.c_str()), HCCL_SUCCESS;
}
HcclResult HcclGetCommAsyncError(HcclComm, HcclResult* error) { return *error = HCCL_SUCCESS; }
HcclResult HcclCommDestroy(HcclComm communicator) {
  return delete static_cast<Communicator*>(communicator), HCCL_SUCCESS;
}

HcclResult HcclAllReduce(void* from, void* to, uint64_t count, HcclDataType dtype, HcclReduceOp op,
                         HcclComm communicator, aclrtStream) {
  return op == HCCL_REDUCE_SUM ? collective("all_reduce", communicator, dtype, from, to, count) : HCCL_E_NOT_SUPPORT;
}
HcclResult HcclReduceScatter(void* from, void* to, uint64_t count, HcclDataType dtype, HcclReduceOp op,
                             HcclComm communicator, aclrtStream) {
  return op == HCCL_REDUCE_SUM ? collective("reduce_scatter", communicator, dtype, from, to, count)
                               : HCCL_E_NOT_SUPPORT;
}
HcclResult HcclAllGather(void* from, void* to, uint64_t count, HcclDataType dtype, HcclComm communicator,
                         aclrtStream) {
  return collective("all_gather", communicator, dtype, from, to, count);
}
HcclResult HcclAlltoAllV(const void* from, const void* counts, const void* starts, HcclDataType dtype, const void* to,
                         const void*, const void* places, HcclDataType, HcclComm communicator, aclrtStream) {
  const auto& own = *static_cast<Communicator*>(communicator);
  std::string arguments = literal(own.name.c_str()) + literal(int64_t{dtype}) + literal((int64_t)from) + literal((int64_t)to);
  for (const void* numbers : {counts, starts, places}) {
    arguments += "[";
    for (uint32_t rank = 0; rank < own.ranks; ++rank) arguments += literal(static_cast<const int64_t*>(numbers)[rank]);
    arguments += "],";
  }
  return stand_in::launch_operator("all_to_all", arguments), HCCL_SUCCESS;
}
HcclResult HcclAlltoAll(const void* from, uint64_t count, HcclDataType dtype, const void* to, uint64_t, HcclDataType,
                        HcclComm communicator, aclrtStream stream) {
  const std::vector<uint64_t> counts(static_cast<Communicator*>(communicator)->ranks, count);
  std::vector<uint64_t> starts;
  while (starts.size() < counts.size()) starts.push_back(starts.size() * count);
  return HcclAlltoAllV(from, counts.data(), starts.data(), dtype, to, counts.data(), starts.data(), dtype,
                       communicator, stream);
}

}  // extern "C"
