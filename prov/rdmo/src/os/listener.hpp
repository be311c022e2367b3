// Accepts connections on a listening socket, from a poller.
#pragma once

#include <functional>

#include "os/poller.hpp"

namespace rdmo {

// How many accepted sockets may await their caller's proof: half of the limit on open files, within bounds.
size_t stranger_limit() noexcept;

class Listener final : Poller::Handler {
 public:
  // `socket` is bound and non-blocking. `accepted` gets non-blocking sockets, marked as strangers; if it
  // throws, that one is dropped.
  Listener(Poller& poller, Fd socket, std::function<void(Fd)> accepted);

 private:
  void on_ready(uint32_t epoll_events) override;
  size_t expel(size_t count) noexcept;
  void turn_one_away();

  Fd socket_;
  Poller::Watch watch_;
  std::function<void(Fd)> accepted_;
  // A descriptor that is given up for a moment when descriptors run out, so that the caller gets an error
  // instead of waiting for ever.
  Fd spare_;
  bool warned_ = false;
};

}  // namespace rdmo
