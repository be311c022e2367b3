#include "exec/region.hpp"

namespace rdmo {

bool RegionTable::add(Region& region) {
  if (region.rights != 0 && has_key(region.key)) return false;
  region.serial = ++serials_;
  by_serial_.set(region.serial, &region);
  try {
    if (region.durable_file && (region.rights & kMayAppend) != 0) durable_.insert(&region);
    if (region.rights != 0) keys_like(region).set(region.key, &region);
  } catch (...) {
    durable_.erase(&region);
    by_serial_.erase(region.serial);
    throw;
  }
  if (region.allocated) ++allocated_;
  if (region.device_memory) {
    has_had_device_ = true;
    for (RegionWatcher* watcher : watchers_) watcher->on_added_device(*region.device_memory);
  }
  return true;
}

void RegionTable::watch(RegionWatcher& watcher) {
  watchers_.push_back(&watcher);
  if (!has_had_device_) return;
  by_serial_.for_each([&](const Region& region) {
    if (region.device_memory) watcher.on_added_device(*region.device_memory);
  });
}

bool RegionTable::extend(Region& first, Region& buffer) {
  Region* last = &first;
  size_t buffers = 1;
  for (; last->next != nullptr; last = last->next) ++buffers;
  if (buffer.on_device || buffers == kMaxRegionBuffers || buffer.origin < last->origin ||
      buffer.origin - last->origin != last->length)
    return false;
  buffer.serial = ++serials_;
  by_serial_.set(buffer.serial, &buffer);
  buffer.continues = true;
  buffer.previous = last;
  last->next = &buffer;
  if (buffer.allocated) ++allocated_;
  return true;
}

void RegionTable::remove(Region& region) noexcept {
  if (region.rights != 0 && !region.continues) keys_like(region).erase(region.key);
  if (region.previous != nullptr) std::exchange(region.previous, nullptr)->next = nullptr;
  if (region.next != nullptr) std::exchange(region.next, nullptr)->previous = nullptr;
  by_serial_.erase(region.serial);
  durable_.erase(&region);
  if (region.counter != nullptr) --counted_;
  if (region.allocated) --allocated_;
  for (RegionWatcher* watcher : watchers_) watcher->on_closing(region);
}

void RegionTable::bind(Region& region, Counter& counter) noexcept {
  if (std::exchange(region.counter, &counter) == nullptr) ++counted_;
  changed(region);
}

void RegionTable::changed(const Region& region) noexcept {
  for (RegionWatcher* watcher : watchers_) watcher->on_changed(region);
}

const Region* RegionTable::holding(const void* descriptor, Bytes memory) const noexcept {
  const Region* region = described(descriptor);
  if (region != nullptr && region->on_device) return nullptr;
  while (region != nullptr &&
         !within(address_of(memory.data()) - address_of(region->base), memory.size(), region->length))
    region = region->next;
  return region;
}

}  // namespace rdmo
