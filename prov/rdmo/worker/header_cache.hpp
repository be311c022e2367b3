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
    Transfer read;
    uint64_t read_number = 0;
    uint64_t last_batch = 0;  // The last batch that writes to these words.
    bool stale = false;       // The words are read again once that batch has ended.
    bool wanted = false;      // A waiting request has asked for the entry since the last sweep.
    uint8_t awaited = 0;      // For this many more sweeps, an append counts as waiting for its read.
    // While the log is full: when to read its head again, and the pause between such reads.
    Instant next_read = kNever;
    Instant pause{};
  };

  HeaderCache(FarMemory& memory, Counts& counts) : memory_(memory), counts_(counts) {}

  // Returns the entry for these bytes, and starts to read it if it is not ready. No batch after `last_write`
  // has written there so far.
  Entry& get(const LentRegion& region, uint64_t at, size_t bytes, uint64_t last_write);
  [[nodiscard]] static bool ready(const Entry& entry) noexcept { return entry.read.done() && !entry.stale; }
  // The number of the next read.
  [[nodiscard]] uint64_t next_read_number() const noexcept { return reads_ + 1; }

  // The cached word at this address, or 0 if no entry holds it.
  [[nodiscard]] uint64_t load(uint64_t at) noexcept;
  void store(uint64_t at, uint64_t value, uint64_t batch) noexcept;
  // As store, for words that get an entry of their own.
  void keep(uint64_t at, std::span<const uint64_t> words, uint64_t batch);
  // Marks the entries of these bytes stale, since `batch` changes them by something other than `store`.
  void spoil(uint64_t at, size_t bytes, uint64_t batch) noexcept;
  // Does an append wait for a read of these bytes? Writes there would put that off again and again.
  [[nodiscard]] bool is_awaited(uint64_t at, size_t bytes) noexcept;

  // Batches up to that number have ended. Drops the entries that nothing needs.
  void sweep(uint64_t ended_batch);
  void spoil_all() noexcept;
  [[nodiscard]] bool reads_from(const LentRegion* region) const noexcept;

 private:
  // Calls `visit(address, entry)` for each entry that holds any of these bytes.
  void for_overlapping(uint64_t at, size_t bytes, auto visit) noexcept;

  FarMemory& memory_;
  Counts& counts_;
  uint64_t reads_ = 0;
  uint64_t ended_batch_ = 0;
  // Keyed by address and size. A pointer word may lie in a header, so they can overlap.
  std::map<std::pair<uint64_t, size_t>, Entry> entries_;
};

}  // namespace rdmo::worker
