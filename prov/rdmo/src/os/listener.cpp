#include "os/listener.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "os/error.hpp"
#include "os/log.hpp"

namespace rdmo {
namespace {

constexpr size_t kAcceptsPerPoll = 32;
// Descriptors that strangers have to leave free: two to accept by shared memory, and two to dial by it.
constexpr size_t kFreeDescriptors = 4;

Fd accept_from(const Fd& socket) {
  return Fd::adopt([&] { return accept4(socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
}

Fd spare_for(const Fd& socket) {
  return Fd::adopt([&] { return fcntl(socket.get(), F_DUPFD_CLOEXEC, 0); });
}

bool has_free_descriptors(const Fd& socket) {
  std::array<Fd, kFreeDescriptors> probes;
  return std::ranges::all_of(probes, [&](Fd& probe) { return static_cast<bool>(probe = spare_for(socket)); });
}

}  // namespace

size_t stranger_limit() noexcept {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return std::clamp<size_t>(files.rlim_cur / 2, 16, 4096);
}

Listener::Listener(Poller& poller, Fd socket, std::function<void(Fd)> accepted)
    : socket_(std::move(socket)), accepted_(std::move(accepted)), spare_(spare_for(socket_)) {
  if (listen(socket_.get(), SOMAXCONN) != 0) throw_errno("listen");
  watch_.start(poller, socket_.get(), EPOLLIN, *this);
}

// Only a share of the strangers is expelled in one poll, so that a real peer among them has several to prove
// itself in. Age is no reason to expel one: a real peer goes on only when it next makes progress.
void Listener::on_ready(uint32_t /*epoll_events*/) {
  const size_t limit = stranger_limit();
  const size_t share = std::min<size_t>(Fd::strangers() / 8 + 1, kAcceptsPerPoll);
  for (size_t i = 0, expelled = 0; i < kAcceptsPerPoll && expelled < share; ++i) {
    try {
      if (Fd::strangers() != 0 && !has_free_descriptors(socket_)) {
        // Only the first caller is known to be there. It waits for the next poll, which frees descriptors.
        if (i == 0) expel(share);
        return;
      }
      Fd socket = accept_from(socket_);
      if (!socket) {
        if (errno == EMFILE || errno == ENFILE) turn_one_away();
        return;
      }
      socket.mark_stranger();
      accepted_(std::move(socket));
      if (Fd::strangers() > limit) expelled += expel(1);
    } catch (const std::exception& error) {
      log_warn("a connection was refused: %s", error.what());
    }
  }
}

size_t Listener::expel(size_t count) noexcept {
  if (!std::exchange(warned_, true)) {
    log_warn(
        "callers that have not proved themselves are dropped, oldest first: they are too many for the limit "
        "on open files (ulimit -n)");
  }
  size_t expelled = 0;
  while (expelled < count && Fd::expel_stranger()) ++expelled;
  return expelled;
}

void Listener::turn_one_away() {
  spare_.reset();
  if (accept_from(socket_)) log_warn("a connection was refused: raise the limit on open files (ulimit -n)");
  spare_ = spare_for(socket_);
}

}  // namespace rdmo
