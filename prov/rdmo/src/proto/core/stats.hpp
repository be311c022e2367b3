// What FI_RDMO_STATS prints.
#pragma once

#include <array>
#include <cstdint>

#include "os/settings.hpp"

namespace rdmo {

// The first ones are LinkKind's.
enum class Stat : uint8_t {
  kShm,
  kVerbs,
  kTcp,
  kUcx,
  kSend,
  kTaggedSend,
  kWrite,
  kRead,
  kAtomic,
  kFetchAtomic,
  kCompareAtomic,
  kAppend,
  kFlush,
  kCall,
  kCollective,
  kEager,
  kSar,
  kOffered,
  kRendezvous,
  kDirect,
  kReceived,
  kUnexpected,
  kExecuted,
  kSyncs,
  kCmaBytes,
  kRdmaBytes,
  kStreamBytes,
  kConnections,
  kIpcBytes,
  kCount,
};

inline constexpr std::array kStatNames{"shm",
                                       "verbs",
                                       "tcp",
                                       "ucx",
                                       "send",
                                       "tsend",
                                       "write",
                                       "read",
                                       "atomic",
                                       "fetch_atomic",
                                       "compare_atomic",
                                       "append",
                                       "flush",
                                       "call",
                                       "collective",
                                       "eager",
                                       "sar",
                                       "offered",
                                       "rendezvous",
                                       "direct",
                                       "received",
                                       "unexpected",
                                       "executed",
                                       "syncs",
                                       "cma_bytes",
                                       "rdma_bytes",
                                       "stream_bytes",
                                       "connections",
                                       "ipc_bytes"};
static_assert(kStatNames.size() == static_cast<size_t>(Stat::kCount));

class Stats {
 public:
  void add(Stat stat, uint64_t count = 1) noexcept { counts_[static_cast<size_t>(stat)] += count; }
  void add(LinkKind link) noexcept { ++counts_[static_cast<size_t>(link)]; }
  [[nodiscard]] uint64_t get(Stat stat) const noexcept { return counts_[static_cast<size_t>(stat)]; }

  // One line on standard error, in one write, since ranks share it.
  void print() const;

 private:
  std::array<uint64_t, static_cast<size_t>(Stat::kCount)> counts_{};
};

}  // namespace rdmo
