// SPDX-License-Identifier: BSD-2-Clause
// The lock of an endpoint, a completion queue or a counter. docs/architecture.md gives the order of locks.
#pragma once

#include <cstdint>
#include <mutex>

#include "base/bytes.hpp"
#include "base/list.hpp"

namespace rdmo {

enum class Threading : bool {
  kSerial,      // The application serialises a domain's data calls, and we have no thread.
  kConcurrent,  // Anything else.
};

// Does nothing under Threading::kSerial. It has its cache line to itself.
class alignas(kCacheLine) DataLock : Immovable {
 public:
  explicit DataLock(Threading threading) : needed_(threading == Threading::kConcurrent) {}

  [[nodiscard]] bool is_needed() const noexcept { return needed_; }
  // From here on this is the same lock as `other`, which outlives it. No other thread may be using this one.
  void merge_into(DataLock& other) noexcept { root_ = &other; }
  [[nodiscard]] DataLock& root() const noexcept { return *root_; }

  void lock() {
    if (needed_) [[unlikely]]
      root_->mutex_.lock();
  }
  void unlock() {
    if (needed_) [[unlikely]]
      root_->mutex_.unlock();
  }

 private:
  const bool needed_;
  DataLock* root_ = this;
  std::mutex mutex_;
};

using Locked = std::lock_guard<DataLock>;

}  // namespace rdmo
