// SPDX-License-Identifier: BSD-2-Clause
// Drives the endpoints behind a queue or a counter, and sleeps until one of them needs it.
#pragma once

#include <sys/epoll.h>

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <vector>

#include "completion/lock.hpp"
#include "os/clock.hpp"
#include "os/fd.hpp"

namespace rdmo {

class Waiter;

// A round of a waiter that watches the descriptors of all its sources with one system call.
struct SharedRound {
  Instant coarse_time;
  bool readable = false;     // The descriptor of the source whose turn it is.
  bool has_sockets = false;  // A source sets this if frames can arrive that only its descriptor announces.
};

class Progressor {
 public:
  // Returns how much happened.
  virtual unsigned progress() = 0;
  // As progress, but while the source is idle and not readable it makes no system call.
  virtual unsigned progress_shared(SharedRound& round) = 0;
  // The source has joined a waiter that can sleep, and takes what arm will need. Throws.
  virtual void allow_sleep() {}
  // Prepares for a sleep on fd(). False if something happened instead. If anybody else's call undoes the
  // preparation, `waiter` is rung.
  virtual bool arm(Waiter& waiter) = 0;
  virtual void forget(Waiter& waiter) noexcept = 0;
  [[nodiscard]] virtual int fd() const noexcept = 0;

 protected:
  ~Progressor() = default;
  // The progress that has to end arm.
  unsigned progress_after_arming(const Waiter& waiter);

 private:
  friend class Waiter;
  bool polled_ = false;  // By the application, since the progress thread last came.
};

// A waiter's lock is that of its queue or counter. It takes its sources' locks, one at a time.
class Waiter : Immovable {
 public:
  struct alignas(kCacheLine) Source {
    Progressor* progressor;
    DataLock* lock;
    bool readable = false;
  };

  Waiter(Threading threading, bool can_sleep);
  ~Waiter();

  DataLock& lock() noexcept { return lock_; }
  [[nodiscard]] const DataLock& lock() const noexcept { return lock_; }

  // ---- These take the lock

  // `lock` covers the source. Adding one twice is adding it once.
  void add(Progressor& source, DataLock& lock);
  // For a waiter of Threading::kSerial.
  void add(Progressor& source) { add(source, lock_); }
  void remove(Progressor& source) noexcept;
  // Lets a waiter that cannot sleep have shared rounds too, at the cost of a descriptor.
  void watch_sources();

  // ---- From any thread, with or without the lock

  // What the waiter waits for may have come true. A change under a source's lock needs no stronger order
  // than relaxed, since arm takes that lock after it has set the flag.
  RDMO_INLINE void notify(std::memory_order order = std::memory_order_seq_cst) noexcept {
    if (watched_.load(order)) [[unlikely]]
      end_watch();
  }
  [[nodiscard]] bool is_watched() const noexcept { return watched_.load(std::memory_order_relaxed); }
  void ring() const noexcept;
  [[nodiscard]] bool can_sleep() const noexcept { return static_cast<bool>(bell_); }
  // -1 unless it can sleep.
  [[nodiscard]] int fd() const noexcept { return can_sleep() ? epoll_.get() : -1; }

  // ---- These need the lock

  unsigned progress();
  // As progress, in a call of the application's.
  void poll();
  // As progress. Also tells whether the application has polled a source since the last such call.
  unsigned progress_in_background(bool& polled);

  [[nodiscard]] bool has_shared_rounds() const noexcept { return epoll_ && sources_.size() > 1; }
  // Null unless there is exactly one.
  [[nodiscard]] const Source* only_source() const noexcept { return only_source_; }
  // As poll, for the only source, whose lock the caller holds.
  RDMO_INLINE static void poll(const Source& source) {
    source.progressor->polled_ = true;
    source.progressor->progress();
  }

  // True if the caller may sleep on fd(), provided that it then finds its condition false.
  [[nodiscard]] bool arm();
  // Unlocks until fd() is readable or the deadline has come.
  void sleep(Instant deadline);
  // Drives progress, spinning at first, until `ready` or the deadline. A negative time-out is none. The
  // thread can be cancelled in here, and then unwinds with the lock held.
  [[nodiscard]] bool wait(int timeout_ms, const std::function<bool()>& ready);

 private:
  unsigned run_round(auto before);
  void find_readable(Instant coarse_time);
  [[gnu::cold]] void end_watch() noexcept;
  void follow(Instant deadline);

  DataLock lock_;
  const Source* only_source_ = nullptr;
  std::list<Source> sources_;
  Fd epoll_;
  std::vector<epoll_event> events_;  // One for each source, and one for the bell.
  // When shared rounds next ask which sources are readable.
  Instant asked_in_tick_{};
  Instant ask_by_{};
  bool has_sockets_ = false;
  Fd bell_;
  // One thread sleeps on the descriptor, and others until it wakes. Else one could take a ring meant for
  // another.
  bool has_sleeper_ = false;
  std::condition_variable_any followers_;
  // Apart from the rest, since every endpoint that completes something reads it.
  alignas(kCacheLine) std::atomic<bool> watched_ = false;
};

}  // namespace rdmo
