// SPDX-License-Identifier: BSD-2-Clause
#include "proto/serve/target_connection.hpp"

#include "proto/serve/commits.hpp"
#include "proto/serve/fences.hpp"

namespace rdmo {

PendingRequest::PendingRequest(TargetConnection& from, const Access& access, status::Wait wait) noexcept
    : from_(&from),
      id_(access.header.id),
      injected_(access.header.has(kInjected)),
      small_result_bytes_(result_window_cost(access.result_bytes())) {
  PeerStatus& peer = from.connection().peer().status();
  status_.emplace(peer.endpoint()).begin(peer, {OpStatus::kind_of(access.header, true), wait}, access.total);
  from.small_result_bytes_ += small_result_bytes_;
  from.pending_.push_back(*this);
  ++from.pending_count_;
  if (injected_) ++from.pending_injects_;
}

void PendingRequest::detach() noexcept {
  TargetConnection* from = std::exchange(from_, nullptr);
  if (from == nullptr) return;
  from->outbox().cancel(*this);
  hook_.unlink();
  status_.reset();
  --from->pending_count_;
  from->small_result_bytes_ -= small_result_bytes_;
  from->large_result_bytes_ -= large_result_bytes_;
  if (injected_) --from->pending_injects_;
  if (from->is_fenced()) Fences::on_ended(*from);
}

void PendingRequest::reply(const Buffers& result) {
  // A call may give less than was asked for. Only what the initiator took for small may wait in the outbox.
  if (result.bytes > small_result_bytes_) return reply_part(result, 0, true);
  from_->reply(id_, result);
  on_replied();
}

void PendingRequest::reply_part(const Buffers& result, size_t begin, bool last) {
  wait_for(status::Wait::kTransmission);
  replies_in_part_ = !last;
  from_->outbox().start(*this, id_, kReply, result, begin, result.bytes);
}

void PendingRequest::stream_from_device(device::Flow& result) {
  wait_for(status::Wait::kTransmission);
  replies_in_part_ = true;
  from_->outbox().start(*this, id_, kReply, result, 0, result.extents().bytes());
}

void PendingRequest::hold_large_result(size_t bytes) noexcept {
  large_result_bytes_ += bytes;
  from_->large_result_bytes_ += bytes;
}

// Done comes last, so that an initiator never hears of a read before the target's counters do.
void PendingRequest::on_streamed(bool /*left*/) {
  if (replies_in_part_) return on_part_sent();
  TargetConnection& initiator = *from_;
  const OpId id = id_;
  on_replied();
  initiator.reply(id, {});
}

void TargetConnection::send_result_ahead(OpId id, const Buffers& result) {
  if (result.bytes != 0) outbox().send(bytes_of(DataHeader{FrameType::kData, kReply, 0, id, 0}), result);
}

bool TargetConnection::await_commit(OpId id, const Buffers& result) {
  const auto expected = expected_commits_.extract(id);
  if (!expected) return false;
  send_result_ahead(id, result);
  expected.mapped().owner->on_applied(*this, expected.mapped());
  return true;
}

void TargetConnection::withhold_done(OpId id, const Buffers& result) {
  send_result_ahead(id, result);
  try {
    withheld_.push_back(id);
    ++pending_count_;
    connection_.peer().status().on_withheld();
  } catch (const std::bad_alloc&) {
    outbox().give_up();
  }
}

}  // namespace rdmo
