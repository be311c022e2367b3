#include "proto/connection_map.hpp"

#include "os/error.hpp"
#include "os/log.hpp"

namespace rdmo {
namespace {

using State = Connection::State;

// Past this the oldest is dropped.
constexpr size_t kMaxStrangers = 4096;
// That peers who have gone may leave waiting.
constexpr size_t kMaxDepartedRequests = 65536;
constexpr Instant kEagerPeriod = std::chrono::milliseconds(100);
// For a dead incarnation's connection to deliver its last frames and end by itself.
constexpr Instant kRestartGrace = std::chrono::milliseconds(200);

Connection* first_in_state(const Peer& peer, State state) {
  const auto found = std::ranges::find(peer.connections, state, &Connection::state);
  return found != peer.connections.end() ? *found : nullptr;
}

void abandon_tasks(Connection& connection, Fault fault) {
  while (!connection.tasks.empty()) connection.tasks.front().abandon(fault);
}

}  // namespace

ConnectionMap::ConnectionMap(Port& port, Engine& engine, ConnectionEvents& events, const Address& self)
    : port_(port), engine_(engine), events_(events), self_(self), incarnation_(port.incarnation) {}

Connection& ConnectionMap::adopt(std::unique_ptr<Channel> channel, State state, StateList& list) {
  auto& connection = *new Connection(engine_, port_.agenda, std::move(channel));
  connection.channel().set_receiver(connection);
  connection.state = state;
  list.push_back(connection);
  all_.push_back(connection);
  port_.links.count_channel(connection.channel().link(), 1);
  eager_until_ = coarse_now() + kEagerPeriod;
  return connection;
}

Fault ConnectionMap::dial(Peer& peer, size_t first_link, int error) {
  // A worker knows its initiators by their aliases alone.
  if (port_.offload != nullptr) return {Reason::kUnreachable};
  const LinkList& links = port_.links.links();
  for (size_t i = first_link; i < links.size(); ++i) {
    if (!peer.address.offers(links[i]->kind())) continue;
    Connection* adopted = nullptr;
    try {
      peer.connections.reserve(peer.connections.size() + 1);
      if (auto channel = links[i]->dial(peer.address))
        adopted = &adopt(std::move(channel), State::kDialled, dialled_);
    } catch (const std::bad_alloc&) {
      error = ENOMEM;
    } catch (const Error& lack) {
      log_warn("cannot dial by %s: %s", name_of(links[i]->kind()), lack.what());
      error = lack.fi_errno();
    }
    if (adopted == nullptr) continue;
    Connection& connection = *adopted;
    connection.next_link = i + 1;
    connection.peer = PeerRef(&peer);
    peer.dial = &connection;
    peer.connections.push_back(&connection);
    say_hello(connection);
    return {};
  }
  try {
    log_info("no link reaches the endpoint at %s", peer.address.target.to_string().c_str());
  } catch (const std::bad_alloc&) {
    error = ENOMEM;
  }
  const Fault fault = Fault::of_connection(error);
  return fault.reason == Reason::kConnectionLost ? Fault{Reason::kUnreachable} : fault;
}

void ConnectionMap::say_hello(Connection& connection) {
  const Peer& peer = *connection.peer;
  const Secret& secret = peer.address.secret;
  const Handshake::Credentials credentials{
      .secret = secret, .auth_key = peer.is_worker ? port_.auth_key.for_worker(secret) : port_.auth_key};
  try {
    connection.handshake = std::make_unique<Handshake>(
        Role::kDialler, credentials, Identity{incarnation_, peer.is_worker ? alias_of(self_) : self_});
  } catch (const std::bad_alloc&) {
    return connection.outbox.give_up();
  }
  connection.outbox.send(connection.handshake->hello());
}

void ConnectionMap::on_accepted(std::unique_ptr<Channel> channel) {
  if (stranger_count_ >= kMaxStrangers && !strangers_.empty()) port_.close(strangers_.front(), ECONNREFUSED);
  adopt(std::move(channel), State::kStranger, strangers_);
  ++stranger_count_;
}

void ConnectionMap::on_handshake(Connection& connection, Bytes frame) {
  if (connection.state == State::kClosed) return;
  if (!connection.handshake) {
    connection.handshake = std::make_unique<Handshake>(
        Role::kAcceptor, Handshake::Credentials{.secret = self_.secret, .auth_key = port_.auth_key},
        Identity{.incarnation = incarnation_});
  }
  const Handshake::Step step = connection.handshake->on_frame(frame);
  if (!step.reply.empty()) connection.outbox.send(step.reply, {});
  if (step.refused()) return refuse(connection, describe(step.outcome));
  if (step.outcome == Handshake::Outcome::kPending || connection.state == State::kClosed) return;
  connection.incarnation = connection.handshake->theirs().incarnation;
  if (connection.state == State::kStranger) return greet(connection);
  connection.channel().admit();
  connection.peer->dial = nullptr;
  open(connection);
}

// Whoever has answered is not the peer, so to our operations nobody is there.
void ConnectionMap::refuse(Connection& connection, const char* why) noexcept {
  log_warn("a %s connection was dropped: %s", name_of(connection.link_kind), why);
  port_.close(connection, ECONNREFUSED);
}

void ConnectionMap::greet(Connection& connection) {
  const Address& sender = connection.handshake->theirs().address;
  if (!sender.valid()) return refuse(connection, "it has no valid address");
  PeerRef peer = port_.peers.with_address(sender);
  peer->connections.push_back(&connection);
  connection.peer = std::move(peer);
  --stranger_count_;
  connection.greeted_at = now();
  connection.state = State::kGreeted;
  connection.state_hook.unlink();
  greeted_.push_back(connection);
  port_.agenda.due = true;
}

// False if the answer has to wait.
bool ConnectionMap::answer(Connection& connection) {
  Peer& peer = *connection.peer;
  if (peer.route != nullptr && peer.route->incarnation != connection.incarnation) {
    if (now() >= connection.greeted_at + kRestartGrace) port_.close(*peer.route, ECONNRESET);
    return false;
  }
  // A Welcome that was deferred would be overtaken by our operations, which go straight to the link.
  if (connection.outbox.owes_replies() || connection.reserve(sizeof(ProofFrame)) == nullptr) return false;
  const bool from_ourselves = connection.incarnation == incarnation_;
  if (peer.dial != nullptr && !from_ourselves) {
    // If our dial wins, the peer drops this connection. If it fails, this one is still here.
    if (incarnation_ > connection.incarnation) return false;
    port_.close(*std::exchange(peer.dial, nullptr), ECONNRESET);
  }
  connection.channel().admit();
  connection.outbox.send(connection.handshake->welcome());
  open(connection);
  return true;
}

void ConnectionMap::open(Connection& connection) {
  Peer& peer = *connection.peer;
  connection.state = State::kOpen;
  connection.state_hook.unlink();
  connection.was_open = true;
  connection.cipher = std::exchange(connection.handshake, nullptr)->cipher();
  if (peer.route == nullptr) {
    peer.route = &connection;
    port_.stats.add(Stat::kConnections);
  }
  // A peer that comes back has been told that its injects failed, and they must not land behind later ones.
  for (auto next = departed_.begin(); next != departed_.end();) {
    Connection& departed = *next++;
    if (departed.incarnation == connection.incarnation) port_.close(departed, ECONNRESET);
  }
  peer.lost = false;
  peer.inject_waits = false;
  peer.inject_fault = {};
  events_.on_open(connection);
}

unsigned ConnectionMap::settle() {
  unsigned work = 0;
  for (auto next = departed_.begin(); next != departed_.end();) {
    Connection& departed = *next++;
    if (departed.tasks.empty()) port_.close(departed, ECONNRESET);
  }
  do {
    for (; !port_.closed.empty(); ++work) end(port_.closed.front());
    for (auto next = greeted_.begin(); next != greeted_.end();) {
      Connection& connection = *next++;
      try {
        work += answer(connection) ? 1 : 0;
      } catch (const std::bad_alloc&) {
        connection.outbox.give_up();
      }
    }
  } while (!port_.closed.empty());
  return work;
}

Instant ConnectionMap::deadline() const noexcept {
  const auto restarts = [](const Connection& connection) { return connection.peer->route != nullptr; };
  return std::ranges::any_of(greeted_, restarts) ? now() + kRestartGrace : kNever;
}

void ConnectionMap::end(Connection& connection) {
  std::unique_ptr<Connection> owned(&connection);
  const Fault fault = Fault::of_connection(connection.error);
  if (connection.outbox.channel() == nullptr) return abandon_tasks(connection, fault);
  if (connection.error == ENOMEM)
    log_warn("a %s connection was dropped: out of memory", name_of(connection.link_kind));
  Channel& channel = connection.channel();
  const bool arrived =
      !connection.window.has_unconfirmed() || (!connection.said_bye && channel.delivery() == Delivery::kRead);
  // Without a Bye, a clean end would tell the peer that we have had all its messages. None go to a worker.
  if (connection.was_open && !connection.outbox.has_sent_last() && !connection.said_bye &&
      port_.offload == nullptr)
    channel.abort();
  Link& link = channel.link();
  connection.outbox.close();
  port_.links.count_channel(link, -1);
  if (!connection.peer) {
    --stranger_count_;
    return;
  }
  if (keep_departed(connection, fault))
    (void)owned.release();  // NOLINT(bugprone-unused-return-value): all_ has it.
  Peer& peer = *connection.peer;
  std::erase(peer.connections, &connection);
  const bool was_route = peer.route == &connection;
  const bool was_dial = peer.dial == &connection;
  if (was_route) peer.route = first_in_state(peer, State::kOpen);
  if (was_dial) peer.dial = nullptr;
  if (connection.was_open) events_.on_lost(connection, fault, arrived);
  reroute(connection, was_route, was_dial);
}

bool ConnectionMap::keep_departed(Connection& connection, Fault fault) {
  bool keeps = connection.pending_injects != 0 && !port_.closing && connection.error != EPROTO;
  if (keeps) {
    size_t requests = connection.pending_requests;
    for (const Connection& departed : departed_) requests += departed.pending_requests;
    keeps = requests <= kMaxDepartedRequests;
    if (!keeps)
      log_warn("%zu injects of a peer that has gone were dropped: too many wait", connection.pending_injects);
  }
  if (!keeps) {
    abandon_tasks(connection, fault);
    return false;
  }
  for (auto next = connection.tasks.begin(); next != connection.tasks.end();) (next++)->wind_down(fault);
  connection.state = State::kDeparted;
  connection.state_hook.unlink();
  departed_.push_back(connection);
  return true;
}

void ConnectionMap::reroute(Connection& connection, bool was_route, bool was_dial) {
  Peer& peer = *connection.peer;
  Fault fault = Fault::of_connection(connection.error);
  if (was_route) {
    peer.lost = peer.route == nullptr && !connection.said_bye;
  } else {
    // A peer whose Hello is waiting gets its route from that, unless that connection ends too.
    const bool wanted = was_dial || peer.waiting != 0 || peer.inject_waits || peer.lost;
    const bool stranded = peer.route == nullptr && peer.dial == nullptr && wanted;
    if (!stranded || first_in_state(peer, State::kGreeted) != nullptr) return;
    if (!port_.closing) fault = dial(peer, connection.next_link, connection.error);
  }
  if (fault) events_.on_no_route(peer, fault);
}

}  // namespace rdmo
