// SPDX-License-Identifier: BSD-2-Clause
#include "logs/promises.hpp"

namespace rdmo::test::logs {

void Promises::append(size_t len, uint64_t seed, uint64_t end) {
  if (dropped() != nullptr && dropped()->seed == seed) {
    dropped_.pop_back();
  } else {
    dropped_.clear();
  }
  asked_.last = &entries_.emplace_back(Entry{asked_.last, len, seed, asked_.epoch, end});
}

void Promises::truncate(Entry* last) {
  untruncated_.push_back(asked_.last);
  drop_behind(asked_.last, last);
}

void Promises::drop_behind(Entry* from, Entry* last) {
  if (from != asked_.last) dropped_.clear();
  for (; from != last; from = from->previous) dropped_.push_back(from);
  asked_.last = last;
}

void Promises::make_durable(Entry* last) {
  for (; !last->is_durable; last = last->previous) last->is_durable = true;
}

void Promises::on_synced(const State& state) {
  make_durable(state.last);
  promised_.head = std::max(promised_.head, state.head);
  promised_.epoch = std::max(promised_.epoch, state.epoch);
  promised_.closed = promised_.closed || state.closed;
}

void Promises::on_durable_position(uint64_t position) const {
  Entry* last = asked_.last;
  while (last->end > position) last = last->previous;
  make_durable(last);
}

// Where `log` ends in the log up to `last`, or null if it is no prefix with all that is durable.
Promises::Entry* Promises::prefix_of(Entry* last, const fi_rdmo_log* log) {
  while (last->end > log->tail && !last->is_durable) last = last->previous;
  const Entry* entry = last;
  for (std::vector found = records_in(log); !found.empty(); found.pop_back(), entry = entry->previous) {
    const fi_rdmo_record& record = found.back();
    if (record.end.position != entry->end || record.epoch != entry->epoch ||
        !is_record(record, entry->len, entry->seed))
      return nullptr;
  }
  return entry->end == log->head && last->end == log->tail ? last : nullptr;
}

void Promises::check_recovered(const fi_rdmo_log* log) {
  if (log->epoch < promised_.epoch || log->epoch > asked_.epoch) fail("the epoch is wrong");
  if (log->closed != 0 ? !asked_.closed : promised_.closed) fail("the closing is wrong");
  if (log->head < std::min(promised_.head, log->tail) || log->head > asked_.head) fail("the head is wrong");
  untruncated_.push_back(asked_.last);
  for (; !untruncated_.empty(); untruncated_.pop_back()) {
    Entry* last = prefix_of(untruncated_.back(), log);
    if (last == nullptr) continue;
    drop_behind(untruncated_.back(), last);
    untruncated_.clear();
    make_durable(last);
    promised_ = asked_ = {last, log->head, log->epoch, log->closed != 0};
    return;
  }
  fail("the log up to " + std::to_string(log->tail) + " is no prefix that has every durable record");
}

}  // namespace rdmo::test::logs
