// SPDX-License-Identifier: BSD-2-Clause
// A counter's two numbers. Endpoints add to them without the counter's lock.
#pragma once

#include <atomic>

#include "completion/waiter.hpp"

namespace rdmo {

class Counter : Immovable {
 public:
  Counter(Threading threading, bool can_sleep)
      : concurrent_(threading == Threading::kConcurrent), waiter_(threading, can_sleep) {}

  [[nodiscard]] uint64_t value() const noexcept { return value_; }
  [[nodiscard]] uint64_t errors() const noexcept { return errors_; }

  void add(uint64_t amount) noexcept { add_to(value_, amount); }
  void add_errors(uint64_t amount) noexcept { add_to(errors_, amount); }
  void count(bool succeeded) noexcept { add_to(succeeded ? value_ : errors_, 1); }

  void set(uint64_t value) noexcept {
    value_ = value;
    waiter_.notify();
  }
  void set_errors(uint64_t errors) noexcept {
    errors_ = errors;
    waiter_.notify();
  }

  Waiter& waiter() noexcept { return waiter_; }

 private:
  // Sequentially consistent, as is Waiter::notify's load: a thread that is about to sleep either sees the
  // new number or is woken.
  [[gnu::noinline]] void add_to(std::atomic<uint64_t>& number, uint64_t amount) noexcept {
    if (concurrent_) {
      number += amount;
    } else {
      number.store(number.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
    }
    waiter_.notify();
  }

  std::atomic<uint64_t> value_ = 0;
  std::atomic<uint64_t> errors_ = 0;
  const bool concurrent_;
  Waiter waiter_;
};

}  // namespace rdmo
