// SPDX-License-Identifier: BSD-2-Clause
// The part of a far region that lies in a mapped file, where a copy fails if the file system is full.
#pragma once

#include <boost/icl/interval_set.hpp>

#include "base/bytes.hpp"

namespace rdmo::worker {

// The smallest page that a target can have.
inline constexpr size_t kPageBytes = 4 * kKiB;

using AddressSet = boost::icl::interval_set<uint64_t>;

inline AddressSet::interval_type address_range(uint64_t at, size_t bytes) {
  return AddressSet::interval_type::right_open(at, at + bytes);
}

// Remembers which of a file's pages are known to exist. Addresses are the target's.
class FilePages {
 public:
  FilePages() = default;
  FilePages(uint64_t start, uint64_t end) : start_(start), end_(end) {}

  [[nodiscard]] bool overlaps(uint64_t at, size_t bytes) const noexcept {
    return at < end_ && at + bytes > start_;
  }

  // True if the access may meet a hole. Its pages count as populated from now on, until forget.
  bool note_access(uint64_t at, size_t bytes, bool writes) {
    if (!overlaps(at, bytes)) return false;
    const uint64_t first = at - at % kPageBytes;
    const auto pages = address_range(first, round_up(at + bytes, kPageBytes) - first);
    if (boost::icl::contains(written_, pages) || (!writes && boost::icl::contains(read_, pages)))
      return false;
    AddressSet& known = writes ? written_ : read_;
    if (known.iterative_size() >= kMaxRanges) known.clear();
    known += pages;
    return true;
  }

  void forget() noexcept {
    written_.clear();
    read_.clear();
  }

 private:
  static constexpr size_t kMaxRanges = 1024;

  uint64_t start_ = 0;
  uint64_t end_ = 0;
  AddressSet written_;
  AddressSet read_;  // Some file systems give a hole a page only when it is written.
};

}  // namespace rdmo::worker
