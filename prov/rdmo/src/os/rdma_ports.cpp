// SPDX-License-Identifier: BSD-2-Clause
#include "os/rdma_ports.hpp"

#include <algorithm>
#include <cstdlib>

#include "os/kernel_files.hpp"

namespace rdmo {
namespace {

std::string path_in(const std::string& directory, const std::string& name) { return directory + "/" + name; }

unsigned leading_number(const std::string& text) {
  return static_cast<unsigned>(std::strtoul(text.c_str(), nullptr, 10));
}

// A VLAN or a bond has entries of its own in the port's GID table.
std::vector<std::string> roce_interfaces(const std::string& port) {
  // The table has hundreds of entries, and fills from the front.
  constexpr unsigned kLongestGap = 16;
  std::vector<std::string> names;
  for (unsigned index = 0, gap = 0; gap < kLongestGap; ++index) {
    const std::string entry = std::to_string(index);
    const std::string type = read_kernel_file(path_in(port, "gid_attrs/types/" + entry));
    gap = type.empty() ? gap + 1 : 0;
    if (type == "RoCE v2") names.push_back(read_kernel_file(path_in(port, "gid_attrs/ndevs/" + entry)));
  }
  return names;
}

std::vector<std::string> ipoib_interfaces(const std::string& device, unsigned port_number) {
  const std::string directory = path_in(device, "device/net");
  std::vector<std::string> names = list_directory(directory);
  std::erase_if(names, [&](const std::string& name) {
    return leading_number(read_kernel_file(path_in(directory, name + "/dev_port"))) + 1 != port_number;
  });
  return names;
}

}  // namespace

std::map<std::string, unsigned> rdma_interfaces() {
  const std::string devices = "/sys/class/infiniband";
  std::map<std::string, unsigned> rates;
  for (const std::string& device_name : list_directory(devices)) {
    const std::string device = path_in(devices, device_name);
    for (const std::string& number : list_directory(path_in(device, "ports"))) {
      const std::string port = path_in(device, "ports/" + number);
      if (!read_kernel_file(path_in(port, "state")).ends_with(" ACTIVE")) continue;
      const unsigned rate = std::max(1U, leading_number(read_kernel_file(path_in(port, "rate"))));
      const bool is_roce = read_kernel_file(path_in(port, "link_layer")) == "Ethernet";
      for (const std::string& name :
           is_roce ? roce_interfaces(port) : ipoib_interfaces(device, leading_number(number)))
        rates[name] = std::max(rates[name], rate);
    }
  }
  return rates;
}

}  // namespace rdmo
