// An endpoint's listening port, and the sockets that belong to no channel.
#pragma once

#include <functional>
#include <list>

#include "link/tcp/format.hpp"
#include "os/listener.hpp"

namespace rdmo::tcp {

class Port : Immovable {
 public:
  using Taker = std::function<void(Fd)>;

  // `where` gets the port, if that was zero. Throws.
  Port(Poller& poller, NetAddress& where, std::chrono::seconds timeout);
  ~Port();

  // `taker` gets the sockets whose preamble names `link`. Without one they are closed.
  void serve(LinkKind link, Taker taker) noexcept { takers_[static_cast<size_t>(link)] = std::move(taker); }
  // Closes a socket, once the peer has what was sent on it.
  void retire(Fd socket) noexcept;
  // How many sockets may await their preamble or their end. Beyond it the oldest is closed.
  void set_guest_limit(size_t limit) noexcept { guest_limit_ = limit; }

 private:
  class Guest;

  Guest& admit(Fd socket, bool leaving);

  Poller& poller_;
  std::chrono::seconds timeout_;
  size_t guest_limit_;
  std::array<Taker, kLinkKinds> takers_;
  std::list<Guest> guests_;  // Oldest first.
  Listener listener_;
};

}  // namespace rdmo::tcp
