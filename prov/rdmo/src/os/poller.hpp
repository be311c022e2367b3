// One epoll descriptor over everything that can wake an endpoint.
#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstdint>
#include <vector>

#include "base/list.hpp"
#include "os/clock.hpp"
#include "os/fd.hpp"

namespace rdmo {

class Listener;

class Poller : Immovable {
 public:
  class Handler {
   public:
    // Called while the descriptor is ready: it is level-triggered. The handler may destroy any Watch, its own
    // too.
    virtual void on_ready(uint32_t epoll_events) = 0;

   protected:
    ~Handler() = default;
  };

  // A descriptor's place in the set. Declare it after the Fd, so that it ends first.
  class Watch : Immovable {
   public:
    Watch() = default;
    ~Watch() { stop(); }
    // A Handler may have only one Watch.
    void start(Poller& poller, int fd, uint32_t epoll_events, Handler& handler);
    void change(uint32_t epoll_events) noexcept;
    void stop() noexcept;

   private:
    Poller* poller_ = nullptr;
    Handler* handler_ = nullptr;
    int fd_ = -1;
    uint32_t events_ = 0;
  };

  static constexpr unsigned kEventsPerDispatch = 64;

  Poller();

  // Runs up to kEventsPerDispatch handlers that are ready, without blocking, and counts them. No handler may
  // call this.
  unsigned dispatch();
  // Readable while a handler is ready.
  [[nodiscard]] int fd() const noexcept { return epoll_.get(); }

  // Only a poller that somebody sleeps on needs an alarm, which costs a descriptor. Throws.
  void open_alarm() { alarm_.open(*this); }
  // Makes fd() readable at `when`, unless the alarm is set to ring earlier or has not been opened.
  void ring_by(Instant when) noexcept { alarm_.ring_by(when); }

  // The listeners that wait in this set.
  [[nodiscard]] const std::vector<Listener*>& listeners() const noexcept { return listeners_; }

  // While somebody else watches fd(), and calls dispatch once it is readable, idle links need not poll.
  [[nodiscard]] bool is_watched() const noexcept { return watched_; }
  class Watched : Immovable {
   public:
    explicit Watched(Poller& poller) noexcept : poller_(poller) { poller_.watched_ = true; }
    ~Watched() { poller_.watched_ = false; }

   private:
    Poller& poller_;
  };

 private:
  friend class Listener;

  class Alarm final : Handler {
   public:
    void open(Poller& poller);
    void ring_by(Instant when) noexcept;

   private:
    void on_ready(uint32_t epoll_events) override;

    Fd timer_;
    Watch watch_;
    Instant set_for_ = kNever;
  };

  bool watched_ = false;
  Fd epoll_;
  std::array<epoll_event, kEventsPerDispatch> ready_{};
  size_t ready_count_ = 0;
  Alarm alarm_;
  std::vector<Listener*> listeners_;
};

// Has the other end of a socket closed, or shut down its sending?
bool has_hung_up(const Fd& socket) noexcept;

}  // namespace rdmo
