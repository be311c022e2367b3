#include "proto/inbox.hpp"

namespace rdmo {

// A SAR or rendezvous message on its way into a receive, or a SAR message into an unexpected one. It owns
// itself.
class Inbox::Arrival final : public Intake, public Task {
 public:
  static Arrival& into(Inbox& inbox, Connection& connection, const Envelope& envelope, Receive& receive) {
    auto& arrival = *new Arrival(inbox, connection, envelope);
    arrival.receive_ = &receive;
    ++connection.receives_filling;
    arrival.sink = receive.buffers();
    arrival.sink.bytes = std::min<size_t>(receive.bytes, envelope.length);
    arrival.descriptor = receive.descriptor;
    return arrival;
  }

  static Arrival& into(Inbox& inbox, Unexpected& message) {
    auto& arrival = *new Arrival(inbox, *message.connection, message.envelope);
    arrival.message_ = &message;
    arrival.buffer_ = {message.payload.span().data(), message.payload.span().size()};
    arrival.sink = {&arrival.buffer_, 1, arrival.buffer_.iov_len};
    message.arriving = true;
    return arrival;
  }

  ~Arrival() {
    if (receive_ != nullptr) --connection->receives_filling;
  }

  void expect(Bytes first) {
    if (inbox_.intakes_.expect(*this, first)) on_taken();
  }

  // `offer` has been parsed once already.
  void pull(Bytes offer) {
    (void)sources.parse(offer, envelope_.length);
    if (inbox_.intakes_.pull(*this)) on_taken();
  }

  void on_taken() override {
    const std::unique_ptr<Arrival> self(this);
    const uint8_t acks = message_ != nullptr ? kAckArrival : kAckArrival | kAckMatch;
    if (envelope_.header.type == FrameType::kRendezvous || (envelope_.header.flags & acks) != 0)
      connection->outbox.done(id);
    message_ != nullptr ? inbox_.on_arrived(*message_)
                        : inbox_.receives_.complete(*receive_, envelope_, *connection->peer);
  }

  void abandon(Fault fault) override {
    const std::unique_ptr<Arrival> self(this);
    inbox_.intakes_.cancel(*this);
    if (message_ == nullptr) return inbox_.receives_.finish(*receive_, envelope_, *connection->peer, fault);
    message_->broken = fault;
    message_->payload.clear();
    inbox_.on_arrived(*message_);
  }

 private:
  Arrival(Inbox& inbox, Connection& from, const Envelope& envelope) : inbox_(inbox), envelope_(envelope) {
    connection = &from;
    id = envelope.header.id;
    from.tasks.push_back(*this);
  }

