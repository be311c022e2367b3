// SPDX-License-Identifier: BSD-2-Clause
#include "model/held_log.hpp"

#include "exec/log_records.h"

namespace rdmo::test::model {

HeldLog::HeldLog(const LogShape& its_shape) : shape(its_shape) {
  state_.capacity = shape.capacity;
  state_.flags = shape.flags;
}

void HeldLog::note_ends() {
  const Kept& last = before(records_.size());
  state_.head = released_.end.position;
  state_.tail = last.end.position;
  state_.checksum = last.end.checksum;
  state_.last_epoch = last.epoch;
}

bool HeldLog::has_room_for(std::span<const size_t> lens) const {
  uint64_t end = state_.tail;
  for (const size_t len : lens) end = fi_rdmo_tail_after(&state_, end, len);
  return (shape.has(FI_RDMO_LOG_RING) ? end - state_.head + sizeof(rdmo_trailer) : end) <= shape.capacity;
}

HeldLog::Refusal HeldLog::check_writer(uint64_t epoch) const {
  if (epoch != state_.epoch) return {FI_RDMO_EEPOCH, state_.epoch};
  return state_.closed != 0 ? Refusal{FI_RDMO_ECLOSED, state_.tail} : Refusal{};
}

HeldLog::Refusal HeldLog::find(Mark mark, size_t& index) const {
  index = 0;
  if (mark.position == FI_RDMO_LOG_AT_HEAD) return {};
  if (mark.position < state_.head) return {FI_RDMO_ERELEASED, state_.head};
  while (index < places() && place(index).position != mark.position) ++index;
  if (index < places() && (mark.checksum == 0 || mark.checksum == place(index).checksum)) return {};
  return {mark.checksum != 0 ? FI_RDMO_EDIVERGED : FI_RDMO_ENORECORD, state_.tail};
}

HeldLog::Refusal HeldLog::claim(uint64_t epoch) {
  if (epoch <= state_.epoch) return {FI_RDMO_EEPOCH, state_.epoch};
  state_.epoch = epoch == FI_RDMO_NEXT_EPOCH ? state_.epoch + 1 : epoch;
  return {};
}

HeldLog::Refusal HeldLog::append(fi_rdmo_condition condition, std::span<const size_t> lens,
                                 const Bytes& data) {
  if (const Refusal refusal = check_writer(condition.epoch); refusal.error != 0) return refusal;
  if (condition.tail != FI_RDMO_ANY_TAIL && condition.tail != state_.tail)
    return {FI_RDMO_ETAIL, state_.tail};
  if (!has_room_for(lens)) return {FI_ENOSPC};
  const uint8_t* next = data.data();
  for (const size_t len : lens) {
    const Mark end{fi_rdmo_tail_after(&state_, state_.tail, len),
                   rdmo_record_checksum(state_.checksum, state_.tail, state_.epoch, next, len)};
    records_.push_back({state_.epoch, end, Bytes(next, next + len)});
    next += len;
    note_ends();
  }
  return {};
}

HeldLog::Refusal HeldLog::truncate(uint64_t epoch, Mark mark) {
  size_t kept = 0;
  Refusal refusal = check_writer(epoch);
  if (refusal.error == 0) refusal = find(mark, kept);
  if (refusal.error == 0) records_.resize(kept);
  note_ends();
  return refusal;
}

HeldLog::Refusal HeldLog::close(uint64_t epoch) {
  if (epoch != state_.epoch) return {FI_RDMO_EEPOCH, state_.epoch};
  state_.closed = 1;
  return {};
}

HeldLog::Refusal HeldLog::release(Mark mark) {
  size_t count = 0;
  if (mark.position <= state_.head) return {};
  if (const Refusal refusal = find(mark, count); refusal.error != 0) return refusal;
  for (; count != 0; --count, records_.pop_front()) released_ = {records_[0].epoch, records_[0].end};
  note_ends();
  return {};
}

HeldLog::Refusal HeldLog::fetch(Mark mark, size_t size, Bytes& result) const {
  size_t index = 0;
  if (const Refusal refusal = find(mark, index); refusal.error != 0) return refusal;
  fi_rdmo_records header{sizeof header, 0, place(index), place(index), state_};
  result.resize(sizeof header);
  for (; index < records_.size(); ++index, ++header.count) {
    const Kept& kept = records_[index];
    const fi_rdmo_record record{kept.data.size(), header.end.position, kept.epoch, kept.end, nullptr};
    constexpr size_t kHeadBytes = offsetof(fi_rdmo_record, data);
    const size_t needed = header.bytes + kHeadBytes + (record.len + 7) / 8 * 8;
    if (needed > size && header.count == 0) return {FI_ETOOSMALL, needed};
    if (needed > size) break;
    result.resize(needed);
    std::memcpy(&result[header.bytes], &record, kHeadBytes);
    std::ranges::copy(kept.data, result.data() + header.bytes + kHeadBytes);
    header.bytes = needed;
    header.end = kept.end;
  }
  std::memcpy(result.data(), &header, sizeof header);
  return {};
}

}  // namespace rdmo::test::model
