// SPDX-License-Identifier: BSD-2-Clause
// The order of our operations to one peer, and every other promise that spans several of them: fences,
// flushes, the stop of strict logs, and news of lost sends. It outlives connections, so no restart or change
// of worker resets any of that.
//
// Messages and requests wait in separate lists, with a share each, so that neither kind holds up the other.
#pragma once

#include "proto/core/context.hpp"
#include "proto/transmit/remote_fence.hpp"
#include "proto/transmit/restart_watch.hpp"
#include "proto/transmit/tx_connection.hpp"

namespace rdmo {

class PeerQueue : Immovable {
 public:
  // Starts operations for the queue.
  class Starter {
   public:
    // False, with nothing done, if the operation has to wait. Otherwise it may have ended already.
    [[nodiscard]] virtual bool try_start(Op& op, const Post& post) = 0;
    // As try_start, for a fenced operation that may_leave_fence.
    [[nodiscard]] virtual bool try_start_fenced(Op& op, const Post& post) = 0;
    // All operations before a fence have ended, and the fenced one is next.
    virtual void on_fence(TxPeer& peer) noexcept = 0;

   protected:
    ~Starter() = default;
  };

  explicit PeerQueue(Ordering ordering) noexcept : ordering_(ordering) {}

  // ---- The peer's share

  [[nodiscard]] RDMO_INLINE bool has_room(const Post& post) const noexcept {
    if (post.is_request) return waiting_requests_ + requests_in_flight_ < kMaxOperations;
    return waiting_ - waiting_requests_ + sends_in_flight_ < kMaxOperations &&
           unmatched_sends_ < kMaxUnmatchedSends;
  }
  [[nodiscard]] bool has_unmatched_sends() const noexcept { return unmatched_sends_ != 0; }
  [[nodiscard]] bool is_empty() const noexcept { return waiting_ == 0 && !has_active(); }

  // ---- Order

  // Nothing that was posted earlier stands in the way of a new operation without a fence.
  [[nodiscard]] RDMO_INLINE bool is_clear() const noexcept {
    return waiting_ == 0 && barrier_ == nullptr && !doubt_ && holds_ == 0;
  }
  [[nodiscard]] bool has_waiting() const noexcept { return waiting_ != 0; }
  [[nodiscard]] bool has_requests_in_flight() const noexcept {
    return requests_in_flight_ + small_in_flight() != 0;
  }
  [[nodiscard]] bool has_requests() const noexcept { return has_requests_in_flight() || !requests_.empty(); }

  // May a request with a result of this size start, within kResultWindowBytes?
  [[nodiscard]] RDMO_INLINE bool has_room_for_result(size_t bytes) const noexcept {
    const size_t of_small = small_ != nullptr ? small_->awaited_result_bytes() : 0;
    return awaited_result_bytes_ + of_small + result_window_cost(bytes) <= kResultWindowBytes;
  }

  // Puts a new operation behind the others.
  void enqueue(Op& op) noexcept;
  // Puts a request that the NIC has refused before the others.
  void requeue(Op& op) noexcept;
  // An inject never waits in the queue. Would it be first, if it has no fence?
  [[nodiscard]] bool admits_inject(const Post& post) noexcept;
  // Starts the waiting operations whose turn has come, and counts them.
  unsigned start_waiting(Starter& starter);
  // Takes out the waiting operations, or only the requests among them, and gives each to `fail`.
  void fail_waiting(Fault fault, bool requests_only, const std::function<void(Op&, Fault)>& fail);

  // Takes out an operation that waits. What its failure means for later requests takes effect in its turn.
  void cancel(Op& op) noexcept;

  // Nothing starts while the queue is paused.
  void pause() noexcept {
    holds_ |= kPaused;
    close_shortcuts();
  }
  void resume() noexcept { holds_ &= ~kPaused; }

  // No later request starts until this one has ended.
  void hold_requests_behind(const Op& op) noexcept {
    barrier_ = &op;
    close_shortcuts();
  }
  // No later request starts until the peer has confirmed our messages up to this position.
  void hold_requests_until(uint64_t position) noexcept {
    position_to_confirm_ = position;
    holds_ |= kConfirmation;
    close_shortcuts();
  }
  // Is that hold still on? `route` is the connection of those messages.
  [[nodiscard]] bool awaits_confirmation(TxConnection* route);

  // ---- Fences at the executor

  // Are operations under way, which a fence has to wait for?
  [[nodiscard]] bool has_active() const noexcept { return active_ + small_in_flight() != 0; }
  // May the executor on `route` do that waiting? It must have all of them. And none may bring a result, which
  // could be the data of an operation behind the fence.
  [[nodiscard]] bool may_leave_fence(const Post& post, const TxConnection* route) const noexcept;
  // Are requests from before a fence that has left still under way? Then what starts needs may_follow_fence.
  [[nodiscard]] bool awaits_fence() noexcept;
  // For a request, and for a fenced one that may_leave_fence.
  [[nodiscard]] bool may_follow_fence(const TxConnection& route, size_t frame_bytes) const noexcept {
    return ((holds_ & kFence) == 0 || fence_.is_on(route.serial())) && fence_.has_room(frame_bytes);
  }
  // Either kind has been launched.
  void on_following_fence(size_t frame_bytes) noexcept { fence_.spend(frame_bytes); }
  // A fenced one has, besides.
  void on_fence_left(Op& fenced) noexcept;

  // ---- The short paths

