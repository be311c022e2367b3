#include "completion/waiter.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "os/cancellation.hpp"
#include "os/error.hpp"

namespace rdmo {
namespace {

// About what a sleep and its wake-up cost.
constexpr Instant kSpin = std::chrono::microseconds(20);
// What the first frame on an idle socket may wait, behind a waiter with several sources.
constexpr Instant kSocketPeriod = std::chrono::microseconds(10);

Fd open_epoll() {
  return Fd::open("epoll_create1", [] { return epoll_create1(EPOLL_CLOEXEC); });
}

void watch(const Fd& epoll, int fd, Waiter::Source* source) {
  epoll_event event{EPOLLIN, {source}};
  if (epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &event) != 0) throw_errno("epoll_ctl");
}

}  // namespace

// If the descriptor is readable, the sleep ends at once.
unsigned Progressor::progress_after_arming(const Waiter& waiter) {
  if (!waiter.has_shared_rounds()) return progress();
  SharedRound round{coarse_now()};
  return progress_shared(round);
}

Waiter::Waiter(Threading threading, bool can_sleep) : lock_(threading) {
  if (!can_sleep) return;
  epoll_ = open_epoll();
  bell_ = Fd::open("eventfd", [] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  watch(epoll_, bell_.get(), nullptr);
}

Waiter::~Waiter() {
  while (!sources_.empty()) remove(*sources_.front().progressor);
}

void Waiter::watch_sources() {
  const Locked locked(lock_);
  if (epoll_) return;
  Fd epoll = open_epoll();
  for (Source& source : sources_) watch(epoll, source.progressor->fd(), &source);
  epoll_ = std::move(epoll);
}

void Waiter::add(Progressor& source, DataLock& lock) {
  const Locked locked(lock_);
  if (std::ranges::find(sources_, &source, &Source::progressor) != sources_.end()) return;
  if (can_sleep()) {
    const Locked source_locked(lock);
    source.allow_sleep();
  }
  std::list<Source> added{{&source, &lock}};
  events_.resize(sources_.size() + 2);
  if (epoll_) watch(epoll_, source.fd(), &added.front());
  sources_.splice(sources_.end(), added);
  only_source_ = sources_.size() == 1 ? &sources_.front() : nullptr;
  notify();
}

void Waiter::remove(Progressor& source) noexcept {
  const Locked locked(lock_);
  const auto found = std::ranges::find(sources_, &source, &Source::progressor);
  if (found == sources_.end()) return;
  {
    const Locked source_locked(*found->lock);
    source.forget(*this);
  }
  if (epoll_) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, source.fd(), nullptr);
  sources_.erase(found);
  only_source_ = sources_.size() == 1 ? &sources_.front() : nullptr;
  // Sources may share what they arm, as a worker's endpoints do, so a sleeper arms the others again.
  notify();
}

void Waiter::find_readable(Instant coarse_time) {
  const NoCancel no_cancel;
  const int count = epoll_wait(epoll_.get(), events_.data(), static_cast<int>(events_.size()), 0);
  for (const epoll_event& event : std::span(events_.data(), static_cast<size_t>(std::max(count, 0)))) {
    if (auto* source = static_cast<Source*>(event.data.ptr)) source->readable = true;
  }
  asked_in_tick_ = coarse_time;
  ask_by_ = now() + kSocketPeriod;
}

// Calls `before` with each source, under its lock.
RDMO_INLINE unsigned Waiter::run_round(auto before) {
  unsigned work = 0;
  if (!has_shared_rounds()) {
    for (const Source& source : sources_) {
      const Locked locked(*source.lock);
      before(*source.progressor);
      work += source.progressor->progress();
    }
    return work;
  }
  SharedRound round{coarse_now()};
  if (round.coarse_time != asked_in_tick_ || (has_sockets_ && now() >= ask_by_))
    find_readable(round.coarse_time);
  for (Source& source : sources_) {
    const Locked locked(*source.lock);
    before(*source.progressor);
    round.readable = std::exchange(source.readable, false);
    work += source.progressor->progress_shared(round);
  }
  has_sockets_ = round.has_sockets;
  return work;
}

unsigned Waiter::progress() {
  return run_round([](Progressor& /*source*/) {});
}

void Waiter::poll() {
  run_round([](Progressor& source) { source.polled_ = true; });
}

unsigned Waiter::progress_in_background(bool& polled) {
  polled = false;
  return run_round([&](Progressor& source) { polled = std::exchange(source.polled_, false) || polled; });
}

void Waiter::end_watch() noexcept {
  watched_ = false;
  ring();
}

void Waiter::ring() const noexcept {
  if (!bell_) return;
  const NoCancel no_cancel;
  eventfd_write(bell_.get(), 1);
}

bool Waiter::arm() {
  const NoCancel no_cancel;
  if (has_shared_rounds()) {
    // This round asks which sources are readable, and so does the one after the sleep.
    asked_in_tick_ = {};
    if (progress() != 0) return false;
    asked_in_tick_ = {};
  }
  // The bell is the sleeper's to answer: emptied here, it might not wake it.
  eventfd_t rings = 0;
  if (!has_sleeper_) eventfd_read(bell_.get(), &rings);
  watched_ = true;
  return std::ranges::all_of(sources_, [&](const Source& source) {
    const Locked locked(*source.lock);
    return source.progressor->arm(*this);
  });
}

void Waiter::sleep(Instant deadline) {
  const int64_t ns = std::max<int64_t>((deadline - now()).count(), 0);
  const timespec timeout{ns / 1'000'000'000, ns % 1'000'000'000};
  pollfd watched{epoll_.get(), POLLIN, 0};
  // A thread that is cancelled here leaves as one that has woken.
  const auto wake = [](Waiter* self) {
    self->lock_.lock();
    self->has_sleeper_ = false;
    self->asked_in_tick_ = {};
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
