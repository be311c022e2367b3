// SPDX-License-Identifier: BSD-2-Clause
// fi_srx_context: a shared receive context of our own, or with FI_PEER another provider's.
#pragma once

#include "abi/domain.hpp"
#include "abi/peer_api.hpp"
#include "proto/shared_receives.hpp"

namespace rdmo {

struct Srx : fid_ep, Shared {
  using Handle = fid_ep;

  Srx(Domain& its_domain, const fi_rx_attr& attributes, const void* context);
  ~Srx();

  const Use<Domain> domain;
  const std::optional<peer_api::Owner> owner;  // With this, the rest is of no use.
  const uint64_t caps;
  DataLock lock;  // It is also that of each endpoint that has been enabled with the context.
  SharedReceives receives;
  std::atomic<uint64_t> flags;  // For calls without a flags argument.
  size_t min_multi_recv = 64;
};

int open_srx(fid_domain* domain, fi_rx_attr* attributes, fid_ep** srx, void* context) noexcept;

}  // namespace rdmo
