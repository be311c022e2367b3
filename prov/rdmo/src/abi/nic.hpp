// SPDX-License-Identifier: BSD-2-Clause
// An fi_info's `nic`.
#pragma once

#include <rdma/fabric.h>

#include "os/interfaces.hpp"

namespace rdmo {

// Describes an interface. libfabric copies, prints and frees the result through its ops. Throws.
fid_nic* open_nic(const Interface& interface, bool with_bus);

}  // namespace rdmo
