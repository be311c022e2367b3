// The one lock of a domain, which covers all of its objects.
#pragma once

#include <cstdint>
#include <mutex>

#include "base/list.hpp"

namespace rdmo {

// Not needed where the application serialises its calls and we have no thread.
class DomainLock : Immovable {
 public:
  explicit DomainLock(bool needed) : needed_(needed) {}

  void lock() {
    if (needed_) [[unlikely]]
      mutex_.lock();
  }
  void unlock() {
    if (needed_) [[unlikely]]
      mutex_.unlock();
  }

  // Counts the application's calls that drive progress, so that the progress thread can stand back.
  uint64_t polls = 0;

 private:
  const bool needed_;
  std::mutex mutex_;
};

using Locked = std::lock_guard<DomainLock>;

}  // namespace rdmo
