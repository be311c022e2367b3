// SPDX-License-Identifier: BSD-2-Clause
#include "os/rdma_ports.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "os/kernel_files.hpp"

namespace rdmo {
namespace {

std::string path_in(const std::string& directory, const std::string& name) { return directory + "/" + name; }

unsigned leading_number(const std::string& text) {
  return static_cast<unsigned>(std::strtoul(text.c_str(), nullptr, 10));
}

// A VLAN or a bond has entries of its own in the port's GID table.
void read_roce_gids(const std::string& directory, RdmaPort& port) {
  // The table has hundreds of entries, and fills from the front.
  constexpr unsigned kLongestGap = 16;
  port.has_address = false;
  for (unsigned index = 0, gap = 0; gap < kLongestGap; ++index) {
    const std::string entry = std::to_string(index);
    const std::string type = read_kernel_file(path_in(directory, "gid_attrs/types/" + entry));
    gap = type.empty() ? gap + 1 : 0;
    if (type != "RoCE v2") continue;
    port.kind = RdmaPort::Kind::kRoce;
    port.interfaces.push_back(read_kernel_file(path_in(directory, "gid_attrs/ndevs/" + entry)));
    if (!read_kernel_file(path_in(directory, "gids/" + entry)).starts_with("fe80:")) port.has_address = true;
  }
}

std::vector<std::string> ipoib_interfaces(const std::string& device, unsigned port_number) {
  const std::string directory = path_in(device, "device/net");
  std::vector<std::string> names = list_directory(directory);
  std::erase_if(names, [&](const std::string& name) {
    return leading_number(read_kernel_file(path_in(directory, name + "/dev_port"))) + 1 != port_number;
  });
  return names;
}

// The value of a line NAME=VALUE.
std::string uevent_field(const std::string& uevent, const std::string& name) {
  const std::string text = "\n" + uevent;
  const size_t line = text.find("\n" + name + "=");
  if (line == std::string::npos) return {};
  const size_t start = line + name.size() + 2;
  return text.substr(start, text.find('\n', start) - start);
}

// `cpus` is a list such as 0-15,32-47. True if nothing is known. The main thread stands for the process, so
// that all threads choose alike.
bool may_run_on_any(const std::string& cpus) {
  constexpr size_t kSets = 8;
  std::array<cpu_set_t, kSets> allowed{};
  if (cpus.empty() || sched_getaffinity(getpid(), sizeof allowed, allowed.data()) != 0) return true;
  for (const char* next = cpus.c_str();;) {
    char* end = nullptr;
    const size_t first = std::strtoul(next, &end, 10);
    const size_t last = *end == '-' ? std::strtoul(end + 1, &end, 10) : first;
    for (size_t cpu = first; cpu <= last && cpu < kSets * CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET_S(cpu, sizeof allowed, allowed.data())) return true;
    }
    if (*end != ',') return false;
    next = end + 1;
  }
}

RdmaPort read_port(const std::string& device, const std::string& number, RdmaPort port) {
  const std::string directory = path_in(device, "ports/" + number);
  port.number = leading_number(number);
  const std::string state = read_kernel_file(path_in(directory, "state"));
  port.state = state.substr(state.find(' ') + 1);
  port.gbps = std::max(1U, leading_number(read_kernel_file(path_in(directory, "rate"))));
  const std::string layer = read_kernel_file(path_in(directory, "link_layer"));
  if (layer == "Ethernet") read_roce_gids(directory, port);
  if (layer == "InfiniBand") {
    port.kind = RdmaPort::Kind::kInfiniBand;
    port.interfaces = ipoib_interfaces(device, port.number);
  }
  return port;
}

}  // namespace

bool RdmaPort::carries(const std::string& interface) const {
  return std::ranges::find(interfaces, interface.substr(0, interface.find(':'))) != interfaces.end();
}

std::vector<RdmaPort> list_rdma_ports(const std::string& directory) {
  std::vector<RdmaPort> ports;
  for (const std::string& name : list_directory(directory)) {
    const std::string device = path_in(directory, name);
    const std::string uevent = read_kernel_file(path_in(device, "device/uevent"));
    RdmaPort common;
    common.device = name;
    common.is_near = may_run_on_any(read_kernel_file(path_in(device, "device/local_cpulist")));
    common.pci = uevent_field(uevent, "PCI_SLOT_NAME");
    common.driver = uevent_field(uevent, "DRIVER");
    common.firmware = read_kernel_file(path_in(device, "fw_ver"));
    for (const std::string& number : list_directory(path_in(device, "ports")))
      ports.push_back(read_port(device, number, common));
  }
  return ports;
}

std::map<std::string, unsigned> rdma_interfaces() {
  std::map<std::string, unsigned> rates;
  for (const RdmaPort& port : list_rdma_ports()) {
    if (!port.is_active()) continue;
    for (const std::string& name : port.interfaces) rates[name] = std::max(rates[name], port.gbps);
  }
  return rates;
}

}  // namespace rdmo
