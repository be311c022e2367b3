// SPDX-License-Identifier: BSD-2-Clause
// Executes a request that has a piece or a signal in device memory. On return its copies have ended.
#pragma once

#include "device/flow.hpp"
#include "exec/access.hpp"

namespace rdmo {

// The request's pieces. It has no fault.
[[nodiscard]] device::Extents extents_of(const Access& access);

// Each of these returns Reason::kDeviceCopy if a copy has failed, and may then have done a part.
[[nodiscard]] Fault write_on_device(device::Stager& stager, const Access& access, Bytes data);
// These two copy out, apply and copy back, so they are not atomic with a kernel that runs. The caller has
// the regions' update locks.
[[nodiscard]] Fault accumulate_on_device(device::Stager& stager, const Access& access, Bytes data,
                                         std::byte* result);
[[nodiscard]] Fault signal_on_device(device::Stager& stager, const Access& access);

}  // namespace rdmo
