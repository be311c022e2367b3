// The operations that we have started: their ids, the peer's answers to them, and their ends.
#pragma once

#include "proto/port.hpp"

namespace rdmo {

class Operations : Immovable {
 public:
  explicit Operations(Port& port) : port_(port) {}

  [[nodiscard]] size_t room() const noexcept { return kMaxOperations - live_; }

  // There is room, and begin will not throw.
  [[nodiscard]] bool has_spare() const noexcept { return !free_.empty(); }

  // There is room. The operation counts as active, and is in no list.
  RDMO_INLINE Op& begin(Peer& peer, const Post& post) {
    if (free_.empty()) [[unlikely]]
      grow();
    Op& op = take_spare(peer, post.receipt, post.is_request, post.header.verb);
    op.state = Op::State::kQueued;
    op.keep_buffers(post);
    return op;
  }

  // As begin and launch, where has_spare, for a request that fetches nothing and is never pulled.
  RDMO_INLINE OpId launch_small(Peer& peer, Connection& connection, Verb verb,
                                const Receipt& receipt) noexcept {
    static_assert(kSmallBytes <= kNeverPulledBytes);
    Op& op = take_spare(peer, receipt, true, verb);
    op.post.data.bytes = 0;
    op.post.result.bytes = 0;
    launch(op, connection, Op::State::kAwaited);
    return op.id;
  }

  // It is in no queue of its peer's, and has gone out on `connection`.
  RDMO_INLINE static void launch(Op& op, Connection& connection, Op::State state) noexcept {
    op.connection = &connection;
    op.state = state;
    (state == Op::State::kSending ? connection.sending : connection.ops).push_back(op);
    if (op.post.is_request) ++op.peer->requests_in_flight;
  }

  // A send that waits for no answer has been committed whole; `left` is as from Channel::commit.
  void on_streamed(Op& op, bool left);
  [[nodiscard]] bool has_exposed() const noexcept { return !exposed_.empty(); }
  // Completes the sends that are exposed no longer.
  unsigned release_exposed();

  // If the completion queue is full and cannot grow, the operation keeps its outcome until report_overdue.
  RDMO_INLINE void succeed(Op& op) noexcept {
    if (op.outcome) [[unlikely]]
      return fail(op, op.outcome);
    try {
      port_.reporter.succeed(op.post.receipt);
    } catch (const std::bad_alloc&) {
      return postpone(op, {});
    }
    retire(op);
  }
  void fail(Op& op, Fault fault) noexcept;
  [[nodiscard]] bool has_overdue() const noexcept { return !overdue_.empty(); }
  unsigned report_overdue() noexcept;
  // It was begun, and has not gone out.
  [[gnu::cold]] void take_back(Op& op) noexcept;
  // Ends it without a word.
  RDMO_INLINE void retire(Op& op) noexcept {
    Peer& peer = *op.peer;
    if (op.connection != nullptr) land(op);
    if (op.state != Op::State::kFenced) --peer.active;
    op.hook.unlink();
    op.state = Op::State::kFree;
    op.by_frames_only = false;
    op.outcome = {};
    op.peer = {};
    free_.push_back(&op);
    --live_;
  }

  // The peer's frames.
  RDMO_INLINE void on_done(Connection& connection, Bytes frame) {
    DoneHeader header;
    if (!take(frame, header)) return port_.reject(connection, "a short frame");
    for (OpId id = 0; take(frame, id);) {
      Op* op = awaited(connection, id);
      if (op == nullptr) return;
      if (op->result_received != op->post.result.bytes)
        return port_.reject(connection, "a result is incomplete");
      succeed(*op);
    }
  }
  void on_fail(Connection& connection, const FailFrame& frame);
  void on_pull(Connection& connection, const PullFrame& frame);
  void on_result(Connection& connection, const DataHeader& header, Bytes data);
  void on_result_body(Connection& connection, const DataHeader& header, size_t length);
  static MutableBytes body_space(Op& op, size_t left) noexcept;

  // The link's news.
  void on_direct_end(Op& op, RdmaJob::End end);
  void on_drained(Connection& connection);
  // `arrived`: the peer is known to have had all of our messages.
  void on_lost(Connection& connection, Fault fault, bool arrived);

 private:
  RDMO_INLINE Op& take_spare(Peer& peer, const Receipt& receipt, bool is_request, Verb verb) noexcept {
    Op& op = *free_.back();
    free_.pop_back();
    ++live_;
    ++peer.active;
    op.peer.start(peer);
    op.post.receipt = receipt;
    op.post.is_request = is_request;
    op.post.header.verb = verb;
    op.result_received = 0;
    return op;
  }

  void grow();
  void on_left(Connection& connection, OpList& sends);
  [[gnu::cold]] void postpone(Op& op, Fault fault) noexcept;
  Op* awaiting_result(Connection& connection, const DataHeader& header, size_t length);

  // Rejects the connection if there is none.
  RDMO_INLINE Op* awaited(Connection& connection, OpId id) noexcept {
    Op* op = id < by_id_.size() ? by_id_[id].get() : nullptr;
    if (op != nullptr && op->connection == &connection && op->state == Op::State::kAwaited) [[likely]]
      return op;
    port_.reject(connection, "an answer to no operation");
    return nullptr;
  }

  // The reverse of launch.
  RDMO_INLINE static void land(Op& op) noexcept {
    Connection& connection = *std::exchange(op.connection, nullptr);
    if (op.stream_hook.is_linked()) connection.outbox.cancel(op);
    if (connection.body_op == &op) connection.body_op = nullptr;
    if (op.post.is_request) --op.peer->requests_in_flight;
    if (op.peer->barrier == &op) op.peer->barrier = nullptr;
    if (!op.pins.empty()) op.pins.clear();
  }

  Port& port_;
  std::vector<Op*> free_;
  size_t live_ = 0;
  std::vector<std::unique_ptr<Op>> by_id_;
  OpList overdue_;
  List<Connection, &Connection::exposed_hook> exposed_;
};

}  // namespace rdmo
