// SPDX-License-Identifier: BSD-2-Clause
#include "exec/transaction.hpp"

namespace rdmo {

void Transaction::begin(FarCopies* far, Bytes lent) noexcept {
  end();
  far_ = far;
  lent_ = lent;
}

void Transaction::end() noexcept {
  recycle(writes_);
  recycle(kept_);
  recycle(patched_);
  written_start_ = UINT64_MAX;
  written_end_ = 0;
}

Transaction::Reach Transaction::reach(Region& region, const std::byte* at, size_t bytes, size_t ahead) {
  if (far_ == nullptr || far_->find(at, bytes) != nullptr)
    return region.populate({at, bytes}, false) ? Reach::kReadable : Reach::kNoSpace;
  far_->load(region, at, bytes + ahead);
  return Reach::kLoading;
}

const std::byte* Transaction::view(const std::byte* at, size_t bytes) {
  const std::byte* found = far_ != nullptr ? far_->find(at, bytes) : at;
  if (!may_have_written(at, bytes)) return found;
  const uint64_t start = address_of(at);
  patched_.assign(found, found + bytes);
  for (const Write& each : writes_) {
    const uint64_t from = std::max(start, address_of(each.at));
    const uint64_t to = std::min(start + bytes, address_of(each.at) + each.bytes);
    if (from < to)
      std::memcpy(&patched_[from - start], source_of(each) + (from - address_of(each.at)), to - from);
  }
  return patched_.data();
}

uint64_t Transaction::load_word(std::byte* at) {
  const std::byte* found = view(at, sizeof(uint64_t));
  return found == at ? LocalMemory::load_word(at) : load<uint64_t>(found);
}

void Transaction::write(std::byte* at, Bytes bytes) {
  last_source_ = bytes.data();
  if (bytes.empty()) return;
  const size_t in_lent = address_of(bytes.data()) - address_of(lent_.data());
  const bool is_lent = within(in_lent, bytes.size(), lent_.size());
  writes_.push_back({at, bytes.size(), is_lent ? in_lent : kept_.size(), is_lent, false});
  if (!is_lent) kept_.insert(kept_.end(), bytes.begin(), bytes.end());
  last_source_ = source_of(writes_.back());  // The original may be memory that the target changes.
  written_start_ = std::min(written_start_, address_of(at));
  written_end_ = std::max(written_end_, address_of(at) + bytes.size());
}

void Transaction::publish_word(std::byte* at, uint64_t value) {
  write(at, bytes_of(value));
  writes_.back().is_word = true;
}

bool Transaction::has_written(const std::byte* at, size_t bytes) const noexcept {
  return std::ranges::any_of(writes_, [&](const Write& each) {
    return address_of(at) < address_of(each.at) + each.bytes && address_of(each.at) < address_of(at) + bytes;
  });
}

}  // namespace rdmo
