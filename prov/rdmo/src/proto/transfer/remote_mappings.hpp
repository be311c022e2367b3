// SPDX-License-Identifier: BSD-2-Clause
// The regions that one neighbour has let us map, which we then read and write without its CPU.
#pragma once

#include <unordered_map>

#include "exec/access.hpp"
#include "proto/core/connection.hpp"
#include "proto/core/post.hpp"

namespace rdmo {

// Mappings are scarce: the kernel allows a process 65530 by default. One of these counts an endpoint's.
class MappingQuota : Immovable {
 public:
  [[nodiscard]] bool is_spent() const noexcept { return used_ >= kMaxMappings; }
  void take() noexcept { ++used_; }
  void give_back(size_t count) noexcept { used_ -= count; }

 private:
  static constexpr size_t kMaxMappings = 4096;

  size_t used_ = 0;
};

class RemoteMappings : Immovable {
 public:
  RemoteMappings(Connection& connection, MappingQuota& quota) noexcept
      : connection_(connection), quota_(quota) {}

  [[nodiscard]] bool empty() const noexcept { return regions_.empty(); }
  [[nodiscard]] bool has(uint64_t key) const noexcept { return regions_.contains(key); }

  void on_offer(const MapFrame& offer);
  void on_revoke(uint64_t key) noexcept;
  // A recall counts among the neighbour's revocations.
  void on_recall() noexcept { ++revocations_; }
  // The revocations whose frames have come.
  [[nodiscard]] uint64_t revocations() const noexcept { return revocations_; }
  void clear() noexcept;

  // Applies a request if all of it lies in one mapped region. Any other, a bad one too, is for the executor.
  [[nodiscard]] bool apply(const Post& post) noexcept;

  // The short path of apply, for a write to the region that was used last.
  [[nodiscard]] RDMO_INLINE bool write_small(const Piece& piece, Bytes data) noexcept {
    const Mapping* region = last_;
    if (region == nullptr || (region->rights & kMayWrite) == 0 || !region->holds(piece, 1) ||
        !begin_access(*region))
      return false;
    copy_mostly_small<true>(region->at(piece.address), data);
    end_access();
    return true;
  }

 private:
  struct Mapping : MapFrame {
    Mapping(const MapFrame& offer, const Fd& memory)
        : MapFrame(offer), allocation(memory, offer.allocation_bytes) {}

    [[nodiscard]] std::byte* at(uint64_t address) const noexcept {
      return allocation.data() + offset + (address - origin);
    }
    [[nodiscard]] bool holds(const Piece& piece, size_t element_bytes) const noexcept {
      return piece.key == key && in_bounds(*this, piece.address, piece.count * element_bytes);
    }
    [[nodiscard]] bool permits(const Post& post) const noexcept;
    void copy_pieces(const Post& post) const noexcept;
    void accumulate(const Post& post) const noexcept;

    const SharedMapping allocation;
  };

  // False if the mapping may be used no more. Otherwise the neighbour keeps the region until end_access.
  [[nodiscard]] RDMO_INLINE bool begin_access(const Mapping& region) const noexcept {
    return connection_.is_open() && connection_.shm().begin_access(region.key, revocations_);
  }
  // The completion that follows says that the access is over, so no later store of ours may be seen before
  // it.
  RDMO_INLINE void end_access() const noexcept {
    std::atomic_thread_fence(std::memory_order_acq_rel);
    connection_.shm().end_access();
  }

  std::unordered_map<uint64_t, Mapping> regions_;
  const Mapping* last_ = nullptr;
  uint64_t revocations_ = 0;
  Connection& connection_;
  MappingQuota& quota_;
};

}  // namespace rdmo
