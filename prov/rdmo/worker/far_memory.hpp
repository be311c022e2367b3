// A target's memory that the worker cannot load from or store to: it is reached by transfers that end later.
#pragma once

#include <vector>

#include "exec/region.hpp"
#include "os/shared_memory.hpp"
#include "wire/control.hpp"
#include "worker/file_pages.hpp"

namespace rdmo::worker {

// A far pointer is the target's address with a bit that none of ours has. So it equals no pointer into a
// mapped region, and using it as one faults instead of touching the worker's own memory.
inline constexpr uint64_t kFarBit = 1ULL << 55;

inline bool is_far(const void* pointer) noexcept { return (address_of(pointer) & kFarBit) != 0; }

class FileMapping;

// A region that a target has lent to the worker. Every region in a worker's tables is one of these.
struct LentRegion : Region {
  // The memory is the allocator's, or not in this process at all.
  LentRegion() { backing = Backing::without_files(); }
  ~LentRegion() {
    if (device_memory) device_memory->backend().unmap(handle.exporter, handle.allocation);
  }

  // With AccessMethod::kDevice: our address for one of the target's.
  [[nodiscard]] uint64_t mapped_address(uint64_t address) const noexcept {
    return device_memory->address() + (address - handle.address);
  }

  uint64_t id = 0;
  control::AccessMethod method = control::AccessMethod::kRelay;
  uint64_t remote_key = 0;
  size_t count_index = 0;  // The index of its counter on a notice board, or 0 for none.
  std::shared_ptr<const SharedMapping> mapping;
  std::shared_ptr<const FileMapping> mapped_file;
  mutable FilePages file;
  // With AccessMethod::kDevice, `device_memory` is our mapping of this allocation.
  DeviceHandle handle{};
};

inline const LentRegion& lent(const Region* region) noexcept {
  return *static_cast<const LentRegion*>(region);
}

// A list of reads, or a list of writes. Writes become visible in their order, and none is made after one that
// has failed.
struct Transfer {
  struct Move {
    const LentRegion* region;
    uint64_t address;  // In the target's address space.
    MutableBytes local;
    bool ordered = false;  // A read that must not pass those before it, or an atomic's write.
  };

  [[nodiscard]] bool done() const noexcept { return pending == 0; }
  [[nodiscard]] bool failed() const noexcept { return failure != Reason::kNone; }
  void fail(Reason reason) noexcept {
    if (!failed()) failure = reason;
  }
  void reset(bool for_writes) noexcept {
    writes = for_writes;
    moves.clear();
    failure = Reason::kNone;
  }

  bool writes = false;
  std::vector<Move> moves;
  Reason failure = Reason::kNone;
  // Only FarMemory uses the rest.
  size_t pending = 0;
  size_t next_move = 0;
  size_t first_refused = SIZE_MAX;  // The index of the first move that the NIC refused.
};

class FarMemory {
 public:
  // The caller keeps the transfer in place until it is done. That may be at once, and happens even if the
  // target goes.
  // A write that is done is visible at the target before any that starts later.
  virtual void start(Transfer& transfer) noexcept = 0;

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
  uint64_t device_bytes = 0;
};

}  // namespace rdmo::worker
