// SPDX-License-Identifier: BSD-2-Clause
// Which network interfaces belong to RDMA ports. It asks sysfs, so it opens no device and needs no library.
#pragma once

#include <map>
#include <string>

namespace rdmo {

// The interfaces of the active InfiniBand and RoCE v2 ports, each with its port's rate in Gbit/s, 1 at least.
std::map<std::string, unsigned> rdma_interfaces();

}  // namespace rdmo
