// SPDX-License-Identifier: BSD-2-Clause
// The words that a checked log has in its header, and who may change such a log.
#pragma once

#include <rdma/fi_ext_rdmo_log.h>

#include "exec/memory.hpp"
#include "exec/region.hpp"
#include "exec/verdict.hpp"

namespace rdmo {

template <LogMemory Memory>
class LogWords {
 public:
  enum Word : uint8_t {
    kEpoch = offsetof(fi_rdmo_log, epoch),
    kClosed = offsetof(fi_rdmo_log, closed),
    kStorage = offsetof(fi_rdmo_log, storage),
    kCutEnd = offsetof(fi_rdmo_log, cut_end),
    kTail = offsetof(fi_rdmo_log, tail),
    kDurable = offsetof(fi_rdmo_log, durable),
    kReusable = offsetof(fi_rdmo_log, reusable),
    kTruncations = offsetof(fi_rdmo_log, truncations),
    kHead = offsetof(fi_rdmo_log, head),
  };

  LogWords(Memory& memory, std::byte* log) noexcept : memory_(memory), log_(log) {}

  uint64_t operator[](Word word) const { return memory_.load_word(log_ + word); }
  void set(Word word, uint64_t value) const { memory_.publish_word(log_ + word, value); }

  [[nodiscard]] bool is_in_file() const { return (*this)[kStorage] != FI_RDMO_LOG_IN_MEMORY_; }

  // A log in a file changes only where the executor can keep its promises about that.
  [[nodiscard]] Verdict check_storage(const Region& region) const {
    if (!is_in_file()) return {};
    if (!region.keeps_log_at(log_)) return Verdict::refusal(Reason::kNotDurable);
    return Verdict::refusal((*this)[kStorage] == FI_RDMO_LOG_IN_FILE_ ? Reason::kNone : Reason::kSyncFailed);
  }

  [[nodiscard]] Verdict check_holder(const Region& region, uint64_t epoch) const {
    if (const uint64_t held = (*this)[kEpoch]; epoch != held)
      return Verdict::refusal(epoch < held ? Reason::kStaleEpoch : Reason::kUnclaimedEpoch, held);
    return check_storage(region);
  }

  [[nodiscard]] Verdict check_open() const {
    return (*this)[kClosed] != 0 ? Verdict::refusal(Reason::kLogClosed, (*this)[kTail]) : Verdict{};
  }

 private:
  Memory& memory_;
  std::byte* log_;
};

}  // namespace rdmo
