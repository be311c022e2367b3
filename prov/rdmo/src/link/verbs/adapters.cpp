// SPDX-License-Identifier: BSD-2-Clause
#include "link/verbs/adapters.hpp"

#include "link/verbs/local_port.hpp"
#include "os/cancellation.hpp"
#include "os/error.hpp"
#include "os/interfaces.hpp"
#include "os/port_choice.hpp"

namespace rdmo::verbs {

std::shared_ptr<Adapter> Adapters::open(const Settings& settings, const NetAddress& bound, uint64_t realm) {
  const NoCancel no_cancel;
  const std::lock_guard lock(mutex_);
  for (const auto& entry : open_) entry.second->read_events();
  std::erase_if(open_, [](const auto& entry) { return entry.second->is_dead(); });
  std::vector<RdmaPort> ports = host_.list();
  const std::string interface = ports.size() > 1 ? interface_with(bound) : std::string();
  std::vector<RankedPort> ranked = rank_ports(std::move(ports), settings, interface);
  std::shared_ptr<Adapter> chosen;
  bool is_expected = std::ranges::any_of(
      ranked, [](const RankedPort& each) { return !each.is_left_out && !each.port.is_active(); });
  for (auto each = ranked.begin(); !chosen && each != ranked.end() && each->obstacle.empty(); ++each) {
    try {
      const std::pair key(each->port.name(), realm);
      const auto known = open_.find(key);
      auto adapter = known != open_.end()
                         ? known->second
                         : std::make_shared<Adapter>(key.first, host_.open(each->port), realm);
      is_expected = true;
      (void)query_local_port(adapter->device(), settings, bound);
      chosen = open_[key] = std::move(adapter);
    } catch (const Error& error) {
      each->obstacle = error.what();
    }
  }
  explain_ports(ranked, settings);
  expects_port_ = is_expected;
  looked_ = true;
  return chosen;
}

std::vector<std::shared_ptr<Adapter>> Adapters::all() {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Adapter>> adapters;
  for (const auto& entry : open_) {
    if (!entry.second->is_dead()) adapters.push_back(entry.second);
  }
  return adapters;
}

}  // namespace rdmo::verbs
