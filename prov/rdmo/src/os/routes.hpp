// SPDX-License-Identifier: BSD-2-Clause
// What the routing table says. Nothing is sent.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "os/net.hpp"

namespace rdmo {

// The interfaces that have a default route, each with its cost: IPv4's routes by metric, and then IPv6's.
std::map<std::string, uint64_t> default_routes();

// The address from which this host would reach `peer`. Empty if there is no route.
std::optional<NetAddress> source_toward(const NetAddress& peer);

}  // namespace rdmo
