// SPDX-License-Identifier: BSD-2-Clause
// Names an allocation of device memory to another process on the host.
#pragma once

#include <array>

#include "base/bytes.hpp"

namespace rdmo {

struct DeviceHandle {
  friend bool operator==(const DeviceHandle&, const DeviceHandle&) = default;

  uint64_t exporter = 0;    // A random number for the process that has the memory, and never 0.
  uint64_t allocation = 0;  // Never used again by that process, even for the same address.
  uint64_t address = 0;     // Of the allocation, in that process.
  uint64_t bytes = 0;
  std::array<std::byte, 16> device{};  // Its UUID, since processes number devices differently.
  std::array<std::byte, 64> opaque{};  // The driver's.
};
static_assert(Plain<DeviceHandle>);

}  // namespace rdmo
