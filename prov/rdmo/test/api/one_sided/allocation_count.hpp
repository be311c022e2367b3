// SPDX-License-Identifier: BSD-2-Clause
#pragma once

#include <cstddef>

namespace rdmo::test {

// How often this thread has called malloc or its relatives, from any library.
size_t allocation_count();
// Those that this thread makes while that count is in this range get no memory.
void fail_allocations(size_t first, size_t last);

// Has a sanitizer replaced the allocator? It then allocates, and calls the kernel, on its own account.
bool under_sanitizer();

}  // namespace rdmo::test
