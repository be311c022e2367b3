#include "os/poller.hpp"

#include <poll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>

#include "os/cancellation.hpp"
#include "os/error.hpp"

namespace rdmo {

Poller::Poller() : epoll_(Fd::open("epoll_create1", [] { return epoll_create1(EPOLL_CLOEXEC); })) {}

unsigned Poller::dispatch() {
  const NoCancel no_cancel;
  const int count = epoll_wait(epoll_.get(), ready_.data(), static_cast<int>(ready_.size()), 0);
  if (count <= 0) return 0;
  ready_count_ = static_cast<size_t>(count);
  for (size_t i = 0; i < ready_count_; ++i) {
    if (auto* handler = static_cast<Handler*>(ready_[i].data.ptr)) handler->on_ready(ready_[i].events);
  }
  ready_count_ = 0;
  return static_cast<unsigned>(count);
}

void Poller::Watch::start(Poller& poller, int fd, uint32_t epoll_events, Handler& handler) {
  stop();
  epoll_event event{epoll_events, {&handler}};
  if (epoll_ctl(poller.fd(), EPOLL_CTL_ADD, fd, &event) != 0) throw_errno("epoll_ctl");
  poller_ = &poller;
  handler_ = &handler;
  fd_ = fd;
  events_ = epoll_events;
}

void Poller::Watch::change(uint32_t epoll_events) noexcept {
  if (poller_ == nullptr || epoll_events == events_) return;
  epoll_event event{epoll_events, {handler_}};
  epoll_ctl(poller_->fd(), EPOLL_CTL_MOD, fd_, &event);
  events_ = epoll_events;
}

void Poller::Watch::stop() noexcept {
  if (poller_ == nullptr) return;
  epoll_ctl(poller_->fd(), EPOLL_CTL_DEL, fd_, nullptr);
  for (size_t i = 0; i < poller_->ready_count_; ++i) {
    if (poller_->ready_[i].data.ptr == handler_) poller_->ready_[i].data.ptr = nullptr;
  }
  poller_ = nullptr;
}

void Poller::Alarm::open(Poller& poller) {
  if (timer_) return;
  Fd timer =
      Fd::open("timerfd_create", [] { return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); });
  watch_.start(poller, timer.get(), EPOLLIN, *this);
  timer_ = std::move(timer);
}

void Poller::Alarm::ring_by(Instant when) noexcept {
  if (when >= set_for_ || !timer_) return;
  const int64_t ns = std::max<int64_t>(when.count(), 1);  // Zero would switch the timer off.
  const itimerspec setting{{}, {ns / 1'000'000'000, ns % 1'000'000'000}};
  timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
  set_for_ = when;
}

void Poller::Alarm::on_ready(uint32_t /*epoll_events*/) {
  uint64_t expirations = 0;
  if (read(timer_.get(), &expirations, sizeof expirations) > 0) set_for_ = kNever;
}

bool has_hung_up(const Fd& socket) noexcept {
  const NoCancel no_cancel;
  pollfd watched{socket.get(), POLLRDHUP, 0};
  return poll(&watched, 1, 0) == 1;
}

}  // namespace rdmo
