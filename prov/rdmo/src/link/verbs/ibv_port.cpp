#include "link/verbs/ibv_port.hpp"

#include <net/if.h>
#include <unistd.h>

#include <fstream>

#include "os/interfaces.hpp"

namespace rdmo::verbs {
namespace {

struct Wanted {
  const std::string& iface;
  unsigned iface_index;
  const NetAddress& bound;
  std::string bound_iface;
};

// Merits: higher is better, and 0 is unusable.
constexpr int kInfiniBandMerit = 4;
constexpr int kBoundAddressMerit = 5;

int roce_merit(const ibv_gid_entry& entry, const Wanted& wanted) {
  if (entry.gid_type != IBV_GID_TYPE_ROCE_V2) return 0;
  if (!wanted.iface.empty() && entry.ndev_ifindex != wanted.iface_index) return 0;
  const NetAddress address{std::to_array(entry.gid.raw), 0};
  if (address.ip == wanted.bound.ip) return kBoundAddressMerit;
  if (wanted.iface.empty() && !wanted.bound.is_wildcard()) return 0;
  return address.is_v4() ? 3 : (address.is_link_local() ? 1 : 2);
}

// Is `iface` the IP-over-InfiniBand interface of this port?
bool carries_interface(ibv_device* device, unsigned port, const std::string& iface) {
  const std::string directory = "/sys/class/net/" + iface;
  if (access((directory + "/device/infiniband/" + ibv_get_device_name(device)).c_str(), F_OK) != 0)
    return false;
  unsigned index = 0;
  std::ifstream(directory + "/dev_port") >> index;
  return index + 1 == port;
}

// Fills in the attributes and the best GID of `port`, and returns its merit.
int examine_port(ibv_context* context, IbvPort& port, const Wanted& wanted) {
  if (ibv_query_port(context, port.number, &port.attributes) != 0) return 0;
  if (port.attributes.state != IBV_PORT_ACTIVE) return 0;
  if (port.attributes.link_layer != IBV_LINK_LAYER_ETHERNET) {
    const bool carries = carries_interface(context->device, port.number, wanted.bound_iface);
    if ((!wanted.iface.empty() && !carries) || ibv_query_gid_ex(context, port.number, 0, &port.gid, 0) != 0)
      return 0;
    return carries ? kBoundAddressMerit : kInfiniBandMerit;
  }
  int best = 0;
  // An address handle has 8 bits for the index.
  for (int index = 0; index < std::min(port.attributes.gid_tbl_len, 256) && best < kBoundAddressMerit;
       ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(context, port.number, static_cast<uint32_t>(index), &entry, 0) != 0) continue;
    if (const int merit = roce_merit(entry, wanted); merit > best) {
      best = merit;
      port.gid = entry;
    }
  }
  return best;
}

// Replaces `best` if this device has a better port.
void examine_device(ibv_device* device, const Wanted& wanted, IbvPort& best, int& best_merit) {
  if (device->transport_type != IBV_TRANSPORT_IB) return;
  Owned<ibv_context, ibv_close_device> context(ibv_open_device(device));
  ibv_device_attr attributes{};
  if (!context || ibv_query_device(context.get(), &attributes) != 0 || attributes.max_srq == 0) return;
  bool chosen = false;
  for (unsigned number = 1; number <= attributes.phys_port_cnt; ++number) {
    IbvPort port;
    port.number = static_cast<uint8_t>(number);
    if (const int merit = examine_port(context.get(), port, wanted); merit > best_merit) {
      best_merit = merit;
      best = std::move(port);
      chosen = true;
    }
  }
  if (chosen) best.context = std::move(context);
}

}  // namespace

IbvPort find_port(const std::string& iface, const NetAddress& bound) {
  const std::unique_ptr<ibv_device*, decltype(&ibv_free_device_list)> devices(ibv_get_device_list(nullptr),
                                                                              ibv_free_device_list);
  if (!devices || *devices == nullptr) return {};
  const Wanted wanted{iface, iface.empty() ? 0 : if_nametoindex(iface.c_str()), bound,
                      iface.empty() ? interface_with(bound) : iface};
  IbvPort best;
  int best_merit = 0;
  for (ibv_device** device = devices.get(); *device != nullptr; ++device) {
    examine_device(*device, wanted, best, best_merit);
    if (best_merit == kBoundAddressMerit) break;
  }
  return best;
}

}  // namespace rdmo::verbs
