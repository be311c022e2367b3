// The two ends of one direction of a shm channel.
#pragma once

#include "base/list.hpp"
#include "link/shm/layout.hpp"

namespace rdmo::shm {

// A reader that lies about its position harms only what it reads itself: offsets are taken modulo the sizes.
class RingWriter : Immovable {
 public:
  RingWriter(Layout& layout, size_t side) noexcept
      : ring_(layout.rings[side].data()), bulk_(layout.bulks[side].data()), reader_(layout.sides[1 - side]) {}
  ~RingWriter() { shrink_bulk(); }

  // For frames of up to kRingFrameBytes: is there room, as far as we know without asking the reader?
  [[nodiscard]] RDMO_INLINE bool has_room(size_t length) const noexcept {
    return position_ + ring_bytes(length) <= limit_;
  }
  [[nodiscard]] RDMO_INLINE std::byte* room() const noexcept {
    return ring_ + position_ % kRingBytes + sizeof(uint64_t);
  }
  RDMO_INLINE void commit_small(size_t length) noexcept { publish(length, ring_bytes(length)); }

  [[nodiscard]] RDMO_INLINE std::byte* reserve(size_t length) noexcept {
    if (position_ + record_bytes(length) > limit_ && !make_room(record_bytes(length))) [[unlikely]]
      return nullptr;
    return length <= kRingFrameBytes ? room() : reserve_bulk(length);
  }

  RDMO_INLINE void commit(size_t length) noexcept {
    length <= kRingFrameBytes ? commit_small(length) : commit_bulk(length);
  }

  // The peer has sent something, so our next frame may be an answer, not one of a burst.
  void end_burst() noexcept { bursting_ = false; }

  // These implement Channel::mark and Channel::delivery.
  RDMO_INLINE void mark() noexcept { mark_ = position_; }
  [[nodiscard]] bool is_mark_read() const noexcept {
    return reader_.ring_delivered.load(std::memory_order_acquire) >= mark_;
  }

  [[nodiscard]] uint64_t bulk_position() const noexcept { return bulk_position_; }
  // Returns the bulk area, whose pages the caller gives back.
  MutableBytes shrink_bulk() noexcept;

 private:
  // How far ahead `claim` fetches lines. Any further, and the reader's own prefetcher takes a line back
  // before we have written it.
  static constexpr size_t kClaimedRecords = 4;
  static constexpr size_t kLeastClaimedBytes = 6 * kCacheLine;

  static size_t line(uint64_t position) noexcept { return position % kRingBytes / kCacheLine; }

  RDMO_INLINE void publish(size_t length, size_t bytes) noexcept {
    std::byte* const ring = ring_;
    const uint64_t start = position_;
    const uint64_t end = start + bytes;
    // Old data could pass for the next stamp; an old stamp cannot. Leaving that line alone saves a cache
    // miss.
    if (holds_data_[line(end)]) [[unlikely]] {
      stamp_at(ring, end).store(0, std::memory_order_relaxed);
      holds_data_[line(end)] = false;
    }
    // Pairs with the acquire in RingReader::peek.
    stamp_at(ring, start).store(stamp_of(start, length), std::memory_order_release);
    position_ = end;
    for (uint64_t at = start + kCacheLine; at < end; at += kCacheLine) holds_data_[line(at)] = true;
    if (std::exchange(bursting_, true) && end + bytes > claimed_) claim(ring, end, bytes);
  }

  // Stores leave a CPU in order, so in a burst each record would wait for its own line to come back from the
  // reader. Stores in a row fetch their lines together. A prefetch does not, on CPUs that ignore one for a
  // line that they share.
  RDMO_INLINE void claim(std::byte* ring, uint64_t from, size_t record) noexcept {
    const uint64_t to = std::min(from + std::max(kLeastClaimedBytes, kClaimedRecords * record), limit_);
    for (uint64_t at = std::max(from, claimed_); at < to; at += kCacheLine)
      stamp_at(ring, at).store(0, std::memory_order_relaxed);
    claimed_ = to;
  }

  bool make_room(size_t bytes) noexcept;
  bool lengthen_lap() noexcept;
  std::byte* reserve_bulk(size_t length) noexcept;
  void commit_bulk(size_t length) noexcept;

  uint64_t position_ = 0;
  // Records may end here: it is neither past the wrap nor past what the reader has freed.
  uint64_t limit_ = 0;
  uint64_t claimed_ = 0;
  uint64_t mark_ = 0;
  std::byte* ring_;
  bool bursting_ = false;
  std::array<bool, kRingBytes / kCacheLine> holds_data_{};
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

  // Moves past the record that peek found, and gives its frame, which stays valid until report.
  // Empty if no writer of ours would have written that.
  [[nodiscard]] RDMO_INLINE Bytes take(uint64_t length) noexcept {
    const size_t offset = position_ % kRingBytes;
    if (length > kRingFrameBytes || offset + sizeof(uint64_t) + length > kRingBytes) [[unlikely]]
      return take_bulk(length);
    position_ += ring_bytes(length);
    return {ring_ + offset + sizeof(uint64_t), length};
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
  Bytes take_bulk(uint64_t length) noexcept;

  uint64_t position_ = 0;
  std::byte* ring_;
  uint64_t report_at_ = kRingReportBytes;
  uint64_t bulk_position_ = 0;
  uint64_t bulk_reported_ = 0;
  std::byte* bulk_;
  Side& self_;
};

}  // namespace rdmo::shm
