// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transmit/router.hpp"

#include "os/log.hpp"

namespace rdmo {
namespace {

// A shortage of ours says nothing about the worker, so its target will not take over.
bool is_our_shortage(Fault fault) {
  return fault.reason == Reason::kNoMemory || fault.reason == Reason::kNoDescriptors;
}

}  // namespace

Fault Router::reach_server(TxPeer& peer) {
  if (peer.server_ != Server::kWorker) return reach_target(peer);
  if (peer.worker_ == nullptr) {
    try {
      peer.worker_ref_ = context_.peers().with_address(peer.worker_address_);
    } catch (const std::bad_alloc&) {
      return {Reason::kNoMemory};
    }
    peer.worker_ = &part_of_(*peer.worker_ref_);
    peer.worker_->works_for_ = &peer;
    peer.worker_ref_->status().set_works_for(peer.identity().status());
    peer.worker_->connections_.set_worker();
  }
  const Fault fault = reach_target(*peer.worker_);
  if (!fault || is_our_shortage(fault)) return fault;
  orphan(peer);
  return reach_target(peer);
}

void Router::on_open(TxPeer& peer, TxConnection& connection) noexcept {
  connection.peer_ = &peer;
  connection.serial_ = ++serials_;
  peer.was_reached_ = true;
  peer.queue().on_connected();
  if (peer.works_for_ != nullptr) peer.works_for_->queue().on_connected();
}

void Router::on_first_credit(TxConnection& connection) { query_server_if_orphaned(connection); }

// On a link that resets, a target says that it has taken over only when it is asked.
void Router::query_server_if_orphaned(TxConnection& connection) {
  const bool must_ask =
      connection.connection().traits().resets && connection.peer_->server_ == Server::kOrphaned;
  if (must_ask && !std::exchange(connection.awaits_server_frame_, true))
    connection.outbox().send(QueryFrame{FrameType::kServerQuery});
}

void Router::set_server(TxPeer& peer, Server server) {
  peer.server_ = server;
  peer.queue().close_shortcuts();
  peer.target_has_taken_over_ = false;
  peer.orphan_hook_.unlink();
  peer.forget_worker();
  if (!peer.queue().has_waiting()) return;
  if (const Fault fault = reach_server(peer)) operations_.fail_waiting(peer, fault);
}

void Router::orphan(TxPeer& peer) {
  if (std::exchange(peer.server_, Server::kOrphaned) == Server::kOrphaned) return;
  peer.queue().close_shortcuts();
  peer.orphaned_until_ = now() + context_.settings.timeout;
  orphans_.push_back(peer);
  if (peer.route_ != nullptr && peer.route_->window().has_first_credit())
    query_server_if_orphaned(*peer.route_);
  context_.pending().schedule();
}

void Router::on_server_frame(TxConnection& connection, ServerFrame frame) {
  connection.connection().cipher().decrypt(frame);
  connection.awaits_server_frame_ = false;
  TxPeer& peer = *connection.peer_;
  const bool no_worker = frame.worker == NetAddress{};
  if (TxPeer* target = peer.works_for_) {
    // The worker is draining. It exits once we have had our answers and hung up.
    if (!no_worker) return;
    orphan(*target);
    if (!connection.draining_hook_.is_linked()) draining_.push_back(connection);
    context_.pending().schedule();
  } else if (no_worker && peer.worker_ != nullptr && peer.worker_->route_ != nullptr) {
    // The worker's last answers, and the failures of the rest, come before anything that we send to the
    // target.
    peer.target_has_taken_over_ = true;
  } else if (no_worker) {
    set_server(peer, Server::kTarget);
  } else if (peer.server_ == Server::kUnknown) {
    peer.worker_address_ = Address::named(frame.worker);
    // Such a worker listens wherever its target does.
    if (frame.worker.is_wildcard()) peer.worker_address_.target.ip = peer.identity().address().target.ip;
    peer.worker_address_.secret = frame.secret;
    set_server(peer, Server::kWorker);
  }
}

void Router::on_no_route(TxPeer& peer, Fault fault) {
  const bool agreed = std::exchange(peer.disconnected_, false) && !peer.queue().doubt();
  if (!agreed) operations_.fail_waiting(peer, fault);
  if (context_.is_closing()) return;
  if (TxPeer* target = peer.works_for_) return on_worker_gone(*target, peer, fault);
  const bool worker_is_answering = agreed && peer.queue().has_requests_in_flight();
  if (peer.identity().address().is_named() && peer.route_ == nullptr && !worker_is_answering) {
    // The next process on that service may have another worker. What this one has must end before that
    // begins.
    if (peer.worker_ != nullptr) peer.worker_->connections_.close_all(ECONNRESET);
    set_server(peer, Server::kUnknown);
  }
  if (agreed) dial_again(peer);
}

void Router::dial_again(TxPeer& peer) {
  if (!peer.queue().awaits_route()) return;
  if (const Fault fault = reach_target(peer)) operations_.fail_waiting(peer, fault);
}

void Router::release_worker(TxPeer& peer, bool at_once) noexcept {
  if (peer.worker_ == nullptr) return;
  TxConnection* route = peer.worker_->route_;
  if (!at_once && (route == nullptr || route->connection().traits().stays_open)) return;
  if (at_once || !route->has_awaited()) return peer.worker_->connections_.disconnect();
  if (!route->draining_hook_.is_linked()) draining_.push_back(*route);
  context_.pending().schedule();
}

void Router::on_worker_gone(TxPeer& peer, TxPeer& worker, Fault fault) {
  const PeerRef keep(&peer.identity());
  const bool was_open = std::exchange(worker.was_reached_, false);
  // What waited behind a lost request fails with it, so that no stream has a gap. A drain loses none.
  if ((was_open || is_our_shortage(fault)) && peer.server_ == Server::kWorker)
    operations_.fail_waiting(peer, fault, true);
  if (peer.target_has_taken_over_) return set_server(peer, Server::kTarget);
  if (!was_open && !is_our_shortage(fault)) orphan(peer);
  dial_again(peer);
}

unsigned Router::pump() {
  unsigned work = 0;
  for (auto next = draining_.begin(); next != draining_.end();) {
    TxConnection& connection = *next++;
    TxPeer* target = connection.peer_->works_for_;
    const bool removed = target != nullptr && target->server_ == Server::kWorker;
    const bool inserted_again = removed && context_.peers().index_of(target->identity()) != FI_ADDR_NOTAVAIL;
    if (connection.has_awaited() && !inserted_again) continue;
    connection.draining_hook_.unlink();
    if (!removed) {
      connection.connection().close(ECONNRESET);
    } else if (!inserted_again) {
      connection.peer_->connections_.disconnect();
    }
    ++work;
  }
  for (const Instant time = coarse_now(); deadline() <= time; ++work) {
    TxPeer& peer = orphans_.front();
    const PeerRef keep(&peer.identity());
    peer.orphan_hook_.unlink();
    peer.server_ = Server::kWorker;
    if (peer.connections_.is_dialling()) {
      orphan(peer);  // The target is merely slow to answer.
    } else if (peer.route_ != nullptr) {
      log_warn("no link reaches the worker at %s, which its target still has",
               shown_address(peer.worker_address_).to_string().c_str());
      operations_.fail_waiting(peer, {Reason::kWorkerUnreachable}, true);
    }
  }
  return work;
}

}  // namespace rdmo
