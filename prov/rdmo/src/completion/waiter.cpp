#include "completion/waiter.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <memory>

#include "os/cancellation.hpp"
#include "os/error.hpp"

namespace rdmo {
namespace {

// About what a sleep and its wake-up cost.
constexpr Instant kSpin = std::chrono::microseconds(20);

}  // namespace

Waiter::Waiter(DomainLock& lock, bool can_sleep) : lock_(lock) {
  if (!can_sleep) return;
  epoll_ = Fd::open("epoll_create1", [] { return epoll_create1(EPOLL_CLOEXEC); });
  bell_ = Fd::open("eventfd", [] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  watch(bell_.get());
}

Waiter::~Waiter() {
  for (Progressor* source : sources_) source->forget(*this);
}

void Waiter::watch(int fd) {
  epoll_event event{EPOLLIN, {}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) throw_errno("epoll_ctl");
}

void Waiter::add(Progressor& source) {
  if (std::ranges::find(sources_, &source) != sources_.end()) return;
  sources_.push_back(&source);
  if (can_sleep()) watch(source.fd());
  notify();
}

void Waiter::remove(Progressor& source) noexcept {
  if (std::erase(sources_, &source) == 0) return;
  source.forget(*this);
  if (can_sleep()) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, source.fd(), nullptr);
}

void Waiter::ring() const noexcept {
  if (!bell_) return;
  const NoCancel no_cancel;
  eventfd_write(bell_.get(), 1);
}

bool Waiter::arm() {
  const NoCancel no_cancel;
  // The bell is the sleeper's to answer: emptied here, it might not wake it.
  eventfd_t rings = 0;
  if (!has_sleeper_) eventfd_read(bell_.get(), &rings);
  watched_ = true;
  return std::ranges::all_of(sources_, [&](Progressor* source) { return source->arm(*this); });
}

void Waiter::sleep(Instant deadline) {
  const int64_t ns = std::max<int64_t>((deadline - now()).count(), 0);
  const timespec timeout{ns / 1'000'000'000, ns % 1'000'000'000};
  pollfd watched{epoll_.get(), POLLIN, 0};
  // A thread that is cancelled here leaves as one that has woken.
  const auto wake = [](Waiter* self) {
    self->lock_.lock();
    self->has_sleeper_ = false;
    self->followers_.notify_all();
  };
  const std::unique_ptr<Waiter, decltype(wake)> sleeping(this, wake);
  has_sleeper_ = true;
  lock_.unlock();
  ppoll(&watched, 1, deadline == kNever ? nullptr : &timeout, nullptr);
}

// Always with a time-out: before GCC 12, a thread that is cancelled in the other kind of wait aborts.
void Waiter::follow(Instant deadline) {
  followers_.wait_for(lock_, std::min<Instant>(deadline - now(), std::chrono::hours(1)));
}

bool Waiter::wait(int timeout_ms, const std::function<bool()>& ready) {
  poll();
  if (ready()) return true;
  Instant time = now();
  const Instant deadline = timeout_ms < 0 ? kNever : time + std::chrono::milliseconds(timeout_ms);
  const Instant spin_until = time + kSpin;
  for (; time < deadline; time = now()) {
    const bool rests = time >= spin_until;
    if (rests && has_sleeper_) {
      follow(deadline);
    } else if (rests && can_sleep() && arm() && !ready()) {
      sleep(deadline);
    } else {
      pthread_testcancel();
      // Neither a spin, nor endless traffic that does not concern us, may keep other threads out.
      lock_.unlock();
      if (rests) sched_yield();
      lock_.lock();
    }
    poll();
    if (ready()) return true;
  }
  return false;
}

}  // namespace rdmo
