#include "os/listener.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <mutex>

#include "os/error.hpp"
#include "os/log.hpp"
#include "os/per_process.hpp"

namespace rdmo {
namespace {

constexpr size_t kAcceptsPerPoll = 1024;
constexpr size_t kExpulsionsPerPoll = 32;
// Descriptors that strangers have to leave free: two to accept by shared memory, and two to dial by it.
constexpr size_t kFreeDescriptors = 4;

bool has_free_descriptors(const Fd& socket) {
  std::array<Fd, kFreeDescriptors> probes;
  return std::ranges::all_of(probes, [&](Fd& probe) {
    probe = Fd::adopt([&] { return fcntl(socket.get(), F_DUPFD_CLOEXEC, 0); });
    return static_cast<bool>(probe);
  });
}

// Strangers may always have half of the limit on open files, and beyond that all but its last eighth. The
// kernel gives out the lowest free number, so that of the `newest` says how many descriptors are in use.
bool are_strangers_too_many(int newest) noexcept {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  const size_t strangers = Fd::strangers();
  const bool in_last_eighth = static_cast<rlim_t>(newest) >= files.rlim_cur - files.rlim_cur / 8;
  return strangers > kMaxStrangers || (strangers > files.rlim_cur / 2 && in_last_eighth);
}

}  // namespace

Fd accept_from(const Fd& listener) {
  return Fd::adopt([&] { return accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
}

// A descriptor that the process's listeners share. It is given up for a moment when descriptors run out, so
// that a caller gets an error instead of waiting for ever.
class Listener::Spare {
 public:
  static std::shared_ptr<Spare> of_process() {
    struct Known {
      std::mutex mutex;
      std::weak_ptr<Spare> spare;
    };
    auto& known = per_process<Known>();
    const std::lock_guard lock(known.mutex);
    std::shared_ptr<Spare> spare = known.spare.lock();
    if (!spare) known.spare = spare = std::make_shared<Spare>();
    return spare;
  }

  void turn_one_away(const Fd& listener) {
    const std::lock_guard lock(mutex_);
    held_.reset();
    if (accept_from(listener))
      log_warn("a connection was refused: raise the limit on open files (ulimit -n)");
    held_ = Fd::adopt(create);
  }

 private:
  static int create() noexcept { return eventfd(0, EFD_CLOEXEC); }

  std::mutex mutex_;
  Fd held_ = Fd::open("eventfd", create);
};

Listener::Listener(Poller& poller, Fd socket, std::function<void(Fd)> accepted)
    : poller_(poller),
      socket_(std::move(socket)),
      accepted_(std::move(accepted)),
      spare_(Spare::of_process()) {
  // The kernel cuts the queue's length to net.core.somaxconn.
  if (listen(socket_.get(), INT_MAX) != 0) throw_errno("listen");
  watch_.start(poller, socket_.get(), EPOLLIN, *this);
  poller.listeners_.push_back(this);
}

void Listener::adopt(Fd socket) {
  const int number = socket.get();
  socket.mark_stranger();
  accepted_(std::move(socket));
  if (are_strangers_too_many(number)) expel(1);
}

// Only a share of the strangers is expelled in one poll, so that a real peer among them has several to prove
// itself in. Age is no reason to expel one: a real peer goes on only when it next makes progress.
void Listener::on_ready(uint32_t /*epoll_events*/) {
  const size_t share = std::min<size_t>(Fd::strangers() / 8 + 1, kExpulsionsPerPoll);
  for (size_t i = 0, expelled = 0; i < kAcceptsPerPoll && expelled < share; ++i) {
    try {
      if (Fd::strangers() != 0 && !has_free_descriptors(socket_)) {
        // Only the first caller is known to be there. It waits for the next poll, which frees descriptors.
        if (i == 0) expel(share);
        return;
      }
      Fd socket = accept_from(socket_);
      if (!socket) {
        if (errno == EMFILE || errno == ENFILE) spare_->turn_one_away(socket_);
        return;
      }
      const int number = socket.get();
      socket.mark_stranger();
      accepted_(std::move(socket));
      if (are_strangers_too_many(number)) expelled += expel(1);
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

}  // namespace rdmo
