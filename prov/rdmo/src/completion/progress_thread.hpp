// Automatic progress: one thread for a domain.
#pragma once

#include <thread>

#include "completion/waiter.hpp"

namespace rdmo {

class ProgressThread {
 public:
  ProgressThread();
  ~ProgressThread();

  Waiter& waiter() noexcept { return waiter_; }

 private:
  void run() noexcept;
  void step();

  Waiter waiter_{Threading::kConcurrent, true};
  bool stopping_ = false;  // The waiter's lock covers it.
  Instant last_work_{};
  std::thread thread_;
};

}  // namespace rdmo
