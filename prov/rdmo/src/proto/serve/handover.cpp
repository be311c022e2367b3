// SPDX-License-Identifier: BSD-2-Clause
#include "proto/serve/handover.hpp"

namespace rdmo {

void Handover::tell(TargetConnection& to, Executes who) {
  if (!to.connection().is_open()) return;
  if (who == Executes::kStandIn) to.lease_ = Lease::kHeld;
  if (who == Executes::kRecall) to.lease_ = Lease::kRecalled;
  // A neighbour that posts without making progress sees this, and holds its request back.
  if (who == Executes::kRecall && to.connection().is_shm()) to.connection().shm().publish_revocation();
  ServerFrame frame = who == Executes::kWorker ? worker_ : ServerFrame{};
  frame.who = who;
  to.connection().cipher().encrypt(frame);
  try {
    to.outbox().send(frame);
  } catch (const std::bad_alloc&) {
    to.outbox().give_up();
  }
}

void Handover::answer(TargetConnection& to) {
  to.owes_server_frame_ = false;
  if (state_ == State::kAlone) return tell(to, Executes::kTarget);
  tell(to, state_ == State::kDelegated ? Executes::kWorker : Executes::kStandIn);
}

void Handover::delegate(const ServerFrame& worker) {
  vacate();
  state_ = State::kDelegated;
  worker_ = worker;
  is_asked_ = false;
  for (TargetConnection& each : connections_) {
    if (each.owes_server_frame_) answer(each);
  }
}

void Handover::vacate() noexcept {
  state_ = State::kVacant;
  backend_.set_refusal(Reason::kServedByWorker);
  backend_.end_direct_access();
}

void Handover::stand_in(const std::function<void(TargetConnection&, Frames)>& serve) {
  state_ = State::kStandIn;
  backend_.set_refusal(Reason::kNone);
  is_asked_ = holds_requests_ = false;
  for (TargetConnection& each : connections_) {
    serve(each, std::exchange(each.held_requests_, {}));
    if (each.owes_server_frame_ || each.lease_ == Lease::kRecalled) answer(each);
  }
}

void Handover::recall() {
  state_ = State::kRecalling;
  quiet_since_ = now();
  for (TargetConnection& each : connections_) {
    if (each.lease_ == Lease::kHeld || backend_.is_worker()) tell(each, Executes::kRecall);
  }
}

bool Handover::is_recalled(Instant grace) noexcept {
  bool busy = false;
  bool confirmed = true;
  for (const TargetConnection& each : connections_) {
    busy = busy || each.pending_requests() != 0;
    confirmed = confirmed && (each.lease_ != Lease::kRecalled || !each.connection().is_open());
  }
  const uint64_t executed = context_.stats().get(Stat::kExecuted);
  if (std::exchange(executed_, executed) != executed || busy) quiet_since_ = now();
  return !busy && (confirmed || now() - quiet_since_ >= grace);
}

void Handover::on_open(TargetConnection& connection) {
  connections_.push_back(connection);
  if (state_ == State::kVacant || state_ == State::kRecalling) {
    tell(connection, backend_.is_worker() ? Executes::kRecall : Executes::kNobody);
  } else if (state_ != State::kAlone || is_named_) {
    answer(connection);
  }
}

void Handover::on_query(TargetConnection& from) {
  if (backend_.is_worker()) return;
  if (from.lease_ != Lease::kNone) from.lease_ = Lease::kReturned;
  // The flush that ends a stop may go to a worker. So the initiator tells us afresh of a stop that lasts.
  from.stopped_logs().clear();
  if (state_ != State::kVacant && state_ != State::kRecalling) return answer(from);
  from.owes_server_frame_ = is_asked_ = true;
}

bool Handover::hold(TargetConnection& from, Bytes frame) {
  if (backend_.refusal() != Reason::kServedByWorker || from.lease_ == Lease::kNone) return false;
  if (from.held_requests_.size() >= kMaxOperations + kMaxSmallRequests) return false;
  from.held_requests_.emplace_back(frame.begin(), frame.end());
  holds_requests_ = true;
  return true;
}

}  // namespace rdmo
