// SPDX-License-Identifier: BSD-2-Clause
// The threads test: each thread of one domain sends to itself, on an endpoint and a queue of its own.
#pragma once

#include <barrier>
#include <exception>
#include <thread>

#include "fabric_port.hpp"
#include "rounds.hpp"

namespace bench {

class ThreadTeam final : public Side {
 public:
  // The threads use the domain and the address vector of `first`.
  ThreadTeam(const FabricPort& first, const Trial& trial)
      : trial_(trial), barrier_(static_cast<ptrdiff_t>(trial.depth) + 1) {
    failures_.resize(trial.depth);
    for (size_t thread = 0; thread < trial.depth; ++thread)
      threads_.emplace_back([this, &first, thread] { work(first, thread); });
  }

  ~ThreadTeam() override {
    round_ = {};
    barrier_.arrive_and_wait();
  }

  void run(const Round& round) override {
    round_ = round;
    barrier_.arrive_and_wait();
    barrier_.arrive_and_wait();
    for (const std::exception_ptr& failure : failures_) {
      if (failure) std::rethrow_exception(failure);
    }
  }

 private:
  // A thread opens its endpoint in the first round, which is not timed.
  void work(const FabricPort& first, size_t thread) {
    std::unique_ptr<FabricPort> port;
    std::byte* buffers = nullptr;
    for (; barrier_.arrive_and_wait(), round_.count != 0; barrier_.arrive_and_wait()) {
      try {
        if (!port) {
          port = first.sibling_in_domain(trial_, 2 * trial_.window, thread);
          port->add_itself();
          buffers = port->allocate(2 * trial_.window * kCacheLineBytes);
        }
        const uint64_t share = (round_.count + thread) / trial_.depth;
        send_to_itself(*port, buffers, round_.first, round_.first + share);
      } catch (const std::exception&) {
        failures_[thread] = std::current_exception();
      }
    }
  }

  // Slots below the window are for receiving, and the rest for sending.
  void send_to_itself(FabricPort& port, std::byte* buffers, uint64_t first, uint64_t end) const {
    const size_t size = trial_.size;
    const size_t window = trial_.window;
    const Payload payload(size, round_.whole);
    const auto buffer = [buffers](size_t slot) { return buffers + slot * kCacheLineBytes; };
    for (; first < end; first += window) {
      const size_t count = std::min<uint64_t>(window, end - first);
      for (size_t i = 0; i < count; ++i) port.receive(data_id(i), buffer(i), size, kDataTag);
      for (size_t i = 0; i < count; ++i) {
        payload.write(buffer(window + i), first + i);
        port.send_quickly(data_id(window + i), buffer(window + i), size, kDataTag);
      }
      port.wait_for_slots(2 * window);
      for (size_t i = 0; i < count; ++i) payload.check(buffer(i), first + i);
    }
  }

  const Trial& trial_;
  Round round_;
  std::barrier<> barrier_;
  std::vector<std::exception_ptr> failures_;  // By thread.
  std::vector<std::jthread> threads_;
};

// The target's process has no part in the test, and sleeps.
inline Report run_threads_trial(const FabricPort& port, const Trial& trial, const Channel& partner) {
  struct Absent final : Side {
    void run(const Round& /*round*/) override {}
  };
  const Load load{.method = "thread-safe tagged send", .window = trial.window};
  if (trial.role == Role::kTarget) {
    Absent absent;
    return play_rounds(trial, absent, load, partner, {});
  }
  ThreadTeam team(port, trial);
  return play_rounds(trial, team, load, partner, {});
}

}  // namespace bench
