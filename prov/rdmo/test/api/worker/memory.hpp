// SPDX-License-Identifier: BSD-2-Clause
// The two kinds of memory that a worker tells apart.
#pragma once

#include "harness/harness.hpp"

namespace rdmo::test::worker {

enum class Kind { kHeap, kAllocated };

inline const fi_rdmo_mem_ops& memory_ops(const Node& node) {
  void* ops = nullptr;
  check(fi_open_ops(&node.domain->fid, FI_RDMO_MEM_OPS, 0, &ops, nullptr));
  return *static_cast<const fi_rdmo_mem_ops*>(ops);
}

// Zeroed and registered.
class Memory {
 public:
  Memory(Node& node, Kind kind, size_t bytes, uint64_t access = kRemoteAccess)
      : allocation_(kind == Kind::kAllocated ? allocate(node, bytes) : nullptr, memory_ops(node).free),
        region_(allocation_ ? Region(node, allocation_.get(), bytes, access) : Region(node, bytes, access)) {}

  const Region* operator->() const { return &region_; }

 private:
  static void* allocate(const Node& node, size_t bytes) {
    void* memory = nullptr;
    check(memory_ops(node).alloc(bytes, &memory));
    return memory;
  }

  std::unique_ptr<void, int (*)(void*)> allocation_;
  Region region_;
};

}  // namespace rdmo::test::worker
