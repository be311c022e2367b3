// Drives the endpoints behind a queue or a counter, and sleeps until one of them needs it.
#pragma once

#include <condition_variable>
#include <functional>
#include <vector>

#include "completion/lock.hpp"
#include "os/clock.hpp"
#include "os/fd.hpp"

namespace rdmo {

class Waiter;

class Progressor {
 public:
  // Returns how much happened.
  virtual unsigned progress() = 0;
  // Prepares for a sleep on fd(). False if something happened instead. If anybody else's call undoes the
  // preparation, `waiter` is rung.
  virtual bool arm(Waiter& waiter) = 0;
  virtual void forget(Waiter& waiter) noexcept = 0;
  [[nodiscard]] virtual int fd() const noexcept = 0;

 protected:
  ~Progressor() = default;
};

// All calls but ring need the domain's lock.
class Waiter : Immovable {
 public:
  Waiter(DomainLock& lock, bool can_sleep);
  ~Waiter();

  // Adding one twice is adding it once.
  void add(Progressor& source);
  void remove(Progressor& source) noexcept;

  unsigned progress() {
    unsigned work = 0;
    for (Progressor* source : sources_) work += source->progress();
    return work;
  }

  // A call of the application's.
  void poll() {
    ++lock_.polls;
    progress();
  }

  // What the waiter waits for may have come true.
  void notify() noexcept {
    if (watched_) [[unlikely]] {
      watched_ = false;
      ring();
    }
  }

  // From any thread, with or without the lock.
  void ring() const noexcept;

  // True if the caller may sleep on fd(), provided that it then finds its condition false.
  [[nodiscard]] bool arm();
  // Unlocks until fd() is readable or the deadline has come.
  void sleep(Instant deadline);
  // Drives progress, spinning at first, until `ready` or the deadline. A negative time-out is none. The
  // thread can be cancelled in here, and then unwinds with the lock held.
  [[nodiscard]] bool wait(int timeout_ms, const std::function<bool()>& ready);

  [[nodiscard]] bool can_sleep() const noexcept { return static_cast<bool>(epoll_); }
  [[nodiscard]] int fd() const noexcept { return epoll_.get(); }

 private:
  void watch(int fd);
  void follow(Instant deadline);

  std::vector<Progressor*> sources_;
  bool watched_ = false;
  DomainLock& lock_;
  Fd epoll_;
  Fd bell_;
  // One thread sleeps on the descriptor, and others until it wakes. Else one could take a ring meant for
  // another.
  bool has_sleeper_ = false;
  std::condition_variable_any followers_;
};

}  // namespace rdmo
