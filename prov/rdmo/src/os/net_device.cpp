// SPDX-License-Identifier: BSD-2-Clause
#include "os/net_device.hpp"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cstring>

#include "os/fd.hpp"

namespace rdmo {

NetDevice NetDevice::named(const std::string& interface) {
  const Fd probe = Fd::open("socket", [] { return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  ifreq request{};
  const auto ask = [&](unsigned long what, void* data = nullptr) {
    request = {};
    interface.copy(request.ifr_name, sizeof request.ifr_name - 1);
    request.ifr_data = static_cast<char*>(data);
    return ioctl(probe.get(), what, &request) == 0;
  };
  const auto text = [](const auto& field) { return std::string(field, strnlen(field, sizeof field)); };
  NetDevice device;
  if (ask(SIOCGIFHWADDR)) device.hardware_type = request.ifr_hwaddr.sa_family;
  if (ask(SIOCGIFMTU)) device.mtu_bytes = static_cast<size_t>(request.ifr_mtu);
  ethtool_drvinfo driver{};
  driver.cmd = ETHTOOL_GDRVINFO;
  if (ask(SIOCETHTOOL, &driver)) {
    device.driver = text(driver.driver);
    device.firmware = text(driver.fw_version);
    device.bus = text(driver.bus_info);
  }
  ethtool_cmd link{};
  link.cmd = ETHTOOL_GSET;
  if (ask(SIOCETHTOOL, &link) && ethtool_cmd_speed(&link) != static_cast<uint32_t>(SPEED_UNKNOWN))
    device.bits_per_second = size_t{ethtool_cmd_speed(&link)} * 1'000'000;
  return device;
}

bool NetDevice::is_bridge() const noexcept { return driver == "bridge" || driver == "openvswitch"; }

bool NetDevice::is_tunnel() const noexcept {
  if (hardware_type == ARPHRD_ETHER) return driver == "tun" || driver == "vxlan" || driver == "geneve";
  return hardware_type != 0 && hardware_type != ARPHRD_INFINIBAND && hardware_type != ARPHRD_LOOPBACK;
}

}  // namespace rdmo
