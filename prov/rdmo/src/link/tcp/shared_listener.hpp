// The listening socket that an endpoint's TCP, verbs and UCX links share, and the sockets that belong to no
// channel.
#pragma once

#include <functional>
#include <list>
#include <vector>

#include "link/tcp/format.hpp"
#include "os/listener.hpp"

namespace rdmo::tcp {

class SharedListener : Immovable {
 public:
  using AcceptHandler = std::function<void(Fd)>;

  // Listens on the `bound` sockets. Beyond `pending_limit` sockets that await their preamble or their end,
  // the oldest is closed. Throws.
  SharedListener(Poller& poller, std::vector<Fd> bound, std::chrono::seconds timeout,
                 size_t pending_limit = kMaxStrangers);
  ~SharedListener();

  // `handler` gets the sockets whose preamble names `link`. Without one they are closed.
  void set_handler(LinkKind link, AcceptHandler handler) noexcept {
    handlers_[static_cast<size_t>(link)] = std::move(handler);
  }
  // Keeps the sockets until the port has been given up.
  void keep(std::vector<Fd> sockets) noexcept { kept_ = std::move(sockets); }
  // Closes a socket, once the peer has what was sent on it.
  void retire(Fd socket) noexcept;

 private:
  class PendingSocket;

  PendingSocket& add_pending(Fd socket, bool lingering);

  Poller& poller_;
  std::chrono::seconds timeout_;
  const size_t pending_limit_;
  std::array<AcceptHandler, kLinkKinds> handlers_;
  std::list<PendingSocket> pending_;  // Oldest first.
  std::vector<Fd> kept_;
  std::list<Listener> listeners_;
};

}  // namespace rdmo::tcp
