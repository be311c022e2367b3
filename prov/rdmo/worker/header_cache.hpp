// Copies of far logs' headers and pointer words, so that a run of appends costs one read.
//
// A copy lives only while appends to its log are under way. In between, the target may empty the log or
// rewrite the word, and tells nobody.
#pragma once

#include <rdma/fi_ext_rdmo.h>

#include <map>

#include "os/clock.hpp"
#include "worker/far_memory.hpp"

namespace rdmo::worker {

class HeaderCache : Immovable {
 public:
  static constexpr size_t kLogBytes = offsetof(fi_rdmo_log, head) + sizeof(uint64_t);

  struct Entry {
    std::array<uint64_t, kLogBytes / sizeof(uint64_t)> words{};
    size_t bytes = 0;
    Transfer read;
    uint64_t read_number = 0;
    uint64_t last_batch = 0;  // That moves its tail.
    bool stale = false;       // It is read again, once that batch has ended.
    bool wanted = false;      // Since the last sweep, by a request that waits.
    // While its log is full.
    Instant next_read = kNever;
    Instant pause{};
  };

  HeaderCache(FarMemory& memory, Counts& counts) : memory_(memory), counts_(counts) {}

  // The entry, which is being read if it is not ready.
  Entry& get(const LentRegion& region, uint64_t at, size_t bytes);
  [[nodiscard]] static bool ready(const Entry& entry) noexcept { return entry.read.done() && !entry.stale; }
  // The number of the next read.
  [[nodiscard]] uint64_t next_read_number() const noexcept { return reads_ + 1; }

  // 0 unless an entry holds that word.
  [[nodiscard]] uint64_t load(uint64_t at) noexcept;
  void store(uint64_t at, uint64_t value, uint64_t batch) noexcept;

  // Batches up to that number have ended. Drops the entries that nothing needs.
  void sweep(uint64_t ended_batch);
  void spoil_all() noexcept;
  [[nodiscard]] bool reads_from(const LentRegion* region) const noexcept;

 private:
  uint64_t* find(uint64_t at, Entry*& entry) noexcept;

  FarMemory& memory_;
  Counts& counts_;
  uint64_t reads_ = 0;
  uint64_t ended_batch_ = 0;
  std::map<uint64_t, Entry, std::greater<>> entries_;
};

}  // namespace rdmo::worker
