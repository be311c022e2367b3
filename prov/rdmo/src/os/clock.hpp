#pragma once

#include <chrono>
#include <ctime>

namespace rdmo {

// Time since boot. Nothing in it moves when the wall clock is set.
using Instant = std::chrono::nanoseconds;
inline constexpr Instant kNever = Instant::max();

inline Instant read_clock(clockid_t clock) noexcept {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

inline Instant now() noexcept { return read_clock(CLOCK_MONOTONIC); }

// This clock costs a few nanoseconds and never a system call, but it moves only with the kernel's tick, every
// 1 to 10 ms.
inline Instant coarse_now() noexcept { return read_clock(CLOCK_MONOTONIC_COARSE); }

}  // namespace rdmo
