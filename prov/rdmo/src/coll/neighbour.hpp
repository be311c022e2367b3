// SPDX-License-Identifier: BSD-2-Clause
// A member that we exchange a group's frames with, on the engine's connection to it.
#pragma once

#include "proto/engine.hpp"
#include "wire/collective.hpp"

namespace rdmo::coll {

class Neighbour {
 public:
  Neighbour(Peer& peer, uint32_t rank) noexcept : peer_(&peer), rank_(rank) {}

  [[nodiscard]] Peer& peer() const noexcept { return *peer_; }
  [[nodiscard]] uint32_t rank() const noexcept { return rank_; }

  // Sends a frame, unless the connection cannot take it now. `fill` writes the `bytes` behind the header.
  [[nodiscard]] bool try_send(const CollectiveHeader& header, size_t bytes, auto fill) {
    Connection* route = Engine::open_route(*peer_);
    if (route == nullptr || route->outbox().has_deferred()) return false;
    std::byte* room = route->reserve(sizeof header + bytes);
    if (room == nullptr) return false;
    store(room, header);
    fill(MutableBytes(room + sizeof header, bytes));
    holds_frames_ = !route->commit(sizeof header + bytes, Urgency::kNow);
    has_been_greeted_ = true;
    return true;
  }
  // The most data that a frame should have.
  [[nodiscard]] size_t segment_bytes() const noexcept {
    const Connection* route = Engine::open_route(*peer_);
    return route != nullptr && route->traits().fragments ? kEagerBytes : kSegmentBytes;
  }
  // For a group that is about to be destroyed. A member that has had no frame of it gets an abort in answer
  // to its own greeting.
  void send_last(const AbortFrame& abort) const {
    Connection* route = Engine::open_route(*peer_);
    if (route != nullptr && lacks_abort_ && (has_been_greeted_ || has_greeted_)) route->outbox().send(abort);
  }

  // False once it knows that the group is broken, or cannot be told.
  [[nodiscard]] bool lacks_abort() const noexcept { return lacks_abort_; }
  void on_abort_settled() noexcept { lacks_abort_ = false; }

  // The link has frames of ours that would not arrive without further progress.
  [[nodiscard]] bool holds_frames() const noexcept { return holds_frames_; }
  void on_nothing_held() noexcept { holds_frames_ = false; }

  // The first frame each way is the greeting.
  [[nodiscard]] bool has_been_greeted() const noexcept { return has_been_greeted_; }
  [[nodiscard]] bool has_greeted() const noexcept { return has_greeted_; }
  void on_greeting() noexcept { has_greeted_ = true; }
  // True once, if we have sent it nothing: a connection that was ending when the join began is no failure.
  [[nodiscard]] bool may_dial_again() noexcept {
    return !has_been_greeted_ && !std::exchange(has_dialled_again_, true);
  }

 private:
  PeerRef peer_;
  uint32_t rank_;
  bool holds_frames_ = false;
  bool lacks_abort_ = true;
  bool has_been_greeted_ = false;
  bool has_greeted_ = false;
  bool has_dialled_again_ = false;
};

}  // namespace rdmo::coll
