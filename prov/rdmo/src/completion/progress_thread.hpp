// Automatic progress: one thread for a domain.
#pragma once

#include <thread>

#include "completion/waiter.hpp"

namespace rdmo {

class ProgressThread {
 public:
  explicit ProgressThread(DomainLock& lock);
  // Without the lock.
  ~ProgressThread();

  Waiter& waiter() noexcept { return waiter_; }

 private:
  void run() noexcept;
  void step();

  DomainLock& lock_;
  Waiter waiter_;
  bool stopping_ = false;
  uint64_t polls_seen_ = 0;
  Instant last_work_{};
  std::thread thread_;
};

}  // namespace rdmo
