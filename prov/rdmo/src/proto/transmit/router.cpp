// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transmit/router.hpp"

#include "os/log.hpp"

namespace rdmo {
namespace {

// A search's steps are a quarter of its age apart, within these bounds.
constexpr Instant kShortestSearchStep = std::chrono::milliseconds(1);
constexpr Instant kLongestSearchStep = std::chrono::milliseconds(100);
// A service that runs has answered by then, and is spared the query.
constexpr Instant kReferralDelay = std::chrono::milliseconds(20);

// A shortage of ours says nothing about the worker, so its target will not take over.
bool is_our_shortage(Fault fault) {
  return fault.reason == Reason::kNoMemory || fault.reason == Reason::kNoDescriptors;
}

}  // namespace

Fault Router::dial_worker(TxPeer& peer) {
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
  return reach_target(*peer.worker_);
}

Fault Router::reach_server(TxPeer& peer) {
  if (peer.server_ == Server::kWorker) {
    const Fault fault = dial_worker(peer);
    if (!fault || is_our_shortage(fault)) return fault;
    orphan(peer);
  }
  if (peer.server_ == Server::kUnknown || peer.server_ == Server::kOrphaned) begin_search(peer);
  return reach_target(peer);
}

void Router::approach(TxPeer& peer) {
  if (reaches_target(peer) || std::exchange(peer.was_approached_, true)) return;
  peer.is_dial_optional_ = !reach_target(peer);
}

void Router::on_open(TxPeer& peer, TxConnection& connection) noexcept {
  connection.peer_ = &peer;
  connection.serial_ = ++serials_;
  peer.was_reached_ = true;
  peer.was_approached_ = peer.is_dial_optional_ = false;
  peer.queue().on_connected();
  TxPeer* target = peer.works_for_;
  if (target == nullptr) return;
  target->queue().on_connected();
  target->was_referred_ = false;
  // A worker listens only while its target does not execute.
  if (target->server_ == Server::kOrphaned) target->server_ = Server::kWorker;
  end_search(*target);
}

void Router::set_server(TxPeer& peer, Server server) {
  peer.server_ = server;
  peer.queue().close_shortcuts();
  peer.target_stands_in_ = peer.was_referred_ = false;
  end_search(peer);
  if (peer.worker_ != nullptr) peer.worker_->connections_.cancel_dial();
  peer.forget_worker();
  if (!peer.queue().has_waiting()) return;
  if (const Fault fault = reach_server(peer)) operations_.fail_waiting(peer, fault);
}

void Router::orphan(TxPeer& peer) {
  peer.server_ = Server::kOrphaned;
  peer.queue().close_shortcuts();
  begin_search(peer);
}

// ---- What the executors say

void Router::on_server_frame(TxConnection& connection, ServerFrame frame) {
  connection.connection().cipher().decrypt(frame);
  TxPeer& peer = *connection.peer_;
  if (frame.who > Executes::kRecall || (frame.who == Executes::kWorker && frame.secret == Secret{}))
    return connection.connection().reject("a malformed Server frame");
  if (frame.who == Executes::kRecall) return on_recall(connection);
  connection.has_queried_ = false;
  connection.has_lease_ = frame.who == Executes::kStandIn;
  // A connection to ourselves has two ends, and each hears the same.
  if (peer.works_for_ != nullptr || (peer.route_ != &connection && peer.server_ != Server::kUnknown)) return;
  if (frame.who == Executes::kWorker) peer.queue().restarts().on_worker(frame.secret, true);
  if (frame.who == Executes::kWorker) return on_worker_named(peer, frame);
  if (frame.who == Executes::kStandIn) return on_stand_in(peer);
  if (peer.server_ == Server::kUnknown && frame.who == Executes::kNobody) return orphan(peer);
  if (frame.who != Executes::kTarget) return;
  // A worker that we were referred to has served an earlier process.
  if (peer.worker_ != nullptr) peer.worker_->connections_.close_all(ECONNRESET);
  set_server(peer, Server::kTarget);
}

void Router::on_stand_in(TxPeer& peer) {
  // The worker's last answers, and the failures of the rest, come before anything that we send to the target.
  if (peer.worker_ != nullptr && peer.worker_->route_ != nullptr) {
    peer.target_stands_in_ = true;
  } else {
    set_server(peer, Server::kStandIn);
  }
}

void Router::on_recall(TxConnection& connection) {
  TxPeer& peer = *connection.peer_;
  connection.mappings().on_recall();
  if (TxPeer* target = peer.works_for_) {
    // The worker goes on once we have had our answers and hung up.
    orphan(*target);
    if (!connection.draining_hook_.is_linked()) draining_.push_back(connection);
    return;
  }
  if (peer.route_ == &connection) peer.target_stands_in_ = false;
  if (peer.route_ == &connection && peer.server_ == Server::kStandIn) return orphan(peer);
  if (connection.has_lease_) query_server(connection);
}

// False if that is the address that we have.
bool Router::name_worker(TxPeer& peer, const ServerFrame& frame) noexcept {
  Address address = Address::named(frame.worker);
  // Such a worker listens wherever its target does.
  if (frame.worker.is_wildcard()) address.target.ip = peer.identity().address().target.ip;
  address.secret = frame.secret;
  if (address == peer.worker_address_) return false;
  if (peer.worker_ != nullptr) peer.worker_->connections_.cancel_dial();
  peer.forget_worker();
  peer.worker_address_ = address;
  return true;
}

void Router::on_worker_named(TxPeer& peer, const ServerFrame& frame) {
  if (peer.worker_ != nullptr && peer.worker_->route_ != nullptr) return;
  if (peer.server_ == Server::kTarget && peer.queue().has_requests_in_flight()) return;
  if (!name_worker(peer, frame) && peer.server_ == Server::kWorker) return;
  if (peer.server_ == Server::kStandIn) return orphan(peer);
  if (peer.server_ != Server::kOrphaned) {
    peer.server_ = Server::kWorker;
    peer.queue().close_shortcuts();
    end_search(peer);
    if (const Fault fault = peer.queue().has_waiting() ? reach_server(peer) : Fault{})
      operations_.fail_waiting(peer, fault);
    return;
  }
  // A target is silent between workers. That time does not count against the next one.
  const Instant time = now();
  peer.vouched_for_ += std::min(time - std::exchange(peer.vouched_at_, time), 4 * kLongestSearchStep);
  if (peer.vouched_for_ < context_.settings.timeout) return;
  log_warn("no link reaches the worker at %s, which its target still has",
           shown_address(peer.worker_address_).to_string().c_str());
  operations_.fail_waiting(peer, {Reason::kWorkerUnreachable}, true);
  set_server(peer, Server::kWorker);
}

// ---- The search for an executor

// No request of ours is in flight on the connection, and none follows before the answer.
void Router::query_server(TxConnection& connection) {
  connection.has_queried_ = true;
  connection.has_lease_ = false;
  // The target forgets which of our strict logs it has stopped.
  connection.serial_ = ++serials_;
  operations_.release_small_requests(connection);
  try {
    connection.outbox().send(QueryFrame{FrameType::kServerQuery});
  } catch (const std::bad_alloc&) {
    connection.outbox().give_up();
  }
}

void Router::begin_search(TxPeer& peer) noexcept {
  if (peer.search_hook_.is_linked()) return;
  peer.search_began_ = peer.vouched_at_ = now();
  peer.vouched_for_ = {};
  peer.search_again_at_ =
      peer.search_began_ + (peer.server_ == Server::kUnknown ? kReferralDelay : Instant());
  next_search_ = std::min(next_search_, peer.search_again_at_);
  searches_.push_back(peer);
  context_.pending().schedule();
}

void Router::end_search(TxPeer& peer) noexcept {
  peer.search_hook_.unlink();
  referrals_.cancel(peer.identity());
}

// One step. It asks the target and dials the worker both, since either may be stopped or gone.
void Router::search(TxPeer& peer) {
  if (peer.queue().has_requests_in_flight() || (peer.worker_ != nullptr && peer.worker_->route_ != nullptr))
    return;
  const bool needed = peer.queue().awaits_route();
  TxConnection* route = peer.route_;
  const bool is_silent = route == nullptr || route->has_queried_ || peer.server_ == Server::kUnknown;
  // Its first Credit ends what a peer sends unasked.
  if (!is_silent && route->window().has_first_credit() && (needed || route->has_lease_)) query_server(*route);
  if (!needed) return end_search(peer);
  if (peer.server_ == Server::kOrphaned && peer.worker_address_.secret != Secret{}) (void)dial_worker(peer);
  if (is_silent && peer.identity().address().is_named() && now() - peer.search_began_ >= kReferralDelay)
    referrals_.ask(peer.identity());
}

unsigned Router::pump_searches() {
  unsigned work = 0;
  for (; const std::optional<Referrals::Answer> answer = referrals_.take_answer(); ++work) {
    TxPeer& peer = part_of_(*answer->service);
    if (peer.worker_ != nullptr && peer.worker_->route_ != nullptr) continue;
    peer.queue().restarts().on_worker(answer->referral.secret, false);
    name_worker(peer, answer->referral);
    peer.server_ = Server::kOrphaned;
    peer.was_referred_ = true;
    next_search_ = peer.search_again_at_ = {};
  }
  const Instant time = now();
  if (time < next_search_) return work;
  next_search_ = kNever;
  for (auto next = searches_.begin(); next != searches_.end();) {
    TxPeer& peer = *next++;
    const PeerRef keep(&peer.identity());
    if (peer.search_again_at_ <= time) {
      peer.search_again_at_ =
          time + std::clamp((time - peer.search_began_) / 4, kShortestSearchStep, kLongestSearchStep);
      search(peer);
      ++work;
    }
    next_search_ = std::min(next_search_, peer.search_again_at_);
  }
  return work;
}

// ---- The end of connections

void Router::on_no_route(TxPeer& peer, Fault fault) {
  if (std::exchange(peer.is_dial_optional_, false) && !context_.is_closing()) return;
  const bool agreed = std::exchange(peer.disconnected_, false) && !peer.queue().doubt();
  if (!agreed) operations_.fail_waiting(peer, fault);
  if (context_.is_closing()) return end_search(peer);
  peer.target_stands_in_ = false;
  if (TxPeer* target = peer.works_for_) return on_worker_gone(*target, peer, fault);
  const bool worker_is_answering = agreed && peer.queue().has_requests_in_flight();
  if (peer.identity().address().is_named() && peer.route_ == nullptr && !worker_is_answering) {
    // The next process on that service may have another worker. What this one has must end before that
    // begins.
    if (peer.worker_ != nullptr) peer.worker_->connections_.close_all(ECONNRESET);
    peer.worker_address_ = {};
    set_server(peer, Server::kUnknown);
  } else if (peer.server_ == Server::kStandIn) {
    orphan(peer);  // The lease was that connection's.
  }
  if (agreed) dial_again(peer);
}

void Router::dial_again(TxPeer& peer) {
  if (!peer.queue().awaits_route()) return;
  if (const Fault fault = reach_target(peer)) operations_.fail_waiting(peer, fault);
}

void Router::release_worker(TxPeer& peer, bool at_once) noexcept {
  if (std::exchange(peer.is_dial_optional_, false)) peer.connections_.cancel_dial();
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
  if (peer.target_stands_in_) return set_server(peer, Server::kStandIn);
  // The service's worker has refused our auth key, as the service would.
  if (std::exchange(peer.was_referred_, false) && worker.connections_.was_refused())
    operations_.fail_waiting(peer, fault, true);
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
  return work + (searches_.empty() ? 0 : pump_searches());
}

}  // namespace rdmo
