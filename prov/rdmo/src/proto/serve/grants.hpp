// SPDX-License-Identifier: BSD-2-Clause
// Lets initiators reach our regions without us, by their NIC or by a mapping, and revokes that.
//
// An initiator asks for a NIC's key. A mapping is offered with the first request to its region instead, so
// requests to the heap pay for no query.
#pragma once

#include "proto/serve/backend.hpp"
#include "proto/transfer/pins.hpp"

namespace rdmo {

class Grants : Immovable {
 public:
  Grants(Context& context, const Backend& backend, Pins& pins)
      : context_(context), backend_(backend), pins_(pins) {}

  void on_key_query(TargetConnection& from, uint64_t key);
  // Offers the request's region to a neighbour, if it lies in the allocator's memory.
  RDMO_INLINE void consider_mapping(TargetConnection& from, const Access& access) {
    if (context_.regions.has_allocated()) [[unlikely]]
      offer_mapping(from, access);
  }
  // Could a request to this region, which is allocated, bring that offer?
  [[nodiscard]] bool may_offer(const TargetConnection& from, const Region& region) const noexcept;

  // Takes the region's pins away. False if nobody can have been granted it.
  [[nodiscard]] bool unpin(const Region& region) noexcept { return pins_.forget(region) || region.allocated; }
  // On return the initiator starts no further access by a mapping, even if it has not read the frame that
  // says so.
  static void revoke(TargetConnection& from, const Region& region);

 private:
  [[nodiscard]] unsigned nic_access(const Link& link, const Region& region) const noexcept;
  void offer_mapping(TargetConnection& from, const Access& access);

  Context& context_;
  const Backend& backend_;
  Pins& pins_;
};

}  // namespace rdmo