  Inbox& inbox_;
  Envelope envelope_;
  Receive* receive_ = nullptr;
  Unexpected* message_ = nullptr;
  iovec buffer_{};
};

Inbox::~Inbox() {
  for (UnexpectedQueue& queue : queues_) {
    while (!queue.empty()) pool_.destroy(queue.front());
  }
  for (const auto& claim : claimed_) pool_.destroy(*claim.second);
}

// ---- The message comes first

Unexpected& Inbox::keep(Connection& connection, const Envelope& envelope, size_t data_bytes,
                        size_t payload_bytes) {
  Unexpected& message = pool_.make();
  if (!message.payload.resize(payload_bytes)) {
    pool_.destroy(message);
    throw std::bad_alloc();
  }
  message.sender = connection.peer;
  message.envelope = envelope;
  message.connection = &connection;
  message.cost = static_cast<uint32_t>(kMessageOverheadBytes + data_bytes);
  Credits::hold(connection, message.cost);
  connection.unexpected.push_back(message);
  queue_of((envelope.header.flags & kTagged) != 0).push(message);
  port_.stats.add(Stat::kUnexpected);
  return message;
}

void Inbox::keep_eager(Connection& connection, const Envelope& envelope, Bytes data) {
  Unexpected& message = keep(connection, envelope, data.size(), data.size());
  message.envelope.header.type = FrameType::kEager;  // The peer may have changed it since it was dispatched.
  copy_bytes(message.payload.span().data(), data.data(), data.size());
  if ((envelope.header.flags & kAckArrival) != 0) connection.outbox.done(envelope.header.id);
}

void Inbox::on_large(Connection& connection, Bytes frame) {
  Envelope envelope{};
  if (!take(frame, envelope.header) || !take(frame, envelope.length))
    return port_.reject(connection, "a short message");
  const bool sar = envelope.header.type == FrameType::kSar;
  Sources sources;
  const bool sound = sar ? envelope.length <= connection.sar_bytes() && frame.size() <= envelope.length
                         : envelope.length <= kMaxTransferBytes && sources.parse(frame, envelope.length);
  const size_t data_bytes = sar ? envelope.length : 0;
  if (!sound || !Credits::spend(connection, kMessageOverheadBytes + data_bytes)) {
    return port_.reject(connection, "a malformed message, or one without credit");
  }
  if (!sar) envelope.header.type = FrameType::kRendezvous;
  if (Receive* receive = receives_.match(envelope, connection.peer.identity())) {
    deliver(connection, envelope, *receive, sar ? frame : sources.bytes());
  } else if (sar) {
    Unexpected& message = keep(connection, envelope, data_bytes, data_bytes);
    message.broken = {Reason::kNoMemory};  // Unless its arrival can be made.
    Arrival& arrival = Arrival::into(*this, message);
    message.broken = {};
    arrival.expect(frame);
  } else {
    Unexpected& message = keep(connection, envelope, 0, sources.bytes().size());
    copy_bytes(message.payload.span().data(), sources.bytes().data(), sources.bytes().size());
  }
  port_.stats.add(Stat::kReceived);
  if ((envelope.header.flags & kQueriesSeen) != 0) confirmations_.on_query(connection);
}

// `rest` is a SAR message's first segment, or a rendezvous message's sources.
void Inbox::deliver(Connection& connection, const Envelope& envelope, Receive& receive, Bytes rest) {
  Arrival* arrival = nullptr;
  try {
    arrival = &Arrival::into(*this, connection, envelope, receive);
    envelope.header.type == FrameType::kSar ? arrival->expect(rest) : arrival->pull(rest);
  } catch (const std::bad_alloc&) {
    if (arrival == nullptr) receives_.finish(receive, envelope, *connection.peer, {Reason::kNoMemory});
    connection.outbox.give_up();
  }
}

void Inbox::on_arrived(Unexpected& message) {
  message.arriving = false;
  if (message.taker != nullptr) hand_over(message, *message.taker);
}

// A message that can no longer arrive keeps its place and fails its receive, so that no later one passes for
// it.
void Inbox::on_lost(Connection& connection, Fault fault) {
  for (Unexpected& message : connection.unexpected) {
    message.connection = nullptr;
    if (message.envelope.header.type == FrameType::kRendezvous) message.broken = fault;
  }
  connection.unexpected.clear();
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
    deliver(*message.connection, envelope, receive, payload);
  } else {
    receive.buffers().scatter(payload.first(std::min(payload.size(), receive.bytes)));
    receives_.complete(receive, envelope, *message.sender);
    const bool awaited = (envelope.header.flags & (kAckArrival | kAckMatch)) == kAckMatch;
    if (awaited && message.connection != nullptr) message.connection->outbox.done(envelope.header.id);
  }
  drop(message);
}

void Inbox::drop(Unexpected& message) {
  Connection* connection = message.connection;
  const size_t cost = message.cost;
  pool_.destroy(message);
  credits_.release(connection, cost);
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
  whole.multi = true;
  whole.parts = 0;
  whole.minimum = minimum;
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
  receive.discards = true;
  receive.reports = true;
  return receive;
}

bool Inbox::peek(const ReceivePost& post, Peek mode) {
  UnexpectedQueue& queue = queue_of(true);
  CompletionQueue& completions = *port_.reporter.receive;
  Unexpected* message = queue.find(post.pattern());
  if (message == nullptr) {
    completions.push_failure({post.context, FI_RECV | FI_TAGGED, 0, nullptr, 0, post.tag}, FI_ADDR_NOTAVAIL,
                             {{Reason::kNoMessage}});
    return false;
  }
  if (mode == Peek::kDiscard) {
    Receive& receive = make_discard(post);
    queue.remove(*message);
    hand_over(*message, receive);
    return true;
  }
  completions.make_room();
  if (mode == Peek::kClaim) {
    claimed_.emplace(post.context, message);
    queue.remove(*message);
  }
  completions.push() = {Receives::entry_for(post.context, message->envelope),
                        port_.source_of(*message->sender), false};
  return true;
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

}  // namespace rdmo
