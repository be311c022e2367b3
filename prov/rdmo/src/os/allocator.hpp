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

// Zeroed and page-aligned. Throws.
std::byte* allocate_shared(size_t bytes);
// False unless allocate_shared returned it.
bool free_shared(const void* memory);
// Null unless one allocation holds all of it.
std::shared_ptr<const Allocation> allocation_holding(Bytes memory);

}  // namespace rdmo
