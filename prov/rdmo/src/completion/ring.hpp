// SPDX-License-Identifier: BSD-2-Clause
// One endpoint's entries in a completion queue. It grows, so nothing is ever dropped.
#pragma once

#include <rdma/fi_eq.h>
#include <rdma/fi_errno.h>

#include <deque>
#include <optional>
#include <span>

#include "base/block.hpp"
#include "completion/waiter.hpp"
#include "wire/address.hpp"
#include "wire/fault.hpp"

namespace rdmo {

struct alignas(kCacheLine) Completion {
  fi_cq_tagged_entry entry;  // The other formats are its prefixes.
  fi_addr_t source;
  bool failed;
  // A failure's. Only an overflow, a sender or a peer takes more memory.
  bool has_details = false;
  Fault fault{};
};

// What an error's text says of the peer.
struct PeerName {
  ShownAddress address;
  ShownAddress worker;  // Zero unless the operation was for that.
  fi_addr_t index;
  pid_t pid;  // A neighbour's, or zero.

  bool operator==(const PeerName&) const = default;
};

struct Failure {
  Fault fault;
  size_t overflow = 0;
  std::optional<Address> sender = std::nullopt;  // For FI_SOURCE_ERR.
  std::optional<PeerName> peer = std::nullopt;   // It is left out if memory is lacking.
};

// The endpoint's lock covers it, for writers and readers alike.
class alignas(kCacheLine) CompletionRing : Immovable {
 public:
  static constexpr size_t kLeastLimit = 65536;

  // `waiter` is the queue's, and `asked_size` what the program gave as its size.
  explicit CompletionRing(Waiter& waiter, size_t asked_size = 0)
      : waiter_(waiter), limit_(std::max(asked_size, kLeastLimit)) {
    grow();
  }

  // The ring still takes entries, but peers that send CQ data are to be held back.
  [[nodiscard]] bool is_full() const noexcept { return size() > limit_; }

  // Could `trim` free something, now or at the call after?
  [[nodiscard]] bool may_trim() const noexcept { return mask_ + 1 > enough(); }
  // Shrinks the ring to what it has needed since the last call.
  void trim() noexcept;

  // The next push does not throw.
  RDMO_INLINE void make_room() {
    if (!has_room()) [[unlikely]]
      grow();
  }

  // Keeps room for one entry, until release.
  void reserve() {
    make_room();
    --unreserved_;
  }
  void release() noexcept { ++unreserved_; }

  // A new last entry, for the caller to fill. If this or push_failure throws, the ring is unchanged.
  RDMO_INLINE Completion& push() {
    make_room();
    waiter_.notify(std::memory_order_relaxed);
    Completion& completion = at(tail_++);
    completion.failed = false;
    return completion;
  }

  [[nodiscard]] bool has_room() const noexcept { return size() < unreserved_; }
  // As push and a successful entry, where has_room.
  RDMO_INLINE void push_in_room(const fi_cq_tagged_entry& entry, fi_addr_t source) noexcept {
    push_unwatched(entry, source);
    waiter_.notify(std::memory_order_relaxed);
  }
  // As push_in_room, unless the ring is_watched by a sleeper.
  [[nodiscard]] bool is_watched() const noexcept { return waiter_.is_watched(); }
  RDMO_INLINE void push_unwatched(const fi_cq_tagged_entry& entry, fi_addr_t source) noexcept {
    Completion& completion = at(tail_++);
    completion.entry = entry;
    completion.source = source;
    completion.failed = false;
  }
  // What a filler of entries has made.
  enum class Fill : uint8_t { kNone, kOne, kLast };
  // Pushes the successful entries that `fill(entry)` makes, as far as there is room before the wrap. Returns
  // how many.
  RDMO_INLINE size_t push_while(fi_addr_t source, auto fill) noexcept {
    if (!has_room()) [[unlikely]]
      return 0;
    auto* const ring = reinterpret_cast<Completion*>(ring_.get());
    const size_t first = tail_ & mask_;
    Completion* const end = ring + std::min(first + unreserved_ - size(), mask_ + 1);
    Completion* next = ring + first;
    for (;;) {
      const Fill filled = fill(next->entry);
      if (filled == Fill::kNone) break;
      next->source = source;
      next->failed = false;
      if (++next == end || filled == Fill::kLast) break;
    }
    const auto pushed = static_cast<size_t>(next - (ring + first));
    tail_ += pushed;
    if (pushed != 0) waiter_.notify(std::memory_order_relaxed);
    return pushed;
  }
  void push_failure(const fi_cq_tagged_entry& entry, fi_addr_t source, const Failure& failure);

  [[nodiscard]] size_t size() const noexcept { return tail_ - head_; }
  [[nodiscard]] bool has_failures() const noexcept { return failures_ != 0; }
  [[nodiscard]] const Completion& front() const noexcept { return at(head_); }
  void pop() noexcept { ++head_; }
  // Pops up to `count` entries, as far as the first failure, and gives them to `take` in runs, each with its
  // first number. Returns how many, or as fi_cq_read -FI_EAGAIN or -FI_EAVAIL.
  RDMO_INLINE ssize_t read(size_t count, auto take) noexcept {
    if (size() == 0) return -FI_EAGAIN;
    if (front().failed) [[unlikely]]
      return -FI_EAVAIL;
    const auto* const ring = reinterpret_cast<const Completion*>(ring_.get());
    const size_t first = head_ & mask_;
    size_t taken = std::min(count, size());
    if (failures_ != 0) [[unlikely]]
      taken = successes_among(taken);
    head_ += taken;
    const size_t before_wrap = std::min(taken, mask_ + 1 - first);
    take(std::span(ring + first, before_wrap), 0);
    if (before_wrap != taken) [[unlikely]]
      take(std::span(ring, taken - before_wrap), before_wrap);
    return static_cast<ssize_t>(taken);
  }
  // Takes the oldest failure, wherever it stands. There is one.
  Failure pop_failure(Completion& completion) noexcept;

 private:
  [[nodiscard]] Completion& at(size_t index) const noexcept {
    return reinterpret_cast<Completion*>(ring_.get())[index & mask_];
  }
  [[nodiscard]] size_t reserved() const noexcept { return needed_ - unreserved_; }
  [[nodiscard]] size_t enough() const noexcept;
  [[nodiscard]] size_t successes_among(size_t count) const noexcept {
    size_t successes = 0;
    while (successes != count && !at(head_ + successes).failed) ++successes;
    return successes;
  }
  void grow();
  void move_to(size_t entries);
  void set_needed(size_t entries) noexcept;

  Block ring_;
  size_t mask_ = 0;
  size_t unreserved_ = 0;  // needed_, less the entries that are reserved.
  size_t head_ = 0;
  size_t tail_ = 0;
  Waiter& waiter_;
  size_t failures_ = 0;
  size_t needed_ = 0;  // The capacity that would have done since the last trim.
  const size_t limit_;
  std::deque<Failure> details_;
};

}  // namespace rdmo
