// SPDX-License-Identifier: BSD-2-Clause
#include "link/verbs/local_port.hpp"

#include <net/if.h>

#include <algorithm>
#include <tuple>

#include "os/error.hpp"
#include "os/port_choice.hpp"

namespace rdmo::verbs {
namespace {

// As in UCX: DSCP 26, which is lossless by the vendors' guides, and capable of ECN.
constexpr unsigned kRoceTrafficClass = 106;
constexpr uint16_t kPartitionMask = 0x7fff;
constexpr uint16_t kDefaultPkey = 0xffff;

const PortState::Gid& choose_gid(const PortState& state, const Settings& settings, const NetAddress& bound) {
  if (settings.gid_index || !state.ethernet) {
    const unsigned index = settings.gid_index.value_or(0);
    const auto found = std::ranges::find(state.gids, index, &PortState::Gid::index);
    if (found != state.gids.end()) return *found;
    throw Error(EADDRNOTAVAIL, "it has no GID " + std::to_string(index) + "; see FI_RDMO_GID_INDEX");
  }
  const unsigned interface = settings.iface.empty() ? 0 : if_nametoindex(settings.iface.c_str());
  // An address handle has 8 bits for the index.
  const auto is_usable = [](const PortState::Gid& gid) { return gid.is_roce_v2 && gid.index <= UINT8_MAX; };
  const auto best = std::ranges::min_element(state.gids, {}, [&](const PortState::Gid& gid) {
    return std::tuple(!is_usable(gid), gid.address.ip != bound.ip, gid.interface_index != interface,
                      gid.address.is_link_local(), !gid.address.is_v4());
  });
  if (best == state.gids.end() || !is_usable(*best)) throw Error(EADDRNOTAVAIL, "it has no GID for RoCE v2");
  return *best;
}

// Two limited members cannot talk, so a full membership is preferred.
size_t choose_pkey(const std::vector<uint16_t>& pkeys, const Settings& settings) {
  const auto suits = [&](uint16_t pkey) {
    const unsigned partition = pkey & kPartitionMask;
    return partition != 0 && partition == (settings.pkey.value_or(pkey) & kPartitionMask);
  };
  auto found =
      std::ranges::find_if(pkeys, [&](uint16_t pkey) { return suits(pkey) && (pkey & kFullMember) != 0; });
  if (found == pkeys.end()) found = std::ranges::find_if(pkeys, suits);
  if (found != pkeys.end()) return static_cast<size_t>(found - pkeys.begin());
  throw Error(EADDRNOTAVAIL,
              settings.pkey ? "it is not in the partition of FI_RDMO_PKEY" : "it is in no partition");
}

unsigned traffic_class_of(const Settings& settings, bool ethernet) noexcept {
  return chosen_traffic_class(settings, ethernet).value_or(ethernet ? kRoceTrafficClass : 0);
}

}  // namespace

LocalPort query_local_port(Device& device, const Settings& settings, const NetAddress& bound) {
  const PortState state = device.query_port();
  if (!state.active) throw Error(ENETDOWN, "it is not active");
  const PortState::Gid& gid = choose_gid(state, settings, bound);
  const size_t pkey_index = state.ethernet ? 0 : choose_pkey(state.pkeys, settings);
  return {.address = {.gid = gid.address.ip,
                      .lid = state.lid,
                      .mtu = state.mtu,
                      .ethernet = static_cast<uint8_t>(state.ethernet),
                      .reads = device.facts().reads,
                      .atomics = static_cast<uint8_t>(device.facts().atomics),
                      .pkey = state.ethernet ? kDefaultPkey : state.pkeys[pkey_index]},
          .pkey_index = static_cast<uint16_t>(pkey_index),
          .gid_index = static_cast<uint8_t>(gid.index),
          .global = state.ethernet || state.needs_grh,
          .traffic_class = static_cast<uint8_t>(traffic_class_of(settings, state.ethernet)),
          .service_level = static_cast<uint8_t>(settings.service_level.value_or(0))};
}

const char* why_unreachable(const PortAddress& own, const PortAddress& peer) noexcept {
  if (peer.reads == 0 || peer.mtu < IBV_MTU_256 || peer.mtu > IBV_MTU_4096) return "its offer makes no sense";
  if (peer.ethernet != own.ethernet) return "one is RoCE and the other InfiniBand";
  if (own.ethernet != 0)
    return NetAddress{own.gid}.is_v4() == NetAddress{peer.gid}.is_v4() ? nullptr
                                                                       : "one GID is IPv4 and the other IPv6";
  if (((own.pkey ^ peer.pkey) & kPartitionMask) != 0) return "they are in different partitions";
  return ((own.pkey | peer.pkey) & kFullMember) != 0 ? nullptr
                                                     : "both are limited members of their partition";
}

}  // namespace rdmo::verbs
