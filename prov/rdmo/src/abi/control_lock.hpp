// SPDX-License-Identifier: BSD-2-Clause
// Keeps a domain's control calls apart, under every threading model.
#pragma once

#include <vector>

#include "completion/lock.hpp"

namespace rdmo {

// Nobody holds it while waiting for a peer or a worker.
class ControlLock : Immovable {
 public:
  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

  // These need the lock. An endpoint is listed for as long as it may read the domain's tables. A shared
  // receive context is listed in place of its endpoints.
  void add_endpoint(DataLock& lock) {
    if (&lock.root() == &lock) endpoints_.push_back(&lock);
  }
  void remove_endpoint(DataLock& lock) noexcept { std::erase(endpoints_, &lock); }
  [[nodiscard]] size_t endpoints() const noexcept { return endpoints_.size(); }

 private:
  friend class AllLocked;

  std::mutex mutex_;
  std::vector<DataLock*> endpoints_;
};

using ControlLocked = std::lock_guard<ControlLock>;

// Holds the control lock and every endpoint's. An endpoint reads regions and addresses under its own lock
// alone, so this is what it takes to change them.
class AllLocked : Immovable {
 public:
  explicit AllLocked(ControlLock& control) : control_(control) {
    control_.lock();
    for (DataLock* endpoint : control_.endpoints_) endpoint->lock();
  }
  ~AllLocked() {
    for (DataLock* endpoint : control_.endpoints_) endpoint->unlock();
    control_.unlock();
  }

 private:
  ControlLock& control_;
};

}  // namespace rdmo
