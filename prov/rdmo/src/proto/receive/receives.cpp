#include "proto/receive/receives.hpp"

namespace rdmo {
namespace {

// Shortens the entry to what the buffer has taken.
Failure outcome_of(const Receive& receive, fi_cq_tagged_entry& entry, Fault fault) noexcept {
  const size_t length = entry.len;
  if (fault) {
    entry.len = 0;
  } else if (length > receive.bytes && receive.kind != Receive::Kind::kDiscard) {
    entry.len = receive.bytes;
    return {{Reason::kTruncated}, length - receive.bytes};
  }
  return {fault};
}

}  // namespace

Receives::~Receives() {
  // The endpoint is closing, so these end without a word.
  (void)report_overdue();
  for (PostedQueue& queue : queues_) queue.dispose([&](Receive& receive) { destroy(receive); });
}

Receive& Receives::carve(Receive& whole, size_t length) {
  Receive& part = make();
  const bool has_room = whole.carve(part, length);
  // Empty messages never fill the buffer, so nothing else would bound their entries.
  const bool floods = length == 0 && whole.reports && context_.reporter.receive->is_full();
  if (!has_room || floods) queue_of(false).remove(whole);
  return part;
}

device::Extents Receives::extents_of(const Receive& receive) {
  if (receive.whole == nullptr) return *receive.extents;
  const device::Extents& whole = *receive.whole->extents;
  device::Extents part;
  part.add(whole, address_of(receive.list[0].iov_base) - whole.list().front().at.address, receive.bytes);
  return part;
}

[[gnu::noinline]] void Receives::deliver_to_device(Receive& receive, const Envelope& envelope, Peer& sender,
                                                   Bytes data) noexcept {
  Fault fault;
  try {
    device::Flow flow(context_.stager(), extents_of(receive));
    flow.write(0, data);
    if (!flow.finish()) fault = {Reason::kDeviceCopy};
  } catch (const std::bad_alloc&) {
    fault = {Reason::kNoMemory};
  }
  finish(receive, envelope, sender, fault);
}

void Receives::finish(Receive& receive, const Envelope& envelope, Peer& sender, Fault fault) noexcept {
  if (receive.kind == Receive::Kind::kDismissal) return destroy(receive);
  if (receive.kind == Receive::Kind::kLent) return finish_loan(receive, envelope, sender, fault);
  fi_cq_tagged_entry entry = entry_for(receive.context, envelope);
  const Failure failure = outcome_of(receive, entry, fault);
  // A multi-receive buffer is released by the last entry for it, whichever of its messages that is.
  Receive* whole = receive.whole;
  const bool last = whole != nullptr && whole->parts == 1 && !whole->posted();
  if (whole != nullptr) entry.buf = receive.list[0].iov_base;
  if (last && !whole->withdrawn) entry.flags |= FI_MULTI_RECV;
  try {
    if (!context_.is_closing()) report(receive, entry, sender, failure);
  } catch (const std::bad_alloc&) {
    return postpone(receive, envelope, sender, fault);
  }
  if (whole != nullptr) --whole->parts;
  destroy(receive);
  if (last) whole->withdrawn ? withdraw(*whole, whole->withdrawn) : destroy(*whole);
}

// The buffer outlives the endpoint, so the program hears of it even while that closes.
void Receives::finish_loan(Receive& receive, const Envelope& envelope, Peer& sender, Fault fault) noexcept {
  if (fault && context_.is_closing()) fault = {Reason::kCancelled};
  fi_cq_tagged_entry entry = entry_for(receive.context, envelope);
  const Failure failure = outcome_of(receive, entry, fault);
  void* const loan = receive.loan;
  if (receive.shows_buffer) entry.buf = receive.list[0].iov_base;
  if (owner_->releases_buffer(loan)) entry.flags |= FI_MULTI_RECV;
  try {
    report(receive, entry, sender, failure);
  } catch (const std::bad_alloc&) {
    if (!context_.is_closing()) return postpone(receive, envelope, sender, fault);
  }
  destroy(receive);
  owner_->on_ended(loan);
}

// Only the first of its buffers is still of use, so the envelope takes the others' place.
void Receives::postpone(Receive& receive, Envelope envelope, Peer& sender, Fault fault) noexcept {
  static_assert(sizeof envelope <= sizeof receive.list - sizeof(iovec));
  store(&receive.list[1], envelope);
  receive.source = SenderRef(&sender);
  receive.withdrawn = fault;
  overdue_.push_back(receive);
  context_.pending().schedule();
}

unsigned Receives::report_overdue() noexcept {
  const size_t before = count_;
  for (ReceiveList* list : {&overdue_, &overdue_withdrawals_}) {
    for (size_t left = 0; !list->empty() && std::exchange(left, count_) != count_;) {
      Receive& receive = list->front();
      receive.hook.unlink();
      if (list == &overdue_) {
        const PeerRef sender = receive.peer();
        finish(receive, load<Envelope>(&receive.list[1]), *sender, receive.withdrawn);
      } else {
        withdraw(receive, receive.withdrawn);
      }
    }
  }
  return static_cast<unsigned>(before - count_);
}

void Receives::report(const Receive& receive, const fi_cq_tagged_entry& entry, Peer& sender,
                      Failure failure) {
  CompletionRing* queue = context_.reporter.receive;
  const fi_addr_t source = context_.source_of(sender);
  const bool received = !failure.fault;
  if (received && context_.source_errors && context_.peers().index_of(sender) == FI_ADDR_NOTAVAIL)
    failure = {{Reason::kUnknownSource}, 0, sender.address()};
  if (queue != nullptr && failure.fault) {
    failure.peer = context_.name_of(sender);
    queue->push_failure(entry, source, failure);
  } else if (receive.reports) {
    queue->push() = {entry, source, false};
  } else if (queue != nullptr && (entry.flags & FI_MULTI_RECV) != 0) {
    queue->push() = {{entry.op_context, FI_MULTI_RECV, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL, false};
  }
  context_.reporter.count(CounterKind::kReceive, received);
}

void Receives::withdraw(Receive& receive, Fault fault) noexcept {
  if (receive.posted()) queue_of(receive.tagged).remove(receive);
  receive.withdrawn = fault;
  if (receive.multi && receive.parts != 0) return;
  const uint64_t flags =
      FI_RECV | (receive.tagged ? FI_TAGGED : FI_MSG) | (receive.multi ? FI_MULTI_RECV : 0);
  const fi_cq_tagged_entry entry{receive.context, flags, 0, nullptr, 0, receive.tag};
  const fi_addr_t source = receive.source ? context_.source_of(*receive.peer()) : FI_ADDR_NOTAVAIL;
  if (context_.is_closing() && receive.kind != Receive::Kind::kLent) return destroy(receive);
  Failure failure{fault};
  if (receive.source) failure.peer = context_.name_of(*receive.peer());
  try {
    if (CompletionRing* queue = context_.reporter.receive) queue->push_failure(entry, source, failure);
  } catch (const std::bad_alloc&) {
    if (context_.is_closing()) return destroy(receive);
    overdue_withdrawals_.push_back(receive);
    context_.pending().schedule();
    return;
  }
  destroy(receive);
  context_.reporter.count(CounterKind::kReceive, false);
}

bool Receives::cancel(const void* op_context) {
  for (PostedQueue& queue : queues_) {
    Receive* found = queue.find_context(op_context);
    if (found == nullptr) continue;
    withdraw(*found, {Reason::kCancelled});
    return true;
  }
  return false;
}

void Receives::fail_directed(Peer& peer, Fault fault) noexcept {
  if (owner_ != nullptr) owner_->on_gone(peer, fault);
  for (PostedQueue& queue : queues_) {
    queue.take_directed(peer).clear_and_dispose([&](Receive* receive) { withdraw(*receive, fault); });
  }
}

}  // namespace rdmo
