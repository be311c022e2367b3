// SPDX-License-Identifier: BSD-2-Clause
#include "abi/nic.hpp"

#include <net/if_arp.h>

#include <cstdio>

#include "abi/boundary.hpp"

namespace rdmo {
namespace {

fi_bus_attr bus_at(const std::string& address) {
  // DOMAIN:BUS:DEVICE.FUNCTION, in hexadecimal.
  constexpr std::array kFollowers{':', ':', '.', '\0'};
  std::array<unsigned long, kFollowers.size()> parts{};
  const char* next = address.c_str();
  for (size_t i = 0; i < parts.size(); ++i) {
    char* end = nullptr;
    parts[i] = std::strtoul(next, &end, 16);
    if (end == next || *end != kFollowers[i] || parts[i] > UINT16_MAX) return {};
    next = end + 1;
  }
  return {FI_BUS_PCI,
          {{static_cast<uint16_t>(parts[0]), static_cast<uint8_t>(parts[1]), static_cast<uint8_t>(parts[2]),
            static_cast<uint8_t>(parts[3])}}};
}

const char* network_type_of(const NetDevice& device) {
  if (device.is_tunnel()) return "Tunnel";
  if (device.hardware_type == ARPHRD_LOOPBACK) return "Loopback";
  return device.hardware_type == ARPHRD_INFINIBAND ? "InfiniBand" : "Ethernet";
}

class Nic : public fid_nic, Immovable {
 public:
  using Handle = fid_nic;

  Nic(Interface interface, bool with_bus);

  [[nodiscard]] Nic* copy() const { return new Nic(interface_, bus_.bus_type == FI_BUS_PCI); }
  void print(char* to, size_t length) const noexcept;

 private:
  Interface interface_;
  std::string address_;
  std::string network_type_;
  fi_device_attr device_{};
  fi_bus_attr bus_{};
  fi_link_attr link_{};
};

int close_nic(fid* handle) noexcept {
  delete &object_of<Nic>(handle);
  return 0;
}

int control_nic(fid* handle, int command, void* argument) noexcept {
  if (command != FI_DUP) return -FI_ENOSYS;
  if (argument == nullptr) return -FI_EINVAL;
  return guarded([&] {
    *static_cast<fid_nic**>(argument) = object_of<Nic>(handle).copy();
    return 0;
  });
}

int print_nic(const fid* handle, char* to, size_t length) noexcept {
  object_of<Nic>(const_cast<fid*>(handle)).print(to, length);
  return 0;
}

Nic::Nic(Interface interface, bool with_bus)
    : fid_nic{},
      interface_(std::move(interface)),
      address_(interface_.addresses.front().host()),
      network_type_(network_type_of(interface_.device)) {
  NetDevice& device = interface_.device;
  const auto or_null = [](std::string& text) { return text.empty() ? nullptr : text.data(); };
  device_.name = interface_.name.data();
  device_.driver = or_null(device.driver);
  device_.firmware = or_null(device.firmware);
  if (with_bus) bus_ = bus_at(device.bus);
  // MPICH refuses to start on a link that is down, although shared memory works there.
  const bool has_carrier = interface_.standing != Interface::Standing::kNoCarrier;
  link_ = {address_.data(), device.mtu_bytes, device.bits_per_second,
           has_carrier ? FI_LINK_UP : FI_LINK_UNKNOWN, network_type_.data()};
  fid = {FI_CLASS_NIC, nullptr, table_of<fi_ops>([](fi_ops& ops) {
           ops.close = close_nic;
           ops.control = control_nic;
           ops.tostr = print_nic;
         })};
  device_attr = &device_;
  bus_attr = &bus_;
  link_attr = &link_;
}

// fi_tostr hands over the text that it has so far.
void Nic::print(char* to, size_t length) const noexcept {
  const size_t used = strnlen(to, length);
  const NetDevice& device = interface_.device;
  (void)std::snprintf(to + used, length - used,
                      "    nic:\n"
                      "        fi_device_attr:\n"
                      "            name: %s\n"
                      "            driver: %s\n"
                      "            firmware: %s\n"
                      "        fi_bus_attr:\n"
                      "            pci: %s\n"
                      "        fi_link_attr:\n"
                      "            address: %s\n"
                      "            mtu: %zu\n"
                      "            speed: %zu\n"
                      "            state: %s\n"
                      "            network_type: %s\n",
                      device_.name, device.driver.c_str(), device.firmware.c_str(),
                      bus_.bus_type == FI_BUS_PCI ? device.bus.c_str() : "", link_.address, link_.mtu,
                      link_.speed, link_.state == FI_LINK_UP ? "FI_LINK_UP" : "FI_LINK_UNKNOWN",
                      link_.network_type);
}

}  // namespace

fid_nic* open_nic(const Interface& interface, bool with_bus) { return new Nic(interface, with_bus); }

}  // namespace rdmo
