// SPDX-License-Identifier: BSD-2-Clause
#include "proto/connect/connection_map.hpp"

#include "os/error.hpp"
#include "os/log.hpp"

namespace rdmo {
namespace {

// A peer hangs up on callers that are slow to prove themselves, when it has too many. One dials again this
// often.
constexpr unsigned kMaxRedials = 2;
// For this long after a dial or an accept, each round polls the sockets while a handshake is under way.
constexpr Instant kHandshakePollPeriod = std::chrono::milliseconds(100);
// The time that one of a peer's two connections gets to deliver its last frames, and to end by itself.
constexpr Instant kRestartGrace = std::chrono::milliseconds(200);

// The other end is not the peer that we want.
void refuse_handshake(Connection& connection, const char* why) noexcept {
  log_warn("a %s connection was dropped: %s", name_of(connection.link_kind()), why);
  connection.close(ECONNABORTED);
}

void warn_of_busy(const Address& peer) noexcept {
  constexpr const char* kWhy =
      "its host answers but its port does not, so its listen queue is full (net.core.somaxconn) or a "
      "firewall drops "
      "that port";
  try {
    log_warn("still dialling the peer at %s: %s", peer.target.to_string().c_str(), kWhy);
  } catch (const std::bad_alloc&) {
    log_warn("still dialling a peer: %s", kWhy);
  }
}

}  // namespace

Lifecycle& ConnectionMap::adopt(std::unique_ptr<Channel> channel, Stage stage, Lifecycle::StageList& list) {
  Connection& connection = owner_.create(closed_, std::move(channel));
  Lifecycle& lifecycle = owner_.lifecycle_of(connection);
  lifecycle.stage_ = stage;
  list.push_back(lifecycle);
  context_.links().count_channel(connection.channel().link(), 1);
  poll_until_ = coarse_now() + kHandshakePollPeriod;
  return lifecycle;
}

// ---- Dialling

// False if nobody listens by that link. Throws.
bool ConnectionMap::try_dial(PeerConnections& peer, size_t link) {
  Link& chosen = *context_.links().links()[link];
  peer.all_.reserve(peer.all_.size() + 1);
  std::unique_ptr<Channel> channel = chosen.dial(peer.peer_.address());
  if (!channel) return false;
  Lifecycle& lifecycle = adopt(std::move(channel), Stage::kDialled, dialled_);
  peer.cancel_dial();
  peer.dial_ = &lifecycle;
  lifecycle.next_link_ = link + 1;
  lifecycle.peer_ = &peer;
  lifecycle.connection_.identify(&peer.peer_);
  peer.all_.push_back(&lifecycle);
  peer.peer_.status().on_connecting(chosen.kind());
  say_hello(lifecycle, peer);
  return true;
}

// A service, or a worker's proxy, may have started since we found nobody by shm. It listens there before it
// takes its port, so a second look, once the port has answered, is final.
bool ConnectionMap::redial_by_shm(PeerConnections& peer) noexcept {
  if (!std::exchange(peer.missed_by_shm_, false)) return false;
  const LinkList& links = context_.links().links();
  const auto shm = std::ranges::find(links, LinkKind::kShm, [](const auto& link) { return link->kind(); });
  try {
    return try_dial(peer, static_cast<size_t>(shm - links.begin()));
  } catch (const std::exception&) {
    return false;  // The dial that has been answered goes on.
  }
}

Fault ConnectionMap::dial(PeerConnections& peer, size_t first_link, int error) {
  const Address& address = peer.peer_.address();
  const LinkList& links = context_.links().links();
  peer.was_refused_ = error == ECONNABORTED || (error != 0 && peer.was_refused_);
  if (first_link == 0) peer.missed_by_shm_ = false;
  for (size_t i = first_link; i < links.size(); ++i) {
    if (!address.offers(links[i]->kind())) continue;
    try {
      if (try_dial(peer, i)) return {};
      if (links[i]->kind() == LinkKind::kShm) peer.missed_by_shm_ = peer.is_named_ || peer.is_worker_;
    } catch (const std::bad_alloc&) {
      error = ENOMEM;
      peer.failed_dials_.add(links[i]->kind(), address, error);
    } catch (const Error& lack) {
      peer.failed_dials_.add(links[i]->kind(), lack);
      error = lack.fi_errno();
    }
  }
  peer.failed_dials_.on_unreached(address);
  const Fault fault = Fault::of_dial(error);
  peer.peer_.status().on_failed(fault);
  return fault;
}

// Tries the failed dial's link again where that can help, and else the next one.
Fault ConnectionMap::dial_after(const Lifecycle& failed, PeerConnections& peer) {
  const int error = failed.connection_.error();
  if (failed.abandoned_) return Fault::of_connection(error);
  const Address& address = peer.peer_.address();
  const bool is_busy = error == EBUSY;
  if (!is_busy && (error != ECONNRESET || failed.redials_ == kMaxRedials)) {
    peer.failed_dials_.add(failed.connection_.link_kind(), address, error);
    return dial(peer, failed.next_link_, error);
  }
  if (is_busy && !std::exchange(peer.warned_of_busy_, true)) warn_of_busy(address);
  const Fault fault = dial(peer, failed.next_link_ - 1, error);
  if (peer.dial_ != nullptr && peer.dial_->next_link_ == failed.next_link_)
    peer.dial_->redials_ = failed.redials_ + (is_busy ? 0 : 1);
  return fault;
}

void ConnectionMap::say_hello(Lifecycle& lifecycle, const PeerConnections& peer) {
  Outbox& outbox = lifecycle.connection_.outbox();
  const Secret& secret = peer.peer_.address().secret;
  const Handshake::Credentials credentials{
      .secret = secret,
      .auth_key = peer.is_worker_ ? context_.auth_key.for_worker(secret) : context_.auth_key};
  try {
    lifecycle.handshake_ = std::make_unique<Handshake>(
        Party::kDialler, credentials,
        Identity{context_.incarnation, peer.is_worker_ ? alias_of(self_) : self_});
  } catch (const std::bad_alloc&) {
    return outbox.give_up();
  }
  outbox.send(lifecycle.handshake_->hello());
}

// ---- The handshake

// The process's listeners bound the strangers, whatever their endpoint.
void ConnectionMap::on_accepted(std::unique_ptr<Channel> channel) {
  adopt(std::move(channel), Stage::kAccepted, strangers_);
}

void ConnectionMap::on_handshake(Lifecycle& lifecycle, Bytes frame) {
  Connection& connection = lifecycle.connection_;
  if (lifecycle.stage_ == Stage::kDialled && redial_by_shm(*lifecycle.peer_)) return;
  if (!lifecycle.handshake_) {
    lifecycle.serial_ = ++serials_;
    lifecycle.handshake_ = std::make_unique<Handshake>(
        Party::kAcceptor, Handshake::Credentials{.secret = self_.secret, .auth_key = context_.auth_key},
        Identity{.incarnation = context_.incarnation});
  }
  const Handshake::Step step = lifecycle.handshake_->on_frame(frame);
  if (!step.reply.empty()) connection.outbox().send(step.reply, {});
  if (step.refused()) return refuse_handshake(connection, describe(step.outcome));
  if (step.outcome == Handshake::Outcome::kPending || connection.is_closed()) return;
  lifecycle.incarnation_ = lifecycle.handshake_->theirs().incarnation;
  if (lifecycle.stage_ == Stage::kAccepted) return on_proved(lifecycle);
  connection.channel().admit();
  lifecycle.peer_->dial_ = nullptr;
  lifecycle.peer_->welcomed_by_ = lifecycle.incarnation_;
  lifecycle.peer_->welcomed_after_ = serials_;
  open(lifecycle);
}

void ConnectionMap::on_proved(Lifecycle& lifecycle) {
  const Address& address = lifecycle.handshake_->theirs().address;
  if (!address.valid()) return refuse_handshake(lifecycle.connection_, "it has no valid address");
  PeerRef peer = context_.peers().with_address(address);
  PeerConnections& connections = owner_.connections_of(*peer);
  connections.all_.push_back(&lifecycle);
  lifecycle.peer_ = &connections;
  lifecycle.connection_.identify(std::move(peer));
  lifecycle.proved_at_ = now();
  lifecycle.stage_ = Stage::kProved;
  lifecycle.stage_hook_.unlink();
  proved_.push_back(lifecycle);
  context_.pending().schedule();
}

// False if the Welcome has to wait.
bool ConnectionMap::try_welcome(Lifecycle& lifecycle) {
  Connection& connection = lifecycle.connection_;
  PeerConnections& peer = *lifecycle.peer_;
  if (connection.is_closed()) return false;
  const bool from_ourselves = lifecycle.incarnation_ == context_.incarnation;
  // The peer gave this dial up when it welcomed ours. Its end may come later than our own connection's.
  if (!from_ourselves && lifecycle.incarnation_ == peer.welcomed_by_ &&
      lifecycle.serial_ <= peer.welcomed_after_) {
    connection.close(ECONNRESET);
    return false;
  }
  // The peer has restarted or hung up, and what it sent before comes first.
  if (!from_ourselves && peer.route_ != nullptr && now() < lifecycle.proved_at_ + kRestartGrace) return false;
  if (connection.channel().peer_has_left()) return false;
  if (peer.route_ != nullptr && peer.route_->incarnation_ != lifecycle.incarnation_) {
    peer.route()->close(ECONNRESET);
    return false;
  }
  // A Welcome that was deferred would be overtaken by our operations, which go straight to the link.
  if (connection.outbox().owes_replies() || connection.reserve(sizeof(ProofFrame)) == nullptr) return false;
  if (peer.dial_ != nullptr && !from_ourselves) {
    // If our dial wins, the peer drops this connection. If our dial fails, this connection is still here.
    if (context_.incarnation > lifecycle.incarnation_) return false;
    std::exchange(peer.dial_, nullptr)->connection_.close(ECONNRESET);
  }
  connection.channel().admit();
  connection.outbox().send(lifecycle.handshake_->welcome());
  if (!connection.is_closed()) open(lifecycle);
  return true;
}

void ConnectionMap::open(Lifecycle& lifecycle) {
  PeerConnections& peer = *lifecycle.peer_;
  lifecycle.stage_ = Stage::kOpen;
  lifecycle.stage_hook_.unlink();
  lifecycle.connection_.open(std::exchange(lifecycle.handshake_, nullptr)->cipher());
  if (peer.route_ == nullptr) {
    peer.route_ = &lifecycle;
    context_.stats().add(Stat::kConnections);
  }
  peer.lost_ = false;
  peer.failed_dials_.on_reached(peer.peer_.address(), lifecycle.connection_.link_kind());
  owner_.on_open(lifecycle.connection_);
}

unsigned ConnectionMap::pump() {
  unsigned work = 0;
  do {
    for (; !closed_.empty(); ++work) {
      Connection& connection = closed_.front();
      closed_.pop_front();
      end(owner_.lifecycle_of(connection));
    }
    for (auto next = proved_.begin(); next != proved_.end();) {
      Lifecycle& lifecycle = *next++;
      try {
        work += try_welcome(lifecycle) ? 1 : 0;
      } catch (const std::bad_alloc&) {
        lifecycle.connection_.outbox().give_up();
      }
    }
  } while (!closed_.empty());
  return work;
}

Instant ConnectionMap::deadline() const noexcept {
  const auto is_second = [](const Lifecycle& lifecycle) { return lifecycle.peer_->route_ != nullptr; };
  return std::ranges::any_of(proved_, is_second) ? now() + kRestartGrace : kNever;
}

// ---- The end

void ConnectionMap::end(Lifecycle& lifecycle) {
  Connection& connection = lifecycle.connection_;
  std::unique_ptr<Connection> owned(&connection);
  lifecycle.stage_hook_.unlink();
  if (connection.error() == ENOMEM)
    log_warn("a %s connection was dropped: out of memory", name_of(connection.link_kind()));
  Channel& channel = connection.channel();
  const bool ends_without_bye = lifecycle.stage_ == Stage::kOpen && !lifecycle.peer_said_bye_;
  const bool all_read = ends_without_bye && channel.delivery() == Delivery::kRead;
  // Without a Bye of ours, a clean end would tell the peer that we have had all its messages.
  if (ends_without_bye && context_.takes_messages && !connection.outbox().has_sent_last()) channel.abort();
  Link& link = channel.link();
  connection.outbox().close();
  context_.links().count_channel(link, -1);
  if (lifecycle.peer_ != nullptr) {
    leave_peer(lifecycle, *lifecycle.peer_, all_read);
    if (lifecycle.peer_->all_.empty()) connection.peer().status().on_last_connection_ended();
  }
  owner_.on_ended(std::move(owned));
}

void ConnectionMap::leave_peer(Lifecycle& lifecycle, PeerConnections& peer, bool all_read) {
  const int error = lifecycle.connection_.error();
  Fault fault = Fault::of_connection(error);
  std::erase(peer.all_, &lifecycle);
  const bool was_route = peer.route_ == &lifecycle;
  const bool was_dial = peer.dial_ == &lifecycle;
  if (was_route) peer.route_ = peer.first_in(Stage::kOpen);
  if (was_dial) peer.dial_ = nullptr;
  if (lifecycle.stage_ == Stage::kOpen) owner_.on_lost(lifecycle.connection_, fault, all_read);
  if (was_route) {
    peer.lost_ = peer.route_ == nullptr && !lifecycle.peer_said_bye_ && !lifecycle.disconnecting_;
    if (peer.route_ == nullptr)
      peer.lost_ ? peer.peer_.status().on_failed(fault) : peer.peer_.status().on_closed();
  } else {
    // Nothing waited for a dial that was cancelled, and whatever has come since has made its own.
    if (error == ECANCELED) return;
    const bool stranded =
        peer.route_ == nullptr && peer.dial_ == nullptr && (was_dial || owner_.awaits_route(peer.peer_));
    // A peer that waits for our Welcome gets its route from that connection, unless that ends too.
    if (!stranded || peer.first_in(Stage::kProved) != nullptr) return;
    if (!context_.is_closing())
      fault = was_dial ? dial_after(lifecycle, peer) : dial(peer, lifecycle.next_link_, error);
  }
  if (fault) owner_.on_no_route(peer.peer_, fault);
}

}  // namespace rdmo
