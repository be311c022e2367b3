// SPDX-License-Identifier: BSD-2-Clause
// Touching a hole in a mapped file raises SIGBUS if its file system is full. Backing asks the kernel for the
// pages first.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "base/bytes.hpp"

namespace rdmo {

// What lies behind one range of memory. Finding its files costs as much as a hundred requests for pages, so
// all of it is taken for a file until it has been used that much.
//
// Several threads may call is_memory and populate at once.
class Backing {
 public:
  static Backing without_files() noexcept {
    Backing backing;
    backing.files_end_ = 0;
    return backing;
  }

  // The addresses from the first mapped file in `whole` to the end of the last. All addresses, if the files
  // cannot be told.
  [[nodiscard]] std::pair<uint64_t, uint64_t> files_in(Bytes whole) noexcept {
    if (search_ == Search::kNotBegun) find_files(whole);
    return {files_start_, files_end_};
  }

  // Is `part` known to lie in no mapped file?
  [[nodiscard]] RDMO_INLINE bool is_memory(Bytes part) const noexcept {
    const uint64_t start = address_of(part.data());
    return start >= read(files_end_) || start + part.size() <= read(files_start_);
  }

  // Gives `part` of `whole` its pages. False if a file has no room for them, or ends before them.
  [[nodiscard]] RDMO_INLINE bool populate(Bytes whole, Bytes part, bool writes) noexcept {
    return is_memory(part) || populate_file(whole, part, writes);
  }

 private:
  using RecentPages = std::array<std::atomic<uint64_t>, 256>;
  enum class Search : uint8_t { kNotBegun, kUnderWay, kDone };

  RDMO_INLINE static uint64_t read(const uint64_t& word) noexcept {
    return __atomic_load_n(&word, __ATOMIC_RELAXED);
  }

  [[gnu::cold]] bool populate_file(Bytes whole, Bytes part, bool writes) noexcept;
  void find_files(Bytes whole) noexcept;
  [[nodiscard]] bool read_maps(Bytes whole) noexcept;

  // The addresses from the first mapped file to the end of the last. The search narrows each once, so any mix
  // of old and new covers the files.
  uint64_t files_start_ = 0;
  uint64_t files_end_ = UINT64_MAX;
  Search search_ = Search::kNotBegun;
  size_t populated_pages_ = 0;
  // Pages that were populated for writing, so that a run of appends asks once for each. The search makes it.
  std::unique_ptr<RecentPages> recent_;
};

}  // namespace rdmo
