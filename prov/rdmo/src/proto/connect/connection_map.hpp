// SPDX-License-Identifier: BSD-2-Clause
// Dials peers on first use, admits those who dial us, and ends connections.
//
// Only the handshake travels before Welcome. So a failed dial can try the next link, and of two endpoints
// that dial each other at once, one can give way: the one with the lower incarnation.
#pragma once

#include "proto/connect/lifecycle.hpp"
#include "proto/core/context.hpp"

namespace rdmo {

// Makes the records of connections, finds this role's parts in them, and tells the other roles what happens.
class ConnectionOwner {
 public:
  // The connection is ours until on_ended.
  virtual Connection& create(Connection::ClosedList& closed, std::unique_ptr<Channel> channel) = 0;
  virtual Lifecycle& lifecycle_of(Connection& connection) noexcept = 0;
  virtual PeerConnections& connections_of(Peer& peer) noexcept = 0;

  virtual void on_open(Connection& connection) = 0;
  // An open connection has lost its channel. `all_read`: the link knows that the peer had our marked frames.
  virtual void on_lost(Connection& connection, Fault fault, bool all_read) = 0;
  // The last call for any connection, whether or not it ever opened.
  virtual void on_ended(std::unique_ptr<Connection> connection) noexcept = 0;

  // Does anything wait for a route to the peer?
  [[nodiscard]] virtual bool awaits_route(Peer& peer) const noexcept = 0;
  // The peer's route is lost, or none could be made. What waited for it has to fail.
  virtual void on_no_route(Peer& peer, Fault fault) = 0;

 protected:
  ~ConnectionOwner() = default;
};

class ConnectionMap : Immovable {
 public:
  ConnectionMap(Context& context, ConnectionOwner& owner, const Address& self)
      : context_(context), owner_(owner), self_(self) {}

  // Sees to it that the peer has a route or is being dialled, or says why not.
  Fault reach(PeerConnections& peer) {
    return peer.route_ != nullptr || peer.dial_ != nullptr ? Fault{} : dial(peer, 0, 0);
  }

  void on_accepted(std::unique_ptr<Channel> channel);
  // Any frame on a connection that is handshaking.
  void on_handshake(Lifecycle& lifecycle, Bytes frame);

  // Ends the closed connections, and welcomes the proved ones. Not from within a link's call.
  unsigned pump();
  [[nodiscard]] bool busy() const noexcept { return !closed_.empty() || !proved_.empty(); }
  // When pump has to run, even if nothing arrives.
  [[nodiscard]] Instant deadline() const noexcept;
  // Is a handshake under way, and young enough to be worth a system call in every round?
  [[nodiscard]] bool expects_handshake(Instant now) const noexcept {
    return now < poll_until_ && !(dialled_.empty() && strangers_.empty());
  }

 private:
  using Stage = Lifecycle::Stage;

  Lifecycle& adopt(std::unique_ptr<Channel> channel, Stage stage, Lifecycle::StageList& list);
  [[nodiscard]] bool try_dial(PeerConnections& peer, size_t link);
  [[nodiscard]] bool redial_by_shm(PeerConnections& peer) noexcept;
  Fault dial(PeerConnections& peer, size_t first_link, int error);
  Fault dial_after(const Lifecycle& failed, PeerConnections& peer);
  void say_hello(Lifecycle& lifecycle, const PeerConnections& peer);
  void on_proved(Lifecycle& lifecycle);
  [[nodiscard]] bool try_welcome(Lifecycle& lifecycle);
  void open(Lifecycle& lifecycle);
  void end(Lifecycle& lifecycle);
  void leave_peer(Lifecycle& lifecycle, PeerConnections& peer, bool all_read);

  Context& context_;
  ConnectionOwner& owner_;
  const Address& self_;
  Instant poll_until_{};
  uint64_t serials_ = 0;
  Lifecycle::StageList dialled_;
  Lifecycle::StageList strangers_;
  Lifecycle::StageList proved_;
  Connection::ClosedList closed_;
};

}  // namespace rdmo
