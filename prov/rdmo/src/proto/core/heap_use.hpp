// SPDX-License-Identifier: BSD-2-Clause
// What an endpoint's traffic holds on the heap in small allocations. Once those are freed, the heap keeps
// their pages for as long as it uses any above them, unless it is told otherwise.
#pragma once

#include <algorithm>
#include <utility>

#include "base/bytes.hpp"

namespace rdmo {

class HeapUse {
 public:
  void add(size_t bytes) noexcept {
    bytes_ += bytes;
    period_peak_ = std::max(period_peak_, bytes_);
  }
  void remove(size_t bytes) noexcept { bytes_ -= bytes; }

  // Could `trim` free something, now or at the call after?
  [[nodiscard]] bool may_trim() const noexcept {
    return is_well_below(bytes_, std::max(peak_, period_peak_));
  }

  // Has the heap give its free pages back, if our use has stayed well below its peak since the last call.
  void trim() noexcept;

 private:
  // A trim walks all of the process's free memory, under the heap's locks.
  static constexpr size_t kWorthTrimming = 8 * kMiB;

  static bool is_well_below(size_t bytes, size_t peak) noexcept {
    return peak >= bytes + std::max(kWorthTrimming, bytes);
  }

  size_t bytes_ = 0;
  size_t period_peak_ = 0;
  size_t peak_ = 0;  // Since the heap was last trimmed.
};

}  // namespace rdmo
