// SPDX-License-Identifier: BSD-2-Clause
// A checked request that outlives its frame, with its own copy of its pieces.
#pragma once

#include "exec/access.hpp"
#include "proto/core/context.hpp"

namespace rdmo {

// Whoever holds one calls forget when one of its regions closes.
class HeldAccess : public Access, Immovable {
 public:
  // Reserves a place in the target's queue for the request's CQ data.
  HeldAccess(const Context& context, const Access& access);
  ~HeldAccess();

  // Lets go of the region, and fails the request for `reason`. False if the request does not use the region.
  bool forget(const Region& region, Reason reason) noexcept;
  void forget_all() noexcept;
  // Frees the reserved place, for Backend::notify to fill at once.
  void release_entry() noexcept;

 private:
  CompletionRing* reserved_in_;
  std::vector<iovec> extent_list_;
  std::vector<Region*> region_list_;
  std::vector<uint16_t> sent_as_list_;
};

}  // namespace rdmo
