// Accepts connections on a listening socket, from a poller.
#pragma once

#include <functional>
#include <memory>

#include "os/poller.hpp"

namespace rdmo {

// How many accepted sockets may await their caller's proof in one process, however high its limit on open
// files.
inline constexpr size_t kMaxStrangers = 16384;

class Listener final : Poller::Handler, Immovable {
 public:
  // `socket` is bound and non-blocking. `accepted` gets non-blocking sockets, marked as strangers; if it
  // throws, that one is dropped.
  Listener(Poller& poller, Fd socket, std::function<void(Fd)> accepted);
  ~Listener() { std::erase(poller_.listeners_, this); }

  [[nodiscard]] const Fd& socket() const noexcept { return socket_; }
  // Takes a caller that another process has accepted for us. Throws.
  void adopt(Fd socket);

 private:
  class Spare;

  void on_ready(uint32_t epoll_events) override;
  size_t expel(size_t count) noexcept;

  Poller& poller_;
  Fd socket_;
  Poller::Watch watch_;
  std::function<void(Fd)> accepted_;
  std::shared_ptr<Spare> spare_;
  bool warned_ = false;
};

// The next caller, as a non-blocking socket. Empty, with errno set, if there is none.
Fd accept_from(const Fd& listener);

}  // namespace rdmo
