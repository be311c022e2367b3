// Finds out who serves a peer's one-sided requests, the peer or its worker, and follows when that changes.
//
// A word has one executor. So we turn from a worker that we cannot reach to its target only on the target's
// word that the worker has gone.
#pragma once

#include "proto/connection_map.hpp"

namespace rdmo {

class Initiator;

class Delegation : Immovable {
 public:
  Delegation(Port& port, ConnectionMap& connections, Initiator& initiator)
      : port_(port), connections_(connections), initiator_(initiator) {}

  // As ConnectionMap::reach, for the connection that the peer's requests need.
  Fault reach(Peer& peer);

  // Tells peers, now and when they connect, who serves our own requests. From a worker, none means: go
  // elsewhere.
  void tell(const RouteFrame& route);

  void on_open(Connection& connection);
  // The peer has sent all that it sends when a connection opens.
  static void on_greeted(Connection& connection);
  void on_query(Connection& connection);
  void on_route(Connection& connection, RouteFrame route);
  void on_no_route(Peer& peer, Fault fault);

  [[nodiscard]] bool busy() const noexcept { return !orphans_.empty() || !leaving_.empty(); }
  unsigned pump();
  [[nodiscard]] Instant deadline() const noexcept {
    return orphans_.empty() ? kNever : orphans_.front().orphaned_until;
  }

 private:
  void on_worker_gone(Peer& peer, Peer& worker, Fault fault);
  void orphan(Peer& peer);
  void send_route(Connection& connection);
  void settle(Peer& peer, Serving serving);

  Port& port_;
  ConnectionMap& connections_;
  Initiator& initiator_;
  std::optional<RouteFrame> route_;
  List<Peer, &Peer::orphan_hook> orphans_;
  List<Connection, &Connection::leaving_hook> leaving_;
};

}  // namespace rdmo
