// SPDX-License-Identifier: BSD-2-Clause
#include "proto/engine.hpp"

#include <thread>

#include "os/log.hpp"
#include "proto/dispatch.hpp"

namespace rdmo {
namespace {

// What a call spends on the last frames of a peer that has gone, before it returns -FI_EAGAIN.
constexpr unsigned kRoundsForDeadRoute = 64;
// For PendingWork::request_polling.
constexpr Instant kPollPeriod = std::chrono::milliseconds(10);
// A reply that we give up on fails its operation at the peer, so nothing is lost in silence.
constexpr Instant kLongestReplyLinger = std::chrono::seconds(5);

// Would closing now lose a send or an inject that is complete?
bool owes_sends(const Connection& connection) noexcept {
  return connection.is_shutting_down() && connection.channel().unsent() &&
         connection.channel().delivery() == Delivery::kUnderWay;
}

bool is_dead(const TxConnection* route) noexcept {
  return route != nullptr && route->connection().channel().peer_has_left();
}

bool has_dead_route(const TxPeer& peer) noexcept {
  return is_dead(peer.message_route()) || (peer.uses_worker() && is_dead(peer.request_route()));
}

void update_route(PeerRecord& peer) noexcept {
  Connection* route = peer.connect.route();
  Router::set_route(peer.transmit, route != nullptr ? &ConnectionRecord::of(*route).transmit : nullptr);
  if (route == nullptr || !route->has_channel()) return;
  ConnectionRecord::of(*route).transmit.window().show_in(peer.status().credit());
  peer.status().on_open(route->link_kind(), route->is_shm() ? route->shm().peer_pid() : 0);
}

}  // namespace

Engine::Engine(const EndpointOptions& options, const LinkOpener& opener, Address& self, Offload* offload)
    : self_(self), roles_(options, *this, *this, self_, offload) {
  context().links().open(opener, self_);
  self = self_;
  context().status().show(self_, offload != nullptr);
  if (self_.is_named()) handover().set_named();
  context().book.watch(*this);
  try {
    context().regions.watch(*this);
  } catch (...) {
    context().book.forget(*this);
    throw;
  }
}

Engine::~Engine() {
  context().regions.forget(*this);
  context().book.forget(*this);
  (void)close(context().settings.timeout);
}

void Engine::delegate(const ServerFrame& worker) {
  context().status().on_worker(
      shown_address({.target = worker.worker, .worker = {}, .secret = worker.secret}));
  handover().delegate(worker);
  send_owed();
}

void Engine::vacate() noexcept {
  context().status().on_no_worker();
  handover().vacate();
}

void Engine::stand_in() {
  roles_.serve.stand_in();
  send_owed();
  wake_sleepers();
}

void Engine::recall() {
  handover().recall();
  send_owed();
}

[[gnu::flatten]] bool Engine::request_small(fi_addr_t to, const SmallPost& post, Stat stat) noexcept {
  PeerRecord* peer = unchanged_peer(to);
  try {
    if (peer == nullptr || !rdmo::request_small(context(), roles_.transmit.operations(), peer->transmit,
                                                !peer->connect.is_named(), post))
      return false;
  } catch (const std::bad_alloc&) {
    return false;  // The link had no memory for the frame, so nothing has changed.
  }
  context().stats().add(stat);
  after_post(peer->transmit);
  return true;
}

void Engine::cancel(const void* op_context) {
  // Operations may have stood behind a cancelled transmit.
  if (!roles_.receive.receives().cancel(op_context) && roles_.transmit.operations().cancel(op_context))
    wake_sleepers();
}

// ---- Progress

unsigned Engine::progress() {
  const PendingWork::Round round(context().pending());
  const bool woken = !sleepers_.empty();
  unsigned work = woken ? on_woken() : 0;
  work += context().links().progress();
  // The first busy round leaves out the clock, which so stays off the path from a lone message to its
  // completion.
  const bool first_busy = !std::exchange(was_busy_, work != 0) && work != 0;
  if (!woken && !first_busy) work += poll_events(false);
  // The clock has taken half of an idle round, so a second look halves the time that a frame waits to be
  // seen.
  if (work == 0) work = context().links().progress_local();
  if (context().pending().is_scheduled()) work += pump();
  context().links().flush();
  if (woken && work != 0) wake_sleepers();
  return work;
}

unsigned Engine::progress_shared(SharedRound& shared) {
  const PendingWork::Round round(context().pending());
  LinkSet& links = context().links();
  unsigned work = links.progress_watched(shared.coarse_time, shared.readable);
  if (context().pending().is_scheduled()) work += pump();
  links.flush();
  if (!sleepers_.empty()) work != 0 ? wake_sleepers() : context().status().set_asleep(false);
  shared.has_sockets =
      shared.has_sockets || links.has_sockets() || roles_.connect.expects_handshake(shared.coarse_time);
  return work;
}

// Sockets and timers.
RDMO_INLINE unsigned Engine::poll_events(bool woken) {
  const Instant time = coarse_now();
  return context().links().poll_events(time, woken, roles_.connect.expects_handshake(time));
}

unsigned Engine::on_woken() {
  context().status().set_asleep(false);
  return poll_events(true);
}

RDMO_INLINE unsigned Engine::pump() {
  const unsigned work = context().pending().has_role_work() ? pump_roles() : 0;
  return work + Outbox::pump_all(context().pending());
}

[[gnu::noinline]] unsigned Engine::pump_roles() {
  unsigned work = 0;
  if (roles_.disconnector.busy()) work += roles_.disconnector.pump();
  if (roles_.connect.busy()) work += roles_.connect.pump();
  if (roles_.fetcher.busy()) work += roles_.fetcher.pump();
  if (roles_.serve.busy()) work += roles_.serve.pump();
  if (roles_.receive.busy()) work += roles_.receive.pump();
  if (roles_.transmit.busy()) work += roles_.transmit.pump();
  if (roles_.upper != nullptr) work += roles_.upper->pump();
  // A connection that a role has just closed must not take the next call's operation.
  if (roles_.connect.busy()) work += roles_.connect.pump();
  if (!departed_.empty())
    drop_departed([](const ConnectionRecord& record) { return Target::is_finished(record.serve); });
  const bool busy = roles_.connect.busy() || roles_.fetcher.busy() || roles_.serve.busy() ||
                    roles_.receive.busy() || roles_.transmit.busy() || roles_.disconnector.busy() ||
                    !departed_.empty() || (roles_.upper != nullptr && roles_.upper->busy());
  if (!busy) context().pending().on_roles_idle();
  return work;
}

void Engine::send_owed() {
  Outbox::pump_all(context().pending());
  if (context().pending().is_scheduled() || context().links().has_remote()) wake_sleepers();
}

bool Engine::arm(Waiter& waiter) {
  if (std::ranges::find(sleepers_, &waiter) == sleepers_.end()) sleepers_.push_back(&waiter);
  context().links().arm(
      std::min({roles_.serve.deadline(), roles_.connect.deadline(), roles_.transmit.router().deadline(),
                roles_.disconnector.deadline(), trimmer_.deadline()}));
  const bool idle = progress_after_arming(waiter) == 0;
  if (context().pending().take_polling_request()) context().links().ring_by(now() + kPollPeriod);
  if (idle) {
    if (const Instant again = sampler_.sample(); again != kNever) context().links().ring_by(again);
    context().status().set_asleep(true);
  }
  return idle;
}

void Engine::wake_sleepers() noexcept {
  for (const Waiter* waiter : sleepers_) waiter->ring();
  sleepers_.clear();
  context().status().set_asleep(false);
}

// ---- Connections

// A worker that drains hangs up on callers, who then ask the target.
void Engine::on_accepted(std::unique_ptr<Channel> channel) {
  if (!context().takes_messages && handover().state() == Handover::State::kRecalling) return;
  roles_.connect.on_accepted(std::move(channel));
}

Connection& Engine::create(Connection::ClosedList& closed, std::unique_ptr<Channel> channel) {
  auto& record = *new Dispatcher(roles_, closed, std::move(channel));
  connections_.push_back(record);
  return record;
}

void Engine::on_open(Connection& connection) {
  ConnectionRecord& record = ConnectionRecord::of(connection);
  PeerRecord& peer = PeerRecord::of(connection.peer());
  // A peer that comes back has been told that its injects failed, and they must not land behind later ones.
  drop_departed(
      [&](const ConnectionRecord& old) { return old.connect.incarnation() == record.connect.incarnation(); });
  peer.transmit.queue().restarts().on_handshake(record.connect.incarnation());
  update_route(peer);
  roles_.transmit.router().on_open(peer.transmit, record.transmit);
  // The peer takes our first Credit for the end of what we send unasked, so the Server frame goes before it.
  roles_.serve.on_open(record.serve);
  roles_.receive.on_open(record.receive);
}

void Engine::on_lost(Connection& connection, Fault fault, bool all_read) {
  ConnectionRecord& record = ConnectionRecord::of(connection);
  PeerRecord& peer = PeerRecord::of(connection.peer());
  roles_.disconnector.on_lost(record);
  roles_.transmit.operations().on_lost(peer.transmit, record.transmit, fault, all_read);
  update_route(peer);
  record.transmit.mappings().clear();
  record.outlives_peer = roles_.serve.on_lost(record.serve, fault);
  roles_.receive.on_lost(record.receive, fault);
  roles_.fetcher.sharing().on_lost(connection);
}

void Engine::on_ended(std::unique_ptr<Connection> connection) noexcept {
  if (!ConnectionRecord::of(*connection).outlives_peer) return;
  ConnectionRecord& record = ConnectionRecord::of(*connection.release());
  record.hook.unlink();
  departed_.push_back(record);
}

void Engine::drop_departed(auto select) noexcept {
  departed_.remove_and_dispose_if(select, [](ConnectionRecord* record) {
    const std::unique_ptr<ConnectionRecord> owned(record);
    Target::abandon_requests(record->serve, {Reason::kConnectionLost});
  });
}

bool Engine::awaits_route(Peer& peer) const noexcept {
  PeerRecord& record = PeerRecord::of(peer);
  // Receives that name a lost peer wait to learn whether it is back.
  return record.transmit.queue().awaits_route() ||
         (roles_.context.takes_messages && record.connect.is_lost());
}

void Engine::on_no_route(Peer& peer, Fault fault) {
  PeerRecord& record = PeerRecord::of(peer);
  roles_.transmit.router().on_no_route(record.transmit, fault);
  if (roles_.upper != nullptr) roles_.upper->on_lost(peer, fault);
  if (record.connect.is_lost())
    roles_.receive.receives().fail_directed(
        peer, fault.fi_errno() == FI_ECONNREFUSED ? Fault{Reason::kConnectionLost} : fault);
}

bool Engine::end_dead_routes(PeerRecord& peer) {
  for (unsigned round = 0; has_dead_route(peer.transmit); ++round) {
    if (round == kRoundsForDeadRoute) return false;
    context().links().dispatch();
    progress();
    wake_sleepers();
  }
  peer.connect.on_checked();
  return true;
}

// The executor may have recalled us while we made no progress, and have stopped waiting for our answer.
void Engine::catch_up(const TxPeer& peer) {
  const TxConnection* route = peer.request_route();
  if (route == nullptr || !route->may_be_recalled(context().links())) return;
  context().links().dispatch();
  for (unsigned round = 0; round != kRoundsForDeadRoute && progress() != 0; ++round) wake_sleepers();
}

void Engine::look_for(Peer& peer) {
  if (roles_.connect.reach(PeerRecord::of(peer).connect)) on_no_route(peer, {Reason::kConnectionLost});
  wake_sleepers();
}

void Engine::end_connections(int error) {
  for (Connection& connection : connections_) connection.close(error);
  roles_.connect.pump();
  drop_departed([](const ConnectionRecord& /*record*/) { return true; });
}

void Engine::on_removed(fi_addr_t index, const Address& address) noexcept {
  const PeerRef peer = context().peers().on_removed(index, address);
  if (!peer || context().is_closing()) return;
  if (roles_.upper != nullptr) roles_.upper->on_lost(*peer, {Reason::kRemoved});
  roles_.disconnector.on_removed(PeerRecord::of(*peer));
  try {
    roles_.connect.pump();
  } catch (const std::exception& error) {
    log_warn("removing a peer: %s", error.what());
  }
  wake_sleepers();
}

// ---- Regions

void Engine::on_closing(const Region& region) noexcept {
  if (region.users != 0) {
    try {
      roles_.serve.on_closing(region);
      send_owed();
    } catch (const std::exception& error) {
      // Without memory for the answers, only ending the connections stops their transfers.
      log_warn("closing a region: %s", error.what());
      end_connections(ENOMEM);
    }
  }
  if (roles_.fetcher.sharing().revoke(region)) wake_sleepers();
  on_changed(region);
}

void Engine::on_added_device(const device::Memory& memory) noexcept { context().stager().prepare(memory); }

void Engine::on_changed(const Region& region) noexcept {
  if (roles_.serve.revoke(region)) wake_sleepers();
}

// ---- Closing

void Engine::sleep_for(Instant time) { std::this_thread::sleep_for(time); }

bool Engine::close(Instant limit, const Pause& pause) noexcept {
  if (context().is_closing()) return true;
  const auto doubt_of = [](Peer& peer) { return PeerRecord::of(peer).transmit.queue().doubt().reason; };
  bool delivered = !context().peers().any_of([&](Peer& peer) { return doubt_of(peer) == Reason::kTimedOut; });
  context().begin_closing();
  try {
    delivered = linger(limit, pause) && delivered;
    if (delivered && context().peers().any_of([&](Peer& peer) { return doubt_of(peer) != Reason::kNone; }))
      log_warn("an endpoint is closing, and a peer that has gone may not have had its last completed sends");
    end_connections(ECONNRESET);
    if (context().settings.stats) context().stats().print();
  } catch (const std::exception& error) {
    log_warn("closing an endpoint: %s", error.what());
  }
  if (!delivered) {
    log_warn(
        "an endpoint has closed, and completed sends may be lost: a peer did not take them within "
        "FI_RDMO_TIMEOUT");
  }
  return delivered;
}

// The peers are owed our answers to what we have applied, and the sends that we have called complete. False
// if some of those sends are still on their way in the end.
bool Engine::linger(Instant limit, const Pause& pause) {
  for (Connection& connection : connections_)
    connection.is_open() ? connection.shut_down() : connection.close(ECONNRESET);
  roles_.connect.pump();
  for (ConnectionRecord& record : connections_) record.say_bye();
  const Instant began = now();
  const auto waits = [&] {
    const Instant waited = now() - began;
    return waited < limit &&
           (waited < kLongestReplyLinger ? owes_peers() : std::ranges::any_of(connections_, owes_sends));
  };
  LinkSet& links = context().links();
  for (links.flush(); waits(); links.flush()) {
    const unsigned work =
        links.dispatch() + links.tick(now()) + links.progress() + Outbox::pump_all(context().pending());
    pause(std::chrono::microseconds(work == 0 ? 100 : 0));
  }
  return std::ranges::none_of(connections_, [](const Connection& connection) {
    return owes_sends(connection) ||
           (connection.error() == ETIMEDOUT && connection.channel().delivery() == Delivery::kUnderWay);
  });
}

bool Engine::owes_peers() noexcept {
  return std::ranges::any_of(connections_, [](Connection& connection) {
    return (connection.is_open() || connection.is_shutting_down()) &&
           (connection.outbox().owes_replies() || connection.channel().unsent());
  });
}

size_t Engine::unanswered_peers() noexcept {
  return static_cast<size_t>(std::ranges::count_if(connections_, [](ConnectionRecord& record) {
    return record.is_open() && (record.serve.pending_requests() != 0 || record.outbox().owes_replies());
  }));
}

}  // namespace rdmo
