// SPDX-License-Identifier: BSD-2-Clause
// The table of our operations, from posting to completion: their ids, the peer's answers to them, and their
// ends.
#pragma once

#include "proto/transfer/device_sharing.hpp"
#include "proto/transmit/tx_peer.hpp"

namespace rdmo {

class Operations : Immovable {
 public:
  explicit Operations(Context& context) : context_(context) {}
  ~Operations();

  // How many more may begin, even if all are for the peer that has the most.
  [[nodiscard]] size_t room() const noexcept {
    return kMaxOperations - std::min(kMaxOperations, by_id_.size() - unused_ids_.size() - free_.size());
  }
  // Then begin does not throw.
  [[nodiscard]] bool has_spare() const noexcept { return !free_.empty(); }

  // ---- The start

  // The peer's queue has room. The operation is in no list yet.
  RDMO_INLINE Op& begin(TxPeer& peer, const Post& post) {
    if (free_.empty()) [[unlikely]]
      grow();
    Op& op = take_spare(peer, post.completion, post.is_request, post.header.verb);
    op.state = Op::State::kQueued;
    op.keep_buffers(post);
    show(op, post);
    return op;
  }

  // The operation is in no list, and has gone out on `connection`.
  RDMO_INLINE static void launch(Op& op, TxConnection& connection, Op::State state) noexcept {
    join_connection(op, connection, state);
    op.status.wait_for(wait_in(state, op));
  }

  // The places for the peer's small requests on this route, with room for one. Null if there are none to be
  // had.
  RDMO_INLINE SmallRequests* small_requests(TxPeer& peer, TxConnection& route) noexcept {
    SmallRequests* small = route.small_requests();
    if (small == nullptr || small != peer.queue().small_requests()) [[unlikely]]
      return open_small_requests(peer, route);
    return small->has_room() || small->find_room() ? small : nullptr;
  }

  // The operation has to wait, and can be cancelled meanwhile.
  void on_queued(Op& op) noexcept { by_context_.insert(op); }
  // The peer's queue has operations that wait, so start_waiting is to try it in each round.
  void keep_trying(TxPeer& peer) noexcept;
  [[nodiscard]] bool has_waiting() const noexcept { return !waiting_.empty(); }
  unsigned start_waiting(PeerQueue::Starter& starter);

  // ---- The peer's answers

  void on_done(TxConnection& connection, Bytes frame);
  void on_results(TxConnection& connection, Bytes frame);
  void on_fail(TxConnection& connection, const FailFrame& frame);
  void on_pull(TxConnection& connection, const PullFrame& frame, DeviceSharing& sharing);
  void on_handles(TxConnection& connection, const HandlesHeader& header, Bytes rest, DeviceSharing& sharing);
  void on_lend_query(TxConnection& connection, const LendFrame& query);
  // Data and Body frames with a result, and the link's body behind the latter.
  void on_result(TxConnection& connection, const DataHeader& header, Bytes data);
  void on_body_header(TxConnection& connection, const DataHeader& header, size_t length);
  static MutableBytes body_space(TxConnection& connection, size_t left) noexcept;
  static void on_body(TxConnection& connection, size_t bytes, bool last) noexcept;

  // ---- The link's news

  // The link has all of a send in Op::State::kSending. `left` is as from Channel::commit.
  void on_streamed(Op& op, bool left);
  void on_nic_end(Op& op, RdmaJob::End end);
  void on_drained(TxConnection& connection) { on_left(connection, connection.held_); }
  // `all_read` is as for ConnectionOwner::on_lost.
  void on_lost(TxPeer& peer, TxConnection& connection, Fault fault, bool all_read);

  // ---- The end

  // If the completion queue is full and cannot grow, the operation keeps its outcome until complete_late.
  RDMO_INLINE void succeed(Op& op) noexcept {
    if (op.outcome) [[unlikely]]
      return fail(op, op.outcome);
    try {
      context_.reporter.succeed(op.post.completion);
    } catch (const std::bad_alloc&) {
      return postpone(op, {});
    }
    retire(op);
  }
  // The operation is in none of its queue's lists.
  void fail(Op& op, Fault fault, Stopped stopped = Stopped::kUnknown) noexcept;
  // Fails what waits for a route that will not come: all operations, or the requests alone.
  void fail_waiting(TxPeer& peer, Fault fault, bool requests_only = false);
  // Fails the oldest operation with that context that waits in its queue. False if there is none.
  bool cancel(const void* op_context) noexcept;
  // Ends the operation without a completion.
  RDMO_INLINE void retire(Op& op) noexcept {
    if (op.connection != nullptr) leave_connection(op);
    op.peer->queue().on_ended(op);
    op.hook.unlink();
    op.state = Op::State::kFree;
    op.status.end();
    if (op.by_frames_only) [[unlikely]] {
      op.by_frames_only = false;
      op.device.reset();
    }
    op.outcome = {};
    op.error_data = 0;
    op.peer_ref = nullptr;
    free_.push_back(&op);
  }

