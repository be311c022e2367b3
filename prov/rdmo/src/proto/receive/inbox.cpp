// SPDX-License-Identifier: BSD-2-Clause
#include "proto/receive/inbox.hpp"

namespace rdmo {

// A SAR or rendezvous message on its way into a receive, or a SAR message on its way into the buffer of an
// unexpected one. It owns itself.
class Inbox::LargeMessage final : public Arrival {
 public:
  LargeMessage(Inbox& inbox, RxConnection& from, const Envelope& envelope, Receive& receive)
      : LargeMessage(inbox, from, envelope) {
    receive_ = &receive;
    ++from.receives_filling_;
  }
  LargeMessage(Inbox& inbox, Unexpected& message)
      : LargeMessage(inbox, *message.connection, message.envelope) {
    unexpected_ = &message;
    buffer_ = {message.payload.span().data(), message.payload.span().size()};
    message.arriving = true;
  }
  ~LargeMessage() {
    if (receive_ != nullptr) --from_.receives_filling_;
  }

  // `rest` is a SAR message's first segment, or the message's sources, which have been checked.
  void start(Bytes rest) {
    Fetcher& fetcher = inbox_.fetcher_;
    if (receive_ != nullptr && receive_->buffers().is_on_device())
      flow_ = std::make_unique<device::Flow>(inbox_.context_.stager(), Receives::extents_of(*receive_));
    const bool sar = envelope_.header.type == FrameType::kSar;
    if (sar && (envelope_.header.flags & kOffered) == 0) {
      if (fetcher.expect(*this, sink(), rest)) on_fetched();
      return;
    }
    Sources sources;
    (void)sources.parse(rest, envelope_.length);
    set_sources(sources);
    if (!sar) from_.connection_.outbox().allow_frame();  // For a Pull.
    if (sar ? fetcher.take_offer(*this, sink()) : fetcher.pull(*this, sink())) on_fetched();
  }

  void abandon(Fault fault) override {
    const std::unique_ptr<LargeMessage> self(this);
    Fetcher::cancel(*this);
    if (receive_ != nullptr)
      return inbox_.receives_.finish(*receive_, envelope_, from_.connection_.peer(), fault);
    unexpected_->broken = fault;
    unexpected_->payload.clear();
    inbox_.on_arrived(*unexpected_);
  }

 private:
  LargeMessage(Inbox& inbox, RxConnection& from, const Envelope& envelope)
      : Arrival(from.fetches_, envelope.header.id),
        inbox_(inbox),
        from_(from),
        envelope_(envelope),
        status_(inbox.context_.status()) {
    status_.begin(from.connection_.peer().status(), {status::OpKind::kIncomingMessage, status::Wait::kData},
                  envelope.length);
    from.arrivals_.push_back(*this);
  }

  [[nodiscard]] Sink sink() const noexcept {
    if (receive_ == nullptr) return {{&buffer_, 1, buffer_.iov_len}};
    Buffers buffers = receive_->buffers();
    buffers.bytes = std::min<size_t>(buffers.bytes, envelope_.length);
    return flow_ ? Sink::on_device(*flow_, buffers.bytes, true) : Sink{buffers, receive_->descriptor};
  }

  void on_aborted(Fault fault) override {
    from_.connection_.outbox().allow_frame();
    from_.connection_.outbox().fail(envelope_.header.id, fault);
    abandon(fault);
  }

  void on_fetched() override {
    const std::unique_ptr<LargeMessage> self(this);
    const bool has_landed = !flow_ || flow_->finish();
    const uint8_t acks = receive_ != nullptr ? kAckArrival | kAckMatch : kAckArrival;
    if (envelope_.header.type == FrameType::kRendezvous || (envelope_.header.flags & acks) != 0)
      answer(from_, envelope_.header.id);
    if (!has_landed)
      return inbox_.receives_.finish(*receive_, envelope_, from_.connection_.peer(), {Reason::kDeviceCopy});
    receive_ != nullptr ? inbox_.receives_.complete(*receive_, envelope_, from_.connection_.peer())
                        : inbox_.on_arrived(*unexpected_);
  }

