#pragma once

#include <utility>

#include "completion/waiter.hpp"

namespace rdmo {

class Counter : Immovable {
 public:
  Counter(DomainLock& lock, bool can_sleep) : waiter_(lock, can_sleep) {}

  [[nodiscard]] uint64_t value() const noexcept { return value_; }
  [[nodiscard]] uint64_t errors() const noexcept { return errors_; }

  void set(uint64_t value) noexcept {
    value_ = value;
    waiter_.notify();
  }
  void set_errors(uint64_t errors) noexcept {
    errors_ = errors;
    waiter_.notify();
  }
  void count(bool succeeded) noexcept { succeeded ? set(value_ + 1) : set_errors(errors_ + 1); }
  // Counts a success, unless the last call was for the same event.
  void count_once(uint64_t event) noexcept {
    if (std::exchange(last_event_, event) != event) count(true);
  }

  Waiter& waiter() noexcept { return waiter_; }

 private:
  uint64_t value_ = 0;
  uint64_t errors_ = 0;
  uint64_t last_event_ = 0;
  Waiter waiter_;
};

}  // namespace rdmo
