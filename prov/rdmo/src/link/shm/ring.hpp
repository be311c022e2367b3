// The two ends of one direction of a shm channel.
#pragma once

#include "link/shm/layout.hpp"

namespace rdmo::shm {

// A reader that lies about its position harms only what it reads itself: offsets are taken modulo the sizes.
class RingWriter {
 public:
  RingWriter(Layout& layout, size_t side) noexcept
      : ring_(layout.rings[side].data()), bulk_(layout.bulks[side].data()), reader_(layout.sides[1 - side]) {}

  [[nodiscard]] RDMO_INLINE std::byte* reserve(size_t length) noexcept {
    // The line after the record must be ours too, since commit may clear its stamp.
    if (position_ + skip_before(length) + record_bytes(length) + kCacheLine > ring_limit_) [[unlikely]] {
      // Pairs with the release in report: the reader is done with what lies before.
      ring_limit_ = reader_.ring_read.load(std::memory_order_acquire) + kRingBytes;
      if (position_ + skip_before(length) + record_bytes(length) + kCacheLine > ring_limit_) return nullptr;
    }
    if (length <= kRingFrameBytes)
      return ring_ + (position_ + skip_before(length)) % kRingBytes + sizeof(uint64_t);
    const uint64_t start = bulk_start(bulk_position_, length);
    if (start + length > bulk_limit_) {
      bulk_limit_ = reader_.bulk_read.load(std::memory_order_acquire) + kBulkBytes;
      if (start + length > bulk_limit_) return nullptr;
    }
    return bulk_ + start % kBulkBytes;
  }

  RDMO_INLINE void commit(size_t length) noexcept {
    const uint64_t skip = skip_before(length);
    const uint64_t start = position_ + skip;
    const uint64_t end = start + record_bytes(length);
    if (length > kRingFrameBytes)
      bulk_position_ = round_up(bulk_start(bulk_position_, length) + length, kCacheLine);
    for (uint64_t at = start + kCacheLine; at < end; at += kCacheLine) holds_data_[line(at)] = true;
    // Old data could pass for the next stamp; an old stamp cannot. Leaving that line alone saves a cache
    // miss.
    if (holds_data_[line(end)]) {
      stamp_at(ring_, end).store(0, std::memory_order_relaxed);
      holds_data_[line(end)] = false;
    }
    holds_data_[line(start)] = false;
    // These pair with the acquire in RingReader::peek.
    stamp_at(ring_, start).store(stamp_of(start, length), std::memory_order_release);
    if (skip != 0) stamp_at(ring_, position_).store(stamp_of(position_, kSkip), std::memory_order_release);
    position_ = end;
  }

  [[nodiscard]] uint64_t bulk_position() const noexcept { return bulk_position_; }
  [[nodiscard]] MutableBytes bulk() const noexcept { return {bulk_, kBulkBytes}; }

 private:
  static size_t line(uint64_t position) noexcept { return position % kRingBytes / kCacheLine; }

  [[nodiscard]] uint64_t skip_before(size_t length) const noexcept {
    const uint64_t to_wrap = kRingBytes - position_ % kRingBytes;
    return record_bytes(length) > to_wrap ? to_wrap : 0;
  }

  uint64_t position_ = 0;
  uint64_t ring_limit_ = kRingBytes;
  std::byte* ring_;
  std::byte* bulk_;
  uint64_t bulk_position_ = 0;
  uint64_t bulk_limit_ = kBulkBytes;
  const Side& reader_;
  std::array<bool, kRingBytes / kCacheLine> holds_data_{};
};

class RingReader {
 public:
  RingReader(Layout& layout, size_t side) noexcept
      : ring_(layout.rings[1 - side].data()),
        bulk_(layout.bulks[1 - side].data()),
        self_(layout.sides[side]) {}

  // The length in the next record's stamp, or 0 if there is none yet.
  [[nodiscard]] RDMO_INLINE uint64_t peek() const noexcept {
    const uint64_t length =
        stamp_at(ring_, position_).load(std::memory_order_acquire) ^ stamp_of(position_, 0);
    return length <= kSkip ? length : 0;
  }

  // Moves past the record that peek found, and gives its frame, which stays valid until report.
  // Empty if no writer of ours would have written that.
  [[nodiscard]] RDMO_INLINE Bytes take(uint64_t length) noexcept {
    if (length == kSkip) [[unlikely]] {
      position_ += kRingBytes - position_ % kRingBytes;
      length = peek();
    }
    const size_t offset = position_ % kRingBytes;
    if (length > kMaxFrameBytes || offset + record_bytes(length) > kRingBytes) [[unlikely]]
      return {};
    position_ += record_bytes(length);
    if (length <= kRingFrameBytes) return {ring_ + offset + sizeof(uint64_t), length};
    const uint64_t start = bulk_start(bulk_position_, length);
    bulk_position_ = round_up(start + length, kCacheLine);
    return {bulk_ + start % kBulkBytes, length};
  }

  // Gives back what has been taken, if that is enough to be worth a cache miss to the writer.
  [[nodiscard]] RDMO_INLINE bool report() noexcept {
    if (position_ - ring_reported_ < kRingReportBytes && bulk_position_ - bulk_reported_ < kBulkReportBytes)
      return false;
    report_now();
    return true;
  }

  [[nodiscard]] bool owes_bulk() const noexcept { return bulk_position_ != bulk_reported_; }

  RDMO_INLINE void report_now() noexcept {
    ring_reported_ = position_;
    bulk_reported_ = bulk_position_;
    self_.ring_read.store(position_, std::memory_order_release);
    self_.bulk_read.store(bulk_position_, std::memory_order_release);
  }

 private:
  uint64_t position_ = 0;
  std::byte* ring_;
  uint64_t ring_reported_ = 0;
  uint64_t bulk_position_ = 0;
  uint64_t bulk_reported_ = 0;
  std::byte* bulk_;
  Side& self_;
};

}  // namespace rdmo::shm
