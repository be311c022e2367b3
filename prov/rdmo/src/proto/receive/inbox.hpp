// SPDX-License-Identifier: BSD-2-Clause
// The receive role: it brings each message together with a receive, whichever comes first.
#pragma once

#include "proto/core/short_paths.hpp"
#include "proto/receive/credits.hpp"
#include "proto/receive/receives.hpp"
#include "proto/receive/rx_connection.hpp"
#include "proto/transfer/fetcher.hpp"

namespace rdmo {

class Inbox : Immovable {
 public:
  Inbox(Context& context, Fetcher& fetcher)
      : context_(context), fetcher_(fetcher), credits_(context), receives_(context) {}
  ~Inbox();

  Receives& receives() noexcept { return receives_; }
  // Null if there is none.
  const Unexpected* oldest_unexpected(bool tagged) noexcept {
    return queue_of(tagged).empty() ? nullptr : &queue_of(tagged).front();
  }

  // ---- The application's calls

  // True if the receive stays posted.
  RDMO_INLINE bool receive(const ReceivePost& post) {
    if (!queue_of(post.tagged).empty() && receive_unexpected(post)) return false;
    receives_.post(make_receive(post), post.tagged);
    return true;
  }
  // The short path of receive, where posting takes neither a search nor an allocation.
  [[nodiscard]] RDMO_INLINE bool receive_small(const ReceivePost& post) noexcept {
    if (!kShortPaths || !queue_of(post.tagged).empty() || !receives_.has_spare()) [[unlikely]]
      return false;
    receives_.post(make_receive(post), post.tagged);
    return true;
  }
  // FI_MULTI_RECV. The buffer is released when less than `minimum` is left.
  void receive_many(const ReceivePost& post, size_t minimum);

  enum class Peek : uint8_t { kLook, kClaim, kDiscard };
  // Always writes an entry. False if no message matched.
  bool peek(const ReceivePost& post, Peek mode);
  // False, with no entry, if the context has claimed nothing.
  bool receive_claimed(const ReceivePost& post, bool discard);

  // ---- The calls of a ReceiveOwner, on the messages that it keeps

  // This follows Receives::reserve.
  void start(Unexpected& message, const Loan& loan) { hand_over(message, borrow(loan)); }
  // So do these two. The first writes an entry, and the second none.
  void discard(Unexpected& message, const ReceivePost& post) { hand_over(message, make_discard(post)); }
  void dismiss(Unexpected& message);
  // The endpoint is about to close.
  void take_back(Unexpected& message) noexcept { queue_of(message.envelope.is_tagged()).push(message); }
  // Writes a peek's entry. `message` is null for a miss.
  void report_peek(const ReceivePost& post, const Unexpected* message);
  // Fails a receive that no message has taken.
  void withdraw(const ReceivePost& post, bool multi, Fault fault);

  // ---- The peers' frames

  RDMO_INLINE void on_eager(RxConnection& from, Bytes frame) {
    Connection& connection = from.connection_;
    Envelope envelope;
    if (!take(frame, envelope.header) || frame.size() > kEagerBytes ||
        !from.window_.covers(kMessageOverheadBytes + frame.size())) [[unlikely]]
      return connection.reject("a malformed message, or one without credit");
    from.window_.spend(kMessageOverheadBytes + frame.size());
    envelope.length = frame.size();
    if (Receive* receive = match(envelope, connection.peer())) [[likely]] {
      receives_.deliver(*receive, envelope, connection.peer(), frame);
      if ((envelope.header.flags & (kAckArrival | kAckMatch)) != 0) answer(from, envelope.header.id);
    } else {
      keep_eager(from, envelope, frame);
    }
    context_.stats().add(Stat::kReceived);
    if ((envelope.header.flags & kQueriesSeen) != 0) on_seen_query(from);
  }

