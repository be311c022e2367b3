// The two ends of one direction of a shm channel.
#pragma once

#include <algorithm>

#include "base/list.hpp"
#include "link/shm/layout.hpp"

namespace rdmo::shm {

// A reader that lies about its position harms only what it reads itself: offsets are taken modulo the sizes.
class RingWriter : Immovable {
 public:
  RingWriter(Layout& layout, size_t side) noexcept
      : next_(address_of(layout.rings[side].data())),
        bias_(kCacheLine - next_),
        ring_(layout.rings[side].data()),
        bulk_(layout.bulks[side].data()),
        reader_(layout.sides[1 - side]) {}
  ~RingWriter() { shrink_bulk(); }

  // For frames of up to kRingFrameBytes: is there room, as far as we know without asking the reader?
  [[nodiscard]] RDMO_INLINE bool has_room(size_t length) const noexcept {
    return next_ + length <= last_start_;
  }
  [[nodiscard]] RDMO_INLINE std::byte* room() const noexcept { return pointer_at(next_ + sizeof(uint64_t)); }
  // Commits the frame in `room`.
  RDMO_INLINE void commit_small(const std::byte* room, size_t length) noexcept {
    publish(address_of(room) - sizeof(uint64_t), length,
            ((address_of(room) + length - 1) | (kCacheLine - 1)) + 1);
  }

  [[nodiscard]] RDMO_INLINE std::byte* reserve(size_t length) noexcept {
    reserved_in_bulk_ = false;
    return length <= kBurstFrameBytes && has_room(length) ? room() : find_room(length);
  }

  RDMO_INLINE void commit(size_t length) noexcept {
    reserved_in_bulk_ ? commit_bulk(length) : commit_small(room(), length);
  }

  // The peer has sent something, so our next frame may be an answer, not one of a burst.
  void end_burst() noexcept { bursting_ = false; }
  [[nodiscard]] bool is_bursting() const noexcept { return bursting_; }

  // These implement Channel::mark and Channel::delivery.
  RDMO_INLINE void mark() noexcept { mark_ = position(); }
  [[nodiscard]] bool is_mark_read() const noexcept {
    return reader_.ring_delivered.load(std::memory_order_acquire) >= mark_;
  }

  [[nodiscard]] uint64_t bulk_position() const noexcept { return bulk_position_; }
  // Returns the bulk area, whose pages the caller gives back.
  MutableBytes shrink_bulk() noexcept;

 private:
  [[nodiscard]] RDMO_INLINE uint64_t position() const noexcept { return next_ + bias_ - kCacheLine; }

  // For the record from `start`, which is next_, to `end`.
  RDMO_INLINE void publish(uint64_t start, uint64_t length, uint64_t end) noexcept {
    static_assert(stamp_of(0, 0) == kCacheLine << kStampShift);
    const uint64_t bias = bias_;
    // Old data could pass for the next stamp. Storing there only then saves a cache miss on each side.
    if ((word_at(end).load(std::memory_order_relaxed) >> kStampShift) - bias - end < kCacheLine) [[unlikely]]
      stamp_at(ring_, end + bias - kCacheLine).store(0, std::memory_order_relaxed);
    // Pairs with the acquires in RingReader::peek and FrameRun.
    word_at(start).store((start + bias) << kStampShift | length, std::memory_order_release);
    next_ = end;
    // Stores leave a CPU in order, so in a burst each record would wait for its own lines to come back from
    // the reader. Further ahead, the reader's prefetcher takes them back again.
    if (std::exchange(bursting_, true)) {
      prefetch_to_write(pointer_at(end + 2 * kCacheLine));
      prefetch_to_write(pointer_at(end + 3 * kCacheLine));
    }
  }
  RDMO_INLINE static std::atomic_ref<uint64_t> word_at(uint64_t address) noexcept {
    return std::atomic_ref(*reinterpret_cast<uint64_t*>(pointer_at(address)));
  }

  std::byte* find_room(size_t length) noexcept;
  bool make_room(size_t bytes, size_t spare) noexcept;
  bool lengthen_lap() noexcept;
  std::byte* reserve_bulk(size_t length) noexcept;
  void commit_bulk(size_t length) noexcept;

