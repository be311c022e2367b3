// SPDX-License-Identifier: BSD-2-Clause
#include "completion/ring.hpp"

#include <bit>

namespace rdmo {
namespace {

constexpr size_t kKeptEntries = 2048;

}  // namespace

void CompletionRing::grow() {
  constexpr size_t kFirstEntries = 256;
  const size_t entries = std::max(2 * needed_, kFirstEntries);
  if (entries > mask_ + 1) move_to(entries);
  set_needed(entries);
}

void CompletionRing::move_to(size_t entries) {
  Block other = allocate_block(entries * sizeof(Completion));
  for (size_t i = 0; i < size(); ++i) reinterpret_cast<Completion*>(other.get())[i] = at(head_ + i);
  if (mask_ + 1 > kKeptEntries) discard_block(ring_, (mask_ + 1) * sizeof(Completion));
  ring_ = std::move(other);
  mask_ = entries - 1;
  tail_ -= head_;
  head_ = 0;
}

void CompletionRing::set_needed(size_t entries) noexcept {
  unreserved_ = entries - reserved();
  needed_ = entries;
}

size_t CompletionRing::enough() const noexcept {
  return std::max(kKeptEntries, std::bit_ceil(size() + reserved() + 1));
}

void CompletionRing::trim() noexcept {
  if (!may_trim()) return;
  try {
    if (needed_ <= mask_) move_to(needed_);
  } catch (const std::bad_alloc&) {
    // The ring keeps its size until the next call.
  }
  set_needed(std::min(mask_ + 1, enough()));
}

void CompletionRing::push_failure(const fi_cq_tagged_entry& entry, fi_addr_t source, const Failure& failure) {
  make_room();
  const bool needs_details = failure.overflow != 0 || failure.sender;
  bool has_details = needs_details || failure.peer;
  try {
    if (has_details) details_.push_back(failure);
  } catch (const std::bad_alloc&) {
    if (needs_details) throw;
    has_details = false;
  }
  push() = {entry, source, true, has_details, failure.fault};
  ++failures_;
}

Failure CompletionRing::pop_failure(Completion& completion) noexcept {
  size_t index = head_;
  while (!at(index).failed) ++index;
  completion = at(index);
  for (; index != head_; --index) at(index) = at(index - 1);
  pop();
  --failures_;
  if (!completion.has_details) return {completion.fault};
  const Failure failure = details_.front();
  details_.pop_front();
  return failure;
}

}  // namespace rdmo
