// SPDX-License-Identifier: BSD-2-Clause
// Makes appends and atomics atomic among the endpoints of a process that serve the same memory.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>

#include "base/bytes.hpp"
#include "base/list.hpp"

namespace rdmo {

struct Region;

// Lets a domain do without update locks for as long as only one thread at a time can serve its memory. It
// then costs two plain stores.
class UpdateGate : Immovable {
 public:
  // From any thread. On return the domain's updates take their locks, and none is under way without.
  void require_locks() noexcept;

 private:
  friend class Updating;

  [[nodiscard]] RDMO_INLINE bool enter_without_lock() noexcept {
    if (needs_locks_.load(std::memory_order_relaxed)) [[unlikely]]
      return false;
    inside_.store(true, std::memory_order_relaxed);
    // The CPU may still run the load first, which require_locks waits out.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (!needs_locks_.load(std::memory_order_relaxed)) [[likely]]
      return true;
    leave();
    return false;
  }
  RDMO_INLINE void leave() noexcept { inside_.store(false, std::memory_order_release); }

  std::atomic<bool> inside_ = false;
  std::atomic<bool> needs_locks_ = false;
  std::once_flag required_;
};

// The lock of one region, whole. Regions that overlap share a mutex, in one domain or in several, and others
// do not.
class UpdateLock : Immovable {
 public:
  // Peers are about to be able to reach `memory`, which is not empty, through the gate's domain.
  UpdateLock(UpdateGate& gate, Bytes memory);
  ~UpdateLock();

 private:
  friend class Updating;
  struct Group;
  struct Registry;

  std::shared_ptr<Group> group_;
};

// Holds the update locks of some regions of the gate's domain. A thread has one of these at a time.
class Updating : Immovable {
 public:
  // At most kMaxPlaces regions, which may repeat or be null.
  RDMO_INLINE Updating(UpdateGate& gate, std::span<const Region* const> regions) noexcept {
    if (gate.enter_without_lock()) [[likely]] {
      gate_ = &gate;
    } else {
      held_ = lock_all(regions);
    }
  }
  RDMO_INLINE Updating(UpdateGate& gate, const Region& region) noexcept {
    if (gate.enter_without_lock()) [[likely]] {
      gate_ = &gate;
    } else {
      held_ = lock_one(region);
    }
  }
  RDMO_INLINE ~Updating() {
    if (gate_ != nullptr) [[likely]] {
      gate_->leave();
    } else {
      unlock_all(held_);
    }
  }

 private:
  using Group = UpdateLock::Group;

  [[gnu::noinline]] static Group* lock_all(std::span<const Region* const> regions) noexcept;
  [[gnu::noinline]] static Group* lock_one(const Region& region) noexcept;
  [[gnu::noinline]] static void unlock_all(Group* held) noexcept;

  UpdateGate* gate_ = nullptr;  // Null if locks are taken instead.
  Group* held_ = nullptr;       // The first of a chain.
};

}  // namespace rdmo
