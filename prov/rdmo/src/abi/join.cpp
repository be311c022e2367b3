// SPDX-License-Identifier: BSD-2-Clause
#include "abi/join.hpp"

#include "abi/endpoint.hpp"
#include "os/interfaces.hpp"

namespace rdmo {
namespace {

// No two groups of a process ever share an address, and none has that of a set or a peer.
fi_addr_t new_group_address() noexcept {
  static std::atomic<fi_addr_t> next = fi_addr_t{1} << 63;
  return next++;
}

// As fi_getname gives it.
Address published_name(const Endpoint& endpoint) {
  Address name = endpoint.name;
  name.target =
      without_wildcard(name.target, endpoint.domain->settings.iface, endpoint.domain->settings.family);
  return name;
}

std::span<const fi_addr_t> members_of_parent(const EndpointGroups& groups, fi_addr_t parent,
                                             const AvSet& set) {
  if (parent == FI_ADDR_NOTAVAIL) return set.members.members();
  if (const AvSet* other = AvSet::find(groups.av, parent)) return other->members.members();
  const Membership* joined = groups.find(parent);
  if (joined == nullptr || joined->group == nullptr)
    throw Error(FI_EINVAL, "fi_join_collective was given a coll_addr that is neither a set's nor a group's");
  return joined->group->roster().members();
}

// The parent takes no part in a join, but all its members may call that.
void check_parent(std::span<const fi_addr_t> parent, const AvSet& set, const Address& self) {
  const auto in_set =
      std::ranges::count_if(parent, [&](fi_addr_t each) { return set.members.contains(each); });
  if (static_cast<size_t>(in_set) != set.members.members().size())
    throw Error(FI_EINVAL, "fi_join_collective was given a set with members that coll_addr lacks");
  const auto is_self = [&](fi_addr_t each) {
    const Address* address = set.av->book.at(each);
    return address != nullptr && *address == self;
  };
  if (std::ranges::none_of(parent, is_self))
    throw Error(FI_EINVAL, "fi_join_collective: the endpoint's own name is not among the members");
}

int close_membership(fid* handle) noexcept {
  auto& membership = object_of<Membership>(handle);
  Endpoint& endpoint = *membership.endpoint;
  if (endpoint.domain->inherited()) return 0;
  const NoCancel no_cancel;
  {
    const Locked locked(endpoint.lock);
    EndpointGroups& groups = *endpoint.groups;
    if (membership.group != nullptr) groups.layer.leave(*membership.group);
    groups.by_address.erase(membership.fi_addr);
    groups.eq->drop_events_of(handle);
  }
  delete &membership;
  return 0;
}

// Needs the control lock and the endpoint's.
fid_mc* start_join(Endpoint& endpoint, const fi_collective_addr& asked, void* context) {
  EndpointGroups& groups = *endpoint.groups;
  const AvSet* set = AvSet::find(groups.av, asked.set);
  if (set == nullptr)
    throw Error(FI_EINVAL, "fi_join_collective needs a set of the endpoint's address vector");
  const Address self = published_name(endpoint);
  check_parent(members_of_parent(groups, asked.coll_addr, *set), *set, self);
  coll::Roster roster(set->members.members(), groups.av.book, self);

  auto made = std::make_unique<Membership>(endpoint, set->collectives);
  made->fid = {FI_CLASS_MC, context, table_of<fi_ops>([](fi_ops& ops) { ops.close = close_membership; })};
  made->fi_addr = new_group_address();
  made->event = Eq::prepare_event(FI_JOIN_COMPLETE, made->fid);
  groups.by_address.emplace(made->fi_addr, made.get());
  try {
    if (roster.own_rank()) made->group = &groups.layer.join(std::move(roster), *made);
  } catch (...) {
    groups.by_address.erase(made->fi_addr);
    throw;
  }
  if (made->group == nullptr) made->on_join_ended({}, {});
  return made.release();
}

}  // namespace

Membership::Membership(Endpoint& owner, uint64_t allowed) : fid_mc{}, endpoint(owner), collectives(allowed) {}

void Membership::on_join_ended(Fault fault, const std::optional<PeerName>& peer) noexcept {
  event.front().failure = {.fault = fault, .peer = peer};
  endpoint->groups->eq->push(std::move(event));
}

int join_group(fid_ep* handle, const void* address, uint64_t flags, fid_mc** group, void* context) noexcept {
  Endpoint& endpoint = *static_cast<Endpoint*>(handle);
  if ((flags & FI_COLLECTIVE) == 0) return -FI_ENOSYS;
  if ((endpoint.caps & FI_COLLECTIVE) == 0) return -FI_EOPNOTSUPP;
  if ((flags & ~(FI_COLLECTIVE | FI_SEND | FI_RECV)) != 0) return -FI_EBADFLAGS;
  if (address == nullptr || group == nullptr) return -FI_EINVAL;
  return guarded([&] {
    const std::lock_guard one_call(endpoint.calls);
    const ControlLocked control(endpoint.domain->control);
    const Locked locked(endpoint.lock);
    if (!endpoint.groups) return -FI_EOPBADSTATE;
    if (endpoint.groups->eq == nullptr) return -FI_ENOEQ;
    *group = start_join(endpoint, load<fi_collective_addr>(address), context);
    return 0;
  });
}

}  // namespace rdmo
