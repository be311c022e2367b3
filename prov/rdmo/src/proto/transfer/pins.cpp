#include "proto/transfer/pins.hpp"

namespace rdmo {

const std::shared_ptr<Pin>& Pins::Slot::get(Link& link, const Region& region, unsigned access) {
  if (!std::exchange(tried, true) && region.length != 0) pin = link.pin({region.base, region.length}, access);
  return pin;
}

std::shared_ptr<Pin> Pins::for_transfer(Link& link, const void* descriptor, MutableBytes memory) {
  const Region* region = regions_.holding(descriptor, memory);
  return region != nullptr ? slots_of(link, *region).transfer.get(link, *region, kPinLocalWrite) : nullptr;
}

std::shared_ptr<Pin> Pins::for_rendezvous(Link& link, const void* descriptor, MutableBytes memory) {
  constexpr unsigned kAccess = kPinRemoteRead | kPinTrusted;  // The peer has read it when it answers.
  if (const Region* region = regions_.holding(descriptor, memory)) {
    if (const auto& pin = slots_of(link, *region).rendezvous.get(link, *region, kAccess)) return pin;
  }
  return link.pin(memory, kAccess);
}

const Pin* Pins::for_peers(Link& link, const Region& region, unsigned access) {
  return slots_of(link, region).peers.get(link, region, access).get();
}

}  // namespace rdmo