  [[nodiscard]] bool has_late_completions() const noexcept {
    return !overdue_.empty() || !overdue_small_.empty() || !exposed_.empty();
  }
  // Completes the operations that waited for room in their queue, and the sends that are exposed no longer.
  unsigned complete_late() noexcept;

  // Could `trim` free something, now or at the call after?
  [[nodiscard]] bool may_trim() const noexcept;
  // Frees the spare operations that have not been used since the last call.
  void trim() noexcept;

  // The connection has no request in flight, and the peer's next ones may take another.
  void release_small_requests(TxConnection& connection) noexcept { (void)end_small_requests(connection, {}); }

 private:
  struct ContextOf {
    using type = const void*;  // NOLINT(readability-identifier-naming)
    type operator()(const Op& op) const noexcept { return op.post.completion.context; }
  };
  using ContextIndex =
      boost::intrusive::multiset<Op, boost::intrusive::member_hook<Op, Op::ContextHook, &Op::context_hook>,
                                 boost::intrusive::key_of_value<ContextOf>,
                                 boost::intrusive::constant_time_size<false>>;

  RDMO_INLINE Op& take_spare(TxPeer& peer, const CompletionSpec& completion, bool is_request,
                             Verb verb) noexcept {
    Op& op = *free_.back();
    free_.pop_back();
    peer.queue().on_begun();
    op.peer = &peer;
    std::construct_at(&op.peer_ref, &peer.identity());  // A free operation's is null.
    op.post.completion = completion;
    op.post.is_request = is_request;
    op.post.header.verb = verb;
    op.result_received = 0;
    return op;
  }

  // The operation that the peer answers. If there is none, the connection is rejected.
  RDMO_INLINE Op* awaited(TxConnection& connection, OpId id) noexcept {
    Op* op = id < by_id_.size() ? by_id_[id].get() : nullptr;
    if (op != nullptr && op->connection == &connection && op->state == Op::State::kAwaited) [[likely]]
      return op;
    connection.connection().reject("an answer to no operation");
    return nullptr;
  }

  RDMO_INLINE static void join_connection(Op& op, TxConnection& connection, Op::State state) noexcept {
    op.connection = &connection;
    op.state = state;
    (state == Op::State::kSending ? connection.sending_ : connection.awaited_).push_back(op);
    if (op.is_one_way()) ++connection.one_way_requests_;
    op.peer->queue().on_launched(op);
  }

  RDMO_INLINE static status::Wait wait_in(Op::State state, const Op& op) noexcept {
    if (state == Op::State::kSending) return status::Wait::kTransmission;
    if (state == Op::State::kWithNic) return status::Wait::kNic;
    return !op.post.is_request && op.awaits_receive ? status::Wait::kMatch : status::Wait::kAnswer;
  }
  static void show(Op& op, const Post& post) noexcept;

  // The reverse of launch.
  RDMO_INLINE static void leave_connection(Op& op) noexcept {
    TxConnection& connection = *std::exchange(op.connection, nullptr);
    if (op.is_streaming()) connection.outbox().cancel(op);
    if (connection.body_owner_ == &op) connection.body_owner_ = nullptr;
    if (op.is_one_way()) --connection.one_way_requests_;
    op.peer->queue().on_left_connection(op);
    if (!op.pins.empty()) op.pins.clear();
  }

  void grow();
  SmallRequests* open_small_requests(TxPeer& peer, TxConnection& route) noexcept;
  void to_small(TxConnection& connection, auto answer);
  void note_overdue(SmallRequests& small) noexcept;
  bool end_small_requests(TxConnection& connection, Fault fault) noexcept;
  Op* awaiting_result(TxConnection& connection, const DataHeader& header, size_t length);
  void on_left(TxConnection& connection, OpList& sends);
  static void on_device_result(Op& op) noexcept;
  void report_failure(Op& op, Fault fault) noexcept;
  [[gnu::cold]] void postpone(Op& op, Fault fault) noexcept;
  unsigned report_overdue() noexcept;

  Context& context_;
  std::vector<Op*> free_;
  std::vector<std::unique_ptr<Op>> by_id_;
  std::vector<OpId> unused_ids_;  // The null entries of by_id_.
  ContextIndex by_context_;
  OpList overdue_;  // They have ended, and their completion queue had no room.
  List<SmallRequests, &SmallRequests::overdue_hook> overdue_small_;
  List<TxConnection, &TxConnection::exposed_hook_> exposed_;
  List<TxPeer, &TxPeer::waiting_hook_> waiting_;
};

}  // namespace rdmo
