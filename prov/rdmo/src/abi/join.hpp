// SPDX-License-Identifier: BSD-2-Clause
// fi_join_collective, and the handle of a group.
#pragma once

#include "abi/av_set.hpp"
#include "abi/eq.hpp"
#include "coll/collectives.hpp"

namespace rdmo {

class Endpoint;
struct Membership;

// What an endpoint with FI_COLLECTIVE has, once it is enabled. Its lock covers this.
struct EndpointGroups {
  EndpointGroups(Engine& engine, const Av& its_av, Eq* its_eq) : layer(engine), av(its_av), eq(its_eq) {}

  // Null unless the address is that of one of the endpoint's open groups.
  [[nodiscard]] Membership* find(fi_addr_t address) const noexcept {
    const auto found = by_address.find(address);
    return found != by_address.end() ? found->second : nullptr;
  }

  coll::Collectives layer;
  const Av& av;
  Eq* const eq;
  std::unordered_map<fi_addr_t, Membership*> by_address;
};

struct Membership final : fid_mc, coll::JoinListener, Immovable {
  using Handle = fid_mc;

  Membership(Endpoint& owner, uint64_t allowed);
  void on_join_ended(Fault fault, const std::optional<PeerName>& peer) noexcept override;

  const Use<Endpoint> endpoint;
  const uint64_t collectives;    // FI_*_SET flags.
  coll::Group* group = nullptr;  // Null at a member of the parent that is not in the set.
  Eq::Events event;              // Made beforehand, so that the join's end needs no memory.
};

int join_group(fid_ep* endpoint, const void* address, uint64_t flags, fid_mc** group, void* context) noexcept;

}  // namespace rdmo
