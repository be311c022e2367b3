// SPDX-License-Identifier: BSD-2-Clause
#include "coll/roster.hpp"

#include <rdma/fi_errno.h>

#include <algorithm>

#include "os/error.hpp"
#include "wire/collective.hpp"
#include "wire/sodium.hpp"

namespace rdmo::coll {
namespace {

uint64_t member_digest(const Address& address) noexcept {
  static_assert(sizeof(Secret) == crypto_shorthash_KEYBYTES && sizeof(uint64_t) == crypto_shorthash_BYTES);
  uint64_t digest = 0;
  crypto_shorthash(reinterpret_cast<unsigned char*>(&digest), sodium_bytes(bytes_of(address.target)),
                   sizeof address.target, address.secret.data());
  return digest;
}

uint64_t digest_of_list(std::span<const uint64_t> digests) noexcept {
  return load<uint64_t>(digest_of<Secret>(std::as_bytes(digests)).data());
}

}  // namespace

Roster::Roster(std::span<const fi_addr_t> members, const AddressBook& book, const Address& self)
    : members_(members.begin(), members.end()) {
  if (members.size() > kMaxMembers) throw Error(FI_EINVAL, "a group has more members than max_members");
  init_sodium();
  std::vector<uint64_t> digests;
  digests.reserve(members.size());
  for (const fi_addr_t member : members) {
    const Address* address = book.at(member);
    if (address == nullptr)
      throw Error(FI_EINVAL, "a group's member has been removed from the address vector");
    if (*address == self) own_rank_ = static_cast<uint32_t>(digests.size());
    digests.push_back(member_digest(*address));
  }
  order_digest_ = digest_of_list(digests);
  std::ranges::sort(digests);
  if (std::ranges::adjacent_find(digests) != digests.end())
    throw Error(FI_EINVAL, "a group has one endpoint twice");
  set_digest_ = digest_of_list(digests);
}

std::optional<uint32_t> Roster::rank_of(fi_addr_t member) const noexcept {
  const auto found = std::ranges::find(members_, member);
  if (found == members_.end()) return std::nullopt;
  return static_cast<uint32_t>(found - members_.begin());
}

}  // namespace rdmo::coll
