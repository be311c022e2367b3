// SPDX-License-Identifier: BSD-2-Clause
// The bounds check of every route. No sum is formed, so nothing wraps.
#pragma once

#include <cstdint>

namespace rdmo {

// Is [offset, offset + bytes) within [0, length)?
constexpr bool within(uint64_t offset, uint64_t bytes, uint64_t length) noexcept {
  return offset <= length && bytes <= length - offset;
}

// Do these bytes at an RMA address lie in the region? A region has an `origin`, its first address, and a
// `length`.
constexpr bool in_bounds(const auto& region, uint64_t address, uint64_t bytes) noexcept {
  return address >= region.origin && within(address - region.origin, bytes, region.length);
}

}  // namespace rdmo