  // The short path of on_eager, for a message that asks for no answer, and that the oldest
  // receive takes.
  [[nodiscard]] RDMO_INLINE bool on_eager_small(Context& context, RxConnection& from, Peer& sender,
                                                Bytes frame) noexcept {
    CompletionRing* ring = context.reporter.receive;
    const size_t length = frame.size() - sizeof(MessageHeader);
    if (length > kEagerBytes || !may_take_small(context, frame) || !ring->has_room()) [[unlikely]]
      return false;
    Receives::Filler filler(receives_, flags_in(load<uint16_t>(frame.data())), sender);
    fi_cq_tagged_entry entry;
    if (!from.window_.covers(kMessageOverheadBytes + length) || !filler.fill(frame.data(), length, entry))
        [[unlikely]]
      return false;
    from.window_.spend(kMessageOverheadBytes + length);
    context.stats().add(Stat::kReceived);
    ring->push_in_room(entry, context.source_of(sender));
    filler.count(context, 1);
    return true;
  }
  // The same for a run of such messages of one kind.
  [[nodiscard]] RDMO_INLINE RunEnd on_eager_small(Context& context, RxConnection& from, Peer& sender,
                                                  FrameRun& frames) noexcept {
    if (frames.frame().size() < sizeof(MessageHeader) || !may_take_small(context, frames.frame()))
        [[unlikely]]
      return RunEnd::kDeclined;
    const auto type_and_flags = static_cast<uint16_t>(static_cast<int>(FrameType::kEager) |
                                                      flags_in(load<uint16_t>(frames.frame().data())) << 8);
    Receives::Filler filler(receives_, flags_in(type_and_flags), sender);
    FrameRun::Cursor run(frames);
    bool exhausted = false;
    const size_t taken = context.reporter.receive->push_while(
        context.source_of(sender), [&](fi_cq_tagged_entry & entry) __attribute__((always_inline)) {
          const Bytes frame = run.frame();
          const size_t length = frame.size() - sizeof(MessageHeader);
          if (length > kEagerBytes || load<uint16_t>(frame.data()) != type_and_flags ||
              !from.window_.covers(kMessageOverheadBytes + length) ||
              !filler.fill(frame.data(), length, entry)) [[unlikely]]
            return CompletionRing::Fill::kNone;
          from.window_.spend(kMessageOverheadBytes + length);
          if (run.advance()) [[likely]]
            return CompletionRing::Fill::kOne;
          exhausted = true;
          return CompletionRing::Fill::kLast;
        });
    if (taken == 0) [[unlikely]]
      return RunEnd::kDeclined;
    filler.count(context, taken);
    context.stats().add(Stat::kReceived, taken);
    return exhausted ? RunEnd::kExhausted : RunEnd::kStopped;
  }

  // A Sar or a Rendezvous frame.
  void on_large(RxConnection& from, Bytes frame);
  void on_credit_query(RxConnection& from, size_t needed) { credits_.on_query(from.window_, needed); }
  // The sender wants to know how far its messages have got, so that it may reach their buffers by another
  // route. One answer serves all the queries of a round.
  void on_seen_query(RxConnection& from) noexcept;

  void on_open(RxConnection& connection) { credits_.on_open(connection.window_); }
  void on_lost(RxConnection& connection, Fault fault);

  [[nodiscard]] bool busy() const noexcept { return !queried_.empty() || receives_.has_overdue(); }
  unsigned pump();

  [[nodiscard]] bool may_trim() const noexcept {
    return receives_.may_trim() || pool_.may_trim() ||
           std::ranges::any_of(queues_, &UnexpectedQueue::may_trim);
  }
  void trim() noexcept {
    receives_.trim();
    pool_.trim();
    for (UnexpectedQueue& queue : queues_) queue.trim();
  }

 private:
  class LargeMessage;

  // For a send that may have waited for its receive, and so is not within its sender's kMaxOperations.
  static void answer(const RxConnection& sender, OpId id) {
    sender.connection_.outbox().allow_frame();
    sender.connection_.outbox().done(id);
  }

  // The flags that the short paths know, in a frame's first two bytes.
  RDMO_INLINE static uint8_t flags_in(uint16_t start) noexcept { return start >> 8 & (kTagged | kHasData); }
  RDMO_INLINE static bool may_take_small(const Context& context, Bytes frame) noexcept {
    return (load<uint8_t>(&frame[offsetof(MessageHeader, flags)]) & ~(kTagged | kHasData)) == 0 &&
           context.reporter.receive != nullptr && !context.source_errors;
  }

  UnexpectedQueue& queue_of(bool tagged) noexcept { return queues_[tagged ? 1 : 0]; }

  RDMO_INLINE Receive& make_receive(const ReceivePost& post) {
    Receive& receive = receives_.make(post.source);
    receive.assign(post);
    return receive;
  }

  RDMO_INLINE Receive* match(const Envelope& envelope, Peer& sender) {
    Receive* receive = receives_.match(envelope, &sender);
    return receive != nullptr || receives_.owner() == nullptr ? receive : ask_owner(envelope, sender);
  }
  Receive* ask_owner(const Envelope& envelope, Peer& sender);
  Receive& borrow(const Loan& loan);
  Receive& make_discard(const ReceivePost& post);
  bool receive_unexpected(const ReceivePost& post);
  Unexpected& keep(RxConnection& from, const Envelope& envelope, size_t data_bytes, size_t payload_bytes);
  void keep_eager(RxConnection& from, const Envelope& envelope, Bytes data);
  void fill(RxConnection& from, const Envelope& envelope, Receive& receive, Bytes rest);
  void on_arrived(Unexpected& message);
  void hand_over(Unexpected& message, Receive& receive);
  void drop(Unexpected& message);
  unsigned answer_seen_queries();

  Context& context_;
  Fetcher& fetcher_;
  Credits credits_;
  Receives receives_;
  std::array<UnexpectedQueue, 2> queues_;
  Pool<Unexpected> pool_;
  std::unordered_multimap<const void*, Unexpected*> claimed_;  // By the context of their FI_CLAIM.
  List<RxConnection, &RxConnection::queried_hook_> queried_;
};

}  // namespace rdmo
