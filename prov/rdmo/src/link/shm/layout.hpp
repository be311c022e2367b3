// The memory that the two ends of a shm channel share. See docs/formats.md.
//
// Every word has one writer but `sleep_state` and `settled_offers`, and all is valid after every store,
// since the writer may die there.
#pragma once

#include <array>
#include <atomic>

#include "link/link.hpp"

namespace rdmo::shm {

inline constexpr uint8_t kLayoutVersion = 3;

inline constexpr size_t kRingBytes = 16 * kKiB;
// Larger frames go to the bulk area, whose pages cost nothing until they are used.
inline constexpr size_t kRingFrameBytes = kKiB;
// In a burst so do those over this: the ring's lines are written again while the reader's cache still has
// them.
inline constexpr size_t kBurstFrameBytes = 3 * kCacheLine - sizeof(uint64_t);
// So do all frames of over a line once the ring has only this much left, so that a long burst still fits.
inline constexpr size_t kSpareRingBytes = 4 * kKiB;
inline constexpr size_t kBulkBytes = 2 * kMiB;
// A writer goes back to the start of the bulk area after this many bytes, unless it keeps busy.
inline constexpr size_t kShortestLap = 128 * kKiB;
// The reader tells its position after this much.
inline constexpr size_t kRingReportBytes = kRingBytes / 8;
inline constexpr size_t kBulkReportBytes = 32 * kKiB;
static_assert(kRingReportBytes + kSpareRingBytes + 3 * (kRingFrameBytes + kCacheLine) <= kRingBytes &&
                  kBulkReportBytes + 2 * kMaxFrameBytes <= kShortestLap,
              "a writer whose reader has caught up has room, even when it must skip to the wrap");

// A record starts on a cache line with a stamp, which is stored last:
// its frame's length, or kInBulk or kSkip, below the number of the line, counted from 1 since the channel
// began.
inline constexpr uint64_t kSkip = 0xffff;
inline constexpr uint64_t kInBulk = 0xfffe;

// Follows a stamp of kInBulk.
struct BulkRecord {
  uint64_t offset;
  uint64_t length;
};

inline constexpr int kStampShift = 10;
constexpr uint64_t stamp_of(uint64_t position, uint64_t length) noexcept {
  return (position + kCacheLine) << kStampShift | length;
}

constexpr size_t ring_bytes(size_t length) noexcept {
  return round_up(sizeof(uint64_t) + length, kCacheLine);
}

enum SleepState : uint32_t {
  kPolls = 0,  // This side has never slept, so the other need not fence.
  kMaySleep = 1,
  kAsleep = 2,  // The other side sets kMaySleep, and sends a byte on the socket.
};

// What one side tells the other. Its lines are 128 bytes apart, as CPUs fetch them in pairs.
struct Side {
  alignas(128) std::atomic<uint64_t> ring_read;
  std::atomic<uint64_t> bulk_read;
  // Repeats the other side's `settled_offers` after each offer taken, so that nobody polls that word.
  std::atomic<uint64_t> taken_offers;
  std::atomic<uint32_t> copy_cost;
  alignas(128) std::atomic<uint32_t> sleep_state;
  // A private word that holds `cookie` while the channel is open. 0 if its memory is not to be read.
  std::atomic<uint64_t> cookie_address;
  std::atomic<uint64_t> cookie;
  // How often this side has withdrawn memory that the other side maps.
  std::atomic<uint64_t> revocations;
  std::atomic<uint64_t> welcome_offers;  // A bit for each size_class.
  // The other side seldom reads the words from here on, so a store to them is cheap.
  alignas(128) std::atomic<uint64_t> ring_delivered;  // As ring_read, but exact.
  std::atomic<uint64_t>
      accessed_key;  // Inverted, while it reads or writes that region by its mapping; else 0.
  // The latest of this side's offers that it has withdrawn or the other side has taken.
  alignas(128) std::atomic<uint64_t> settled_offers;
};

// Index 0 is written by the side that dialled.
struct Layout {
  std::array<Side, 2> sides;
  alignas(4096) std::array<std::array<std::byte, kRingBytes>, 2> rings;
  std::array<std::array<std::byte, kBulkBytes>, 2> bulks;
};

inline std::atomic_ref<uint64_t> stamp_at(std::byte* ring, uint64_t position) noexcept {
  return std::atomic_ref<uint64_t>(*reinterpret_cast<uint64_t*>(ring + position % kRingBytes));
}

}  // namespace rdmo::shm
