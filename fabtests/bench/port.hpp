// SPDX-License-Identifier: BSD-2-Clause
// What the measuring loops need of an endpoint. They are templates over it, so that the contender's own calls
// are the only indirect ones.
#pragma once

#include <sched.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace bench {

// Names an operation in flight. The loops wait in the order of posting, so a completion only clears a flag.
using Id = size_t;
inline constexpr Id kSignalIds = 8;  // ids below this are for receiving signals
constexpr Id data_id(size_t slot) { return kSignalIds + slot; }

// A signal is an empty message with a tag of its own.
inline constexpr uint64_t kSignalTag = 0;
inline constexpr uint64_t kDataTag = 1;

// Registered memory, as its peers name it.
struct Remote {
  uint64_t address = 0;
  uint64_t key = 0;

  Remote operator+(uint64_t bytes) const { return {address + bytes, key}; }
};

// Empty polls between two yields of the CPU. With a CPU to itself, a process yields too rarely to show.
constexpr unsigned patience(bool own_cpu) { return own_cpu ? 1U << 15 : 32; }

// `Derived` adds these. Each makes progress for as long as its library answers "try again".
//   sibling(trial, slots)             a unique_ptr to another endpoint of the same library
//   void add_partner(channel)         operations go to the partner that was added last,
//   void address_first_partner()      until this
//   std::byte* allocate(bytes)        once: the memory for every local buffer
//   void send(id, data, size, tag)    with a completion
//   void send_quickly(...)            the same, by the quickest call; `id` need not become busy
//   bool injects(size)                whether send_quickly does without a completion
//   void receive(id, data, size, tag)
//   void signal()
//   bool reap()                       makes progress once, and says whether anything completed
template <typename Derived>
class Port {
 public:
  [[nodiscard]] bool busy(Id id) const { return states_[id] == State::kBusy; }

  void poll() {
    if (static_cast<Derived*>(this)->reap()) {
      note_activity();
    } else if (++empty_polls_ >= patience_) [[unlikely]] {
      empty_polls_ = 0;
      sched_yield();
    }
  }

  void note_activity() { empty_polls_ = 0; }

  void wait(Id id) {
    if (busy(id)) poll_until_idle(id);
  }

  void wait_for_slots(size_t slots) {
    for (size_t slot = 0; slot < slots; ++slot) wait(data_id(slot));
  }

  void expect_signal(Id id = 0) { static_cast<Derived*>(this)->receive(id, nullptr, 0, kSignalTag); }

  // The sum of the lengths that receive completions have reported.
  [[nodiscard]] uint64_t received_bytes() const { return received_bytes_; }

 protected:
  Port(size_t slots, unsigned patience) : states_(data_id(slots), State::kIdle), patience_(patience) {}

  void started(Id id) { states_[id] = State::kBusy; }

  void completed(Id id) { states_[id] = State::kIdle; }
  void received(size_t bytes) { received_bytes_ += bytes; }

 private:
  // Out of line, which leaves the registers to the loops that post.
  [[gnu::noinline]] void poll_until_idle(Id id) {
    do poll();
    while (busy(id));
  }

  // Not a character type, whose stores would make the compiler reload everything.
  enum class State : uint8_t { kIdle, kBusy };

  std::vector<State> states_;
  uint64_t received_bytes_ = 0;
  unsigned patience_;
  unsigned empty_polls_ = 0;
};

// The slot after `slot` in a ring of `slots`.
constexpr size_t next_slot(size_t slot, size_t slots) { return slot + 1 == slots ? 0 : slot + 1; }

}  // namespace bench
