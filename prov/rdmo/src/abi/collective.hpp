// SPDX-License-Identifier: BSD-2-Clause
// The calls of fi_collective(3) that post an operation, and its query.
#pragma once

#include <rdma/fi_collective.h>

namespace rdmo {

fi_ops_collective* collective_table() noexcept;
int query_collective(fid_domain* domain, fi_collective_op collective, fi_collective_attr* attributes,
                     uint64_t flags) noexcept;

}  // namespace rdmo
