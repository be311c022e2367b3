#include "exec/region.hpp"

namespace rdmo {

bool RegionTable::add(Region& region) {
  if (region.rights != 0 && by_key_.find(region.key) != nullptr) return false;
  region.serial = ++serials_;
  by_serial_.set(region.serial, &region);
  try {
    if (region.durable_file && (region.rights & kMayAppend) != 0) durable_.insert(&region);
    if (region.rights != 0) by_key_.set(region.key, &region);
  } catch (...) {
    durable_.erase(&region);
    by_serial_.erase(region.serial);
    throw;
  }
  if (region.allocated) ++allocated_;
  return true;
}

void RegionTable::remove(Region& region) noexcept {
  if (region.rights != 0) by_key_.erase(region.key);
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
  const Region* region = by_serial_.find(address_of(descriptor));
  if (region == nullptr) return nullptr;
  return within(address_of(memory.data()) - address_of(region->base), memory.size(), region->length)
             ? region
             : nullptr;
}

}  // namespace rdmo
