// SPDX-License-Identifier: BSD-2-Clause
#include "worker/far_calls.hpp"

namespace rdmo::worker {
namespace {

// Every engine has a whole round of progress within so many of ours.
constexpr unsigned kPauseRounds = 2;

}  // namespace

bool FarCalls::await_turn(CallTurn& turn) noexcept {
  if (!turn.hook.is_linked()) turns_.push_back(turn);
  return pause_rounds_ == 0 && &turns_.front() == &turn;
}

bool FarCalls::keeps_waiting() noexcept {
  if (turns_.empty() || pause_rounds_ != 0) return false;
  return has_kept_waiting_ = true;
}

unsigned FarCalls::pump(bool batches_passed) noexcept {
  if (turns_.empty() && loads_ != 0 && load_.done()) {
    runner_.end();
    forget_copies();
  }
  if (pause_rounds_ == 0 || !batches_passed) return 0;
  --pause_rounds_;
  return 1;
}

CallEnd FarCalls::run(CallTurn& turn, const Access& access, Bytes data, bool is_mixed, bool may_wait) {
  while (load_.done()) {
    if (!std::exchange(turn.has_begun, true)) {
      forget_copies();
      is_mixed_ = is_mixed;
      runner_.begin(this, data);
    }
    if (load_.failed()) return CallEnd::refusal(load_.failure);
    if (const CallEnd end = runner_.run(access, may_wait); end.kind != CallEnd::Kind::kLoading) return end;
  }
  return {CallEnd::Kind::kLoading};
}

void FarCalls::end(CallTurn& turn) noexcept {
  turn.leave();
  runner_.end();
  if (std::exchange(has_kept_waiting_, false)) pause_rounds_ = kPauseRounds;
}

void FarCalls::forget_copies() noexcept {
  for (Copy& copy : std::span(copies_).first(std::min(loads_, kKept))) recycle(copy.bytes);
  loads_ = 0;
  load_.reset(false);
}

const std::byte* FarCalls::find(const std::byte* at, size_t bytes) const noexcept {
  if (!is_far(at)) return at;
  for (size_t age = 1; age <= std::min(loads_, kKept); ++age) {
    const Copy& copy = copies_[(loads_ - age) % kKept];
    if (within(address_of(at) - copy.at, bytes, copy.bytes.size()))
      return copy.bytes.data() + (address_of(at) - copy.at);
  }
  return nullptr;
}

void FarCalls::load(const Region& region, const std::byte* at, size_t bytes) {
  Copy& copy = copies_[loads_ % kKept];
  recycle(copy.bytes);
  copy.bytes.resize(bytes);
  copy.at = address_of(at);
  load_.reset(false);
  load_.moves.push_back({&lent(&region), copy.at & ~kFarBit, copy.bytes});
  ++loads_;
  memory_.start(load_);
}

}  // namespace rdmo::worker
