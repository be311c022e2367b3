// SPDX-License-Identifier: BSD-2-Clause
#include "completion/queue.hpp"

#include <algorithm>

namespace rdmo {

CompletionQueue::~CompletionQueue() { members_.clear_and_dispose(std::default_delete<Member>()); }

CompletionRing& CompletionQueue::open_ring(DataLock& writer) {
  std::unique_lock locked(waiter_.lock());
  if (!members_.empty()) {
    locked.unlock();
    waiter_.watch_sources();
    locked.lock();
  }
  if (const auto found = std::ranges::find(members_, &writer.root(), &Member::writer);
      found != members_.end()) {
    ++found->endpoints;
    return found->ring;
  }
  auto& member = *new Member(waiter_, writer.root(), asked_size_);
  members_.push_back(member);
  note_members();
  return member.ring;
}

void CompletionQueue::close_ring(const CompletionRing& ring) noexcept {
  const Locked locked(waiter_.lock());
  for (Member& member : members_) {
    if (&member.ring == &ring && --member.endpoints == 0) member.writer = &no_writer_;
  }
  drop_drained_rings();
}

bool CompletionQueue::skips_progress() noexcept {
  const Instant time = coarse_now();
  return std::exchange(lagged_in_tick_, time) == time;
}

bool CompletionQueue::empty() const noexcept {
  return std::ranges::all_of(members_, [](const Member& member) {
    const Locked locked(*member.writer);
    return member.ring.size() == 0;
  });
}

std::optional<Failure> CompletionQueue::pop_failure(Completion& completion) noexcept {
  std::optional<Failure> failure;
  auto next = members_.begin();
  for (; next != members_.end() && !failure; ++next) {
    const Locked locked(*next->writer);
    if (next->ring.has_failures()) failure = next->ring.pop_failure(completion);
  }
  end_read(next);
  return failure;
}

// The next read starts at `next`.
void CompletionQueue::end_read(const Members::iterator& next) noexcept {
  if (next != members_.end()) members_.splice(members_.end(), members_, members_.begin(), next);
  if (has_closed_rings_) drop_drained_rings();
}

void CompletionQueue::drop_drained_rings() noexcept {
  members_.remove_and_dispose_if(
      [this](const Member& member) { return member.writer == &no_writer_ && member.ring.size() == 0; },
      std::default_delete<Member>());
  note_members();
}

void CompletionQueue::note_members() noexcept {
  has_closed_rings_ =
      std::ranges::any_of(members_, [this](const Member& member) { return member.writer == &no_writer_; });
  const bool one = !members_.empty() && &members_.front() == &members_.back();
  only_ring_ = one && !has_closed_rings_ ? &members_.front().ring : nullptr;
}

}  // namespace rdmo
