// SPDX-License-Identifier: BSD-2-Clause
// Makes appends and wide atomics atomic among the domains of a process that serve the same memory.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "base/bytes.hpp"
#include "base/list.hpp"

namespace rdmo {

// One for each domain, which takes it in one thread at a time. It costs two plain stores until another domain
// covers the same memory. From then on both take one mutex.
class UpdateLock : Immovable {
 public:
  UpdateLock() noexcept;
  ~UpdateLock();

  // Peers are about to be able to write to this memory through our domain.
  void cover(Bytes memory);

  RDMO_INLINE void lock() noexcept {
    inside_.store(true, std::memory_order_relaxed);
    // The CPU may still run the load first, which share waits out.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (shared_.load(std::memory_order_relaxed)) [[unlikely]]
      lock_shared();
  }

  RDMO_INLINE void unlock() noexcept {
    if (!inside_.load(std::memory_order_relaxed)) [[unlikely]]
      return unlock_shared();
    inside_.store(false, std::memory_order_release);
  }

 private:
  struct Coverage;
  struct Registry;

  [[gnu::cold]] void lock_shared() noexcept;
  [[gnu::cold]] void unlock_shared() noexcept;
  void share() noexcept;

  std::atomic<bool> inside_ = false;  // It is held, without the mutex.
  std::atomic<bool> shared_ = false;
  std::unique_ptr<Coverage> coverage_;  // Once it is in the registry.
};

using Updating = std::lock_guard<UpdateLock>;

}  // namespace rdmo
