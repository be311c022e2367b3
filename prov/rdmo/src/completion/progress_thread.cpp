#include "completion/progress_thread.hpp"

#include "os/log.hpp"
#include "os/thread.hpp"

namespace rdmo {
namespace {

constexpr Instant kNap = std::chrono::milliseconds(1);
constexpr Instant kSpinAfterWork = std::chrono::microseconds(50);

void step_aside(DataLock& lock, Instant time) {
  lock.unlock();
  if (time == Instant::zero()) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(time);
  }
  lock.lock();
}

}  // namespace

ProgressThread::ProgressThread() {
  thread_ = start_thread("rdmo-progress", [this] { run(); });
}

ProgressThread::~ProgressThread() {
  {
    const Locked locked(waiter_.lock());
    stopping_ = true;
    waiter_.ring();
  }
  thread_.join();
}

void ProgressThread::run() noexcept {
  const Locked locked(waiter_.lock());
  while (!stopping_) {
    try {
      step();
    } catch (const std::exception& error) {
      log_warn("automatic progress: %s", error.what());
      step_aside(waiter_.lock(), kNap);
    }
  }
}

void ProgressThread::step() {
  bool polled = false;
  if (waiter_.progress_in_background(polled) != 0) last_work_ = now();
  if (polled) {
    // The application is polling, and would only be slowed by our wake-ups.
    step_aside(waiter_.lock(), kNap);
  } else if (now() - last_work_ >= kSpinAfterWork && waiter_.arm()) {
    waiter_.sleep(kNever);
  } else {
    step_aside(waiter_.lock(), Instant::zero());
  }
}

}  // namespace rdmo
