// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transmit/peer_queue.hpp"

#include "proto/transmit/tx_peer.hpp"

namespace rdmo {

void PeerQueue::count_in(const Op& op) noexcept {
  ++waiting_;
  close_shortcuts();
  if (op.post.is_request) ++waiting_requests_;
}

void PeerQueue::count_out(Op& op) noexcept {
  --waiting_;
  if (op.post.is_request) --waiting_requests_;
  op.context_hook.unlink();
  apply(std::exchange(op.cancelled_next, {}));
}

void PeerQueue::enqueue(Op& op) noexcept {
  count_in(op);
  if (fenced_.empty() && !op.post.fence) return list_for(op.post).push_back(op);
  op.state = Op::State::kFenced;
  op.status.wait_for(status::Wait::kFence);
  --active_;
  fenced_.push_back(op);
}

void PeerQueue::requeue(Op& op) noexcept {
  count_in(op);
  op.state = Op::State::kQueued;
  op.status.wait_for(status::Wait::kEarlier);
  requests_.push_front(op);
}

bool PeerQueue::admits_inject(const Post& post) noexcept {
  const OpList& list = list_for(post);
  const bool barred = &list == &requests_ && barrier_ != nullptr;
  return (holds_ & kPaused) == 0 && !barred && list.empty() && fenced_.empty();
}

unsigned PeerQueue::start_waiting(Starter& starter) {
  if ((holds_ & kPaused) != 0) return 0;
  unsigned started = 0;
  for (;;) {
    started += start_from(messages_, starter);
    started += start_from(requests_, starter);
    if (release_fenced(starter)) continue;
    if (!leave_fence(starter)) return started;
    ++started;
  }
}

unsigned PeerQueue::start_from(OpList& list, Starter& starter) {
  unsigned started = 0;
  for (; !list.empty() && (&list != &requests_ || barrier_ == nullptr); ++started) {
    Op& op = list.front();
    op.hook.unlink();
    if (!starter.try_start(op, op.post)) {
      list.push_front(op);
      break;
    }
    count_out(op);
  }
  return started;
}

// Moves operations on, up to the first fence that still has to wait. False if there were none.
bool PeerQueue::release_fenced(Starter& starter) noexcept {
  bool released = false;
  for (; !fenced_.empty() && (!has_active() || !fenced_.front().post.fence); released = true) {
    Op& op = fenced_.front();
    if (op.post.fence) starter.on_fence(*op.peer);
    op.hook.unlink();
    op.state = Op::State::kQueued;
    op.status.wait_for(status::Wait::kEarlier);
    ++active_;
    list_for(op.post).push_back(op);
  }
  return released;
}

// Starts the fenced operation that waits first, if its executor can do the waiting.
bool PeerQueue::leave_fence(Starter& starter) {
  if (fenced_.empty()) return false;
  Op& op = fenced_.front();
  if (!may_leave_fence(op.post, op.peer->request_route())) return false;
  op.hook.unlink();
  op.state = Op::State::kQueued;
  ++active_;
  if (starter.try_start_fenced(op, op.post)) {
    count_out(op);
    return true;
  }
  --active_;
  op.state = Op::State::kFenced;
  op.status.wait_for(status::Wait::kFence);
  fenced_.push_front(op);
  return false;
}

bool PeerQueue::may_leave_fence(const Post& post, const TxConnection* route) const noexcept {
  if (!post.is_request || post.header.verb == Verb::kFlush || route == nullptr || barrier_ != nullptr)
    return false;
  return active_ == route->one_way_requests() &&
         (small_in_flight() == 0 ||
          (small_ == route->small_requests() && small_->awaited_result_bytes() == 0));
}

bool PeerQueue::awaits_fence() noexcept {
  if ((holds_ & kFence) == 0) return false;
  if (fence_.has_earlier() || small_in_flight() != 0) return true;
  holds_ &= ~kFence;
  fence_.on_passed();
  return false;
}

void PeerQueue::on_fence_left(Op& fenced) noexcept {
  fence_.on_sent(fenced, fenced.connection->serial(), requests_in_flight_ - 1);
  holds_ |= kFence;
  close_shortcuts();
}

void PeerQueue::fail_waiting(Fault fault, bool requests_only, const std::function<void(Op&, Fault)>& fail) {
  if (std::exchange(inject_awaits_route_, false)) {
    inject_fault_ = fault;
    inject_fault_spares_messages_ = requests_only;
  }
  for (OpList* list : {&messages_, &requests_, &fenced_}) {
    for (auto next = list->begin(); next != list->end();) {
      Op& op = *next++;
      if (requests_only && !op.post.is_request) continue;
      const Fault earlier = op.is_flush() ? on_flush() : Fault{};
      if (!requests_only) doubt_ = {};  // This operation's error tells the caller as much.
      count_out(op);
      fail(op, earlier ? earlier : fault);
    }
  }
}

// The last one that waits in the order of requests, and was posted before `op`.
Op* PeerQueue::request_before(Op& op) noexcept {
  auto place = OpList::s_iterator_to(op);
  if (op.state == Op::State::kFenced) {
    const auto found =
        std::find_if(std::make_reverse_iterator(place), std::make_reverse_iterator(fenced_.begin()),
                     [](const Op& each) { return each.post.is_request; });
    if (found.base() != fenced_.begin()) return &*found;
    place = requests_.end();
  }
  return place != requests_.begin() ? &*std::prev(place) : nullptr;
}

void PeerQueue::cancel(Op& op) noexcept {
  Op::Aftermath aftermath = std::exchange(op.cancelled_next, {});
  aftermath.stops_logs |= op.aftermath().stops_logs;
  aftermath.fails_flush |= op.aftermath().fails_flush;
  if (aftermath.stops_logs || aftermath.fails_flush) {
    if (Op* earlier = request_before(op)) {
      earlier->cancelled_next.stops_logs |= aftermath.stops_logs;
      earlier->cancelled_next.fails_flush |= aftermath.fails_flush;
    } else {
      apply(aftermath);
    }
  }
  // Those behind a fence were posted in the trust that it holds them.
  if (op.state == Op::State::kFenced && op.post.fence && &op != &fenced_.back())
    std::next(OpList::s_iterator_to(op))->post.fence = true;
  op.hook.unlink();
  count_out(op);
}

void PeerQueue::apply(Op::Aftermath aftermath) noexcept {
  on_failed(aftermath, {Reason::kCancelled}, Stopped::kUnknown, 0);
}

bool PeerQueue::awaits_confirmation(TxConnection* route) {
  if ((holds_ & kConfirmation) == 0) return false;
  SendWindow& window = route->window();
  bool awaits = false;
  if (ordering_ == Ordering::kAll) {
    // A large message may still be on its way into its receive, so only the peer's word will do.
    awaits = window.awaits_seen();
  } else {
    // Behind a fence no message is half received, so one that the peer has read is in its place.
    awaits = window.is_unconfirmed(position_to_confirm_) &&
             route->connection().channel().delivery() != Delivery::kRead;
    if (awaits && !window.awaits_seen()) window.query_seen(route->outbox());
  }
  if (!awaits) holds_ &= ~kConfirmation;
  return awaits;
}

void PeerQueue::on_failed(Op::Aftermath aftermath, Fault fault, Stopped stopped, uint64_t serial) noexcept {
  if (aftermath.fails_flush && !unreported_) unreported_ = fault;
  if (!aftermath.stops_logs || stopped == Stopped::kNone) return;
  close_shortcuts();
  const bool executor_knows_all = stopped == Stopped::kSome && !must_tell_of_failure(serial);
  logs_stopped_on_ = executor_knows_all ? serial : kNowhere;
}

Fault PeerQueue::on_flush() noexcept {
  logs_stopped_on_ = kNoFailure;
  return std::exchange(unreported_, {});
}

void PeerQueue::on_connected() noexcept {
  inject_awaits_route_ = false;
  inject_fault_ = {};
}

void PeerQueue::on_route_lost(Fault doubt) noexcept {
  if (doubt) doubt_ = doubt;
  holds_ &= kFence;  // That may be on a worker's connection.
  close_shortcuts();
}

Fault PeerQueue::take_inject_fault(const Post& post) noexcept {
  const bool spared = inject_fault_spares_messages_ && !post.is_request;
  const Fault of_dial = spared ? Fault{} : std::exchange(inject_fault_, {});
  if (!doubt_) return of_dial;
  if (post.is_request && post.header.is_append()) logs_stopped_on_ = kNowhere;
  return std::exchange(doubt_, {});
}

}  // namespace rdmo
