// SPDX-License-Identifier: BSD-2-Clause
// Says when CMA should step in for a neighbour's stream that is silent, and with how much.
#pragma once

#include <algorithm>

#include "base/bytes.hpp"
#include "os/clock.hpp"

namespace rdmo {

class StreamWatch {
 public:
  // The first CMA call's size. It doubles for as long as the stream stays silent.
  static constexpr size_t kFirstBytes = 32 * kKiB;

  // The stream has been asked for, or some of it has come.
  void restart() noexcept { *this = {}; }

  // Nothing has come since the last call. True once a sender that polls would have sent something.
  [[nodiscard]] bool is_overdue() noexcept {
    if (bytes_ != kFirstBytes) return true;
    const Instant time = now();
    if (due_ == kNever) due_ = time + kPatience;
    return time >= due_;
  }

  // The size of the next CMA call.
  [[nodiscard]] size_t take_bytes(size_t missing) noexcept {
    const size_t bytes = std::min(bytes_, missing);
    bytes_ = std::min(bytes_ + bytes, kMostBytes);
    return bytes;
  }

 private:
  static constexpr size_t kMostBytes = 8 * kMiB;
  // About what the first CMA call takes.
  static constexpr Instant kPatience = std::chrono::microseconds(5);

  size_t bytes_ = kFirstBytes;
  Instant due_ = kNever;
};

}  // namespace rdmo
