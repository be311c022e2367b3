// SPDX-License-Identifier: BSD-2-Clause
// The strict logs that take no appends from one connection, because one has failed since its last flush.
//
// This stops the appends that were already on their way. The initiator keeps the stop beyond the connection:
// see PeerQueue.
#pragma once

#include <algorithm>
#include <cstdint>
#include <new>
#include <unordered_set>

namespace rdmo {

class StoppedLogs {
 public:
  // A request that waits takes a turn, since a later one may fail before it is applied.
  [[nodiscard]] uint64_t take_turn() noexcept { return turns_++; }

  // While it lives, the calls below are about the request with that turn, and not one that has just arrived.
  class InTurn {
   public:
    InTurn(StoppedLogs& logs, uint64_t turn) noexcept : logs_(logs) { logs_.turn_ = turn; }
    InTurn(const InTurn&) = delete;
    InTurn& operator=(const InTurn&) = delete;
    ~InTurn() { logs_.turn_ = kJustArrived; }

   private:
    StoppedLogs& logs_;
  };

  [[nodiscard]] bool any() const noexcept { return any_; }
  [[nodiscard]] bool contains(const void* log) const noexcept {
    return any_ && ((all_ && turn_ >= all_from_) || logs_.contains(log));
  }

  void add(const void* log) noexcept {
    any_ = true;
    try {
      logs_.insert(log);
    } catch (const std::bad_alloc&) {
      add_all();
    }
  }
  // Stops every strict log, after a failed append whose log is not known. Earlier appends carry on.
  void add_all() noexcept {
    all_from_ = std::min(turn_, all_ ? all_from_ : turns_);
    any_ = all_ = true;
  }

  void clear() noexcept {
    any_ = all_ = false;
    logs_.clear();
  }

 private:
  static constexpr uint64_t kJustArrived = UINT64_MAX;

  bool any_ = false;
  bool all_ = false;
  uint64_t all_from_ = 0;  // The first turn that all_ applies to.
  uint64_t turns_ = 0;
  uint64_t turn_ = kJustArrived;
  std::unordered_set<const void*> logs_;
};

}  // namespace rdmo
