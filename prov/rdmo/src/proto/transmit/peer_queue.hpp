// SPDX-License-Identifier: BSD-2-Clause
// The order of our operations to one peer, and every other promise that spans several of them: fences,
// flushes, the stop of strict logs, and news of lost sends. It outlives connections, so no restart or change
// of worker resets any of that.
//
// Messages and requests wait in separate lists, so that requests pass messages that lack credit.
#pragma once

#include "proto/core/context.hpp"
#include "proto/transmit/tx_connection.hpp"

namespace rdmo {

class PeerQueue : Immovable {
 public:
  // Starts operations for the queue.
  class Starter {
   public:
    // False, with nothing done, if the operation has to wait. Otherwise it may have ended already.
    [[nodiscard]] virtual bool try_start(Op& op, const Post& post) = 0;
    // All operations before a fence have ended, and the fenced one is next.
    virtual void on_fence(TxPeer& peer) noexcept = 0;

   protected:
    ~Starter() = default;
  };

  explicit PeerQueue(Ordering ordering) noexcept : ordering_(ordering) {}

  // ---- Order

  // Nothing that was posted earlier stands in the way of a new operation without a fence.
  [[nodiscard]] RDMO_INLINE bool is_clear() const noexcept {
    return waiting_ == 0 && barrier_ == nullptr && !doubt_ && !awaits_confirmation_;
  }
  [[nodiscard]] bool has_waiting() const noexcept { return waiting_ != 0; }
  [[nodiscard]] bool has_requests_in_flight() const noexcept { return requests_in_flight_ != 0; }
  [[nodiscard]] bool has_requests() const noexcept { return has_requests_in_flight() || !requests_.empty(); }

  // Puts a new operation behind the others.
  void enqueue(Op& op) noexcept;
  // Puts a request that the NIC has refused before the others.
  void requeue(Op& op) noexcept;
  // An inject never waits in the queue. Would it be first?
  [[nodiscard]] bool admits_inject(const Post& post) noexcept;
  // Starts the waiting operations whose turn has come, and counts them.
  unsigned start_waiting(Starter& starter);
  // Takes out the waiting operations, or only the requests among them, and gives each to `fail`.
  void fail_waiting(Fault fault, bool requests_only, const std::function<void(Op&, Fault)>& fail);

  // No later request starts until this one has ended.
  void hold_requests_behind(const Op& op) noexcept { barrier_ = &op; }
  // No later request starts until the peer has confirmed our messages up to this position.
  void hold_requests_until(uint64_t position) noexcept {
    position_to_confirm_ = position;
    awaits_confirmation_ = true;
  }
  // Is that hold still on? `route` is the connection of those messages.
  [[nodiscard]] bool awaits_confirmation(TxConnection* route);

  // ---- An operation's life, which Operations reports

  RDMO_INLINE void on_begun() noexcept { ++active_; }
  RDMO_INLINE void on_launched(const Op& op) noexcept {
    if (op.post.is_request) ++requests_in_flight_;
  }
  RDMO_INLINE void on_left_connection(const Op& op) noexcept {
    if (op.post.is_request) --requests_in_flight_;
    if (barrier_ == &op) barrier_ = nullptr;
  }
  RDMO_INLINE void on_ended(const Op& op) noexcept {
    if (op.state != Op::State::kFenced) --active_;
  }
  // `stopped` is what the executor on connection number `serial` has said of its strict logs, if it spoke.
  void on_failed(const Op& op, Fault fault, Stopped stopped, uint64_t serial) noexcept;

  // ---- Flushes and strict logs

  [[nodiscard]] bool may_flush() const noexcept { return !has_requests_in_flight(); }
  // A flush has started. Strict logs take our appends again, and the flush reports the returned failure.
  [[nodiscard]] Fault on_flush() noexcept;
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

  OpList& list_for(const Post& post) noexcept {
    return post.is_request || ordering_ == Ordering::kAll ? requests_ : messages_;
  }
  unsigned start_from(OpList& list, Starter& starter);
  bool release_fenced(Starter& starter) noexcept;

  size_t waiting_ = 0;           // Operations in the three lists.
  const Op* barrier_ = nullptr;  // The request that later ones must not overtake.
  Fault doubt_;
  bool awaits_confirmation_ = false;
  bool inject_awaits_route_ = false;
  bool inject_fault_spares_messages_ = false;  // Only the worker has failed.
  const Ordering ordering_;
  // The serial of the one connection whose executor knows of every failed append since the last flush.
  uint64_t logs_stopped_on_ = kNoFailure;
  size_t active_ = 0;  // Operations that have not ended, but for the fenced ones.
  size_t requests_in_flight_ = 0;
  uint64_t position_to_confirm_ = 0;
  Fault unreported_;    // The first failure since the last flush of a request that asked for no completion.
  Fault inject_fault_;  // Why the dial that an inject began has failed.
  OpList messages_;
  OpList requests_;
  OpList fenced_;
};

}  // namespace rdmo
