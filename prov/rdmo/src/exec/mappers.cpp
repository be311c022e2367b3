// SPDX-License-Identifier: BSD-2-Clause
#include "exec/mappers.hpp"

#include <algorithm>
#include <thread>

namespace rdmo {

void Mappers::add(std::unique_ptr<Mapper> mapper) {
  forget_departed();
  mappers_.push_back(std::move(mapper));
}

bool Mappers::wait_until_outside(uint64_t key, Instant deadline) noexcept {
  constexpr Instant kLongestPause = std::chrono::milliseconds(1);
  const auto is_inside = [&](const auto& mapper) { return mapper->is_accessing(key); };
  for (Instant pause = std::chrono::microseconds(1); std::ranges::any_of(mappers_, is_inside);
       pause = std::min(2 * pause, kLongestPause)) {
    if (now() >= deadline) return false;
    std::this_thread::sleep_for(pause);
  }
  forget_departed();
  return true;
}

void Mappers::forget_departed() noexcept {
  std::erase_if(mappers_, [](const auto& mapper) { return mapper->has_left(); });
}

}  // namespace rdmo
