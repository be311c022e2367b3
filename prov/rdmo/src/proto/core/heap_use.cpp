// SPDX-License-Identifier: BSD-2-Clause
#include "proto/core/heap_use.hpp"

#include <malloc.h>

namespace rdmo {

void HeapUse::trim() noexcept {
  const size_t needed = std::exchange(period_peak_, bytes_);
  peak_ = std::max(peak_, needed);
  if (!is_well_below(needed, peak_)) return;
  peak_ = needed;
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace rdmo
