// SPDX-License-Identifier: BSD-2-Clause
#include "abi/peer_api.hpp"

#include <rdma/fi_errno.h>

#include "os/error.hpp"

namespace rdmo::peer_api {
namespace {

// The slots of the owner's table. Those for tagged messages follow those for untagged ones.
constexpr size_t kGet = 0;
constexpr size_t kQueue = 2;
constexpr size_t kUpdateSources = 4;

struct Layout {
  uint32_t version = fi_version();
  bool has_cq_data = version >= FI_VERSION(1, 19);
  bool updates_sources = version >= FI_VERSION(1, 19);
  bool gets_by_struct = version >= FI_VERSION(2, 0);
  size_t slots = updates_sources ? 6 : 5;  // The last one frees an entry.
  // Behind the links, the context, the source, the length and the tag.
  size_t cq_data_at = (version < FI_VERSION(2, 3) ? 6 : 4) * sizeof(void*);
};

const Layout& layout() noexcept {
  static const Layout running;
  return running;
}

}  // namespace

Posted& posted_in(Entry* entry) noexcept {
  const size_t at = layout().cq_data_at + (layout().has_cq_data ? sizeof(uint64_t) : 0);
  return *reinterpret_cast<Posted*>(reinterpret_cast<std::byte*>(entry) + at);
}

void set_cq_data(Entry* entry, uint64_t data) noexcept {
  if (!layout().has_cq_data) return;
  store(reinterpret_cast<std::byte*>(entry) + layout().cq_data_at, data);
  posted_in(entry).flags |= FI_REMOTE_CQ_DATA;
}

// A slot has been added in the middle before, so a longer table is not taken for an extension.
Owner::Owner(const void* context) : receives_(imported<Receives>(context)) {
  if (receives_ == nullptr)
    throw Error(FI_EINVAL, "FI_PEER needs a struct fi_peer_srx_context as the context");
  if (layout().version >= FI_VERSION(3, 0) || receives_->owner->size != (layout().slots + 1) * sizeof(void*))
    throw Error(FI_EINVAL,
                "the owner's fi_ops_srx_owner has a layout that rdmo does not know in this libfabric");
  for (const size_t needed : {kGet + 1, kQueue + 1, layout().slots - 1}) {
    if (slot<void()>(needed) == nullptr) throw Error(FI_EINVAL, "the owner's fi_ops_srx_owner lacks a call");
  }
}

int Owner::get(bool tagged, Match match, Entry*& entry) const noexcept {
  const size_t number = kGet + (tagged ? 1 : 0);
  if (slot<void()>(number) == nullptr || slot<void()>(number + kQueue) == nullptr) return -FI_ENOSYS;
  if (layout().gets_by_struct)
    return slot<int(Receives*, Match*, Entry**)>(number)(receives_, &match, &entry);
  const int result = slot<int(Receives*, fi_addr_t, uint64_t, Entry**)>(number)(
      receives_, match.source, tagged ? match.tag : match.length, &entry);
  // That call has no argument for a tagged message's length, which a peek needs.
  if (result == -FI_ENOENT && entry != nullptr)
    store(reinterpret_cast<std::byte*>(entry) + layout().cq_data_at - 2 * sizeof(uint64_t), match.length);
  return result;
}

int Owner::queue(bool tagged, Entry* entry) const noexcept {
  return slot<int(Entry*)>(kQueue + (tagged ? 1 : 0))(entry);
}

void Owner::free(Entry* entry) const noexcept { slot<void(Entry*)>(layout().slots - 1)(entry); }

void Owner::update_sources(SourceFinder finder) const noexcept {
  auto* call = layout().updates_sources ? slot<void(Receives*, SourceFinder)>(kUpdateSources) : nullptr;
  if (call != nullptr) call(receives_, finder);
}

}  // namespace rdmo::peer_api
