// SPDX-License-Identifier: BSD-2-Clause
#include "attach/lent_listeners.hpp"

#include <sys/socket.h>

#include "link/shm/socket.hpp"
#include "os/log.hpp"

namespace rdmo {
namespace {

constexpr unsigned kCallersPerPoll = 64;

bool is_unix(const Fd& socket) noexcept {
  int family = 0;
  socklen_t length = sizeof family;
  getsockopt(socket.get(), SOL_SOCKET, SO_DOMAIN, &family, &length);
  return family == AF_UNIX;
}

}  // namespace

LentListeners::LentListeners(Poller& poller) : listeners_(poller.listeners()) {
  std::array<int, 2> ends{-1, -1};
  ours_ = Fd::open("socketpair", [&] {
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) == 0 ? ends[0]
                                                                                                : -1;
  });
  workers_ = Fd::adopt([&] { return ends[1]; });
  watch_.start(poller, ours_.get(), EPOLLIN, *this);
}

std::vector<const Fd*> LentListeners::sockets() const {
  std::vector<const Fd*> all{&workers_};
  for (const Listener* listener : listeners_) all.push_back(&listener->socket());
  return all;
}

void LentListeners::on_ready(uint32_t /*epoll_events*/) {
  for (unsigned i = 0; i < kCallersPerPoll; ++i) {
    try {
      std::optional<Fd> caller;
      const ssize_t received = shm::receive_byte(ours_, caller);
      if (received == 0) watch_.stop();
      if (received <= 0) return;
      if (!caller || !*caller) continue;
      // A link treats the callers of all its listeners alike.
      const auto listener = std::ranges::find(listeners_, is_unix(*caller),
                                              [](const Listener* each) { return is_unix(each->socket()); });
      if (listener != listeners_.end()) (*listener)->adopt(std::move(*caller));
    } catch (const std::exception& error) {
      log_warn("a connection was refused: %s", error.what());
    }
  }
}

}  // namespace rdmo
