// SPDX-License-Identifier: BSD-2-Clause
// Runs a test with each executor that this run has.
#pragma once

#include "one_sided/caller.hpp"
#include "worker/memory.hpp"
#include "worker/ways.hpp"

namespace rdmo::test::worker {

inline constexpr std::array kMemoryKinds{Kind::kHeap, Kind::kAllocated};

// The target itself, and a worker by each of its ways. The body has to use the heap.
inline void for_each_executor(const std::function<void(Node& target, Initiator& self)>& body,
                              const Options& options = {}) {
  {
    Rig rig(options);
    ASSERT_EQ(rig.self.flush(), 0);
    body(rig.target, rig.self);
  }
  for_each_way([&](Trio& trio) { body(trio.target, trio.self); }, options);
}

// Lets the initiator map the region, or learn its key for the NIC.
inline void open_shortcuts(Initiator& self, const Memory& memory) {
  const Bytes zero(8);
  for (int i = 0; i < 3; ++i) ASSERT_EQ(self.run(Verb::kWrite, zero, {{memory->remote(), 8}}), 0);
}

inline uint64_t word_in(const Memory& memory, size_t offset = 0) {
  return __atomic_load_n(memory->as<uint64_t>(offset), __ATOMIC_ACQUIRE);
}

}  // namespace rdmo::test::worker
