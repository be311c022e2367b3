// SPDX-License-Identifier: BSD-2-Clause
// This host's RDMA ports. It asks sysfs, so it opens no device and needs no library.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace rdmo {

struct RdmaPort {
  enum class Kind : uint8_t { kInfiniBand, kRoce, kOther };

  // "mlx5_0:1".
  [[nodiscard]] std::string name() const { return device + ":" + std::to_string(number); }
  // Is `text` the port's name, or its device's?
  [[nodiscard]] bool answers_to(const std::string& text) const { return text == device || text == name(); }
  [[nodiscard]] bool carries(const std::string& interface) const;
  [[nodiscard]] bool is_active() const noexcept { return state == "ACTIVE"; }

  std::string device;
  unsigned number = 0;
  Kind kind = Kind::kOther;  // kRoce only with a GID of version 2.
  std::string state;
  unsigned gbps = 1;
  std::vector<std::string> interfaces;  // Of its RoCE v2 GIDs, or IP over InfiniBand.
  bool has_address = true;              // False for a RoCE port with only link-local GIDs.
  bool is_near = true;                  // The process may run on a CPU of the device's NUMA node.
  std::string pci;                      // As in 0000:3b:00.1.
  std::string driver;
  std::string firmware;
};

std::vector<RdmaPort> list_rdma_ports(const std::string& directory = "/sys/class/infiniband");

// The interfaces of the active InfiniBand and RoCE v2 ports, each with its port's rate in Gbit/s, 1 at least.
std::map<std::string, unsigned> rdma_interfaces();

}  // namespace rdmo
