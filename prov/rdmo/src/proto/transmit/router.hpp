// SPDX-License-Identifier: BSD-2-Clause
// Finds the connections for our operations: a peer's own for messages, and for requests its own or its
// worker's. It follows when that changes.
//
// A word of memory has one executor. So we turn from a worker that we cannot reach to its target only once
// the target has said that it stands in. We leave either only when it has answered all our requests.
#pragma once

#include "proto/connect/connection_map.hpp"
#include "proto/connect/referrals.hpp"
#include "proto/transmit/operations.hpp"

namespace rdmo {

class Router : Immovable {
 public:
  // Finds this role's part in a peer's record.
  using PartOf = TxPeer& (*)(Peer&) noexcept;

  Router(Context& context, ConnectionMap& connections, Operations& operations, PartOf part_of)
      : context_(context), connections_(connections), operations_(operations), part_of_(part_of) {}

  // Sees to it that the operation has a route or will get one, or says why not.
  Fault reach(TxPeer& peer, const Post& post) {
    return post.is_request ? reach_server(peer) : reach_target(peer);
  }
  // Dials a target whose worker serves us, for the sake of its NIC. No operation waits for that, or fails
  // with it.
  void approach(TxPeer& peer);
  // Could the peer's messages still go, although its requests cannot?
  static bool reaches_target(const TxPeer& peer) noexcept {
    return peer.route_ != nullptr || peer.connections_.is_dialling();
  }

  // `route` is the open connection that the peer's messages take from now on, or null.
  static void set_route(TxPeer& peer, TxConnection* route) noexcept {
    peer.route_ = route;
    peer.queue().close_shortcuts();
  }
  void on_open(TxPeer& peer, TxConnection& connection) noexcept;
  void on_server_frame(TxConnection& connection, ServerFrame frame);
  void on_no_route(TxPeer& peer, Fault fault);
  // The route is ending by agreement. So at on_no_route the operations that wait dial again.
  static void on_disconnected(TxPeer& peer) noexcept { peer.disconnected_ = true; }
  // Hangs up on the peer's worker: at once, or else when that has answered our requests.
  void release_worker(TxPeer& peer, bool at_once) noexcept;

  [[nodiscard]] bool busy() const noexcept { return !searches_.empty() || !draining_.empty(); }
  // Hangs up on draining workers, and searches for executors.
  unsigned pump();
  [[nodiscard]] Instant deadline() const noexcept { return searches_.empty() ? kNever : next_search_; }

 private:
  using Server = TxPeer::Server;

  Fault reach_target(TxPeer& peer) {
    peer.is_dial_optional_ = false;
    return connections_.reach(peer.connections_);
  }
  Fault reach_server(TxPeer& peer);
  void dial_again(TxPeer& peer);
  void set_server(TxPeer& peer, Server server);
  void orphan(TxPeer& peer);
  Fault dial_worker(TxPeer& peer);
  static bool name_worker(TxPeer& peer, const ServerFrame& frame) noexcept;
  void query_server(TxConnection& connection);
  void on_stand_in(TxPeer& peer);
  void on_recall(TxConnection& connection);
  void on_worker_named(TxPeer& peer, const ServerFrame& frame);
  void begin_search(TxPeer& peer) noexcept;
  void end_search(TxPeer& peer) noexcept;
  void search(TxPeer& peer);
  unsigned pump_searches();
  void on_worker_gone(TxPeer& peer, TxPeer& worker, Fault fault);

  Context& context_;
  ConnectionMap& connections_;
  Operations& operations_;
  const PartOf part_of_;
  uint64_t serials_ = 0;
  List<TxPeer, &TxPeer::search_hook_> searches_;  // The peers whose executor we search for.
  Instant next_search_ = kNever;
  Referrals referrals_{context_};
  List<TxConnection, &TxConnection::draining_hook_> draining_;  // To workers that we hang up on.
};

}  // namespace rdmo
