// SPDX-License-Identifier: BSD-2-Clause
// This host's network interfaces, and which of them peers are likeliest to reach. These functions throw.
// A `family` of AF_UNSPEC allows both, and prefers IPv4.
#pragma once

#include <string>
#include <vector>

#include "os/net.hpp"
#include "os/net_device.hpp"

namespace rdmo {

struct Interface {
  // The best first.
  enum class Standing : uint8_t {
    kRdma,
    kDefaultRoute,
    kDefaultRouteByTunnel,
    kPlain,
    // Other hosts seldom reach these, so each is only a last resort.
    kAliasOnLoopback,  // Of a host whose default route has an interface without an address.
    kBridge,           // As a rule, of this host's containers or virtual machines.
    kTunnel,
    kLinkLocal,
    kLoopback,
    kNoCarrier,
  };

  [[nodiscard]] bool is_last_resort() const noexcept { return standing > Standing::kPlain; }
  [[nodiscard]] bool has(const NetAddress& address) const noexcept;

  std::string name;
  std::vector<NetAddress> addresses;  // The best first. There is one at least.
  NetDevice device;
  Standing standing = Standing::kPlain;
  unsigned rdma_gbps = 0;
  uint64_t route_cost = UINT64_MAX;  // Of its default route.
};

// The interfaces that are up and have an address of `family`, the best first. A name in `iface` leaves only
// that one, whose standing then tells nothing but whether it has a carrier.
std::vector<Interface> ranked_interfaces(const std::string& iface, int family);

// The addresses of the first of those; loopback's if there is none and `iface` is empty.
std::vector<NetAddress> local_addresses(const std::string& iface, int family);
inline NetAddress local_address(const std::string& iface, int family) {
  return local_addresses(iface, family).front();
}
// The address from which the routing table would reach `peer`, or else local_address.
NetAddress local_address_toward(const NetAddress& peer);
// `address`, with local_address in place of a wildcard.
NetAddress without_wildcard(NetAddress address, const std::string& iface, int family);

// Is that interface up, but without a carrier? False if that cannot be told.
bool lacks_carrier(const std::string& iface) noexcept;

// The name of the interface that has this address. Empty if the address is not this host's.
std::string interface_with(const NetAddress& address);
// The wildcards under which a service of this host would answer to `address`. None if that is another host's.
std::vector<NetAddress> wildcards_covering(const NetAddress& address);

}  // namespace rdmo
