// SPDX-License-Identifier: BSD-2-Clause
// A list of buffers of which some may lie on a device. It is to such memory what Buffers is to the host's,
// and neither converts to the other.
#pragma once

#include <utility>
#include <vector>

#include "device/backend.hpp"

namespace rdmo::device {

struct Extent {
  Place at;
  size_t bytes;
};

class Extents {
 public:
  // A null `memory` is the host's. The list keeps it, and joins buffers that follow each other.
  void add(const std::shared_ptr<const Memory>& memory, uint64_t address, size_t bytes);
  // Adds the bytes of `other` from `offset` on.
  void add(const Extents& other, size_t offset, size_t bytes);

  [[nodiscard]] size_t bytes() const noexcept { return ends_.empty() ? 0 : ends_.back(); }
  [[nodiscard]] std::span<const Extent> list() const noexcept { return list_; }
  // Null if all of it is host memory.
  [[nodiscard]] Backend* backend() const noexcept {
    return memories_.empty() ? nullptr : &memories_.front()->backend();
  }
  [[nodiscard]] bool has_device() const noexcept { return !memories_.empty(); }
  [[nodiscard]] bool has_host() const noexcept { return has_host_; }
  // Could a neighbour map all of it?
  [[nodiscard]] bool has_handles() const noexcept;
  [[nodiscard]] bool overlaps_itself() const;

  // Calls `visit(extent, its offset)` for the parts of these bytes, which are in bounds, in order.
  void for_each(size_t offset, size_t bytes, auto visit) const {
    auto index = static_cast<size_t>(std::ranges::upper_bound(ends_, offset) - ends_.begin());
    for (const size_t end = offset + bytes; offset != end; ++index) {
      const size_t skipped = list_[index].bytes - (ends_[index] - offset);
      const size_t part = std::min(ends_[index], end) - offset;
      visit(Extent{list_[index].at + skipped, part}, std::exchange(offset, offset + part));
    }
  }

 private:
  void append(Extent extent);

  std::vector<Extent> list_;  // None is empty.
  std::vector<size_t> ends_;  // Of each, in the whole.
  std::vector<std::shared_ptr<const Memory>> memories_;
  bool has_host_ = false;
};

}  // namespace rdmo::device
