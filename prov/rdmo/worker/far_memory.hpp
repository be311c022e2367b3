// A target's memory that the worker cannot load from or store to: it is reached by transfers that end later.
#pragma once

#include <vector>

#include "exec/region.hpp"
#include "os/shared_memory.hpp"
#include "wire/control.hpp"

namespace rdmo::worker {

// A far pointer is the target's address with a bit that none of ours has. So it equals no pointer into a
// mapped region, and using it as one faults instead of touching the worker's own memory.
inline constexpr uint64_t kFarBit = 1ULL << 55;

inline bool is_far(const void* pointer) noexcept { return (address_of(pointer) & kFarBit) != 0; }

// Every region in a worker's tables is one of these.
struct LentRegion : Region {
  uint64_t id = 0;
  control::Way way = control::Way::kRelay;
  uint64_t remote_key = 0;
  uint64_t counter_id = 0;
  std::shared_ptr<const SharedMapping> mapping;
};

inline const LentRegion& lent(const Region* region) noexcept {
  return *static_cast<const LentRegion*>(region);
}

// Reads, or writes. Its moves do not overlap, and happen in any order.
struct Transfer {
  struct Move {
    const LentRegion* region;
    uint64_t address;  // The target's.
    MutableBytes local;
  };

  [[nodiscard]] bool done() const noexcept { return pending == 0; }

  bool writes = false;
  std::vector<Move> moves;
  size_t pending = 0;
  bool failed = false;
};

class FarMemory {
 public:
  // The transfer stays in place until it is done, which may be at once, and comes even if the target goes.
  // A write that is done is visible at the target before any that starts later.
  virtual void start(Transfer& transfer) = 0;

 protected:
  ~FarMemory() = default;
};

// What rdmo-worker prints on SIGUSR1.
struct Counts {
  uint64_t requests = 0;
  uint64_t batches = 0;
  uint64_t header_reads = 0;
  uint64_t cma_bytes = 0;
  uint64_t rdma_bytes = 0;
  uint64_t relay_bytes = 0;
};

}  // namespace rdmo::worker
