// One epoll descriptor over everything that can wake an endpoint.
#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstdint>

#include "base/list.hpp"
#include "os/clock.hpp"
#include "os/fd.hpp"

namespace rdmo {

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

  Poller();

  // Runs the handlers that are ready, without blocking, and counts them. No handler may call this.
  unsigned dispatch();
  // Readable while a handler is ready.
  [[nodiscard]] int fd() const noexcept { return epoll_.get(); }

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
  bool watched_ = false;
  Fd epoll_;
  std::array<epoll_event, 64> ready_{};
  size_t ready_count_ = 0;
};

// Makes a poller readable at a chosen time.
class Alarm final : Poller::Handler {
 public:
  explicit Alarm(Poller& poller);
  // Rings at `when`, unless it is set to ring earlier.
  void ring_by(Instant when) noexcept;

 private:
  void on_ready(uint32_t epoll_events) override;

  Fd timer_;
  Poller::Watch watch_;
  Instant set_for_ = kNever;
};

}  // namespace rdmo
