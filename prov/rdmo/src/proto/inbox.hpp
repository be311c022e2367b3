// The receiving side of messages: it brings each one together with a receive, whichever comes first.
#pragma once

#include "proto/confirmations.hpp"
#include "proto/credits.hpp"
#include "proto/intakes.hpp"
#include "proto/receives.hpp"

namespace rdmo {

// A receive as the caller posts it, with its arguments checked.
struct ReceivePost {
  Buffers buffers;
  const void* descriptor = nullptr;
  void* context = nullptr;
  Peer* source = nullptr;
  uint64_t tag = 0;
  uint64_t ignore = 0;
  bool tagged = false;
  bool reports = true;

  [[nodiscard]] Pattern pattern() const noexcept { return {tag, ignore, source}; }
};

class Inbox : Immovable {
 public:
  Inbox(Port& port, Credits& credits, Confirmations& confirmations, Intakes& intakes)
      : port_(port), credits_(credits), confirmations_(confirmations), intakes_(intakes), receives_(port) {}
  ~Inbox();

  Receives& receives() noexcept { return receives_; }

  // True if it stays posted.
  RDMO_INLINE bool receive(const ReceivePost& post) {
    if (!queue_of(post.tagged).empty() && receive_unexpected(post)) return false;
    receives_.post(make_receive(post), post.tagged);
    return true;
  }
  // False, with nothing done, unless it can be posted without a search or an allocation.
  RDMO_INLINE bool post_at_once(const ReceivePost& post) noexcept {
    if (!queue_of(post.tagged).empty() || !receives_.has_spare()) [[unlikely]]
      return false;
    receives_.post(make_receive(post), post.tagged);
    return true;
  }
  // The buffer is released when less than `minimum` is left.
  void receive_many(const ReceivePost& post, size_t minimum);

  enum class Peek : uint8_t { kLook, kClaim, kDiscard };
  // These always write an entry. False if no message matched.
  bool peek(const ReceivePost& post, Peek mode);
  // False, with no entry, if the context has claimed nothing.
  bool receive_claimed(const ReceivePost& post, bool discard);

  RDMO_INLINE void on_eager(Connection& connection, Bytes frame) {
    Envelope envelope;
    if (!take(frame, envelope.header) || frame.size() > kEagerBytes ||
        !Credits::spend(connection, kMessageOverheadBytes + frame.size())) [[unlikely]] {
      return port_.reject(connection, "a malformed message, or one without credit");
    }
    envelope.length = frame.size();
    if (Receive* receive = receives_.match(envelope, connection.peer.identity())) [[likely]] {
      receive->buffers().scatter(frame.first(std::min(frame.size(), receive->bytes)));
      receives_.complete(*receive, envelope, *connection.peer);
      if ((envelope.header.flags & (kAckArrival | kAckMatch)) != 0)
        connection.outbox.done(envelope.header.id);
    } else {
      keep_eager(connection, envelope, frame);
    }
    port_.stats.add(Stat::kReceived);
    if ((envelope.header.flags & kQueriesSeen) != 0) confirmations_.on_query(connection);
  }
  // kSar and kRendezvous.
  void on_large(Connection& connection, Bytes frame);
  void on_lost(Connection& connection, Fault fault);

 private:
  class Arrival;

  UnexpectedQueue& queue_of(bool tagged) noexcept { return queues_[tagged ? 1 : 0]; }

  RDMO_INLINE Receive& make_receive(const ReceivePost& post) {
    Receive& receive = receives_.make(post.source);
    receive.tag = post.tag;
    receive.ignore = post.ignore;

    receive.context = post.context;
    receive.bytes = post.buffers.bytes;
    receive.count = static_cast<uint8_t>(post.buffers.count);
    receive.tagged = post.tagged;
    receive.reports = post.reports;
    (void)post.buffers.kept_in(receive.list);
    receive.descriptor = post.descriptor;
    return receive;
  }

  Receive& make_discard(const ReceivePost& post);
  bool receive_unexpected(const ReceivePost& post);
  Unexpected& keep(Connection& connection, const Envelope& envelope, size_t data_bytes, size_t payload_bytes);
  void keep_eager(Connection& connection, const Envelope& envelope, Bytes data);
  void deliver(Connection& connection, const Envelope& envelope, Receive& receive, Bytes rest);
  void on_arrived(Unexpected& message);
  void hand_over(Unexpected& message, Receive& receive);
  void drop(Unexpected& message);

  Port& port_;
  Credits& credits_;
  Confirmations& confirmations_;
  Intakes& intakes_;
  Receives receives_;
  std::array<UnexpectedQueue, 2> queues_;
  Pool<Unexpected> pool_;
  std::unordered_multimap<const void*, Unexpected*> claimed_;
};

}  // namespace rdmo
