// SPDX-License-Identifier: BSD-2-Clause
// Endpoints that share a queue.
#pragma once

#include "messaging/transfer.hpp"

namespace rdmo::test::messaging {

// An enabled endpoint with the node's domain and address vector, which reports everything to `cq`.
inline Owned<fid_ep> open_endpoint_on(Node& node, fid_cq* cq, fid_cntr* receives = nullptr) {
  Owned<fid_ep> ep = open_bare_endpoint(node.domain, node.info.get());
  check(fi_ep_bind(ep.get(), &node.av->fid, 0));
  check(fi_ep_bind(ep.get(), &cq->fid, FI_TRANSMIT | FI_RECV));
  if (receives != nullptr) check(fi_ep_bind(ep.get(), &receives->fid, FI_RECV));
  check(fi_enable(ep.get()));
  return ep;
}

}  // namespace rdmo::test::messaging
