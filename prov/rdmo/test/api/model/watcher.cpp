// SPDX-License-Identifier: BSD-2-Clause
#include "model/watcher.hpp"

namespace rdmo::test::model {

Watcher::Watcher(const Plan& plan, Board& board, uint8_t* commons)
    : plan_(plan), board_(board), streams_(plan.streams()) {
  for (unsigned i = 0; i < plan.logs.size(); ++i) consumers_.emplace_back(plan, board, i, commons);
  thread_ = start_vital_thread([this] {
    for (; !ending_; nap()) look();
  });
}

void Watcher::look() {
  const std::scoped_lock lock(mutex_);
  for (std::optional<OrderWatch>& stream : streams_) {
    if (stream) stream->look();
  }
  for (Consumer& consumer : consumers_) consumer.look();
}

void Watcher::watch(unsigned stream, const StreamRound& round, const uint8_t* arena) {
  const std::scoped_lock lock(mutex_);
  streams_[stream].emplace(plan_, round, arena);
}

void Watcher::on_announced(const Operation& operation) {
  const std::scoped_lock lock(mutex_);
  if (streams_[operation.stream]) streams_[operation.stream]->on_announced(operation);
  for (const Record& record : operation.records) {
    if (board_.sightings[record.id].count == 0) consumers_[record.log].look();
    if (board_.sightings[record.id].count == 0)
      fail("CQ data came before the record of " + operation.describe());
  }
}

void Watcher::end_round() {
  const std::scoped_lock lock(mutex_);
  for (std::optional<OrderWatch>& stream : streams_) {
    if (stream) stream->check();
    stream.reset();
  }
  for (size_t i = 0; i < consumers_.size(); ++i) {
    consumers_[i].look();
    board_.target.log_bytes[i] = consumers_[i].release_all();
  }
}

}  // namespace rdmo::test::model
