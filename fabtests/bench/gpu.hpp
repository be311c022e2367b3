// SPDX-License-Identifier: BSD-2-Clause
// The memory of the one GPU that a process uses, through NVIDIA's driver. Each call throws if it fails.
#pragma once

#include <cstddef>

namespace bench::gpu {

// Once, before the others, and in their thread. Nothing else loads the driver, which does not survive a fork.
void open(int ordinal);

// Zeroed. It stays until the process ends, since the partner may still have it mapped.
std::byte* allocate(size_t bytes);

// These return once the copy has ended.
void upload(std::byte* device, const std::byte* host, size_t bytes);
void download(std::byte* host, const std::byte* device, size_t bytes);

}  // namespace bench::gpu
