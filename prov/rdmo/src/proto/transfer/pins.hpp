// An endpoint's hold on the NICs' registrations of the domain's regions. They end with their region, so none
// is stale.
#pragma once

#include <unordered_map>

#include "device/extents.hpp"
#include "exec/region.hpp"
#include "link/link.hpp"

namespace rdmo {

// For memory that a peer reads a transfer from. It has finished when it answers.
inline constexpr unsigned kTransferAccess = kPinRemoteRead | kPinTrusted;

[[nodiscard]] RegionToPin to_pin(const Region& region) noexcept;

class Pins : Immovable {
 public:
  explicit Pins(const RegionTable& regions) : regions_(regions) {}

  // For our NIC to read or fill. Null unless the descriptor's region holds `memory`.
  std::shared_ptr<Pin> for_transfer(Link& link, const void* descriptor, MutableBytes memory);
  // Likewise. Null unless the descriptor's region lies on a device, and has all of the buffers.
  std::shared_ptr<Pin> for_device(Link& link, const void* descriptor, const device::Extents& buffers);
  // For a peer to read `memory` from, without a new registration. Null unless the descriptor's region holds
  // it, and the link can lend it.
  std::shared_ptr<Pin> for_rendezvous(Channel& channel, const void* descriptor, MutableBytes memory);
  // For peers' one-sided access, until forget revokes it.
  const Pin* for_peers(Link& link, const Region& region) { return whole(link, region).get(); }

  // Revokes the region's pins. False if it had none.
  bool forget(const Region& region) noexcept;

 private:
  // A failure is kept too, so that it is not tried for each operation.
  using Slot = std::optional<std::shared_ptr<Pin>>;
  struct Slots {
    Link* link = nullptr;
    Slot whole;
    Slot rendezvous;  // On a link whose keys cannot be narrowed to a transfer.
  };

  Slots& slots_of(Link& link, const Region& region);
  const std::shared_ptr<Pin>& whole(Link& link, const Region& region);

  const RegionTable& regions_;
  // By the region's serial. A pin means something only to the link that gave it.
  std::unordered_map<uint64_t, std::array<Slots, kLinkKinds>> cache_;
};

}  // namespace rdmo
