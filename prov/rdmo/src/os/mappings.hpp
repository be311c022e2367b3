// SPDX-License-Identifier: BSD-2-Clause
// What lies behind a range of this process's addresses.
#pragma once

#include <functional>
#include <string_view>

#include "base/bytes.hpp"

namespace rdmo {

// A line of /proc/self/maps.
struct MappedRange {
  uint64_t start;
  uint64_t end;
  uint64_t offset;  // Of `start` in the file.
  bool shared;
  std::string_view path;  // Empty without a file.
};

// Visits those that overlap `memory`, in order. False if they could not all be read.
[[nodiscard]] bool for_each_mapping(Bytes memory, const std::function<void(const MappedRange&)>& visit);

}  // namespace rdmo