  Inbox& inbox_;
  RxConnection& from_;
  const Envelope envelope_;
  OpStatus status_;
  // One of these two is set.
  Receive* receive_ = nullptr;
  Unexpected* unexpected_ = nullptr;
  iovec buffer_{};
  std::unique_ptr<device::Flow> flow_;  // If the receive is on a device.
};

Inbox::~Inbox() {
  for (UnexpectedQueue& queue : queues_) {
    while (!queue.empty()) pool_.destroy(queue.front());
  }
  for (const auto& claim : claimed_) pool_.destroy(*claim.second);
}

// ---- The message comes first

Unexpected& Inbox::keep(RxConnection& from, const Envelope& envelope, size_t data_bytes,
                        size_t payload_bytes) {
  Unexpected& message = pool_.make();
  if (!message.payload.resize(payload_bytes)) {
    pool_.destroy(message);
    throw std::bad_alloc();
  }
  message.sender = &from.connection_.peer();
  message.envelope = envelope;
  message.connection = &from;
  message.cost = static_cast<uint32_t>(kMessageOverheadBytes + data_bytes);
  message.arrived_ms = status::short_time(context_.status().time());
  message.sender->status().on_unexpected(message.cost);
  from.window_.hold(message.cost);
  from.unexpected_.push_back(message);
  context_.heap().add(message.cost);
  ReceiveOwner* owner = receives_.owner();
  owner != nullptr ? owner->queue(message) : queue_of(envelope.is_tagged()).push(message);
  context_.stats().add(Stat::kUnexpected);
  return message;
}

void Inbox::keep_eager(RxConnection& from, const Envelope& envelope, Bytes data) {
  Unexpected& message = keep(from, envelope, data.size(), data.size());
  message.envelope.header.type = FrameType::kEager;  // The peer may have changed it since it was dispatched.
  copy_bytes(message.payload.span().data(), data.data(), data.size());
  if ((envelope.header.flags & kAckArrival) != 0) from.connection_.outbox().done(envelope.header.id);
}

void Inbox::on_large(RxConnection& from, Bytes frame) {
  Connection& connection = from.connection_;
  Envelope envelope{};
  if (!take(frame, envelope.header) || !take(frame, envelope.length))
    return connection.reject("a short message");
  const bool sar = envelope.header.type == FrameType::kSar;
  Sources sources;
  const bool has_segment = sar && (envelope.header.flags & kOffered) == 0;
  const bool sound = envelope.length <= (sar ? connection.sar_bytes() : kMaxTransferBytes) &&
                     (has_segment ? frame.size() <= envelope.length
                                  : sources.parse(frame, envelope.length) && !(sar && sources.empty()));
  const Bytes rest = has_segment ? frame : sources.bytes();
  const size_t data_bytes = sar ? envelope.length : 0;
  if (!sound || !from.window_.covers(kMessageOverheadBytes + data_bytes))
    return connection.reject("a malformed message, or one without credit");
  from.window_.spend(kMessageOverheadBytes + data_bytes);
  if (!sar) envelope.header.type = FrameType::kRendezvous;
  if (Receive* receive = match(envelope, connection.peer())) {
    fill(from, envelope, *receive, rest);
  } else if (sar) {
    Unexpected& message = keep(from, envelope, data_bytes, data_bytes);
    message.broken = {Reason::kNoMemory};  // It stays so if the next line throws.
    auto& arrival = *new LargeMessage(*this, message);
    message.broken = {};
    arrival.start(rest);
  } else {
    Unexpected& message = keep(from, envelope, 0, sources.bytes().size());
    copy_bytes(message.payload.span().data(), sources.bytes().data(), sources.bytes().size());
  }
  context_.stats().add(Stat::kReceived);
  if ((envelope.header.flags & kQueriesSeen) != 0) on_seen_query(from);
}

// Brings a large message into its receive. `rest` is as for LargeMessage::start.
void Inbox::fill(RxConnection& from, const Envelope& envelope, Receive& receive, Bytes rest) {
  LargeMessage* arrival = nullptr;
  try {
    arrival = new LargeMessage(*this, from, envelope, receive);
    arrival->start(rest);
  } catch (const std::bad_alloc&) {
    if (arrival == nullptr) receives_.finish(receive, envelope, from.connection_.peer(), {Reason::kNoMemory});
    from.connection_.outbox().give_up();
  }
}

void Inbox::on_arrived(Unexpected& message) {
  message.arriving = false;
  if (message.taker != nullptr) hand_over(message, *message.taker);
}

// A message that can no longer arrive keeps its place and fails its receive, so that no later message passes
// for it.
void Inbox::on_lost(RxConnection& connection, Fault fault) {
  while (!connection.arrivals_.empty()) connection.arrivals_.front().abandon(fault);
  for (Unexpected& message : connection.unexpected_) {
    message.connection = nullptr;
    if (message.envelope.header.type == FrameType::kRendezvous) message.broken = fault;
  }
  connection.unexpected_.clear();
  connection.queried_hook_.unlink();
  credits_.on_lost(connection.window_);
}

// ---- Confirming messages

void Inbox::on_seen_query(RxConnection& from) noexcept {
  if (!from.queried_hook_.is_linked()) queried_.push_back(from);
  context_.pending().schedule();
}

unsigned Inbox::answer_seen_queries() {
  unsigned work = 0;
  for (auto next = queried_.begin(); next != queried_.end();) {
    RxConnection& from = *next++;
    if (from.receives_filling_ != 0) continue;
    from.queried_hook_.unlink();
    const uint64_t position = from.window_.position();
    if (std::exchange(from.confirmed_, position) != position && from.connection_.is_open())
      from.connection_.outbox().send(PositionFrame{.type = FrameType::kSeen, .position = position});
    ++work;
  }
  return work;
}

unsigned Inbox::pump() {
  const unsigned work = answer_seen_queries() + (receives_.has_overdue() ? receives_.report_overdue() : 0);
  // No event says that there is memory again.
  if (receives_.has_overdue()) context_.pending().request_polling();
  return work;
}

// ---- The receive comes second

// The message is in no queue.
void Inbox::hand_over(Unexpected& message, Receive& receive) {
  const Envelope& envelope = message.envelope;
  const Bytes payload = message.payload.span();
  if (message.arriving) {
    message.taker = &receive;
    return;
  }
  if (message.broken) {
    receives_.finish(receive, envelope, *message.sender, message.broken);
  } else if (envelope.header.type == FrameType::kRendezvous) {
    fill(*message.connection, envelope, receive, payload);
  } else {
    receives_.deliver(receive, envelope, *message.sender, payload);
    const bool awaited = (envelope.header.flags & (kAckArrival | kAckMatch)) == kAckMatch;
    if (awaited && message.connection != nullptr) answer(*message.connection, envelope.header.id);
  }
  drop(message);
}

void Inbox::drop(Unexpected& message) {
  ReceiveWindow* window = message.connection != nullptr ? &message.connection->window_ : nullptr;
  const size_t cost = message.cost;
  message.sender->status().on_unexpected_gone(cost);
  pool_.destroy(message);
  context_.heap().remove(cost);
  credits_.release(window, cost);
}

bool Inbox::receive_unexpected(const ReceivePost& post) {
  UnexpectedQueue& queue = queue_of(post.tagged);
  Unexpected* message = queue.find(post.pattern());
  if (message == nullptr) return false;
  Receive& receive = make_receive(post);
  queue.remove(*message);
  hand_over(*message, receive);
  return true;
}

void Inbox::receive_many(const ReceivePost& post, size_t minimum) {
  Receive& whole = make_receive(post);
  whole.make_multi(minimum);
  receives_.post(whole, false);
  UnexpectedQueue& queue = queue_of(false);
  try {
    for (bool posted = true; posted;) {
      Unexpected* message = queue.find(post.pattern());
      if (message == nullptr) return;
      Receive& part = receives_.take(whole, message->envelope.length);
      posted = whole.posted();
      queue.remove(*message);
      hand_over(*message, part);
    }
  } catch (const std::bad_alloc&) {
    // Left posted, it would let later messages pass those that wait.
    receives_.withdraw(whole, {Reason::kNoMemory});
  }
}

Receive& Inbox::make_discard(const ReceivePost& post) {
  Receive& receive = make_receive(post);
  receive.count = 0;
  receive.bytes = 0;
  receive.kind = Receive::Kind::kDiscard;
  receive.reports = true;
  return receive;
}

bool Inbox::peek(const ReceivePost& post, Peek mode) {
  UnexpectedQueue& queue = queue_of(true);
  Unexpected* message = queue.find(post.pattern());
  if (message != nullptr && mode == Peek::kDiscard) {
    Receive& receive = make_discard(post);
    queue.remove(*message);
    hand_over(*message, receive);
    return true;
  }
  if (message != nullptr && mode == Peek::kClaim) {
    context_.reporter.receive->make_room();
    claimed_.emplace(post.context, message);
    queue.remove(*message);
  }
  report_peek(post, message);
  return message != nullptr;
}

void Inbox::report_peek(const ReceivePost& post, const Unexpected* message) {
  CompletionRing& completions = *context_.reporter.receive;
  if (message == nullptr) {
    completions.push_failure({post.context, FI_RECV | FI_TAGGED, 0, nullptr, 0, post.tag}, FI_ADDR_NOTAVAIL,
                             {{Reason::kNoMessage}});
  } else {
    completions.push() = {Receives::entry_for(post.context, message->envelope),
                          context_.source_of(*message->sender), false};
  }
}

bool Inbox::receive_claimed(const ReceivePost& post, bool discard) {
  const auto claim = claimed_.find(post.context);
  if (claim == claimed_.end()) return false;
  Receive& receive = discard ? make_discard(post) : make_receive(post);
  Unexpected& message = *claim->second;
  claimed_.erase(claim);
  hand_over(message, receive);
  return true;
}

// ---- An owner holds the receives

Receive* Inbox::ask_owner(const Envelope& envelope, Peer& sender) {
  receives_.reserve();
  const std::optional<Loan> loan = receives_.owner()->match(envelope, sender);
  return loan ? &borrow(*loan) : nullptr;
}

Receive& Inbox::borrow(const Loan& loan) {
  Receive& receive = make_receive(loan.post);
  receive.kind = Receive::Kind::kLent;
  receive.loan = loan.id;
  receive.shows_buffer = loan.shows_buffer;
  return receive;
}

void Inbox::dismiss(Unexpected& message) {
  Receive& receive = make_discard({});
  receive.kind = Receive::Kind::kDismissal;
  hand_over(message, receive);
}

void Inbox::withdraw(const ReceivePost& post, bool multi, Fault fault) {
  Receive& receive = borrow({post, nullptr});
  if (multi) receive.make_multi(0);
  receives_.withdraw(receive, fault);
}

}  // namespace rdmo
