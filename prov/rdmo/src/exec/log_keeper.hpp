// SPDX-License-Identifier: BSD-2-Clause
// Tells the header of a log in a file what each sync has achieved, and finishes its truncations.
//
// A truncation takes two syncs. The first makes the new tail durable. Then the records behind it are zeroed,
// and the second makes sure that none of them can come back. Appends wait for both.
#pragma once

#include <optional>

#include "exec/log.hpp"

namespace rdmo {

// Every call needs the region's update lock. Several keepers may look after one log.
class LogKeeper {
 public:
  explicit LogKeeper(Region& region) noexcept : region_(region) {}

  // Comes before a sync, until it returns false. Each call is short.
  [[nodiscard]] bool wipe_some() noexcept;
  void before_sync() noexcept;
  // True if the log needs another.
  [[nodiscard]] bool after_sync() noexcept;
  void after_failure() noexcept;

 private:
  using Words = LogWords<LocalMemory>;

  [[nodiscard]] bool open() noexcept;

  Region& region_;
  LocalMemory memory_;
  LogState log_;
  // What the header had before the sync.
  struct Before {
    uint64_t truncations;
    uint64_t tail;
    uint64_t reusable;
    bool is_cut;
    bool is_wiped;
  };
  std::optional<Before> before_;
  // The truncation whose tail is durable, and how far it has been wiped.
  std::optional<uint64_t> wiping_;
  uint64_t wiped_ = 0;
};

}  // namespace rdmo
