// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transfer/copy_choice.hpp"

#include <algorithm>
#include <utility>

namespace rdmo {
namespace {

constexpr int64_t kRestBytes = 16 * kMiB;
constexpr int64_t kSampleBytes = 256 * kKiB;
// CMA needs its sources in our cache, and the stream needs its pages.
constexpr int64_t kCmaWarmingBytes = 16 * kMiB;
constexpr int64_t kStreamWarmingBytes = 8 * kMiB;
// The first probe fills the cache. A source that has not come so often within that many bytes is given up.
constexpr uint8_t kProbes = 3;
constexpr int64_t kProbingBytes = 48 * kMiB;
// A trial that changes nothing makes the next one wait four times as long.
constexpr uint16_t kFewestRests = 4;
constexpr uint16_t kMostRests = 128;
// A cost that has moved by this factor shows that the CPUs or the data have changed.
constexpr float kChange = 1.6F;
// A source that CMA reads this much faster the second time has stayed in our cache, and so has not changed.
constexpr float kCacheGain = 1.25F;
// The stream's time leaves out its frames and its waits. CMA's leaves out more if the data changes: what the
// sender then pays to write to lines that we hold.
constexpr float kCachedCmaWeight = 0.87F;
constexpr float kFreshCmaWeight = 1.25F;

}  // namespace

void CopyChoice::enter(Phase phase) noexcept {
  phase_ = phase;
  sampled_ = 0;
  time_ = {};
  first_source_ = 0;
  if (phase == Phase::kWarmingOther) {
    left_ = other() == CopyMethod::kCma ? kCmaWarmingBytes : kStreamWarmingBytes;
  } else if (phase == Phase::kProbing) {
    left_ = kProbingBytes;
    probed_cost_ = 0;
  } else {
    left_ = phase == Phase::kResting ? kRestBytes : kSampleBytes;
  }
}

bool CopyChoice::wants_probe(uint64_t address) noexcept {
  if (phase_ != Phase::kProbing) return false;
  if (address == 0) {
    enter(Phase::kWarmingOther);
    return false;
  }
  if (first_source_ == 0) first_source_ = address;
  return first_source_ == address;
}

void CopyChoice::on_probed(float cost) noexcept {
  probed_cost_ = sampled_ == 0 ? cost : std::min(probed_cost_, cost);
  if (++sampled_ == kProbes || cma_may_win()) enter(Phase::kTimingAgain);
}

bool CopyChoice::cma_may_win() const noexcept { return cost_ > probed_cost_ * kCachedCmaWeight; }

void CopyChoice::on_source(uint64_t address) noexcept {
  if (phase_ != Phase::kWarmingOther || other() != CopyMethod::kCma) return;
  if (first_source_ == address) return end_warming();
  if (first_source_ == 0) first_source_ = address;
}

void CopyChoice::on_copied(CopyMethod used, size_t bytes, Instant time) noexcept {
  if (used != method()) return;
  time_ += time;
  left_ -= static_cast<int64_t>(bytes);
  if (left_ > 0) return;
  if (phase_ == Phase::kResting) return enter(Phase::kTiming);
  if (phase_ == Phase::kProbing) return enter(Phase::kWarmingOther);
  if (phase_ == Phase::kWarmingOther) return end_warming();
  samples_[sampled_++] = static_cast<float>(std::exchange(time_, {}).count()) /
                         static_cast<float>(kSampleBytes - std::exchange(left_, kSampleBytes));
  if (sampled_ != kSamples) return;
  // The median leaves out a copy that was preempted.
  std::ranges::sort(samples_);
  is_on_trial() ? judge(samples_[kSamples / 2]) : on_timed(samples_[kSamples / 2]);
}

void CopyChoice::end_warming() noexcept {
  if (other() == CopyMethod::kCma)
    cold_cma_cost_ = static_cast<float>(time_.count()) / static_cast<float>(kCmaWarmingBytes - left_ + 1);
  enter(Phase::kTimingOther);
}

void CopyChoice::on_timed(float cost) noexcept {
  if (phase_ == Phase::kTimingAgain) {
    cost_ = std::min(cost_, cost);
    return cma_may_win() ? enter(Phase::kWarmingOther) : end_trial(false, cost_);
  }
  cost_ = cost;
  const bool dearer = cost > cost_at_trial_ * kChange;
  if (++rests_ < rests_needed_ && !dearer) return enter(Phase::kResting);
  enter(other() == CopyMethod::kCma ? Phase::kProbing : Phase::kWarmingOther);
}

void CopyChoice::judge(float other_cost) noexcept {
  const bool tried_cma = other() == CopyMethod::kCma;
  const float cma = tried_cma ? other_cost : cost_;
  const float weight = cma * kCacheGain < cold_cma_cost_ ? kCachedCmaWeight : kFreshCmaWeight;
  const bool wins = tried_cma == (cma * weight < (tried_cma ? cost_ : other_cost));
  end_trial(wins, wins ? other_cost : cost_);
}

// `cost` is the winner's.
void CopyChoice::end_trial(bool other_wins, float cost) noexcept {
  if (other_wins) chosen_ = other();
  cost_at_trial_ = cost;
  rests_ = 0;
  rests_needed_ =
      other_wins ? kFewestRests : std::clamp<uint16_t>(4 * rests_needed_, kFewestRests, kMostRests);
  enter(Phase::kResting);
}

}  // namespace rdmo
