#include "link/shm/ring.hpp"

#include <algorithm>

namespace rdmo::shm {

namespace {

// A longer frame is a segment of a stream.
constexpr size_t kLongestMessage = 9 * kKiB;
// The gap that is left before a message in the bulk area. The reader's prefetcher runs past the end of a
// frame, and would take the next one's lines.
constexpr size_t kGapBytes = 2 * kKiB;
static_assert(kBulkReportBytes + 2 * (kMaxFrameBytes + kGapBytes) <= kShortestLap);
// A new page's faults take as long as 10 to 20 laps' use of it, and an exchange waits for each. So its lap
// grows only once that adds a few percent to the time that it has lasted.
constexpr unsigned kLapsBeforeGrowth = 256;

// What all of the process's writers use beyond their shortest laps, so that many peers do not take 2 MiB
// each.
constexpr size_t kLongLapsBytes = 16 * kMiB;
constinit std::atomic<size_t> long_laps_bytes = 0;

}  // namespace

// For a record of `bytes`, with `spare` left behind it.
bool RingWriter::make_room(size_t bytes, size_t spare) noexcept {
  if (has_room(bytes - sizeof(uint64_t))) return true;
  const uint64_t to_wrap = address_of(ring_) + kRingBytes - next_;
  const uint64_t skip = bytes > to_wrap ? to_wrap : 0;
  const uint64_t start = position() + skip;
  // Pairs with the release in report_now: the reader is done with what lies before.
  // The line after a record must be ours too, since publish may clear its stamp.
  if (start + bytes + kSpareRingBytes > freed_)
    freed_ = reader_.ring_read.load(std::memory_order_acquire) + kRingBytes - kCacheLine;
  if (start + bytes + spare > freed_) return false;
  if (skip != 0) publish(next_, kSkip, next_ + skip);
  const uint64_t lap = start - start % kRingBytes;
  bias_ = lap + kCacheLine - address_of(ring_);
  next_ = address_of(ring_) + (start - lap);
  const uint64_t limit = std::max(freed_ - kSpareRingBytes, lap) - lap;
  last_start_ = address_of(ring_) + std::min(limit, kRingBytes) / kCacheLine * kCacheLine - sizeof(uint64_t);
  return true;
}

std::byte* RingWriter::find_room(size_t length) noexcept {
  const size_t bytes = ring_bytes(length);
  if (bytes == kCacheLine) return make_room(bytes, 0) ? room() : nullptr;
  if (length <= (bursting_ ? kBurstFrameBytes : kRingFrameBytes) && make_room(bytes, kSpareRingBytes))
    return room();
  reserved_in_bulk_ = true;
  return make_room(kCacheLine, 0) ? reserve_bulk(length) : nullptr;
}

// A long lap is faster, as its lines leave the reader's cache before they are written again.
bool RingWriter::lengthen_lap() noexcept {
  if (lap_bytes_ == kBulkBytes || bulk_position_ % kBulkBytes > lap_bytes_ ||
      long_laps_bytes + lap_bytes_ > kLongLapsBytes || (!bursting_ && ++laps_ < kLapsBeforeGrowth))
    return false;
  long_laps_bytes += lap_bytes_;
  lap_bytes_ *= 2;
  laps_ = 0;
  return true;
}

// A frame ends with a cache line, so that data of a round size starts with one, which copies faster.
std::byte* RingWriter::reserve_bulk(size_t length) noexcept {
  const size_t bytes = round_up(length, kCacheLine);
  uint64_t start = bulk_position_ + (length > kLongestMessage ? 0 : kGapBytes);
  if (start % kBulkBytes + bytes > lap_bytes_ && !lengthen_lap()) start = round_up(start, kBulkBytes);
  if (start + bytes > bulk_limit_) {
    bulk_limit_ = reader_.bulk_read.load(std::memory_order_acquire) + kBulkBytes;
    if (start + bytes > bulk_limit_) return nullptr;
  }
  bulk_reserved_ = start + bytes - round_up(length, sizeof(uint64_t));
  return bulk_ + bulk_reserved_ % kBulkBytes;
}

MutableBytes RingWriter::shrink_bulk() noexcept {
  long_laps_bytes -= std::exchange(lap_bytes_, kShortestLap) - kShortestLap;
  laps_ = 0;
  return {bulk_, kBulkBytes};
}

void RingWriter::commit_bulk(size_t length) noexcept {
  store(room(), BulkRecord{bulk_reserved_ % kBulkBytes, length});
  publish(next_, kInBulk, next_ + kCacheLine);
  bulk_position_ = round_up(bulk_reserved_ + length, kCacheLine);
  // The next message is likely to be as long, and finds its lines here.
  if (length > kLongestMessage) return;
  uint64_t next = (bulk_position_ + kGapBytes) % kBulkBytes;
  if (next + length > lap_bytes_) next = 0;
  const std::byte* const lines = bulk_ + next;
#pragma GCC unroll 8
  for (size_t at = 0; at < length; at += kCacheLine) prefetch_to_write(lines + at);
}

Bytes RingReader::take_bulk(uint64_t stamped) noexcept {
  const auto [offset, length] = load<BulkRecord>(ring_ + position_ % kRingBytes + sizeof(uint64_t));
  if (stamped != kInBulk || length == 0 || length > kMaxFrameBytes) return {};
  if (offset % sizeof(uint64_t) != 0 || offset > kBulkBytes - length) return {};

  position_ += kCacheLine;
  bulk_position_ = round_up(bulk_position_ + (offset - bulk_position_) % kBulkBytes + length, kCacheLine);
  if (bulk_position_ - bulk_reported_ >= kBulkReportBytes) report_at_ = 0;
  return {bulk_ + offset, length};
}

}  // namespace rdmo::shm
