// SPDX-License-Identifier: BSD-2-Clause
// Which RDMA port an endpoint takes, and why it leaves the others.
#pragma once

#include "os/rdma_ports.hpp"
#include "os/settings.hpp"

namespace rdmo {

struct RankedPort {
  RdmaPort port;
  std::string obstacle;      // Why it cannot be used. Empty if it can.
  bool is_left_out = false;  // FI_RDMO_DEVICE, or an interface on loopback, is that obstacle.
};

// A number that differs between the processes of a host, and stays the same within one.
uint64_t turn_of_process() noexcept;

// The best port first, and those with an obstacle last. `interface` is that of the endpoint's address, or
// empty. Ports that are equal in all else take turns.
std::vector<RankedPort> rank_ports(std::vector<RdmaPort> ports, const Settings& settings,
                                   const std::string& interface, uint64_t turn = turn_of_process());

// Logs a line for each port, of which the first without an obstacle is in use. It is a warning, once in a
// process, if the user has lost RDMA or speed by it. rdmo-info shows these lines.
void explain_ports(const std::vector<RankedPort>& ranked, const Settings& settings);

// The traffic class of an endpoint's RDMA packets, unless that is left to the link.
[[nodiscard]] std::optional<unsigned> chosen_traffic_class(const Settings& settings, bool is_roce) noexcept;

}  // namespace rdmo
