// SPDX-License-Identifier: BSD-2-Clause
#include "exec/update_lock.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <thread>

#include "exec/region.hpp"
#include "os/clock.hpp"
#include "os/per_process.hpp"
#include "wire/limits.hpp"

namespace rdmo {

void UpdateGate::require_locks() noexcept {
  // Long past the time that the domain's store to inside_ takes to leave its CPU.
  constexpr Instant kStoreDelay = std::chrono::milliseconds(1);
  std::call_once(required_, [&] {
    needs_locks_ = true;
    const Instant visible = now() + kStoreDelay;
    while (now() < visible || inside_.load(std::memory_order_acquire)) std::this_thread::yield();
  });
}

// Regions that are connected by overlaps. A region that overlaps several groups merges them, as in a
// union-find. They do not split when it closes, since a needlessly shared mutex harms only speed.
struct alignas(kCacheLine) UpdateLock::Group {
  // The group that this one has become part of.
  Group& root() noexcept {
    Group* group = this;
    while (Group* next = group->merged_into.load(std::memory_order_acquire)) group = next;
    return *group;
  }

  std::mutex mutex;                           // Excludes nobody once the group is merged into another.
  std::atomic<Group*> merged_into = nullptr;  // Set under the mutex.
  Group* next_held = nullptr;                 // The mutex covers it.

  // The registry's mutex covers the rest.
  std::shared_ptr<Group> keeps_alive;  // merged_into.
  uint64_t start = 0;
  uint64_t end = 0;
  size_t regions = 0;
  UpdateGate* only_gate = nullptr;  // Null once the regions are of several domains.
};

struct UpdateLock::Registry {
  std::mutex mutex;
  std::map<uint64_t, std::shared_ptr<Group>> by_start;  // The roots, which do not overlap.
};

UpdateLock::UpdateLock(UpdateGate& gate, Bytes memory) {
  uint64_t start = address_of(memory.data());
  uint64_t end = start + memory.size();
  auto& [mutex, roots] = per_process<Registry>();
  const std::lock_guard lock(mutex);
  auto first = roots.upper_bound(start);
  if (first != roots.begin() && std::prev(first)->second->end > start) --first;
  const auto last = roots.lower_bound(end);
  if (first == last) {
    group_ = std::make_shared<Group>();
    group_->only_gate = &gate;
    roots.emplace(start, group_);
  } else {
    start = std::min(start, first->first);
    end = std::max(end, std::prev(last)->second->end);
    // The largest takes in the others, which keeps the way to a root short.
    group_ = std::max_element(first, last, [](const auto& left, const auto& right) {
               return left.second->regions < right.second->regions;
             })->second;
    const bool one_domain =
        std::all_of(first, last, [&](const auto& root) { return root.second->only_gate == &gate; });
    if (!one_domain) gate.require_locks();
    for (auto root = first; root != last; ++root) {
      Group& other = *root->second;
      if (!one_domain && other.only_gate != nullptr) std::exchange(other.only_gate, nullptr)->require_locks();
      if (&other == group_.get()) continue;
      group_->regions += other.regions;
      other.keeps_alive = group_;
      const std::lock_guard no_update(other.mutex);
      other.merged_into.store(group_.get(), std::memory_order_release);
    }
    // Reusing a node, nothing can fail half-way.
    auto node = roots.extract(first++);
    roots.erase(first, last);
    node.key() = start;
    node.mapped() = group_;
    roots.insert(std::move(node));
  }
  group_->start = start;
  group_->end = end;
  ++group_->regions;
}

UpdateLock::~UpdateLock() {
  auto& [mutex, roots] = per_process<Registry>();
  const std::lock_guard lock(mutex);
  if (Group& root = group_->root(); --root.regions == 0) roots.erase(root.start);
}

// Locks in the order of addresses, and starts again if a group was merged before we had it.
UpdateLock::Group* Updating::lock_all(std::span<const Region* const> regions) noexcept {
  std::array<Group*, kMaxPlaces> groups;
  for (;;) {
    auto* end = groups.data();
    for (const Region* region : regions) {
      if (region == nullptr || region->update_lock == nullptr) continue;
      Group* group = &region->update_lock->group_->root();
      if (end == groups.data() || end[-1] != group) *end++ = group;
    }
    if (end - groups.data() > 1) {
      std::sort(groups.data(), end, std::less<>());
      end = std::unique(groups.data(), end);
    }
    Group* held = nullptr;
    const bool all_roots = std::all_of(groups.data(), end, [&](Group* group) {
      group->mutex.lock();
      group->next_held = std::exchange(held, group);
      return group->merged_into.load(std::memory_order_relaxed) == nullptr;
    });
    if (all_roots) return held;
    unlock_all(held);
  }
}

UpdateLock::Group* Updating::lock_one(const Region& region) noexcept {
  const std::array regions{&region};
  return lock_all(regions);
}

void Updating::unlock_all(Group* held) noexcept {
  while (held != nullptr) std::exchange(held, held->next_held)->mutex.unlock();
}

}  // namespace rdmo
