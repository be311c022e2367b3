// SPDX-License-Identifier: BSD-2-Clause
#include "proto/serve/held_access.hpp"

namespace rdmo {

HeldAccess::HeldAccess(const Context& context, const Access& access)
    : Access(access),
      reserved_in_(access.header.has(kNotify) ? context.reporter.receive : nullptr),
      extent_list_(access.extents, access.extents + access.header.places()),
      region_list_(access.regions, access.regions + access.header.places()) {
  if (sent_as != nullptr) {
    sent_as_list_.assign(sent_as, sent_as + header.places());
    sent_as = sent_as_list_.data();
  }
  if (reserved_in_ != nullptr) reserved_in_->reserve();
  extents = extent_list_.data();
  regions = region_list_.data();
  for (Region* region : region_list_) {
    if (region != nullptr) region->count_user(1);
  }
}

HeldAccess::~HeldAccess() {
  release_entry();
  forget_all();
}

void HeldAccess::release_entry() noexcept {
  if (reserved_in_ != nullptr) std::exchange(reserved_in_, nullptr)->release();
}

void HeldAccess::forget_all() noexcept {
  for (Region*& region : region_list_) {
    if (region != nullptr) std::exchange(region, nullptr)->count_user(-1);
  }
}

bool HeldAccess::forget(const Region& region, Reason reason) noexcept {
  bool used = false;
  for (size_t i = 0; i < region_list_.size(); ++i) {
    if (region_list_[i] != &region) continue;
    std::exchange(region_list_[i], nullptr)->count_user(-1);
    if (!fault) fault = {reason, sent_as != nullptr ? sent_as[i] : static_cast<uint16_t>(i)};
    used = true;
  }
  return used;
}

}  // namespace rdmo
