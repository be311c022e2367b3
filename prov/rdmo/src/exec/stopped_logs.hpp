// SPDX-License-Identifier: BSD-2-Clause
// The strict logs that take no appends from one connection, because one has failed since its last flush.
//
// This stops the appends that were already on their way. The initiator keeps the stop beyond the connection:
// see PeerQueue.
#pragma once

#include <new>
#include <unordered_set>

namespace rdmo {

class StoppedLogs {
 public:
  [[nodiscard]] bool any() const noexcept { return any_; }
  [[nodiscard]] bool contains(const void* log) const noexcept {
    return any_ && (all_ || logs_.contains(log));
  }

  void add(const void* log) noexcept {
    any_ = true;
    try {
      logs_.insert(log);
    } catch (const std::bad_alloc&) {
      add_all();
    }
  }
  // Stops every strict log, after a failed append whose log is not known.
  void add_all() noexcept { any_ = all_ = true; }

  void clear() noexcept {
    any_ = all_ = false;
    logs_.clear();
  }

 private:
  bool any_ = false;
  bool all_ = false;
  std::unordered_set<const void*> logs_;
};

}  // namespace rdmo
