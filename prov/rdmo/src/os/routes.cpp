// SPDX-License-Identifier: BSD-2-Clause
#include "os/routes.hpp"

#include <net/route.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "base/bytes.hpp"
#include "os/fd.hpp"
#include "os/kernel_files.hpp"

namespace rdmo {
namespace {

// A routing table in /proc: its file, its columns, and how it prints the metric.
struct RouteTable {
  const char* path;
  size_t interface;
  size_t prefix;  // The mask or its length, which is zero in a default route.
  size_t flags;
  size_t metric;
  int metric_base;
  uint64_t first_cost;
};

constexpr std::array kRouteTables{
    RouteTable{"/proc/thread-self/net/route", 0, 7, 3, 6, 10, 0},
    RouteTable{"/proc/thread-self/net/ipv6_route", 9, 1, 8, 5, 16, uint64_t{1} << 32}};
// A router's tables are huge.
constexpr size_t kRouteTableBytes = 256 * kKiB;

std::vector<std::string> split_at(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  for (size_t from = 0; (from = text.find_first_not_of(separators, from)) != std::string_view::npos;)
    from += parts.emplace_back(text.substr(from, text.find_first_of(separators, from) - from)).size();
  return parts;
}

}  // namespace

std::map<std::string, uint64_t> default_routes() {
  constexpr size_t kColumns = 10;
  std::map<std::string, uint64_t> costs;
  for (const RouteTable& table : kRouteTables) {
    for (const std::string& line : split_at(read_kernel_file(table.path, kRouteTableBytes), "\n")) {
      const std::vector<std::string> route = split_at(line, " \t");
      if (route.size() < kColumns || route[table.prefix].find_first_not_of('0') != std::string::npos)
        continue;
      if ((std::strtoul(route[table.flags].c_str(), nullptr, 16) & (RTF_UP | RTF_REJECT)) != RTF_UP) continue;
      const uint64_t cost =
          table.first_cost +
          (std::strtoull(route[table.metric].c_str(), nullptr, table.metric_base) & UINT32_MAX);
      uint64_t& lowest = costs.try_emplace(route[table.interface], cost).first->second;
      lowest = std::min(lowest, cost);
    }
  }
  return costs;
}

std::optional<NetAddress> source_toward(const NetAddress& peer) {
  const Fd probe = Fd::adopt([&] { return socket(peer.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  sockaddr_storage storage{};
  socklen_t length = NetAddress{peer.ip, 1}.to_sockaddr(storage);
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  const bool routed =
      probe && connect(probe.get(), address, length) == 0 && getsockname(probe.get(), address, &length) == 0;
  std::optional<NetAddress> local = routed ? NetAddress::from_sockaddr(address, length) : std::nullopt;
  if (local) local->port = 0;
  return local;
}

}  // namespace rdmo
