// Finding the port to use, among libibverbs' devices.
#pragma once

#include "link/verbs/device.hpp"
#include "os/cancellation.hpp"
#include "os/log.hpp"

namespace rdmo::verbs {

// Tells whether its holder was inherited by fork. A child shares its parent's verbs objects, and must leave
// them alone.
class ForkGuard {
 public:
  [[nodiscard]] bool inherited() const noexcept { return forks_ != fork_count(); }

 private:
  unsigned forks_ = fork_count();
};

template <auto Destroy>
struct Release : ForkGuard {
  void operator()(auto* object) const noexcept {
    if (inherited()) return;
    const NoCancel no_cancel;
    if (const int error = Destroy(object)) log_warn("an RDMA object could not be destroyed: error %d", error);
  }
};

template <class T, auto Destroy>
using Owned = std::unique_ptr<T, Release<Destroy>>;

struct IbvPort {
  Owned<ibv_context, ibv_close_device> context;
  uint8_t number = 0;
  ibv_port_attr attributes{};
  ibv_gid_entry gid{};
};

// Chooses a port as open_device describes. The context is null if nothing suits.
IbvPort find_port(const std::string& iface, const NetAddress& bound);

}  // namespace rdmo::verbs
