// SPDX-License-Identifier: BSD-2-Clause
// Chooses between the stream and CMA for a neighbour's large data, by timing both.
//
// The stream is the faster while the two CPUs share a cache. CMA can be where they do not, if the data has
// not changed since we last read it. Neither fact can be looked up, and both change.
#pragma once

#include <array>
#include <bit>

#include "base/bytes.hpp"
#include "os/clock.hpp"

namespace rdmo {

enum class CopyMethod : uint8_t { kStream, kCma };

// The choice for one connection's transfers of about one size.
class CopyChoice {
 public:
  [[nodiscard]] CopyMethod method() const noexcept { return is_on_trial() ? other() : chosen_; }
  [[nodiscard]] bool wants_time() const noexcept {
    return phase_ != Phase::kResting && phase_ != Phase::kProbing;
  }

  // A trial of CMA slows whole transfers down. So a little of one source is read first, each time that it
  // comes, to see whether CMA could win. Returns whether that is due for this transfer, which is streamed.
  // `address` is 0 if it cannot be read.
  [[nodiscard]] bool wants_probe(uint64_t address) noexcept;
  // That read took so many nanoseconds for a byte.
  void on_probed(float cost) noexcept;

  // A transfer by CMA begins. Once a source comes again, the cache has had its chance.
  void on_source(uint64_t address) noexcept;
  // So much of a transfer by that method was copied. `time` counts only while wants_time.
  void on_copied(CopyMethod used, size_t bytes, Instant time) noexcept;

 private:
  enum class Phase : uint8_t { kResting, kTiming, kProbing, kTimingAgain, kWarmingOther, kTimingOther };

  // Pages and caches are cold before this.
  static constexpr int64_t kFirstRestBytes = 8 * kMiB;
  static constexpr size_t kSamples = 5;

  [[nodiscard]] bool is_on_trial() const noexcept { return phase_ >= Phase::kWarmingOther; }
  [[nodiscard]] CopyMethod other() const noexcept {
    return chosen_ == CopyMethod::kStream ? CopyMethod::kCma : CopyMethod::kStream;
  }
  [[nodiscard]] bool cma_may_win() const noexcept;
  void enter(Phase phase) noexcept;
  void end_warming() noexcept;
  void on_timed(float cost) noexcept;
  void judge(float other_cost) noexcept;
  void end_trial(bool other_wins, float cost) noexcept;

  Phase phase_ = Phase::kResting;
  CopyMethod chosen_ = CopyMethod::kStream;
  uint8_t sampled_ = 0;
  uint16_t rests_ = 0;              // Since the last trial.
  uint16_t rests_needed_ = 0;       // Before the next.
  int64_t left_ = kFirstRestBytes;  // Bytes of this phase, or of its sample.
  Instant time_{};
  uint64_t first_source_ = 0;
  // Costs are nanoseconds for a byte.
  std::array<float, kSamples> samples_{};
  float cost_ = 0;           // Of the chosen method, as last timed.
  float cold_cma_cost_ = 0;  // Of sources that came for the first time.
  float probed_cost_ = 0;    // The least of the latest probes.
  float cost_at_trial_ = 0;
};

}  // namespace rdmo
