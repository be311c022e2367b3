// SPDX-License-Identifier: BSD-2-Clause
#include "os/port_choice.hpp"

#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <tuple>

#include "os/log.hpp"
#include "os/per_process.hpp"

namespace rdmo {
namespace {

bool is_named_in(const Settings& settings, const RdmaPort& port) {
  return std::ranges::any_of(settings.devices,
                             [&](const std::string& name) { return port.answers_to(name); });
}

// `iface_has_port` says that FI_RDMO_IFACE is an interface of some RDMA port.
RankedPort judge_port(RdmaPort port, const Settings& settings, bool iface_has_port) {
  RankedPort ranked{std::move(port), {}};
  const bool by_name = !settings.devices.empty();
  if (by_name ? !is_named_in(settings, ranked.port) : !iface_has_port && settings.iface == "lo") {
    ranked.obstacle = by_name ? "FI_RDMO_DEVICE does not name it" : "FI_RDMO_IFACE is loopback";
    ranked.is_left_out = true;
  } else if (!ranked.port.is_active()) {
    ranked.obstacle = "its state is " + ranked.port.state;
  } else if (ranked.port.kind == RdmaPort::Kind::kOther) {
    ranked.obstacle = "it has neither InfiniBand nor RoCE v2";
  } else if (!by_name && iface_has_port && !ranked.port.carries(settings.iface)) {
    ranked.obstacle = "the interface " + settings.iface + " selects another; FI_RDMO_DEVICE overrides that";
  }
  return ranked;
}

std::string why_passed_over(const RdmaPort& port, const RdmaPort& chosen) {
  if (!port.has_address && chosen.has_address) return "its interface has no IP address";
  if (port.gbps < chosen.gbps) return chosen.name() + " is faster";
  if (!port.is_near && chosen.is_near) return chosen.name() + " is nearer to this process";
  return "this process takes " + chosen.name();
}

void warn_once_of(const std::string& line) {
  struct Warned {
    std::mutex mutex;
    std::set<std::string> lines;
  };
  auto& warned = per_process<Warned>();
  const std::lock_guard lock(warned.mutex);
  (warned.lines.insert(line).second ? log_warn : log_info)("%s", line.c_str());
}

}  // namespace

uint64_t turn_of_process() noexcept { return mix(static_cast<uint64_t>(getpid())) >> 32; }

std::vector<RankedPort> rank_ports(std::vector<RdmaPort> ports, const Settings& settings,
                                   const std::string& interface, uint64_t turn) {
  const bool iface_has_port =
      std::ranges::any_of(ports, [&](const RdmaPort& port) { return port.carries(settings.iface); });
  // RoCE rails are often subnets of their own, so the address says which the peers reach. IP over InfiniBand
  // is often set up on one port alone, and says nothing.
  const auto key = [&](const RankedPort& each) {
    const RdmaPort& port = each.port;
    const bool is_roce = port.kind == RdmaPort::Kind::kRoce;
    return std::tuple(!each.obstacle.empty(), !port.has_address, -int64_t{port.gbps}, is_roce,
                      !(is_roce && port.carries(interface)), !port.is_near);
  };
  std::vector<RankedPort> ranked;
  for (RdmaPort& port : ports) {
    RankedPort judged = judge_port(std::move(port), settings, iface_has_port);
    const auto place = std::ranges::upper_bound(ranked, key(judged), {}, key);
    ranked.insert(place, std::move(judged));
  }
  if (ranked.empty()) return ranked;
  const auto equals = std::ranges::upper_bound(ranked, key(ranked.front()), {}, key) - ranked.begin();
  const auto first = static_cast<ptrdiff_t>(turn % static_cast<uint64_t>(equals));
  std::rotate(ranked.begin(), ranked.begin() + first, ranked.begin() + equals);
  return ranked;
}

std::optional<unsigned> chosen_traffic_class(const Settings& settings, bool is_roce) noexcept {
  constexpr unsigned kEcnCapable = 2;
  if (settings.dscp) return (unsigned{*settings.dscp} << 2) | (is_roce ? kEcnCapable : 0);
  return settings.traffic_class;
}

void explain_ports(const std::vector<RankedPort>& ranked, const Settings& settings) {
  const auto chosen =
      std::ranges::find_if(ranked, [](const RankedPort& each) { return each.obstacle.empty(); });
  for (const RankedPort& each : ranked) {
    const RdmaPort& port = each.port;
    std::string line = "the RDMA port " + port.name();
    if (chosen != ranked.end() && &each == &*chosen) {
      log_info("%s is used: %s at %u Gb/s", line.c_str(),
               port.kind == RdmaPort::Kind::kRoce ? "RoCE v2" : "InfiniBand", port.gbps);
      continue;
    }
    line += " is not used: " + (each.obstacle.empty() ? why_passed_over(port, chosen->port) : each.obstacle);
    const bool is_loss = chosen == ranked.end() || (port.is_active() && port.gbps > chosen->port.gbps);
    is_loss && !each.is_left_out ? warn_once_of(line) : log_info("%s", line.c_str());
  }
  for (const std::string& name : settings.devices) {
    if (std::ranges::none_of(ranked, [&](const RankedPort& each) { return each.port.answers_to(name); }))
      warn_once_of("the RDMA port " + name +
                   " is not used: FI_RDMO_DEVICE names it, and this host has none such");
  }
}

}  // namespace rdmo
