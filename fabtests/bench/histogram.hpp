// SPDX-License-Identifier: BSD-2-Clause
// Percentiles of any number of samples, to within 1%, in fixed memory.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

namespace bench {

class Histogram {
 public:
  void clear() {
    counts_.assign(64 << kBits, 0);
    total_ = 0;
  }

  // After clear. A bucket is a value's magnitude and its leading bits.
  void add(uint64_t value) {
    const auto shift = static_cast<unsigned>(std::bit_width(value >> kBits));
    ++counts_[(shift << kBits) + (value >> shift)];
    ++total_;
  }

  // The middle of the bucket up to which that share of the samples lies.
  [[nodiscard]] double percentile(double share) const {
    const auto rank = static_cast<uint64_t>(std::ceil(share * static_cast<double>(total_)));
    size_t bucket = 0;
    for (uint64_t seen = counts_[0]; seen < rank;) seen += counts_[++bucket];
    return std::ldexp(static_cast<double>(bucket % (1 << kBits)) + 0.5, static_cast<int>(bucket >> kBits));
  }

 private:
  static constexpr unsigned kBits = 7;

  std::vector<uint64_t> counts_;
  uint64_t total_ = 0;
};

}  // namespace bench
