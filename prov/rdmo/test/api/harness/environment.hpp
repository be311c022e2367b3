// SPDX-License-Identifier: BSD-2-Clause
// What the environment says about this run:
//   FI_RDMO_LINKS         the first one is the link under test; default shm
//   FI_RDMO_WORKER        a worker that executes for every endpoint
//   RDMO_TEST_SCALE       "small" cuts counts and sizes, for emulators and sanitizers
//   RDMO_TEST_DEADLINE    seconds that one test may take; default 60
//   RDMO_TEST_DEVICE      puts buffers and regions in device memory: see on_device.hpp
//   RDMO_TEST_PEER_IFACE  the FI_RDMO_IFACE of child processes
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rdmo::test {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;

// "shm", "tcp", "verbs" or "ucx".
const std::string& link_name();
bool on_link(std::string_view name);
// Verbs, or UCX with an RC transport in UCX_TLS.
bool on_nic();

bool with_worker();

bool small_scale();
size_t scaled(size_t full, size_t small);

// 0, the sizes around every protocol boundary, and 64 MiB (small scale: 1 MiB), in rising order.
std::vector<size_t> boundary_sizes();

using Settings = std::vector<std::pair<std::string, std::string>>;

// Sets environment variables for as long as it lives.
class ScopedSettings {
 public:
  explicit ScopedSettings(const Settings& settings);
  ScopedSettings(const ScopedSettings&) = delete;
  ScopedSettings& operator=(const ScopedSettings&) = delete;
  ~ScopedSettings();

 private:
  std::vector<std::pair<std::string, std::optional<std::string>>> saved_;
};

}  // namespace rdmo::test
