// SPDX-License-Identifier: BSD-2-Clause
#include "model/consumer.hpp"

#include <cstring>

namespace rdmo::test::model {
namespace {

// ThreadSanitizer would see a memcpy of ours, but not the load of the tail that orders it.
void copy_unseen(uint8_t* to, const uint8_t* from, size_t len) {
  struct [[gnu::may_alias]] Block {
    uint8_t bytes[32];
  };
  size_t at = 0;
  for (; at + sizeof(Block) <= len; at += sizeof(Block))
    *reinterpret_cast<Block*>(to + at) = *reinterpret_cast<const Block*>(from + at);
  for (; at < len; ++at) to[at] = from[at];
}

}  // namespace

Consumer::Consumer(const Plan& plan, Board& board, unsigned index, uint8_t* commons)
    : plan_(plan),
      board_(board),
      index_(index),
      shape_(plan.logs[index]),
      log_(reinterpret_cast<fi_rdmo_log*>(commons + shape_.offset)),
      copy_(shape_.capacity),
      expected_(shape_.capacity) {
  check(fi_rdmo_log_init(log_, fi_rdmo_log_size(shape_.capacity), shape_.flags));
}

void Consumer::look() {
  const uint64_t tail = fi_rdmo_log_tail(log_);
  if (tail < position_) fail("the tail of log " + std::to_string(index_) + " has moved back");
  while (position_ < tail) {
    const uint64_t start = position_;
    const Record& record = take(tail);
    record.fill(expected_.data());
    if (const auto same = same_bytes(copy_.data(), expected_.data(), record.len); !same)
      fail("a record in log " + std::to_string(index_) + " is torn: " + same.message());
    Sighting& sighting = board_.sightings[record.id];
    sighting.start = start;
    sighting.end = position_;
    ++sighting.count;
    if (shape_.has(FI_RDMO_LOG_WAIT)) fi_rdmo_log_release(log_, record.len);
  }
}

uint64_t Consumer::release_all() {
  if (!shape_.has(FI_RDMO_LOG_RING)) return position_;
  const uint64_t held = position_ - fi_rdmo_log_head(log_);
  while (fi_rdmo_log_head(log_) < position_) fi_rdmo_log_release(log_, held);
  return held;
}

const Record& Consumer::take(uint64_t tail) {
  size_t len = 0;
  if (shape_.has(FI_RDMO_LOG_FRAMED)) {
    const auto* data = static_cast<const uint8_t*>(fi_rdmo_log_read(log_, &position_, &len));
    if (len < kShortestRecord) fail("log " + std::to_string(index_) + " has no record below its tail");
    copy_unseen(copy_.data(), data, len);
  } else {
    copy_unframed(position_, kShortestRecord);
    len = std::min<size_t>(record_named_by_copy().len, tail - position_);
    copy_unframed(position_, len);
    position_ += len;
  }
  const Record& record = record_named_by_copy();
  if (len != record.len) fail("a record in log " + std::to_string(index_) + " has the wrong length");
  return record;
}

void Consumer::copy_unframed(uint64_t position, size_t len) {
  for (size_t done = 0, found = 0; done < len; done += found) {
    const auto* data = static_cast<const uint8_t*>(fi_rdmo_log_read(log_, &position, &found));
    if (data == nullptr) fail("log " + std::to_string(index_) + " ends within a record");
    copy_unseen(copy_.data() + done, data, std::min(found, len - done));
  }
}

const Record& Consumer::record_named_by_copy() const {
  uint32_t id = 0;
  std::memcpy(&id, copy_.data(), sizeof id);
  if (id == 0 || id >= plan_.records.size() || plan_.records[id].log != index_)
    fail("log " + std::to_string(index_) + " holds a record that nobody appended to it");
  return plan_.records[id];
}

}  // namespace rdmo::test::model
