// SPDX-License-Identifier: BSD-2-Clause
#pragma once

#include <ctime>

namespace bench {

// Runs from its construction.
class Stopwatch {
 public:
  [[nodiscard]] double seconds() const { return now() - start_; }

  static double now() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
  }

 private:
  double start_ = now();
};

}  // namespace bench
