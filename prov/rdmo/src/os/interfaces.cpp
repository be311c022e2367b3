// SPDX-License-Identifier: BSD-2-Clause
#include "os/interfaces.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <rdma/fi_errno.h>

#include <algorithm>
#include <memory>
#include <tuple>

#include "os/error.hpp"
#include "os/rdma_ports.hpp"
#include "os/routes.hpp"

namespace rdmo {
namespace {

using Standing = Interface::Standing;

// The names that container engines, hypervisors and VPNs give, whatever the driver behind them.
constexpr std::array kGuestPrefixes{"docker", "br-",   "podman", "cni",   "kube-",
                                    "lxcbr",  "lxdbr", "virbr",  "vmnet", "vboxnet"};
constexpr std::array kTunnelPrefixes{"tun", "tap", "wg", "tailscale", "flannel", "cilium_"};

bool has_any_prefix(const std::string& name, const auto& prefixes) {
  return std::ranges::any_of(prefixes, [&](const char* prefix) { return name.starts_with(prefix); });
}

// Calls `visit` with each IP address of an interface that is up.
void for_each_address(auto visit) {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) throw_errno("getifaddrs");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(list, freeifaddrs);
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const auto address = NetAddress::from_sockaddr(entry->ifa_addr, sizeof(sockaddr_in6));
    if (address && (entry->ifa_flags & IFF_UP) != 0) visit(*entry, *address);
  }
}

// An address may have a label, such as eth0:1.
std::string without_label(std::string_view name) { return std::string(name.substr(0, name.find(':'))); }

// Of one interface's addresses, the lowest is the best.
auto address_rank(const NetAddress& address) {
  return std::tuple(address.is_link_local(), !address.is_loopback(), !address.is_v4());
}

std::vector<Interface> unranked_interfaces(const std::string& iface, int family) {
  std::vector<Interface> interfaces;
  for_each_address([&](const ifaddrs& entry, const NetAddress& address) {
    // A link-local IPv6 address means nothing without a scope, which our addresses have no room for.
    if (!address.is_v4() && address.is_link_local()) return;
    if ((family != AF_UNSPEC && address.family() != family) || (!iface.empty() && iface != entry.ifa_name))
      return;
    const std::string name = iface.empty() ? without_label(entry.ifa_name) : iface;
    auto found = std::ranges::find(interfaces, name, &Interface::name);
    if (found == interfaces.end()) found = interfaces.emplace(found);
    found->name = name;
    found->addresses.insert(
        std::ranges::upper_bound(found->addresses, address_rank(address), {}, address_rank), address);
    if ((entry.ifa_flags & IFF_LOOPBACK) != 0) found->standing = Standing::kLoopback;
    if ((entry.ifa_flags & IFF_RUNNING) == 0) found->standing = Standing::kNoCarrier;
  });
  return interfaces;
}

// For an interface that has a carrier, and is not loopback.
Standing standing_of(const Interface& interface) {
  const bool is_tunnel = interface.device.is_tunnel() || has_any_prefix(interface.name, kTunnelPrefixes);
  if (interface.addresses.front().is_link_local()) return Standing::kLinkLocal;
  if (interface.rdma_gbps != 0) return Standing::kRdma;
  if (interface.route_cost != UINT64_MAX)
    return is_tunnel ? Standing::kDefaultRouteByTunnel : Standing::kDefaultRoute;
  if (is_tunnel) return Standing::kTunnel;
  return interface.device.is_bridge() || has_any_prefix(interface.name, kGuestPrefixes) ? Standing::kBridge
                                                                                        : Standing::kPlain;
}

// A host that runs a routing daemon may keep its one address on loopback.
void promote_alias(Interface& loopback) {
  const auto alias = std::ranges::find_if(loopback.addresses, [](const NetAddress& each) {
    return !each.is_loopback() && !each.is_link_local();
  });
  if (alias == loopback.addresses.end()) return;
  std::rotate(loopback.addresses.begin(), alias, alias + 1);
  loopback.standing = Standing::kAliasOnLoopback;
}

