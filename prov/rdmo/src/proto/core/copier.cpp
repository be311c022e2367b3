// SPDX-License-Identifier: BSD-2-Clause
#include "proto/core/copier.hpp"

#include "os/clock.hpp"

namespace rdmo {
namespace {

constexpr size_t kLeastTimedBytes = 8 * kKiB;
// One copy in so many is timed. It is a prime, so that all parts of a message have their turn.
constexpr uint8_t kSamplePeriod = 7;
// A sample moves a cost by this share of their difference, and one that was preempted counts only so far.
constexpr float kSampleWeight = 0.25F;
constexpr float kDearestSample = 2.0F;
// A sample that is this much cheaper replaces the cost, which page faults must have raised.
constexpr float kFaultFactor = 4.0F;

// A trial that changes nothing makes the next one wait four times as long.
constexpr unsigned kMostPeriods = 255;
// A trial has to lower the cost to this share. A cost that has risen by that factor starts one at once.
constexpr double kWinningShare = 0.9;
constexpr double kAlarmingRise = 1.6;

void copy_by(CopyInstructions instructions, std::byte* to, Bytes from) noexcept {
  if (instructions == CopyInstructions::kVectors) return copy_by_vectors(to, from.data(), from.size());
  std::memcpy(to, from.data(), from.size());
}

}  // namespace

void CopyTimer::copy(CopyInstructions instructions, std::byte* to, Bytes from) noexcept {
  if (from.size() < kLeastTimedBytes) return copy_bytes(to, from.data(), from.size());
  if (++copies_ != kSamplePeriod) return copy_by(instructions, to, from);
  copies_ = 0;
  const Instant start = now();
  copy_by(instructions, to, from);
  const float taken = static_cast<float>((now() - start).count()) / static_cast<float>(from.size());
  cost_ = cost_ == 0 || taken < cost_ / kFaultFactor
              ? taken
              : cost_ + (std::min(taken, cost_ * kDearestSample) - cost_) * kSampleWeight;
}

void CopyTimer::read(Cursor& from, std::byte* to, size_t bytes) noexcept {
  while (bytes != 0) {
    const Bytes part = from.run(bytes);
    copy(CopyInstructions::kString, to, part);
    from.advance(part.size());
    to += part.size();
    bytes -= part.size();
  }
}

void InstructionChoice::change() noexcept {
  instructions_ =
      instructions_ == CopyInstructions::kVectors ? CopyInstructions::kString : CopyInstructions::kVectors;
}

void InstructionChoice::on_period(uint32_t cost) noexcept {
  if (!std::exchange(on_trial_, false)) {
    const bool dearer = known_cost_ != 0 && cost > known_cost_ * kAlarmingRise;
    if (++periods_ < periods_needed_ && !dearer) return;
    on_trial_ = true;
    periods_ = 0;
    known_cost_ = cost;
    change();
  } else if (cost < known_cost_ * kWinningShare) {
    known_cost_ = cost;
    periods_needed_ = kFewestPeriods;
  } else {
    periods_needed_ = static_cast<uint8_t>(std::min(4U * periods_needed_, kMostPeriods));
    change();
  }
}

void Copier::copy(std::byte* to, Bytes from) noexcept {
  timer_.copy(choice_.instructions(), to, from);
  if (from.size() < kLeastTimedBytes) return;
  copied_bytes_ += static_cast<uint32_t>(from.size());
  if (copied_bytes_ < InstructionChoice::kPeriodBytes) return;
  copied_bytes_ = 0;
  choice_.on_period(std::max(timer_.cost(), channel_.peer_copy_cost()));
}

void Copier::write(Cursor& to, Bytes from) noexcept {
  while (!from.empty()) {
    const MutableBytes part = to.run(from.size());
    copy(part.data(), from.first(part.size()));
    to.advance(part.size());
    from = from.subspan(part.size());
  }
}

}  // namespace rdmo
