#include "os/listener.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <cerrno>

#include "os/error.hpp"
#include "os/log.hpp"

namespace rdmo {
namespace {

constexpr int kAcceptsPerPoll = 32;

Fd accept_from(const Fd& socket) {
  return Fd::adopt([&] { return accept4(socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
}

Fd spare_for(const Fd& socket) {
  return Fd::adopt([&] { return fcntl(socket.get(), F_DUPFD_CLOEXEC, 0); });
}

}  // namespace

Listener::Listener(Poller& poller, Fd socket, std::function<void(Fd)> accepted)
    : socket_(std::move(socket)), accepted_(std::move(accepted)), spare_(spare_for(socket_)) {
  if (listen(socket_.get(), SOMAXCONN) != 0) throw_errno("listen");
  watch_.start(poller, socket_.get(), EPOLLIN, *this);
}

void Listener::on_ready(uint32_t /*epoll_events*/) {
  for (int i = 0; i < kAcceptsPerPoll; ++i) {
    try {
      Fd socket = accept_from(socket_);
      if (!socket) {
        if (errno == EMFILE || errno == ENFILE) turn_one_away();
        return;
      }
      accepted_(std::move(socket));
    } catch (const std::exception& error) {
      log_warn("a connection was refused: %s", error.what());
    }
  }
}

void Listener::turn_one_away() {
  spare_.reset();
  if (accept_from(socket_)) log_warn("a connection was refused: raise the limit on open files (ulimit -n)");
  spare_ = spare_for(socket_);
}

}  // namespace rdmo
