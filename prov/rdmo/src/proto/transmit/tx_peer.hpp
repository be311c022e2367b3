// SPDX-License-Identifier: BSD-2-Clause
// The transmit role's part of a peer: the queue of our operations to it, and the connections that they take.
#pragma once

#include "proto/connect/lifecycle.hpp"
#include "proto/transmit/peer_queue.hpp"
#include "wire/keys.hpp"

namespace rdmo {

class TxPeer : Immovable {
 public:
  TxPeer(Peer& peer, PeerConnections& connections, Ordering ordering);
  ~TxPeer() { forget_worker(); }

  [[nodiscard]] Peer& identity() const noexcept { return peer_; }
  PeerQueue& queue() noexcept { return queue_; }

  // Each of these is null until its connection is open.
  [[nodiscard]] TxConnection* message_route() const noexcept { return route_; }
  [[nodiscard]] TxConnection* request_route() const noexcept {
    if (server_ == Server::kTarget) [[likely]]
      return route_;
    if (server_ == Server::kStandIn) return route_;
    return server_ == Server::kWorker && worker_ != nullptr ? worker_->route_ : nullptr;
  }
  [[nodiscard]] TxConnection* route_for(const Post& post) const noexcept {
    return post.is_request ? request_route() : route_;
  }
  // Do our requests go elsewhere than our messages, or may they?
  [[nodiscard]] bool uses_worker() const noexcept { return server_ != Server::kTarget; }
  // Zero unless the peer has a worker.
  [[nodiscard]] NetAddress worker_address() const noexcept {
    return server_ == Server::kWorker || server_ == Server::kOrphaned ? worker_address_.target : NetAddress{};
  }
  [[nodiscard]] ShownAddress shown_worker() const noexcept {
    return worker_address() != NetAddress{} ? shown_address(worker_address_) : ShownAddress{};
  }
  // Is an operation outstanding, other than an inject?
  [[nodiscard]] bool owes_caller() const noexcept;

 private:
  friend class Operations;
  friend class Router;

  // Who serves our requests to this peer.
  enum class Server : uint8_t {
    kTarget,
    kWorker,
    kStandIn,   // The peer itself, until it has a worker again.
    kUnknown,   // The peer's address does not tell, and the peer says when we connect.
    kOrphaned,  // We can use no executor, and wait for a worker to answer or for the peer to stand in.
  };

  void forget_worker() noexcept;

  TxConnection* route_ = nullptr;
  Server server_ = Server::kTarget;
  PeerQueue queue_;
  Peer& peer_;
  ListHook waiting_hook_;  // Operations keeps this, and Router the rest.

  PeerConnections& connections_;
  // The peer's worker is a peer too, which has connections but no operations.
  Address worker_address_;
  TxPeer* worker_ = nullptr;
  PeerRef worker_ref_;
  bool disconnected_ = false;      // Its route is ending by agreement.
  bool target_stands_in_ = false;  // It has said so while our connection to its worker was still open.
  bool was_referred_ = false;      // We have the worker's address from a Referral, and have not tried it.
  bool was_approached_ = false;    // Router::approach has dialled it, and no connection has opened since.
  bool is_dial_optional_ = false;  // Nothing waits for that dial.
  // While we search for an executor.
  ListHook search_hook_;
  Instant search_began_{};
  Instant search_again_at_{};
  Instant vouched_at_{};   // When the peer last said that it has its worker.
  Instant vouched_for_{};  // For how long it has kept saying so.
  // If this peer is a worker.
  TxPeer* works_for_ = nullptr;
  bool was_reached_ = false;  // A connection has opened since the last one was lost.
};

}  // namespace rdmo
