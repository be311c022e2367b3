// Memory that another process can map: the allocator behind FI_RDMO_MEM_OPS. Any thread may call it.
#pragma once

#include <memory>

#include "os/shared_memory.hpp"

namespace rdmo {

struct Allocation {
  Allocation(uint64_t number, size_t size)
      : id(number), bytes(size), memory(create_shared_memory(size)), mapping(memory, size) {}

  const uint64_t id;  // Never reused.
  const size_t bytes;
  const Fd memory;
  const SharedMapping mapping;
};

// Returns zeroed, page-aligned memory. Throws.
std::byte* allocate_shared(size_t bytes);
// False unless allocate_shared returned this pointer.
bool free_shared(const void* memory);
// The allocation that holds all of `memory`, or null.
std::shared_ptr<const Allocation> allocation_holding(Bytes memory);

}  // namespace rdmo
