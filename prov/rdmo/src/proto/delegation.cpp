#include "proto/delegation.hpp"

#include "os/log.hpp"
#include "proto/initiator.hpp"

namespace rdmo {
namespace {

// It says nothing about the worker, so the target will not take over.
bool is_our_lack(Fault fault) {
  return fault.reason == Reason::kNoMemory || fault.reason == Reason::kNoDescriptors;
}

}  // namespace

Fault Delegation::reach(Peer& peer) {
  if (peer.serving == Serving::kWorker) {
    if (!peer.worker) {
      try {
        peer.worker = port_.peers.with_address(peer.worker_address);
      } catch (const std::bad_alloc&) {
        return {Reason::kNoMemory};
      }
      peer.worker->principal = &peer;
      peer.worker->is_worker = true;
    }
    const Fault fault = connections_.reach(*peer.worker);
    if (!fault || is_our_lack(fault)) return fault;
    orphan(peer);
  }
  return connections_.reach(peer);
}

void Delegation::tell(const RouteFrame& route) {
  route_ = route;
  for (Connection& connection : connections_.all()) {
    // A peer may have exited while its kernel still holds its messages. None go to a worker.
    const bool harmless = !connection.traits.resets || connection.owes_route || port_.offload != nullptr;
    if (connection.state == Connection::State::kOpen && harmless) send_route(connection);
  }
}

void Delegation::send_route(Connection& connection) {
  connection.owes_route = false;
  RouteFrame route = *route_;
  connection.cipher.encrypt(route);
  connection.outbox.send(route);
}

void Delegation::on_greeted(Connection& connection) {
  const bool must_ask = connection.traits.resets && connection.peer->serving == Serving::kOrphaned;
  if (must_ask && !std::exchange(connection.awaits_route, true))
    connection.outbox.send(QueryFrame{FrameType::kRouteQuery});
}

void Delegation::on_query(Connection& connection) {
  connection.owes_route = true;
  if (route_ && route_->worker == NetAddress{}) send_route(connection);
}

void Delegation::on_open(Connection& connection) {
  connection.peer->reached = true;
  if (route_) send_route(connection);
}

void Delegation::settle(Peer& peer, Serving serving) {
  peer.serving = serving;
  peer.worker_has_gone = false;
  peer.orphan_hook.unlink();
  peer.forget_worker();
  if (peer.waiting == 0) return;
  if (const Fault fault = reach(peer)) initiator_.fail_waiting(peer, fault);
}

void Delegation::orphan(Peer& peer) {
  if (std::exchange(peer.serving, Serving::kOrphaned) == Serving::kOrphaned) return;
  peer.orphaned_until = now() + port_.settings.timeout;
  orphans_.push_back(peer);
  if (peer.route != nullptr && peer.route->window.has_first_credit()) on_greeted(*peer.route);
  port_.agenda.due = true;
}

void Delegation::on_route(Connection& connection, RouteFrame route) {
  connection.cipher.decrypt(route);
  Peer& peer = *connection.peer;
  connection.awaits_route = false;
  const bool none = route.worker == NetAddress{};
  if (Peer* principal = peer.principal) {
    // The worker is draining. It exits once we have had our answers and hung up.
    if (!none || connection.leaving_hook.is_linked()) return;
    orphan(*principal);
    leaving_.push_back(connection);
    port_.agenda.due = true;
  } else if (none && peer.worker && peer.worker->route != nullptr) {
    // Its last answers, and the failures of the rest, come before anything that we send to the target.
    peer.worker_has_gone = true;
  } else if (none) {
    settle(peer, Serving::kItself);
  } else if (peer.serving == Serving::kUnknown) {
    peer.worker_address = Address::named(route.worker);
    peer.worker_address.secret = route.secret;
    settle(peer, Serving::kWorker);
  }
}

void Delegation::on_no_route(Peer& peer, Fault fault) {
  if (Peer* principal = peer.principal) return on_worker_gone(*principal, peer, fault);
  if (!peer.address.is_named() || peer.route != nullptr) return;
  // The next process on that service may have another worker. What this one has must end before that begins.
  if (peer.worker) {
    for (Connection* connection : peer.worker->connections) port_.close(*connection, ECONNRESET);
  }
  settle(peer, Serving::kUnknown);
}

void Delegation::on_worker_gone(Peer& peer, Peer& worker, Fault fault) {
  const PeerRef keep(&peer);
  const bool was_open = std::exchange(worker.reached, false);
  // What waited behind a lost request fails with it, so that no stream has a gap. A drain loses none.
  if ((was_open || is_our_lack(fault)) && peer.serving == Serving::kWorker)
    initiator_.fail_requests(peer, fault);
  if (peer.worker_has_gone) return settle(peer, Serving::kItself);
  if (!was_open && !is_our_lack(fault)) orphan(peer);
  if (peer.waiting == 0 && !peer.inject_waits) return;
  if (const Fault unreachable = connections_.reach(peer)) initiator_.fail_waiting(peer, unreachable);
}

unsigned Delegation::pump() {
  unsigned work = 0;
  for (auto next = leaving_.begin(); next != leaving_.end();) {
    Connection& connection = *next++;
    if (!connection.ops.empty()) continue;
    connection.leaving_hook.unlink();
    port_.close(connection, ECONNRESET);
    ++work;
  }
  for (const Instant time = coarse_now(); !orphans_.empty() && orphans_.front().orphaned_until <= time;
       ++work) {
    const PeerRef peer(&orphans_.front());
    peer->orphan_hook.unlink();
    peer->serving = Serving::kWorker;
    if (peer->dial != nullptr) {
      orphan(*peer);  // The target is merely slow to answer.
    } else if (peer->route != nullptr) {
      log_warn("no link reaches the worker at %s, which its target still has",
               peer->worker_address.target.to_string().c_str());
      initiator_.fail_requests(*peer, {Reason::kUnreachable});
    }
  }
  return work;
}

}  // namespace rdmo
