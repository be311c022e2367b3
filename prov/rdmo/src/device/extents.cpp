// SPDX-License-Identifier: BSD-2-Clause
#include "device/extents.hpp"

namespace rdmo::device {

void Extents::append(Extent extent) {
  has_host_ = has_host_ || !extent.at.is_on_device();
  if (!list_.empty() && list_.back().at + list_.back().bytes == extent.at) {
    list_.back().bytes += extent.bytes;
    ends_.back() += extent.bytes;
    return;
  }
  ends_.push_back(bytes() + extent.bytes);
  list_.push_back(extent);
}

void Extents::add(const std::shared_ptr<const Memory>& memory, uint64_t address, size_t bytes) {
  if (bytes == 0) return;
  if (memory && (memories_.empty() || memories_.back() != memory)) memories_.push_back(memory);
  append({{memory.get(), address}, bytes});
}

void Extents::add(const Extents& other, size_t offset, size_t bytes) {
  if (bytes == 0) return;
  memories_.insert(memories_.end(), other.memories_.begin(), other.memories_.end());
  other.for_each(offset, bytes, [&](Extent part, size_t /*at*/) { append(part); });
}

bool Extents::has_handles() const noexcept {
  return has_device() && !has_host_ &&
         std::ranges::all_of(memories_, [](const auto& memory) { return memory->handle() != nullptr; });
}

bool Extents::overlaps_itself() const {
  if (list_.size() < 2) return false;
  std::vector<std::pair<uint64_t, size_t>> ranges;
  ranges.reserve(list_.size());
  for (const Extent& extent : list_) ranges.emplace_back(extent.at.address, extent.bytes);
  std::ranges::sort(ranges);
  return std::ranges::adjacent_find(ranges, [](const auto& one, const auto& next) {
           return next.first - one.first < one.second;
         }) != ranges.end();
}

}  // namespace rdmo::device
