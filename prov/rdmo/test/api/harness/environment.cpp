// SPDX-License-Identifier: BSD-2-Clause
#include "harness/environment.hpp"

#include <cstdlib>
#include <cstring>

namespace rdmo::test {

const std::string& link_name() {
  static const std::string name = [] {
    const char* setting = std::getenv("FI_RDMO_LINKS");
    const std::string links = setting != nullptr ? setting : "shm";
    return links.substr(0, links.find(','));
  }();
  return name;
}

bool on_link(std::string_view name) { return link_name() == name; }

bool with_worker() {
  const char* address = std::getenv("FI_RDMO_WORKER");
  return address != nullptr && *address != '\0';
}

bool on_nic() {
  const char* transports = std::getenv("UCX_TLS");
  return on_link("verbs") ||
         (on_link("ucx") && transports != nullptr && std::strstr(transports, "rc") != nullptr);
}

bool small_scale() {
  const char* scale = std::getenv("RDMO_TEST_SCALE");
  return scale != nullptr && std::string_view(scale) == "small";
}

size_t scaled(size_t full, size_t small) { return small_scale() ? small : full; }

std::vector<size_t> boundary_sizes() {
  std::vector<size_t> sizes{0, 1, 7, 8, 9, 255, 256, 257};
  // A ring frame holds 1 KiB with its headers, whose size depends on the operation.
  for (size_t size = kKiB - 128; size < kKiB; size += scaled(8, 32))
    sizes.insert(sizes.end(), {size, size + 1});
  for (const size_t edge : {kKiB, 8 * kKiB, 16 * kKiB, 32 * kKiB, 64 * kKiB})
    sizes.insert(sizes.end(), {edge - 1, edge, edge + 1});
  sizes.insert(sizes.end(), {256 * kKiB, 256 * kKiB + 3, scaled(64 * kMiB, kMiB + 8)});
  return sizes;
}

ScopedSettings::ScopedSettings(const Settings& settings) {
  for (const auto& [name, value] : settings) {
    const char* old = std::getenv(name.c_str());
    saved_.emplace(saved_.begin(), name, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
    setenv(name.c_str(), value.c_str(), 1);
  }
}

ScopedSettings::~ScopedSettings() {
  for (const auto& [name, old] : saved_) {
    if (old) {
      setenv(name.c_str(), old->c_str(), 1);
    } else {
      unsetenv(name.c_str());
    }
  }
}

}  // namespace rdmo::test
