// SPDX-License-Identifier: BSD-2-Clause
#include "proto/serve/target_connection.hpp"

namespace rdmo {

PendingRequest::PendingRequest(TargetConnection& from, const RequestHeader& header) noexcept
    : from_(&from), id_(header.id), injected_(header.has(kInjected)) {
  from.pending_.push_back(*this);
  ++from.pending_count_;
  if (injected_) ++from.pending_injects_;
}

void PendingRequest::detach() noexcept {
  TargetConnection* from = std::exchange(from_, nullptr);
  if (from == nullptr) return;
  from->outbox().cancel(*this);
  hook_.unlink();
  --from->pending_count_;
  if (injected_) --from->pending_injects_;
}

void PendingRequest::reply(const Buffers& result) {
  if (result.bytes > kSegmentBytes) return from_->outbox().start(*this, id_, kReply, result, 0, result.bytes);
  from_->reply(id_, result);
  on_replied();
}

// Done comes last, so that an initiator never hears of a read before the target's counters do.
void PendingRequest::on_streamed(bool /*left*/) {
  Outbox& outbox = from_->outbox();
  const OpId id = id_;
  on_replied();
  outbox.done(id);
}

}  // namespace rdmo
