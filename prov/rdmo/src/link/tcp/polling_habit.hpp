// SPDX-License-Identifier: BSD-2-Clause
// Learns whether the program makes progress right after it has posted a burst.
#pragma once

#include <algorithm>
#include <utility>

#include "os/clock.hpp"

namespace rdmo::tcp {

// Holding a burst's frames saves a system call for each, but they then wait for the program's next progress.
// So they are held only after a run of bursts that progress has followed at once. A pause ends that run, and
// if frames were held over it, the next run has to be twice as long.
class PollingHabit {
 public:
  // A frame without FI_MORE follows another in its burst. May it be held?
  [[nodiscard]] bool on_later_frame(Instant time) noexcept {
    if (in_burst() && time - last_frame_ > kAtOnce) on_pause();
    last_frame_ = time;
    return holds();
  }

  // Has there been such a frame since the last on_progress?
  [[nodiscard]] bool in_burst() const noexcept { return last_frame_ != kNever; }
  // Ends that burst.
  void on_progress(Instant time) noexcept {
    if (time - std::exchange(last_frame_, kNever) > kAtOnce) return on_pause();
    if (run_ < kForgivingRun && ++run_ == kForgivingRun) needed_ = kShortestRun;
  }

 private:
  static constexpr Instant kAtOnce = std::chrono::microseconds(250);
  // These three count bursts.
  static constexpr unsigned kShortestRun = 4;
  static constexpr unsigned kLongestRun = 256;
  static constexpr unsigned kForgivingRun = 2 * kLongestRun;

  [[nodiscard]] bool holds() const noexcept { return run_ >= needed_; }

  void on_pause() noexcept {
    if (holds()) needed_ = std::min(2 * needed_, kLongestRun);
    run_ = 0;
  }

  Instant last_frame_ = kNever;
  unsigned run_ = 0;
  unsigned needed_ = kShortestRun;
};

}  // namespace rdmo::tcp
