#include "proto/core/stats.hpp"

#include <unistd.h>

#include <cstdio>
#include <string>

namespace rdmo {

void Stats::print() const {
  constexpr std::array kNames{
      "shm",        "verbs",    "tcp",       "ucx",          "send",           "tsend",
      "write",      "read",     "atomic",    "fetch_atomic", "compare_atomic", "append",
      "flush",      "eager",    "sar",       "rendezvous",   "direct",         "received",
      "unexpected", "executed", "cma_bytes", "rdma_bytes",   "stream_bytes",   "connections"};
  static_assert(kNames.size() == static_cast<size_t>(Stat::kCount));
  std::string line = "rdmo stats: pid=" + std::to_string(getpid());
  for (size_t i = 0; i < counts_.size(); ++i)
    line += std::string(" ") + kNames[i] + "=" + std::to_string(counts_[i]);
  line += '\n';
  (void)std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace rdmo
