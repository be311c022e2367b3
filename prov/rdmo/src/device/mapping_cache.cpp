// SPDX-License-Identifier: BSD-2-Clause
#include "device/mapping_cache.hpp"

namespace rdmo::device {

MappingCache::Mapping MappingCache::get(const DeviceHandle& handle) {
  const Key key{handle.exporter, handle.allocation};
  const std::lock_guard locked(mutex_);
  // The whole handle has to match, so that knowing another's numbers gives a peer nothing.
  if (const auto found = entries_.find(key); found != entries_.end() && found->second.handle == handle) {
    Entry& entry = found->second;
    entry.last_use = ++uses_;
    if (entry.kept) return entry.kept;
    if (Mapping held = entry.open.lock()) {
      make_room();
      return entry.kept = std::move(held);
    }
  }
  if (!clear_way_for(handle)) return nullptr;
  make_room();
  Mapping mapping = open_(handle);
  if (mapping) entries_.emplace(key, Entry{handle, mapping, mapping, ++uses_});
  return mapping;
}

void MappingCache::drop(uint64_t exporter, uint64_t allocation) noexcept {
  const std::lock_guard locked(mutex_);
  if (const auto found = entries_.find({exporter, allocation}); found != entries_.end()) release(found);
}

void MappingCache::drop_all(uint64_t exporter) noexcept {
  const std::lock_guard locked(mutex_);
  auto entry = entries_.lower_bound({exporter, 0});
  while (entry != entries_.end() && entry->first.first == exporter) entry = release(entry);
}

// Returns the next entry.
MappingCache::Entries::iterator MappingCache::release(Entries::iterator entry) noexcept {
  entry->second.kept.reset();
  return entry->second.open.expired() ? entries_.erase(entry) : std::next(entry);
}

// An address that comes back with a new handle was freed, and a driver cannot open it beside the old mapping.
// False while that one is in use.
bool MappingCache::clear_way_for(const DeviceHandle& handle) noexcept {
  bool is_clear = true;
  auto entry = entries_.lower_bound({handle.exporter, 0});
  while (entry != entries_.end() && entry->first.first == handle.exporter) {
    const DeviceHandle old = entry->second.handle;
    const bool overlaps =
        old.address - handle.address < handle.bytes || handle.address - old.address < old.bytes;
    if (!overlaps && old.allocation != handle.allocation) {
      ++entry;
      continue;
    }
    entry = release(entry);
    is_clear = is_clear && !entries_.contains({old.exporter, old.allocation});
  }
  return is_clear;
}

// For one more. Opening a mapping takes far longer than this scan.
void MappingCache::make_room() noexcept {
  std::erase_if(entries_, [](const auto& entry) { return entry.second.open.expired(); });
  size_t kept = 0;
  auto oldest = entries_.end();
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (!entry->second.kept) continue;
    ++kept;
    if (oldest == entries_.end() || entry->second.last_use < oldest->second.last_use) oldest = entry;
  }
  if (kept >= capacity_ && oldest != entries_.end()) release(oldest);
}

}  // namespace rdmo::device
