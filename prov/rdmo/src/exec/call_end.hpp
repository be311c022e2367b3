// SPDX-License-Identifier: BSD-2-Clause
// What all kinds of call share.
#pragma once

#include "exec/log.hpp"
#include "exec/transaction.hpp"

namespace rdmo {

// How far a call has come.
struct CallEnd {
  enum class Kind : uint8_t {
    kDone,
    kRefused,    // The verdict says why.
    kLoading,    // It goes on once the load has ended.
    kNeedsSync,  // It starts afresh once its file has been synced.
    kNoRecords,  // It starts afresh once its log has changed.
  };

  static CallEnd of(const Verdict& verdict) noexcept {
    if (verdict.ok()) return {};
    if (verdict.needs_sync) return {Kind::kNeedsSync};
    return {Kind::kRefused, verdict.fault ? verdict : Verdict::refusal(Reason::kLogFull)};
  }
  static CallEnd refusal(Reason reason, uint64_t value = 0) noexcept {
    return of(Verdict::refusal(reason, value));
  }
  static CallEnd of(Transaction::Reach reach) noexcept {
    if (reach == Transaction::Reach::kLoading) return {Kind::kLoading};
    return refusal(reach == Transaction::Reach::kNoSpace ? Reason::kNoSpace : Reason::kNone);
  }

  [[nodiscard]] bool is_done() const noexcept { return kind == Kind::kDone; }

  Kind kind = Kind::kDone;
  Verdict verdict{};
};

// Opens the log at `at`, whose header is readable afterwards.
inline CallEnd open_log(LogState& log, Transaction& memory, Region& region, std::byte* at, bool writes) {
  const size_t room = region.room_from(at);
  if (room >= sizeof(fi_rdmo_log)) {
    if (writes && !region.populate({at, sizeof(fi_rdmo_log)}, true))
      return CallEnd::refusal(Reason::kNoSpace);
    if (const CallEnd end = CallEnd::of(memory.reach(region, at, sizeof(fi_rdmo_log))); !end.is_done())
      return end;
  }
  return CallEnd::refusal(log.open(memory, at, room));
}

}  // namespace rdmo