  // Each is the shm route of such operations, while the queue is_clear and nothing else is in their way.
  // Whatever could change that closes both.
  [[nodiscard]] RDMO_INLINE TxConnection* message_shortcut() const noexcept { return message_shortcut_; }
  [[nodiscard]] RDMO_INLINE TxConnection* request_shortcut() const noexcept { return request_shortcut_; }
  void open_message_shortcut(TxConnection& route) noexcept { message_shortcut_ = &route; }
  void open_request_shortcut(TxConnection& route) noexcept { request_shortcut_ = &route; }
  void close_shortcuts() noexcept { message_shortcut_ = request_shortcut_ = nullptr; }

  // Those of one connection at a time count among our operations.
  [[nodiscard]] const SmallRequests* small_requests() const noexcept { return small_; }
  void set_small_requests(const SmallRequests* small) noexcept {
    small_ = small;
    close_shortcuts();
  }

  // ---- An operation's life, which Operations reports

  RDMO_INLINE void on_begun() noexcept { ++active_; }
  RDMO_INLINE void on_launched(Op& op) noexcept {
    fence_.on_launched(op);
    ++in_flight_like(op);
    if (op.post.result.bytes != 0) awaited_result_bytes_ += result_window_cost(op.post.result.bytes);
  }
  RDMO_INLINE void on_left_connection(const Op& op) noexcept {
    fence_.on_left_connection(op);
    --in_flight_like(op);
    if (op.post.result.bytes != 0) awaited_result_bytes_ -= result_window_cost(op.post.result.bytes);
    if (barrier_ == &op) barrier_ = nullptr;
  }
  RDMO_INLINE void on_ended(const Op& op) noexcept {
    if (op.state != Op::State::kFenced) --active_;
  }
  // `stopped` is what the executor on connection number `serial` has said of its strict logs, if it spoke.
  void on_failed(Op::Aftermath aftermath, Fault fault, Stopped stopped, uint64_t serial) noexcept;

  // ---- Flushes and strict logs

  [[nodiscard]] bool may_flush() const noexcept { return !has_requests_in_flight(); }
  // A flush has started. Strict logs take our appends again, and the flush reports the returned failure.
  [[nodiscard]] Fault on_flush() noexcept;
  RestartWatch& restarts() noexcept { return restarts_; }
  [[nodiscard]] bool has_failed_append() const noexcept { return logs_stopped_on_ != kNoFailure; }
  // Must an append tell this connection's executor of a failure? It knows those that it reported itself.
  [[nodiscard]] bool must_tell_of_failure(uint64_t serial) const noexcept {
    return has_failed_append() && logs_stopped_on_ != serial;
  }

  // ---- Connections

  [[nodiscard]] bool awaits_route() const noexcept { return has_waiting() || inject_awaits_route_; }
  void on_connected() noexcept;
  // `doubt`, if it is set, says why completed sends may have been lost. The next operation fails with it.
  void on_route_lost(Fault doubt) noexcept;
  [[nodiscard]] Fault doubt() const noexcept { return doubt_; }
  // An inject has no completion, so its call returns the doubt, or the failure of a dial that one began.
  [[nodiscard]] Fault take_inject_fault(const Post& post) noexcept;
  void set_inject_awaits_route(bool awaits) noexcept { inject_awaits_route_ = awaits; }

 private:
  static constexpr uint64_t kNoFailure = 0;
  static constexpr uint64_t kNowhere = UINT64_MAX;

  enum Hold : uint8_t {
    kConfirmation = 1,  // See hold_requests_until.
    kPaused = 2,
    kFence = 4,  // See awaits_fence. No short path starts a request meanwhile, so all of theirs are earlier.
  };

  RDMO_INLINE size_t& in_flight_like(const Op& op) noexcept {
    if (op.post.is_request) return requests_in_flight_;
    return op.awaits_receive ? unmatched_sends_ : sends_in_flight_;
  }
  [[nodiscard]] size_t small_in_flight() const noexcept {
    return small_ != nullptr ? small_->in_flight() : 0;
  }
  OpList& list_for(const Post& post) noexcept {
    return post.is_request || ordering_ == Ordering::kAll ? requests_ : messages_;
  }
  void apply(Op::Aftermath aftermath) noexcept;
  void count_in(const Op& op) noexcept;
  void count_out(Op& op) noexcept;
  [[nodiscard]] Op* request_before(Op& op) noexcept;
  unsigned start_from(OpList& list, Starter& starter);
  bool release_fenced(Starter& starter) noexcept;
  bool leave_fence(Starter& starter);

  TxConnection* message_shortcut_ = nullptr;
  TxConnection* request_shortcut_ = nullptr;
  const SmallRequests* small_ = nullptr;
  size_t waiting_ = 0;           // Operations in the three lists.
  const Op* barrier_ = nullptr;  // The request that later ones must not overtake.
  Fault doubt_;
  uint8_t holds_ = 0;
  bool inject_awaits_route_ = false;
  bool inject_fault_spares_messages_ = false;  // Only the worker has failed.
  const Ordering ordering_;
  // The serial of the one connection whose executor knows of every failed append since the last flush.
  uint64_t logs_stopped_on_ = kNoFailure;
  size_t awaited_result_bytes_ = 0;
  size_t active_ = 0;  // Operations that have not ended, but for the fenced ones.
  size_t requests_in_flight_ = 0;
  size_t sends_in_flight_ = 0;  // Without the unmatched ones.
  size_t unmatched_sends_ = 0;
  size_t waiting_requests_ = 0;
  uint64_t position_to_confirm_ = 0;
  RemoteFence fence_;
  Fault unreported_;    // The first failure since the last flush of a request that asked for no completion.
  Fault inject_fault_;  // Why the dial that an inject began has failed.
  OpList messages_;
  OpList requests_;
  OpList fenced_;
  RestartWatch restarts_;
};

}  // namespace rdmo
