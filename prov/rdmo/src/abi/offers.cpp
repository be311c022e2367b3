// SPDX-License-Identifier: BSD-2-Clause
#include "abi/offers.hpp"

#include <net/if_arp.h>
#include <rdma/fi_errno.h>

#include "abi/info.hpp"
#include "link/network.hpp"
#include "os/error.hpp"
#include "os/port_choice.hpp"

namespace rdmo {
namespace {

// The addresses that the caller has given.
struct Ends {
  std::optional<Address> source;
  std::optional<Address> destination;
  int family = AF_UNSPEC;  // Of the source.
};

std::optional<Address> hinted_address(const AddressFormat& format, const void* bytes, size_t length) {
  const std::optional<Address> address = format.decode(bytes, length);
  if (bytes != nullptr && !address)
    throw Error(FI_ENODATA, "an address in the hints is not in their addr_format");
  return address;
}

Ends ends_given(const char* node, const char* service, uint64_t flags, const fi_info& hints,
                const Settings& settings) {
  const AddressFormat format(hints.addr_format);
  const bool named = node != nullptr || service != nullptr;
  const bool is_source = (flags & FI_SOURCE) != 0;
  const auto given = [&] { return format.resolve(node, service, (flags & FI_NUMERICHOST) != 0); };
  Ends ends{named && is_source ? given() : hinted_address(format, hints.src_addr, hints.src_addrlen),
            named && !is_source ? given() : hinted_address(format, hints.dest_addr, hints.dest_addrlen),
            format.family()};
  if (ends.destination) {
    NetAddress& target = ends.destination->target;
    target = without_wildcard(target, settings.iface, format.family());
    if (format.is_socket()) ends.family = target.family();
  }
  if (ends.source && (format.is_socket() || ends.source->target.is_v4()))
    ends.family = ends.source->target.family();
  return ends;
}

// The source of an endpoint that is confined to the interface whose best address is `own`.
Address source_at(const NetAddress& own, const Ends& ends) {
  Address source = ends.source.value_or(Address{});
  // A service keeps a wildcard for both families, which its endpoint reads as all the interface's addresses.
  const bool takes_all = ends.family == AF_UNSPEC && source.target.port != 0;
  if (source.target.is_wildcard() && !takes_all) source.target.ip = own.ip;
  return source;
}

Offer automatic_offer(const Ends& ends, const std::vector<Interface>& interfaces, const std::string& iface) {
  const auto best_address = [&] {
    return interfaces.empty() ? local_address(iface, ends.family) : interfaces.front().addresses.front();
  };
  Offer offer{kName, std::nullopt, {}, ends.destination};
  if (ends.source && (iface.empty() || !ends.source->target.is_wildcard())) {
    offer.source = *ends.source;
  } else if (ends.destination && iface.empty()) {
    offer.source = Address::named(local_address_toward(ends.destination->target));
  } else {
    offer.source = source_at(best_address(), ends);
  }
  const NetAddress& own = offer.source.target;
  const auto holder = std::ranges::find_if(
      interfaces, [&](const Interface& each) { return own.is_wildcard() || each.has(own); });
  if (holder != interfaces.end()) offer.interface = *holder;
  return offer;
}

// The best first. None unless the verbs link is wanted.
std::vector<RdmaPort> usable_ports(const Settings& settings, const std::string& interface) {
  std::vector<RdmaPort> ports;
  if (!wants_verbs(settings)) return ports;
  for (RankedPort& each : rank_ports(list_rdma_ports(), settings, interface)) {
    if (each.obstacle.empty()) ports.push_back(std::move(each.port));
  }
  return ports;
}

// An endpoint on a RoCE port is set up over that port's interface, unless the caller has said otherwise.
auto interface_of(const RdmaPort& port, std::vector<Interface>& interfaces, const Ends& ends) {
  if (port.kind != RdmaPort::Kind::kRoce || ends.source || ends.destination) return interfaces.end();
  return std::ranges::find_if(
      interfaces, [&](const Interface& each) { return !each.is_last_resort() && port.carries(each.name); });
}

// The offer's `nic` becomes the port.
void describe_port(Offer& offer, const RdmaPort& port) {
  const bool is_own = offer.interface && port.carries(offer.interface->name);
  Interface described;
  described.name = port.device;
  described.addresses = offer.interface ? offer.interface->addresses : std::vector{offer.source.target};
  described.device = {
      port.kind == RdmaPort::Kind::kRoce ? unsigned{ARPHRD_ETHER} : unsigned{ARPHRD_INFINIBAND},
      port.driver,
      port.firmware,
      port.pci,
      is_own ? offer.interface->device.mtu_bytes : 0,
      size_t{port.gbps} * 1'000'000'000};
  offer.interface = std::move(described);
}

// `offers` has the automatic one, which takes the first of the ports.
void add_port_offers(std::vector<Offer>& offers, const std::vector<RdmaPort>& ports,
                     std::vector<Interface>& interfaces, const Ends& ends) {
  const RdmaPort& chosen = ports.front();
  for (const RdmaPort& port : ports) {
    Offer offer = offers.front();
    offer.domain_name = port.name();
    if (const auto own = interface_of(port, interfaces, ends); own != interfaces.end()) {
      offer.interface = *own;
      offer.source = source_at(own->addresses.front(), ends);
    }
    // The chosen port has its share of the ranks through the first entry.
    offer.is_first_class = &port != &chosen && port.gbps == chosen.gbps && port.kind == chosen.kind &&
                           port.has_address == chosen.has_address;
    describe_port(offer, port);
    offers.push_back(std::move(offer));
  }
}

}  // namespace

std::vector<Offer> offers_for(const char* node, const char* service, uint64_t flags, const fi_info& hints,
                              const Settings& settings) {
  const char* asked_name = hints.domain_attr != nullptr ? hints.domain_attr->name : nullptr;
  const Settings confined =
      settings_in_domain(settings, asked_name, AddressFormat(hints.addr_format), FI_ENODATA);
  const Ends ends = ends_given(node, service, flags, hints, confined);
  std::vector<Interface> interfaces = ranked_interfaces(confined.iface, ends.family);
  std::vector<RdmaPort> ports = usable_ports(confined, {});
  if (!ports.empty()) {
    const auto own = interface_of(ports.front(), interfaces, ends);
    if (own != interfaces.end()) std::rotate(interfaces.begin(), own, own + 1);
  }
  std::vector<Offer> offers{automatic_offer(ends, interfaces, confined.iface)};
  const std::optional<Interface> chosen = offers.front().interface;
  if (chosen && ports.size() > 1) ports = usable_ports(confined, chosen->name);
  if (asked_name == nullptr && !ports.empty()) add_port_offers(offers, ports, interfaces, ends);
  if (!ports.empty()) describe_port(offers.front(), ports.front());
  if (asked_name != nullptr) {
    offers.front().domain_name = asked_name;
    if (!chosen && asked_name == confined.iface)
      throw Error(FI_ENODATA, std::string("the source address is not on the interface ") + asked_name);
    return offers;
  }
  const bool source_is_fixed = ends.source && !ends.source->target.is_wildcard();
  for (const Interface& interface : interfaces) {
    const bool is_chosen = chosen && chosen->name == interface.name;
    if (!is_chosen && (source_is_fixed || interface.is_last_resort())) continue;
    // The chosen interface has its share of the ranks through the first entry.
    const bool is_rail = ports.empty() && chosen && !is_chosen && interface.rdma_gbps != 0 &&
                         interface.rdma_gbps == chosen->rdma_gbps;
    offers.push_back(
        {interface.name, interface, source_at(interface.addresses.front(), ends), ends.destination, is_rail});
  }
  return offers;
}

Settings settings_in_domain(Settings settings, const char* domain_name, const AddressFormat& format,
                            int error) {
  settings.family = format.family();
  if (domain_name == nullptr || std::string_view(domain_name) == kName) return settings;
  const std::string name = domain_name;
  for (const RdmaPort& port : usable_ports(settings, {})) {
    if (name != port.name()) continue;
    settings.devices = {name};
    return settings;
  }
  const std::string problem = "domain_attr->name is \"" + name.substr(0, 80) + "\", ";
  if (!settings.iface.empty() && settings.iface != name)
    throw Error(error, problem + "but FI_RDMO_IFACE is " + settings.iface);
  if (name.empty() || ranked_interfaces(name, settings.family).empty())
    throw Error(
        error,
        problem + "which is not rdmo, a usable RDMA port, or an interface that is up and has an address");
  settings.iface = name;
  return settings;
}

}  // namespace rdmo
