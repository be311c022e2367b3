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
// New pages cost a fault each, so an exchange has to last before its lap grows.
constexpr unsigned kLapsBeforeGrowth = 4;

// What all of the process's writers use beyond their shortest laps, so that many peers do not take 2 MiB
// each.
constexpr size_t kLongLapsBytes = 16 * kMiB;
constinit std::atomic<size_t> long_laps_bytes = 0;

}  // namespace

bool RingWriter::make_room(size_t bytes) noexcept {
  // Pairs with the release in report_now: the reader is done with what lies before.
  // The line after a record must be ours too, since publish may clear its stamp.
  const uint64_t freed = reader_.ring_read.load(std::memory_order_acquire) + kRingBytes - kCacheLine;
  const uint64_t to_wrap = kRingBytes - position_ % kRingBytes;
  const uint64_t skip = bytes > to_wrap ? to_wrap : 0;
  if (position_ + skip + bytes > freed) return false;
  // The ring's first line never holds data, so its old stamp can stay.
  if (skip != 0) stamp_at(ring_, position_).store(stamp_of(position_, kSkip), std::memory_order_release);
  position_ += skip;
  limit_ = std::min(freed, round_up(position_ + 1, kRingBytes));
  return true;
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
  store(room(), bulk_reserved_ % kBulkBytes);
  publish(length, kCacheLine);
  bulk_position_ = round_up(bulk_reserved_ + length, kCacheLine);
  // The next message is likely to be as long, and finds its lines here.
  if (length > kLongestMessage) return;
  uint64_t next = (bulk_position_ + kGapBytes) % kBulkBytes;
  if (next + length > lap_bytes_) next = 0;
  for (size_t at = 0; at < length; at += kCacheLine) prefetch_to_write(bulk_ + next + at);
}

Bytes RingReader::take_bulk(uint64_t length) noexcept {
  if (length <= kRingFrameBytes || length > kMaxFrameBytes) return {};
  const auto offset = load<uint64_t>(ring_ + position_ % kRingBytes + sizeof(uint64_t));
  if (offset % sizeof(uint64_t) != 0 || offset > kBulkBytes - length) return {};

  position_ += kCacheLine;
  bulk_position_ = round_up(bulk_position_ + (offset - bulk_position_) % kBulkBytes + length, kCacheLine);
  if (bulk_position_ - bulk_reported_ >= kBulkReportBytes) report_at_ = 0;
  return {bulk_ + offset, length};
}

}  // namespace rdmo::shm