  // Addresses in the ring. The next record's may be the ring's end, until make_room.
  uint64_t next_;
  // A word before the limit of records, which is past neither the wrap nor the room that is not spare.
  uint64_t last_start_ = 0;
  uint64_t bias_;  // From an address in this lap to its position, and a line more.
  uint64_t mark_ = 0;
  std::byte* ring_;
  uint64_t freed_ = 0;  // The last line that the reader is known to have left.
  bool reserved_in_bulk_ = false;
  bool bursting_ = false;  // The peer has sent nothing since our last frame.
  std::byte* bulk_;
  uint64_t bulk_position_ = 0;
  uint64_t bulk_reserved_ = 0;
  uint64_t bulk_limit_ = kBulkBytes;
  size_t lap_bytes_ = kShortestLap;
  unsigned laps_ = 0;
  const Side& reader_;
};

class RingReader {
 public:
  RingReader(Layout& layout, size_t side) noexcept
      : ring_(layout.rings[1 - side].data()),
        bulk_(layout.bulks[1 - side].data()),
        self_(layout.sides[side]) {}

  // The length in the next record's stamp, or 0 if there is none yet.
  [[nodiscard]] RDMO_INLINE uint64_t peek() noexcept {
    uint64_t length = stamped_length();
    if (length < kSkip) return length;
    if (length > kSkip) [[likely]]
      return 0;
    position_ = round_up(position_ + 1, kRingBytes);
    length = stamped_length();
    return length <= kSkip ? length : 0;
  }

  // Might peek find something?
  [[nodiscard]] RDMO_INLINE bool has_record() const noexcept { return stamped_length() <= kSkip; }

  // Moves past the record that peek found, and gives its frame, which stays valid until report.
  // Empty if no writer of ours would have written that.
  [[nodiscard]] RDMO_INLINE Bytes take(uint64_t length) noexcept {
    const size_t offset = position_ % kRingBytes;
    if (length > kRingFrameBytes || offset + sizeof(uint64_t) + length > kRingBytes) [[unlikely]]
      return take_bulk(length);
    position_ += ring_bytes(length);
    return {ring_ + offset + sizeof(uint64_t), length};
  }

  // The records behind the frame that `take` has just given for this length, within `most` bytes.
  [[nodiscard]] RDMO_INLINE FrameRun::Followers followers(uint64_t length, size_t most) const noexcept {
    const size_t offset = position_ % kRingBytes;
    const uint64_t end =
        length == kInBulk || offset == 0 ? 0 : address_of(ring_) + std::min(offset + most, kRingBytes);
    return {end, kCacheLine, position_ - offset + kCacheLine - address_of(ring_), uint64_t{1} << kStampShift};
  }
  // Moves past followers that end at this address, and returns their bytes.
  RDMO_INLINE size_t pass(uint64_t end) noexcept {
    const size_t bytes = end - address_of(ring_ + position_ % kRingBytes);
    position_ += bytes;
    return bytes;
  }

  // Tells the writer how far we have read, if enough was taken to be worth its cache miss. True if it did.
  [[nodiscard]] RDMO_INLINE bool report() noexcept {
    if (position_ < report_at_) [[likely]]
      return false;
    report_now();
    return true;
  }

  // Every frame that was taken has been handled. Pairs with the acquire in RingWriter::is_mark_read.
  RDMO_INLINE void confirm() noexcept { self_.ring_delivered.store(position_, std::memory_order_release); }

  [[nodiscard]] bool owes_bulk() const noexcept { return bulk_position_ != bulk_reported_; }

  void report_now() noexcept {
    report_at_ = position_ + kRingReportBytes;
    bulk_reported_ = bulk_position_;
    self_.ring_read.store(position_, std::memory_order_release);
    self_.bulk_read.store(bulk_position_, std::memory_order_release);
  }

 private:
  // The length in the next stamp. It is above kSkip if the stamp is not for this position.
  [[nodiscard]] RDMO_INLINE uint64_t stamped_length() const noexcept {
    return stamp_at(ring_, position_).load(std::memory_order_acquire) ^ stamp_of(position_, 0);
  }
  Bytes take_bulk(uint64_t stamped) noexcept;

  uint64_t position_ = 0;
  std::byte* ring_;
  uint64_t report_at_ = kRingReportBytes;
  uint64_t bulk_position_ = 0;
  uint64_t bulk_reported_ = 0;
  std::byte* bulk_;
  Side& self_;
};

}  // namespace rdmo::shm
