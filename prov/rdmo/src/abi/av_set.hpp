// SPDX-License-Identifier: BSD-2-Clause
// fi_av_set(3). The domain's control lock covers the sets.
#pragma once

#include <rdma/fi_collective.h>

#include "abi/av.hpp"
#include "coll/member_set.hpp"

namespace rdmo {

// The FI_*_SET flag of an fi_collective_op.
constexpr uint64_t set_flag_of(unsigned collective) noexcept {
  static_assert(FI_BARRIER == 0 && FI_GATHER_SET == FI_BARRIER_SET << FI_GATHER);
  return collective <= FI_GATHER ? FI_BARRIER_SET << collective : 0;
}

inline constexpr uint64_t kOfferedCollectives =
    FI_BARRIER_SET | FI_BROADCAST_SET | FI_ALLREDUCE_SET | FI_ALLGATHER_SET | FI_SCATTER_SET;

struct AvSet : fid_av_set, Immovable {
  using Handle = fid_av_set;

  // Null unless the handle is that of an open set of `av`.
  static const AvSet* find(const Av& av, const fid_av_set* handle) noexcept;
  // Likewise, for an address from fi_av_set_addr.
  static const AvSet* find(const Av& av, fi_addr_t address) noexcept;

  Use<Av> av;
  coll::MemberSet members;
  uint64_t collectives = kOfferedCollectives;  // Those that its groups allow.
};

int open_av_set(fid_av* av, fi_av_set_attr* attributes, fid_av_set** set, void* context) noexcept;

}  // namespace rdmo
