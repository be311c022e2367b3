// SPDX-License-Identifier: BSD-2-Clause
// A completion queue: a ring for each endpoint that is bound to it, which reads visit in turn.
#pragma once

#include "completion/ring.hpp"

namespace rdmo {

class CompletionQueue : Immovable {
 public:
  CompletionQueue(Threading threading, bool can_sleep, size_t asked_size)
      : waiter_(threading, can_sleep), asked_size_(asked_size) {}
  ~CompletionQueue();

  Waiter& waiter() noexcept { return waiter_; }

  // These take the queue's lock. `writer` is the endpoint's lock, which covers its ring until close_ring.
  // Endpoints that share a lock share a ring too, so that their entries keep their order.
  CompletionRing& open_ring(DataLock& writer);
  // The ring's entries can still be read.
  void close_ring(const CompletionRing& ring) noexcept;

  // Needs no lock. If this is true no call does, and the queue has one endpoint and no backlog.
  [[nodiscard]] RDMO_INLINE bool has_shortcut() const noexcept {
    return !waiter_.lock().is_needed() && only_ring_ != nullptr && waiter_.only_source() != nullptr &&
           only_ring_->size() < kBacklog;
  }
  RDMO_INLINE ssize_t read_shortcut(size_t count, auto take) {
    Waiter::poll(*waiter_.only_source());
    return only_ring_->read(count, take);
  }

  // The rest need the queue's lock.

  // Drives the endpoints unless the reader lags, and then does as `read`.
  RDMO_INLINE ssize_t poll_and_read(size_t count, auto take) {
    // With one endpoint, one hold of its lock serves for both.
    const Waiter::Source* source = waiter_.only_source();
    if (source == nullptr || only_ring_ == nullptr) [[unlikely]]
      return poll_all_and_read(count, take);
    const Locked locked(*source->lock);
    if (only_ring_->size() < kBacklog || count == 0 || !skips_progress()) [[likely]]
      waiter_.poll(*source);
    return only_ring_->read(count, take);
  }

  // As CompletionRing::read. Each read starts behind the last ring that gave entries, so none is starved.
  ssize_t read(size_t count, auto take) noexcept {
    size_t taken = 0;
    ssize_t result = -FI_EAGAIN;
    auto next = members_.begin();
    has_backlog_ = false;
    while (next != members_.end() && result != -FI_EAVAIL && (result == -FI_EAGAIN || taken < count)) {
      const Locked locked(*next->writer);
      const ssize_t got = next->ring.read(
          count - taken, [&](std::span<const Completion> run, size_t number) { take(run, taken + number); });
      if (got != -FI_EAGAIN) result = got;
      has_backlog_ = has_backlog_ || next->ring.size() >= kBacklog;
      if (got > 0) taken += static_cast<size_t>(got);
      // The next read starts at a failure that this one has met.
      if (got != -FI_EAVAIL) ++next;
    }
    if (result != -FI_EAGAIN) end_read(next);
    return taken != 0 ? static_cast<ssize_t>(taken) : result;
  }

  // Has the reader so much to read that progress, which would add to it, can wait?
  [[nodiscard]] bool reader_lags() noexcept { return has_backlog_ && skips_progress(); }
  [[nodiscard]] bool empty() const noexcept;
  // Takes the oldest failure of the first ring that has one, if any has.
  std::optional<Failure> pop_failure(Completion& completion) noexcept;

 private:
  static constexpr size_t kBacklog = 1024;

  struct Member {
    Member(Waiter& waiter, DataLock& lock, size_t asked_size) : ring(waiter, asked_size), writer(&lock) {}

    CompletionRing ring;
    DataLock* writer;
    size_t endpoints = 1;
    ListHook hook;
  };
  using Members = List<Member, &Member::hook>;

  [[gnu::noinline]] ssize_t poll_all_and_read(size_t count, auto take) {
    if (count == 0 || !reader_lags()) waiter_.poll();
    return read(count, take);
  }
  // A reader that lags still drives its endpoints once in each tick of the coarse clock.
  [[gnu::cold]] bool skips_progress() noexcept;
  void end_read(const Members::iterator& next) noexcept;
  void drop_drained_rings() noexcept;
  void note_members() noexcept;

  CompletionRing* only_ring_ = nullptr;  // Of the one member, if its endpoint is open.
  Members members_;                      // Ours.
  bool has_closed_rings_ = false;
  bool has_backlog_ = false;  // The last call of `read` left one in a ring.
  Instant lagged_in_tick_{};
  Waiter waiter_;
  const size_t asked_size_;
  DataLock no_writer_{Threading::kSerial};  // Stands for a closed endpoint's lock.
};

}  // namespace rdmo