void rank_interfaces(std::vector<Interface>& interfaces) {
  const std::map<std::string, unsigned> rdma = rdma_interfaces();
  const std::map<std::string, uint64_t> routes = default_routes();
  const bool unnumbered = !routes.empty() && std::ranges::none_of(interfaces, [&](const Interface& each) {
    return routes.contains(each.name);
  });
  for (Interface& interface : interfaces) {
    if (const auto port = rdma.find(interface.name); port != rdma.end()) interface.rdma_gbps = port->second;
    if (const auto route = routes.find(interface.name); route != routes.end())
      interface.route_cost = route->second;
    if (interface.standing == Standing::kPlain) interface.standing = standing_of(interface);
    if (interface.standing == Standing::kLoopback && unnumbered) promote_alias(interface);
  }
  const auto key = [](const Interface& each) {
    return std::tuple(each.standing, -int64_t{each.rdma_gbps}, each.route_cost,
                      !each.addresses.front().is_v4());
  };
  // An insertion sort keeps the kernel's order among equals, so that like hosts choose alike.
  for (auto next = interfaces.begin(); next != interfaces.end(); ++next)
    std::rotate(std::ranges::upper_bound(interfaces.begin(), next, key(*next), {}, key), next, next + 1);
}

}  // namespace

bool Interface::has(const NetAddress& address) const noexcept {
  return std::ranges::find(addresses, address.ip, &NetAddress::ip) != addresses.end();
}

std::vector<Interface> ranked_interfaces(const std::string& iface, int family) {
  std::vector<Interface> interfaces = unranked_interfaces(iface, family);
  for (Interface& interface : interfaces) interface.device = NetDevice::named(without_label(interface.name));
  if (iface.empty()) rank_interfaces(interfaces);
  return interfaces;
}

std::vector<NetAddress> local_addresses(const std::string& iface, int family) {
  std::vector<Interface> interfaces =
      iface.empty() ? ranked_interfaces(iface, family) : unranked_interfaces(iface, family);
  if (!interfaces.empty()) return std::move(interfaces.front().addresses);
  // Shared memory works even where no interface is up.
  if (iface.empty()) return {resolve(family == AF_INET6 ? "::1" : "127.0.0.1", nullptr, family, true)};
  throw Error(FI_EADDRNOTAVAIL,
              "FI_RDMO_IFACE is \"" + iface +
                  "\", which is down or has no suitable IP address; `ip address` lists those that do");
}

NetAddress local_address_toward(const NetAddress& peer) {
  const std::optional<NetAddress> source = source_toward(peer);
  return source ? *source : local_address({}, peer.family());
}

NetAddress without_wildcard(NetAddress address, const std::string& iface, int family) {
  if (address.is_wildcard()) address.ip = local_address(iface, address.is_v4() ? AF_INET : family).ip;
  return address;
}

bool lacks_carrier(const std::string& iface) noexcept {
  bool lacks = false;
  try {
    for_each_address([&](const ifaddrs& entry, const NetAddress& /*address*/) {
      if (iface == entry.ifa_name) lacks = (entry.ifa_flags & IFF_RUNNING) == 0;
    });
  } catch (const std::exception&) {
    return false;
  }
  return lacks;
}

std::string interface_with(const NetAddress& address) {
  std::string name;
  for_each_address([&](const ifaddrs& entry, const NetAddress& own) {
    if (own.ip == address.ip) name = without_label(entry.ifa_name);
  });
  return name.empty() && address.is_loopback() ? "lo" : name;
}

std::vector<NetAddress> wildcards_covering(const NetAddress& address) {
  if (interface_with(address).empty()) return {};
  std::vector wildcards{NetAddress::wildcard(AF_UNSPEC, address.port)};
  if (address.is_v4()) wildcards.push_back(NetAddress::wildcard(AF_INET, address.port));
  return wildcards;
}

}  // namespace rdmo
