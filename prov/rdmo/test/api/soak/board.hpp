// SPDX-License-Identifier: BSD-2-Clause
// What the processes of a soak tell each other, in shared memory. A writer may be killed after any store.
#pragma once

#include <atomic>

#include "harness/harness.hpp"

namespace rdmo::test::soak {

// Each seat has one member at a time. Those in the first seats last as long as the soak.
inline constexpr size_t kSeats = 7;
inline constexpr size_t kLasting = 3;

// What takes longer has hung.
inline constexpr std::chrono::seconds kHang{120};
using Clock = std::chrono::steady_clock;

struct Who {
  size_t seat = 0;
  uint32_t life = 0;  // Counted from 1 for each seat.
};

// A target's memory for one initiator. It is closed when that dies, so a successor finds nothing of it.
struct Grant {
  Address address;
  Remote area;
  Remote log;
};

enum Deed : uint8_t { kSend, kWrite, kRead, kSum, kAppend, kDeeds };

struct Seat {
  std::atomic<uint32_t> life;         // 0 while it is empty.
  std::atomic<uint32_t> doomed;       // The last life that has been killed, or is about to be.
  std::atomic<uint32_t> lost_worker;  // Likewise, for its worker.
  std::atomic<uint64_t> successes;
  std::atomic<uint64_t> successes_with_lasting;
  std::atomic<bool> polls_seldom;
  std::atomic<bool> flooded;    // The lasting members fill their shares with operations to it.
  std::atomic<size_t> ballast;  // Of such operations of its own, those that are outstanding.
  std::atomic<size_t> routes;
  // By initiator. A grant is whole while its stamp holds both lives.
  std::array<std::atomic<uint64_t>, kSeats> stamps;
  std::array<Grant, kSeats> grants;
  std::array<std::atomic<unsigned>, kSeats> deeds_done;  // By target: a bit for each that has succeeded.
};

struct Board {
  [[nodiscard]] bool doomed(Who who) const { return seats[who.seat].doomed >= who.life; }
  [[nodiscard]] bool lost_worker(Who who) const { return seats[who.seat].lost_worker >= who.life; }

  void publish(Who target, Who initiator, const Grant& grant) {
    Seat& seat = seats[target.seat];
    seat.stamps[initiator.seat].exchange(0);
    seat.grants[initiator.seat] = grant;
    seat.stamps[initiator.seat] = stamp_of(target, initiator);
  }

  // Neither life changes a grant, so only their successors can tear this copy.
  [[nodiscard]] std::optional<Grant> grant(Who target, Who initiator) const {
    const Seat& seat = seats[target.seat];
    if (seat.stamps[initiator.seat] != stamp_of(target, initiator)) return std::nullopt;
    const Grant copy = seat.grants[initiator.seat];
    std::atomic_thread_fence(std::memory_order_acquire);
    return seat.stamps[initiator.seat] == stamp_of(target, initiator) ? std::optional(copy) : std::nullopt;
  }

  static uint64_t stamp_of(Who target, Who initiator) { return uint64_t{target.life} << 32 | initiator.life; }

  std::array<Seat, kSeats> seats;
  // Traffic to and from this seat runs flat out, so that a kill lands in the middle of something.
  std::atomic<size_t> storm{kSeats};

  std::array<std::atomic<uint64_t>, kDeeds> done;
  std::atomic<uint64_t> failed;
  std::atomic<uint64_t> checked_bytes;
  std::atomic<int64_t> slowest_ms;
};

// Names a message or a record. Its length and its bytes follow from that and from who it is for.
struct Label {
  static Label from(uint64_t word) {
    return {{word >> 60, static_cast<uint32_t>(word >> 32) & 0xfffffff}, static_cast<uint32_t>(word)};
  }
  [[nodiscard]] uint64_t word() const { return sender.seat << 60 | uint64_t{sender.life} << 32 | number; }
  [[nodiscard]] uint64_t seed(Who receiver) const {
    return mix(word()) + receiver.life * kSeats + receiver.seat;
  }

  Who sender;
  uint32_t number = 0;
};

inline constexpr size_t kLongestMessage = 320 * kKiB;
inline constexpr size_t kLongestRecord = 100 * kKiB;
inline constexpr size_t kLogBytes = 256 * kKiB;

// Mostly small, but of every protocol.
inline size_t size_from(uint64_t seed, size_t most) {
  constexpr std::array<size_t, 8> kLimits{16, 256, 256, kKiB, 8 * kKiB, 32 * kKiB, 64 * kKiB, SIZE_MAX};
  return mix(seed) / kLimits.size() % (std::min(most, kLimits[mix(seed) % kLimits.size()]) + 1);
}

}  // namespace rdmo::test::soak
