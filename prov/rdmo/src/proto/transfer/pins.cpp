#include "proto/transfer/pins.hpp"

namespace rdmo {

RegionToPin to_pin(const Region& region) noexcept {
  const bool reads = (region.rights & kMayRead) != 0;
  const bool writes = (region.rights & kMayWrite) != 0 && !region.durable_file;
  unsigned access = 0;
  if (reads) access |= kPinRemoteRead;
  if (writes) access |= kPinRemoteWrite;
  if (reads && writes && !region.on_device) access |= kPinRemoteAtomic;
  return {region.serial, {region.base, region.length}, access, region.realm, region.device_memory.get()};
}

Pins::Slots& Pins::slots_of(Link& link, const Region& region) {
  Slots& slots = cache_[region.serial][static_cast<size_t>(link.kind())];
  slots.link = &link;
  return slots;
}

const std::shared_ptr<Pin>& Pins::whole(Link& link, const Region& region) {
  Slot& slot = slots_of(link, region).whole;
  if (!slot || (*slot && (*slot)->is_stale()))
    slot = region.length != 0 ? link.pin_region(to_pin(region)) : nullptr;
  return *slot;
}

std::shared_ptr<Pin> Pins::for_transfer(Link& link, const void* descriptor, MutableBytes memory) {
  const Region* region = regions_.holding(descriptor, memory);
  return region != nullptr ? whole(link, *region) : nullptr;
}

std::shared_ptr<Pin> Pins::for_device(Link& link, const void* descriptor, const device::Extents& buffers) {
  const Region* region = regions_.described(descriptor);
  if (region == nullptr || !region->device_memory) return nullptr;
  const auto is_inside = [&](const device::Extent& each) {
    return each.at.memory == region->device_memory.get();
  };
  return std::ranges::all_of(buffers.list(), is_inside) ? whole(link, *region) : nullptr;
}

std::shared_ptr<Pin> Pins::for_rendezvous(Channel& channel, const void* descriptor, MutableBytes memory) {
  const Region* region = regions_.holding(descriptor, memory);
  if (region == nullptr) return nullptr;
  if (channel.traits().slow_pins) {
    const std::shared_ptr<Pin>& pin = whole(channel.link(), *region);
    return pin ? channel.lend(*pin, memory) : nullptr;
  }
  Slot& slot = slots_of(channel.link(), *region).rendezvous;
  if (!slot) slot = channel.link().pin({region->base, region->length}, kTransferAccess);
  return *slot;
}

bool Pins::forget(const Region& region) noexcept {
  const auto found = cache_.find(region.serial);
  if (found == cache_.end()) return false;
  for (const Slots& slots : found->second) {
    if (!slots.whole || !*slots.whole) continue;
    slots.link->recall(**slots.whole);
    (*slots.whole)->revoke();
  }
  cache_.erase(found);
  return true;
}

}  // namespace rdmo
