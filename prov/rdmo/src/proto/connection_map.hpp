// Makes connections on first use, admits others', and ends them.
//
// Only the handshake travels before Welcome, so a failed dial can try the next link, and of two endpoints
// that dial each other at once, one can give way: the one with the lower incarnation.
#pragma once

#include "proto/port.hpp"

namespace rdmo {

class ConnectionEvents {
 public:
  virtual void on_open(Connection& connection) = 0;
  // It was open. Its channel is gone. `arrived`: the peer is known to have had all of our messages.
  virtual void on_lost(Connection& connection, Fault fault, bool arrived) = 0;
  // What waits to be sent to it has to fail. With Peer::lost, so has what waits to hear from it.
  virtual void on_no_route(Peer& peer, Fault fault) = 0;

 protected:
  ~ConnectionEvents() = default;
};

class ConnectionMap : Immovable {
 public:
  ConnectionMap(Port& port, Engine& engine, ConnectionEvents& events, const Address& self);

  // Sees to it that the peer has a route or is being dialled, or says why not.
  Fault reach(Peer& peer) {
    return peer.route != nullptr || peer.dial != nullptr ? Fault{} : dial(peer, 0, ECONNREFUSED);
  }

  void on_accepted(std::unique_ptr<Channel> channel);
  // Any frame on a connection that is not open.
  void on_handshake(Connection& connection, Bytes frame);

  // Ends the closed connections and answers Hellos. Not from within a link's call.
  unsigned settle();
  [[nodiscard]] bool unsettled() const noexcept {
    return !port_.closed.empty() || !greeted_.empty() || !departed_.empty();
  }
  // Is a handshake under way, and young enough to be worth a system call in every round?
  [[nodiscard]] bool shaking_hands(Instant now) const noexcept {
    return now < eager_until_ && !(dialled_.empty() && strangers_.empty());
  }
  // When settle has to run, even if nothing arrives.
  [[nodiscard]] Instant deadline() const noexcept;

  auto& all() noexcept { return all_; }

 private:
  using StateList = List<Connection, &Connection::state_hook>;

  Connection& adopt(std::unique_ptr<Channel> channel, Connection::State state, StateList& list);
  Fault dial(Peer& peer, size_t first_link, int error);
  void say_hello(Connection& connection);
  void refuse(Connection& connection, const char* why) noexcept;
  void greet(Connection& connection);
  bool answer(Connection& connection);
  void open(Connection& connection);
  void end(Connection& connection);
  // False if its tasks have been abandoned instead.
  bool keep_departed(Connection& connection, Fault fault);
  void reroute(Connection& connection, bool was_route, bool was_dial);

  Port& port_;
  Engine& engine_;
  ConnectionEvents& events_;
  const Address& self_;
  const uint64_t incarnation_;
  Instant eager_until_{};
  StateList dialled_;
  StateList strangers_;
  size_t stranger_count_ = 0;
  StateList greeted_;
  StateList departed_;
  List<Connection, &Connection::all_hook> all_;  // Owned.
};

}  // namespace rdmo
