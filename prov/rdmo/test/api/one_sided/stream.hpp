// SPDX-License-Identifier: BSD-2-Clause
// Streams of numbered records of mixed sizes, whose consumer notices one that is lost, torn, repeated or
// late.
#pragma once

#include "one_sided/log.hpp"

namespace rdmo::test {

// A framed ring of this capacity takes the largest record.
inline constexpr size_t kStreamRing = 256 * kKiB;

struct Stream {
  uint16_t writer = 0;
  // One record in so many is too large for a request to carry.
  uint16_t large_every = 2048;
};

// Appends `count` records, many at a time, and waits for their completions.
void write_stream(Node& node, fi_addr_t peer, Remote log, Stream stream, size_t count);

class StreamReader {
 public:
  StreamReader(const Log& log, size_t writers) : log_(log), seen_(writers) {}

  // Checks and releases the records that are there, and fails on a wrong one.
  void drain();
  [[nodiscard]] size_t seen(size_t writer) const { return seen_[writer]; }
  [[nodiscard]] size_t total() const { return total_; }

 private:
  const Log& log_;
  std::vector<size_t> seen_;
  size_t total_ = 0;
};

}  // namespace rdmo::test
