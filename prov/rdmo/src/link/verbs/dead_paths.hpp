// SPDX-License-Identifier: BSD-2-Clause
// Peers' ports that TCP reaches and RDMA does not. A NIC answers in microseconds, but gives up only after
// seconds, which a job must not wait for each peer.
#pragma once

#include <map>

#include "link/verbs/format.hpp"

namespace rdmo::verbs {

class DeadPaths {
 public:
  // How long a new connection waits for that port's first answer. Zero if it is not even tried.
  [[nodiscard]] Instant patience(const PortAddress& port, Instant now) const noexcept {
    const auto found = failed_.find(key_of(port));
    if (found != failed_.end()) return now < found->second + kRetryAfter ? Instant{} : kShortWait;
    return any_worked_ || failed_.empty() ? kFirstWait : kShortWait;
  }

  void on_worked(const PortAddress& port) noexcept {
    any_worked_ = true;
    failed_.erase(key_of(port));
  }

  // Throws.
  void on_failed(const PortAddress& port, Instant now) {
    if (failed_.size() == kMostPorts) failed_.erase(failed_.begin());
    failed_[key_of(port)] = now;
  }

 private:
  using Key = std::pair<std::array<uint8_t, 16>, uint16_t>;

  // It outlasts one lost packet.
  static constexpr Instant kFirstWait = std::chrono::seconds(2);
  static constexpr Instant kShortWait = std::chrono::milliseconds(100);
  static constexpr Instant kRetryAfter = std::chrono::seconds(30);
  static constexpr size_t kMostPorts = 16384;

  static Key key_of(const PortAddress& port) noexcept { return {port.gid, port.lid}; }

  std::map<Key, Instant> failed_;
  bool any_worked_ = false;
};

}  // namespace rdmo::verbs
