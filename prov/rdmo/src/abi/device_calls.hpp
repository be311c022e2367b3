// SPDX-License-Identifier: BSD-2-Clause
// The data calls of an endpoint with FI_HMEM. They find each buffer's kind, so that those of other endpoints
// need not.
#pragma once

#include <rdma/fi_endpoint.h>

namespace rdmo {

// Replaces the endpoint's tables of messages, tagged messages, RMA and atomics.
void use_device_calls(fid_ep& endpoint) noexcept;

}  // namespace rdmo
