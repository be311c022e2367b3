// Accepts connections on a listening socket, from a poller.
#pragma once

#include <functional>

#include "os/poller.hpp"

namespace rdmo {

class Listener final : Poller::Handler {
 public:
  // `socket` is bound and non-blocking. `accepted` gets non-blocking sockets; if it throws, that one is
  // dropped.
  Listener(Poller& poller, Fd socket, std::function<void(Fd)> accepted);

 private:
  void on_ready(uint32_t epoll_events) override;
  void turn_one_away();

  Fd socket_;
  Poller::Watch watch_;
  std::function<void(Fd)> accepted_;
  // Given up for a moment when descriptors run out, so that the caller gets an error instead of waiting for
  // ever.
  Fd spare_;
};

}  // namespace rdmo
