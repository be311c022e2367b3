// SPDX-License-Identifier: BSD-2-Clause
#include "completion/ring.hpp"

namespace rdmo {

void CompletionRing::grow() {
  constexpr size_t kFirstEntries = 256;
  const size_t entries = ring_ ? 2 * (mask_ + 1) : kFirstEntries;
  Block larger = allocate_block(entries * sizeof(Completion));
  for (size_t i = 0; i < size(); ++i) reinterpret_cast<Completion*>(larger.get())[i] = at(head_ + i);
  unreserved_ += ring_ ? entries / 2 : entries;
  ring_ = std::move(larger);
  mask_ = entries - 1;
  tail_ -= head_;
  head_ = 0;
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
