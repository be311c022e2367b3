#include "os/fd.hpp"

#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <map>
#include <mutex>
#include <vector>

#include "os/cancellation.hpp"
#include "os/error.hpp"

namespace rdmo {
namespace {

struct OwnedFds {
  std::mutex mutex;
  std::vector<bool> owned;
  std::map<uint64_t, int> strangers;
  uint64_t arrivals = 0;
};

unsigned forks_so_far = 0;

OwnedFds& owned_fds();

void close_all_in_child() {
  const NoCancel no_cancel;
  OwnedFds& fds = owned_fds();
  for (size_t fd = 0; fd < fds.owned.size(); ++fd) {
    if (fds.owned[fd]) close(static_cast<int>(fd));
  }
  fds.owned.clear();
  fds.strangers.clear();
  ++forks_so_far;
  fds.mutex.unlock();
}

OwnedFds& owned_fds() {
  // Never destroyed: descriptors may be closed after static destructors have run.
  static OwnedFds* const fds = [] {
    auto* made = new OwnedFds;
    pthread_atfork([] { owned_fds().mutex.lock(); }, [] { owned_fds().mutex.unlock(); }, close_all_in_child);
    return made;
  }();
  return *fds;
}

}  // namespace

unsigned fork_count() noexcept {
  owned_fds();  // Forks are counted from here on.
  return forks_so_far;
}

Fd& Fd::operator=(Fd&& other) noexcept {
  if (this != &other) {
    reset();
    fd_ = std::exchange(other.fd_, -1);
    forks_ = other.forks_;
    arrival_ = std::exchange(other.arrival_, 0);
  }
  return *this;
}

Fd Fd::adopt(const std::function<int()>& create) {
  const NoCancel no_cancel;
  OwnedFds& fds = owned_fds();
  Fd result;
  const std::lock_guard lock(fds.mutex);
  const int fd = create();
  if (fd < 0) return result;
  const auto index = static_cast<size_t>(fd);
  try {
    if (index >= fds.owned.size()) fds.owned.resize(2 * index + 64);
  } catch (...) {
    close(fd);
    throw;
  }
  fds.owned[index] = true;
  result.fd_ = fd;
  result.forks_ = forks_so_far;
  return result;
}

Fd Fd::open(const char* call, const std::function<int()>& create) {
  Fd fd = adopt(create);
  if (!fd) throw_errno(call);
  return fd;
}

void Fd::mark_stranger() {
  OwnedFds& fds = owned_fds();
  const std::lock_guard lock(fds.mutex);
  fds.strangers.emplace(++fds.arrivals, fd_);
  arrival_ = fds.arrivals;
}

void Fd::trust() noexcept {
  if (arrival_ == 0) return;
  OwnedFds& fds = owned_fds();
  const std::lock_guard lock(fds.mutex);
  fds.strangers.erase(std::exchange(arrival_, 0));
}

size_t Fd::strangers() noexcept {
  OwnedFds& fds = owned_fds();
  const std::lock_guard lock(fds.mutex);
  return fds.strangers.size();
}

bool Fd::expel_stranger() noexcept {
  OwnedFds& fds = owned_fds();
  const std::lock_guard lock(fds.mutex);
  if (fds.strangers.empty()) return false;
  shutdown(fds.strangers.begin()->second, SHUT_RDWR);
  fds.strangers.erase(fds.strangers.begin());
  return true;
}

void Fd::reset() noexcept {
  trust();
  const int fd = std::exchange(fd_, -1);
  if (fd < 0 || forks_ != forks_so_far) return;
  const int saved = errno;
  const NoCancel no_cancel;
  OwnedFds& fds = owned_fds();
  const std::lock_guard lock(fds.mutex);
  fds.owned[static_cast<size_t>(fd)] = false;
  close(fd);
  errno = saved;
}

}  // namespace rdmo
