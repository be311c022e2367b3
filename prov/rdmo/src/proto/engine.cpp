#include "proto/engine.hpp"

#include <thread>

#include "os/log.hpp"

namespace rdmo {
namespace {

constexpr unsigned kBusyRoundsPerLook = 32;
// For Agenda::polls.
constexpr Instant kPollPeriod = std::chrono::milliseconds(10);
// For replies. Their operations fail at the peer, so nothing is lost in silence.
constexpr Instant kLongestReplyLinger = std::chrono::seconds(5);

// Would closing now lose a send or an inject that is complete?
bool owes_sends(const Connection& connection) noexcept {
  return connection.state == Connection::State::kOpen && connection.channel().unsent() &&
         connection.channel().delivery() == Delivery::kUnderWay;
}

class Round {
 public:
  explicit Round(Agenda& agenda) : agenda_(agenda) { agenda_.in_progress = true; }
  ~Round() { agenda_.in_progress = false; }

 private:
  Agenda& agenda_;
};

}  // namespace

Engine::Engine(const PortOptions& options, const LinkOpener& opener, Address& self)
    : port_(options, *this), self_(self) {
  port_.links.open(opener, self_);
  self = self_;
  if (self_.is_named()) delegation_.tell({});
  port_.regions.watch(*this);
}

bool Engine::close() noexcept {
  if (port_.closing) return true;
  port_.regions.forget(*this);
  bool delivered =
      !port_.peers.any_of([](const Peer& peer) { return peer.doubt.reason == Reason::kTimedOut; });
  port_.closing = true;
  try {
    delivered = linger() && delivered;
    for (Connection& connection : connections_.all()) port_.close(connection, ECONNRESET);
    connections_.settle();
    if (port_.settings.stats) port_.stats.print();
  } catch (const std::exception& error) {
    log_warn("closing an endpoint: %s", error.what());
  }
  if (!delivered)
    log_warn(
        "an endpoint has closed, and completed sends may be lost: a peer did not take them within "
        "FI_RDMO_TIMEOUT");
  return delivered;
}

// The peers are owed our answers to what we have applied, and the sends that we have called complete.
bool Engine::linger() {
  for (Connection& connection : connections_.all()) {
    if (connection.state != Connection::State::kOpen) port_.close(connection, ECONNRESET);
  }
  connections_.settle();
  for (Connection& connection : connections_.all())
    connection.outbox.send_last({.type = FrameType::kBye, .position = connection.allowance.position()});
  // A worker has others to serve, and has waited before it closes an engine.
  const Instant limit = port_.offload != nullptr ? Instant() : port_.settings.timeout;
  const Instant began = now();
  const auto waits = [&] {
    const Instant waited = now() - began;
    return waited < limit &&
           (waited < kLongestReplyLinger ? owes_peers()
                                         : std::ranges::any_of(connections_.all(), owes_sends));
  };
  for (port_.links.flush(); waits(); port_.links.flush()) {
    const unsigned work = port_.links.dispatch() + port_.links.tick(now()) + port_.links.progress() +
                          Outbox::pump_all(port_.agenda);
    if (work == 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return std::ranges::none_of(connections_.all(), [](const Connection& connection) {
    return owes_sends(connection) ||
           (connection.error == ETIMEDOUT && connection.channel().delivery() == Delivery::kUnderWay);
  });
}

bool Engine::owes_peers() noexcept {
  return std::ranges::any_of(connections_.all(), [](const Connection& connection) {
    return connection.state == Connection::State::kOpen &&
           (connection.outbox.owes_replies() || connection.channel().unsent());
  });
}

size_t Engine::unanswered_peers() noexcept {
  return static_cast<size_t>(std::ranges::count_if(connections_.all(), [](const Connection& connection) {
    return connection.state == Connection::State::kOpen &&
           (connection.pending_requests != 0 || connection.outbox.owes_replies());
  }));
}

void Engine::delegate(const RouteFrame& route, const Address& name) {
  self_ = name;
  port_.refusal = Reason::kServedByWorker;
  delegation_.tell(route);
}

void Engine::take_over() {
  port_.refusal = Reason::kNone;
  delegation_.tell({});
  wake_sleepers();
}

void Engine::stop_serving() {
  port_.refusal = Reason::kConnectionLost;
  target_.updates().fail_all({port_.refusal});
}

unsigned Engine::progress() {
  const Round round(port_.agenda);
  const bool woken = !sleepers_.empty();
  unsigned work = woken ? look_around(true) : 0;
  work += port_.links.progress();
  // The clock is kept off the path from a message to its completion.
  if (!woken && (work == 0 || ++busy_rounds_ % kBusyRoundsPerLook == 0)) work += look_around(false);
  if (port_.agenda.due) work += do_chores();
  port_.links.flush();
  if (woken && work != 0) wake_sleepers();
  return work;
}

// Sockets and timers.
RDMO_INLINE unsigned Engine::look_around(bool woken) {
  const Instant time = coarse_now();
  return port_.links.look_around(time, woken, connections_.shaking_hands(time));
}

unsigned Engine::do_chores() {
  UpdateServer& updates = target_.updates();
  unsigned work = 0;
  if (connections_.unsettled()) work += connections_.settle();
  if (has_overdue()) work += operations_.report_overdue() + inbox_.receives().report_overdue();
  if (delegation_.busy()) work += delegation_.pump();
  if (intakes_.busy()) work += intakes_.pump();
  if (updates.busy()) work += updates.pump();
  if (confirmations_.busy()) work += confirmations_.pump();
  if (operations_.has_exposed()) work += operations_.release_exposed();
  if (!port_.waiting.empty()) work += initiator_.pump();
  work += Outbox::pump_all(port_.agenda);
  port_.agenda.due = connections_.unsettled() || delegation_.busy() || intakes_.busy() || updates.busy() ||
                     !port_.waiting.empty() || !port_.agenda.outboxes.empty() || has_overdue() ||
                     confirmations_.busy() || operations_.has_exposed();
  // No event says that there is memory again.
  if (has_overdue()) port_.agenda.polls = true;
  return work;
}

void Engine::send_owed() {
  Outbox::pump_all(port_.agenda);
  if (port_.agenda.due || port_.links.has_remote()) wake_sleepers();
}

bool Engine::arm(Waiter& waiter) {
  if (std::ranges::find(sleepers_, &waiter) == sleepers_.end()) sleepers_.push_back(&waiter);
  port_.links.arm(std::min({target_.updates().next_look(), connections_.deadline(), delegation_.deadline()}));
  const bool idle = progress() == 0;
  if (std::exchange(port_.agenda.polls, false)) port_.links.ring_by(now() + kPollPeriod);
  return idle;
}

void Engine::wake_sleepers() noexcept {
  for (const Waiter* waiter : sleepers_) waiter->ring();
  sleepers_.clear();
}

void Engine::look_for(Peer& peer) {
  if (connections_.reach(peer)) on_no_route(peer, {Reason::kConnectionLost});
  wake_sleepers();
}

void Engine::on_open(Connection& connection) {
  connection.serial = ++opened_;
  delegation_.on_open(connection);
  credits_.open(connection);
}

void Engine::on_lost(Connection& connection, Fault fault, bool arrived) {
  operations_.on_lost(connection, fault, arrived);
  inbox_.on_lost(connection, fault);
  credits_.close(connection);
  mapped_.on_lost(connection);
}

void Engine::on_no_route(Peer& peer, Fault fault) {
  initiator_.fail_waiting(peer, fault);
  if (!port_.closing) delegation_.on_no_route(peer, fault);
  if (peer.lost)
    inbox_.receives().fail_directed(
        peer, fault.reason == Reason::kUnreachable ? Fault{Reason::kConnectionLost} : fault);
}

void Engine::on_closing(const Region& region) noexcept {
  if (region.users != 0) {
    try {
      target_.on_closing(region);
      target_.updates().pump();
      send_owed();
    } catch (const std::exception& error) {
      // Without memory for the answers, only ending the connections stops their transfers.
      log_warn("closing a region: %s", error.what());
      for (Connection& connection : connections_.all()) port_.close(connection, ENOMEM);
      connections_.settle();
    }
  }
  on_changed(region);
}

void Engine::on_changed(const Region& region) noexcept {
  if (!port_.pins.forget(region) && !region.allocated) return;
  for (Connection& connection : connections_.all()) {
    try {
      Direct::revoke(connection, region);
      Mapped::revoke(connection, region);
    } catch (const std::bad_alloc&) {
      port_.close(connection, ENOMEM);
    }
  }
  wake_sleepers();
}

}  // namespace rdmo
