// SPDX-License-Identifier: BSD-2-Clause
// A group's members, in the order of their ranks.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "proto/core/address_book.hpp"

namespace rdmo::coll {

class Roster {
 public:
  // Throws an Error if the book lacks a member, or has two at one address.
  Roster(std::span<const fi_addr_t> members, const AddressBook& book, const Address& self);

  [[nodiscard]] uint32_t size() const noexcept { return static_cast<uint32_t>(members_.size()); }
  [[nodiscard]] std::span<const fi_addr_t> members() const noexcept { return members_; }
  [[nodiscard]] std::optional<uint32_t> rank_of(fi_addr_t member) const noexcept;
  // Empty unless `self` is a member.
  [[nodiscard]] std::optional<uint32_t> own_rank() const noexcept { return own_rank_; }

  // Digests of the members' addresses, which are the same in every address vector and tell no secret.
  [[nodiscard]] uint64_t set_digest() const noexcept { return set_digest_; }
  [[nodiscard]] uint64_t order_digest() const noexcept { return order_digest_; }

 private:
  std::vector<fi_addr_t> members_;
  std::optional<uint32_t> own_rank_;
  uint64_t set_digest_ = 0;
  uint64_t order_digest_ = 0;
};

}  // namespace rdmo::coll
