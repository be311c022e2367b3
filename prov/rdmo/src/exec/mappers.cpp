// SPDX-License-Identifier: BSD-2-Clause
#include "exec/mappers.hpp"

#include <algorithm>
#include <thread>

namespace rdmo {

void Mappers::add(std::unique_ptr<Mapper> mapper) {
  const std::lock_guard lock(mutex_);
  forget_departed();
  mappers_.push_back(std::move(mapper));
}

bool Mappers::wait_until_outside(uint64_t key, Instant deadline) noexcept {
  constexpr Instant kLongestPause = std::chrono::milliseconds(1);
  for (Instant pause = std::chrono::microseconds(1); any_inside(key);
       pause = std::min(2 * pause, kLongestPause)) {
    if (now() >= deadline) return false;
    std::this_thread::sleep_for(pause);
  }
  return true;
}

bool Mappers::any_inside(uint64_t key) noexcept {
  const std::lock_guard lock(mutex_);
  forget_departed();
  return std::ranges::any_of(mappers_, [&](const auto& mapper) { return mapper->is_accessing(key); });
}

void Mappers::forget_departed() noexcept {
  std::erase_if(mappers_, [](const auto& mapper) { return mapper->has_left(); });
}

}  // namespace rdmo
