// SPDX-License-Identifier: BSD-2-Clause
// What an interface's driver says about it. Unlike sysfs, it always speaks of our own network namespace.
#pragma once

#include <cstddef>
#include <string>

namespace rdmo {

// What the driver does not report is empty or zero.
struct NetDevice {
  static NetDevice named(const std::string& interface);

  [[nodiscard]] bool is_bridge() const noexcept;
  [[nodiscard]] bool is_tunnel() const noexcept;

  unsigned hardware_type = 0;  // An ARPHRD_ value.
  std::string driver;
  std::string firmware;
  std::string bus;  // On PCI, as in 0000:3b:00.1.
  size_t mtu_bytes = 0;
  size_t bits_per_second = 0;
};

}  // namespace rdmo
