// SPDX-License-Identifier: BSD-2-Clause
#include "abi/av_set.hpp"

namespace rdmo {
namespace {

constexpr uint64_t kAllSetFlags = 2 * FI_GATHER_SET - FI_BARRIER_SET;

fi_addr_t address_of_set(const fid_av_set* set) noexcept { return address_of(set); }

int with_set(fid_av_set* handle, auto body) noexcept {
  AvSet& set = *static_cast<AvSet*>(handle);
  return guarded([&] {
    const ControlLocked locked(set.av->domain->control);
    return body(set) ? 0 : -FI_EINVAL;
  });
}

template <auto Combine>
int combine_sets(fid_av_set* to, const fid_av_set* from) noexcept {
  return with_set(to, [&](AvSet& set) {
    const AvSet* other = AvSet::find(*set.av, from);
    if (other != nullptr) (set.members.*Combine)(other->members);
    return other != nullptr;
  });
}

int insert_member(fid_av_set* handle, fi_addr_t member) noexcept {
  return with_set(
      handle, [&](AvSet& set) { return set.av->book.at(member) != nullptr && set.members.insert(member); });
}

int remove_member(fid_av_set* handle, fi_addr_t member) noexcept {
  return with_set(handle, [&](AvSet& set) { return set.members.remove(member); });
}

int give_set_address(fid_av_set* handle, fi_addr_t* address) noexcept {
  if (address == nullptr) return -FI_EINVAL;
  *address = address_of_set(handle);
  return 0;
}

int close_av_set(fid* handle) noexcept {
  auto& set = object_of<AvSet>(handle);
  if (set.av->domain->inherited()) return 0;
  {
    const ControlLocked locked(set.av->domain->control);
    std::erase(set.av->sets, &set);
  }
  delete &set;
  return 0;
}

// The entries that the vector has in a range, which includes `last`.
coll::MemberSet members_in(const AddressBook& book, fi_addr_t first, fi_addr_t last, uint64_t stride) {
  coll::MemberSet members;
  for (fi_addr_t index = first; index < book.index_limit(); index += stride) {
    if (book.at(index) != nullptr) members.insert(index);
    if (last - index < stride) break;
  }
  return members;
}

coll::MemberSet first_members(const Av& av, const fi_av_set_attr& attributes) {
  if ((attributes.flags & FI_UNIVERSE) != 0) return members_in(av.book, 0, FI_ADDR_NOTAVAIL, 1);
  const fi_addr_t first = attributes.start_addr;
  const fi_addr_t last = attributes.end_addr;
  if (first == FI_ADDR_NOTAVAIL && last == FI_ADDR_NOTAVAIL) return {};
  if (av.is_map) throw Error(FI_EINVAL, "only an FI_AV_TABLE has ranges of addresses");
  if (first > last || last == FI_ADDR_NOTAVAIL || attributes.stride == 0)
    throw Error(FI_EINVAL, "start_addr, end_addr and stride of an address set are no range");
  coll::MemberSet members = members_in(av.book, first, last, attributes.stride);
  if (attributes.count != 0 && members.members().size() > attributes.count)
    throw Error(FI_EINVAL, "an address set's range has more addresses than its count");
  return members;
}

}  // namespace

const AvSet* AvSet::find(const Av& av, const fid_av_set* handle) noexcept {
  return find(av, address_of_set(handle));
}

const AvSet* AvSet::find(const Av& av, fi_addr_t address) noexcept {
  const auto found = std::ranges::find(av.sets, address, address_of_set);
  return found != av.sets.end() ? static_cast<const AvSet*>(*found) : nullptr;
}

int open_av_set(fid_av* av, fi_av_set_attr* attributes, fid_av_set** set, void* context) noexcept {
  if (attributes == nullptr || set == nullptr) return -FI_EINVAL;
  if ((attributes->flags & ~(kAllSetFlags | FI_UNIVERSE)) != 0) return -FI_EBADFLAGS;
  const uint64_t asked = attributes->flags & kAllSetFlags;
  if ((asked & ~kOfferedCollectives) != 0 || attributes->comm_key_size != 0) return -FI_ENOSYS;
  return guarded([&] {
    auto made = std::make_unique<AvSet>();
    made->av.start(*static_cast<Av*>(av));
    if (asked != 0) made->collectives = asked;
    made->fid = {FI_CLASS_AV_SET, context, table_of<fi_ops>([](fi_ops& ops) { ops.close = close_av_set; })};
    made->ops = table_of<fi_ops_av_set>([](fi_ops_av_set& ops) {
      ops.set_union = combine_sets<&coll::MemberSet::unite>;
      ops.intersect = combine_sets<&coll::MemberSet::intersect>;
      ops.diff = combine_sets<&coll::MemberSet::subtract>;
      ops.insert = insert_member;
      ops.remove = remove_member;
      ops.addr = give_set_address;
    });
    const ControlLocked locked(made->av->domain->control);
    made->members = first_members(*made->av, *attributes);
    made->av->sets.push_back(made.get());
    *set = made.release();
    return 0;
  });
}

}  // namespace rdmo
