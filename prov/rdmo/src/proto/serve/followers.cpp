// SPDX-License-Identifier: BSD-2-Clause
#include "proto/serve/followers.hpp"

namespace rdmo {
namespace {

constexpr Instant kFirstFarLook = std::chrono::microseconds(50);
constexpr Instant kLongestFarLook = std::chrono::milliseconds(10);

// Changes with anything that could end a wait.
uint64_t changes_of(void* log) noexcept {
  using Words = LogWords<LocalMemory>;
  LocalMemory memory;
  const Words words(memory, static_cast<std::byte*>(log));
  return words[Words::kTail] + words[Words::kDurable] + words[Words::kClosed] +
         (words[Words::kTruncations] << 48);
}

}  // namespace

void Followers::add(Update& fetch, bool is_far) {
  void* address = fetch.access.extents[0].iov_base;
  Log& log = logs_[address];
  if (log.fetches.empty() && !is_far) log.changes = changes_of(address);
  log.is_far = is_far;
  fetch.pause = std::clamp(2 * fetch.pause, kFirstFarLook, kLongestFarLook);
  if (is_far) log.next_look = now() + fetch.pause;
  fetch.ready_hook.unlink();
  fetch.all_hook.unlink();
  log.fetches.push_front(fetch);
  by_deadline_.insert(fetch);
}

void Followers::leave(Update& fetch, const Wake& wake) {
  fetch.all_hook.unlink();
  fetch.deadline_hook.unlink();
  wake(fetch);
}

void Followers::wake_due(const Wake& wake) {
  const Instant time = now();
  while (!empty() && by_deadline_.begin()->wait_until <= time) leave(*by_deadline_.begin(), wake);
  for (auto next = logs_.begin(); next != logs_.end();) {
    auto& [address, log] = *next;
    if (!log.fetches.empty() && log.is_far && log.next_look <= time) {
      log.next_look = time + kLongestFarLook;
      leave(log.fetches.front(), wake);
    } else if (!log.fetches.empty() && !log.is_far && changes_of(address) != log.changes) {
      while (!log.fetches.empty()) leave(log.fetches.back(), wake);
    }
    next = log.fetches.empty() ? logs_.erase(next) : std::next(next);
  }
}

void Followers::wake_beside(const Update& fetch, const Wake& wake) {
  const auto found = logs_.find(fetch.access.extents[0].iov_base);
  while (found != logs_.end() && !found->second.fetches.empty()) leave(found->second.fetches.back(), wake);
}

void Followers::wake_all(const Wake& wake) {
  while (!empty()) leave(*by_deadline_.begin(), wake);
  logs_.clear();
}

}  // namespace rdmo
