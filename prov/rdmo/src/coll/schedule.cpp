// SPDX-License-Identifier: BSD-2-Clause
#include "coll/schedule.hpp"

namespace rdmo::coll {
namespace {

// A tree's root sends the whole vector in every step. A scatter and an allgather send it twice in all, but
// take twice the steps.
constexpr size_t kSplitBroadcastBytes = 128 * kKiB;
constexpr unsigned kSplitBroadcastSteps = 3;

}  // namespace

Schedule::Schedule(const Signature& signature, uint32_t members, uint32_t rank) noexcept
    : members_(members),
      rank_(rank),
      from_root_((rank + members - signature.root) % members),
      steps_in_phase_(steps_in_phase(members)),
      elements_(signature.count),
      element_bytes_(datatype_size(signature.datatype)) {
  if (signature.collective == FI_ALLGATHER || signature.collective == FI_SCATTER) {
    elements_ *= members;
    first_ = signature.collective == FI_SCATTER ? Phase::kScatter : Phase::kAllgather;
  } else if (signature.collective == FI_ALLREDUCE) {
    // One member alone finishes each element, and the others copy it. So all have the same bits.
    first_ = Phase::kReduceScatter;
    second_ = Phase::kAllgather;
  } else if (vector_bytes() >= kSplitBroadcastBytes && steps_in_phase_ >= kSplitBroadcastSteps) {
    first_ = Phase::kScatter;
    second_ = Phase::kAllgather;
  }
}

VectorPart Schedule::blocks(uint32_t first, uint32_t count) const noexcept {
  static_assert(2 * kMaxMembers <= SIZE_MAX / kMaxTransferBytes);
  const auto start_of = [&](size_t block) { return block * elements_ / members_ * element_bytes_; };
  return {start_of(first), start_of(first + count) - start_of(first)};
}

VectorPart Schedule::subtree() const noexcept {
  if (from_root_ == 0) return blocks(rank_, members_);
  return blocks(rank_, std::min(1U << std::countr_zero(from_root_), members_ - from_root_));
}

Step Schedule::step(unsigned number) const noexcept {
  const Phase phase = number < steps_in_phase_ ? first_ : second_;
  number %= steps_in_phase_;
  return phase == Phase::kAllgather ? gather(1U << number)
                                    : descend(phase, 1U << (steps_in_phase_ - 1 - number));
}

// A binomial tree from the root, or Bruck's allgather run backwards.
Step Schedule::descend(Phase phase, uint32_t distance) const noexcept {
  Step step{.to = ahead(distance), .from = ahead(members_ - distance)};
  if (phase == Phase::kReduceScatter) {
    const uint32_t count = std::min(distance, members_ - distance);
    step.sent = blocks(step.to, count);
    step.received = blocks(rank_, count);
    step.reduces = true;
    return step;
  }
  const VectorPart whole{0, vector_bytes()};
  const uint32_t child = from_root_ + distance;
  if (from_root_ % (2 * distance) == 0 && child < members_)
    step.sent = phase == Phase::kTree ? whole : blocks(step.to, std::min(distance, members_ - child));
  if (from_root_ % (2 * distance) == distance) step.received = phase == Phase::kTree ? whole : subtree();
  return step;
}

// Bruck's allgather. A member has the blocks from its own up to `distance`, and doubles them.
Step Schedule::gather(uint32_t distance) const noexcept {
  Step step{.to = ahead(members_ - distance), .from = ahead(distance)};
  const uint32_t count = std::min(distance, members_ - distance);
  // A broadcast's root has all, and its buffer is not ours to write.
  const bool spares_root = first_ == Phase::kScatter;
  if (!spares_root || from_root_ != distance) step.sent = blocks(rank_, count);
  if (!spares_root || from_root_ != 0) step.received = blocks(step.from, count);
  return step;
}

}  // namespace rdmo::coll
