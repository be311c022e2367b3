// SPDX-License-Identifier: BSD-2-Clause
// A domain's open devices, and the opening of the best one for an endpoint.
#pragma once

#include <functional>

#include "link/verbs/adapter.hpp"

namespace rdmo::verbs {

// Any thread may call it.
class Adapters : Immovable {
 public:
  // Tests replace the host's devices.
  struct Host {
    std::function<std::vector<RdmaPort>()> list;
    std::function<std::unique_ptr<Device>(const RdmaPort&)> open;
  };

  explicit Adapters(Host host = {[] { return list_rdma_ports(); }, open_device}) : host_(std::move(host)) {}

  // The best port that works, for an endpoint of that realm at `bound`. Null if there is none. It logs why
  // each other port is not used.
  [[nodiscard]] std::shared_ptr<Adapter> open(const Settings& settings, const NetAddress& bound,
                                              uint64_t realm);
  // After `open` has found none: was a port only down, or without its address or partition?
  [[nodiscard]] bool expects_port() const noexcept { return expects_port_; }
  // Has `open` been called?
  [[nodiscard]] bool has_looked() const noexcept { return looked_; }
  // Those that are open, and have not failed.
  [[nodiscard]] std::vector<std::shared_ptr<Adapter>> all();

 private:
  const Host host_;
  std::mutex mutex_;
  std::map<std::pair<std::string, uint64_t>, std::shared_ptr<Adapter>> open_;  // By port and realm.
  std::atomic<bool> looked_ = false;
  std::atomic<bool> expects_port_ = false;
};

// Where one link gets its device, at first and after a reset.
struct AdapterSource {
  [[nodiscard]] std::shared_ptr<Adapter> open(const Settings& settings) const {
    return adapters->open(settings, bound, realm);
  }

  std::shared_ptr<Adapters> adapters;
  NetAddress bound;
  uint64_t realm = 0;
};

}  // namespace rdmo::verbs
