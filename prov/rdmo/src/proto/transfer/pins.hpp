// A NIC's registrations of the domain's regions, made on first use. They end with their region, so none is
// stale.
#pragma once

#include <unordered_map>

#include "exec/region.hpp"
#include "link/link.hpp"

namespace rdmo {

class Pins : Immovable {
 public:
  explicit Pins(const RegionTable& regions) : regions_(regions) {}

  // For our NIC to read or fill. Null unless the descriptor's region holds `memory`.
  std::shared_ptr<Pin> for_transfer(Link& link, const void* descriptor, MutableBytes memory);
  // For a peer to read a large message from: the descriptor's region, or else `memory` alone. Null if neither
  // can be.
  std::shared_ptr<Pin> for_rendezvous(Link& link, const void* descriptor, MutableBytes memory);
  // For peers' one-sided access. Nobody else holds it, so that forget revokes it.
  const Pin* for_peers(Link& link, const Region& region, unsigned access);

  // False if it had none.
  bool forget(const Region& region) noexcept { return cache_.erase(region.serial) != 0; }

 private:
  struct Slot {
    bool tried = false;
    std::shared_ptr<Pin> pin;

    const std::shared_ptr<Pin>& get(Link& link, const Region& region, unsigned access);
  };
  struct Slots {
    Slot transfer;
    Slot rendezvous;
    Slot peers;
  };

  Slots& slots_of(const Link& link, const Region& region) {
    return cache_[region.serial][static_cast<size_t>(link.kind())];
  }

  const RegionTable& regions_;
  // By the region's serial. A pin means something only to the link that made it.
  std::unordered_map<uint64_t, std::array<Slots, kLinkKinds>> cache_;
};

}  // namespace rdmo
