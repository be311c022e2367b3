#include "proto/served.hpp"

namespace rdmo {

HeldAccess::HeldAccess(Port& port, Connection& connection, const Access& access)
    : Access(access),
      connection_(connection),
      reserved_in_(access.header.has(kNotify) ? port.reporter.receive : nullptr),
      extent_list_(access.extents, access.extents + access.header.pieces),
      region_list_(access.regions, access.regions + access.header.pieces) {
  if (reserved_in_ != nullptr) reserved_in_->reserve();
  extents = extent_list_.data();
  regions = region_list_.data();
  for (Region* region : region_list_) {
    if (region != nullptr) ++region->users;
  }
  ++connection_.pending_requests;
}

HeldAccess::~HeldAccess() {
  release_entry();
  forget_all();
  --connection_.pending_requests;
}

void HeldAccess::release_entry() noexcept {
  if (reserved_in_ != nullptr) std::exchange(reserved_in_, nullptr)->release();
}

void HeldAccess::forget_all() noexcept {
  for (Region*& region : region_list_) {
    if (region != nullptr) --std::exchange(region, nullptr)->users;
  }
}

bool HeldAccess::forget(const Region& region, Reason reason) noexcept {
  bool used = false;
  for (size_t i = 0; i < region_list_.size(); ++i) {
    if (region_list_[i] != &region) continue;
    --std::exchange(region_list_[i], nullptr)->users;
    if (!fault) fault = {reason, static_cast<uint16_t>(i)};
    used = true;
  }
  return used;
}

void notify_target(Port& port, Peer& initiator, const Access& access) {
  const RequestHeader& header = access.header;
  if (header.has(kNotify) && port.reporter.receive != nullptr) {
    const uint64_t flags = notification_flags(header);
    port.reporter.receive->push() = {
        {nullptr, flags, access.total, nullptr, access.cq_data, 0}, port.source_of(initiator), false};
  }
  if (!header.writes() || !port.regions.counted()) return;
  // A request counts once on each counter, however many of its pieces or regions share that.
  const uint64_t request = port.regions.next_request();
  for (const Region* region : std::span(access.regions, header.pieces)) {
    if (region->counter != nullptr) region->counter->count_once(request);
  }
}

}  // namespace rdmo
