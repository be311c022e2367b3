#pragma once

#include <rdma/fi_domain.h>

#include "abi/address_format.hpp"
#include "abi/auth_key.hpp"
#include "abi/control_lock.hpp"
#include "abi/eq.hpp"
#include "abi/hmem.hpp"
#include "abi/imports.hpp"
#include "attach/attached.hpp"
#include "completion/progress_thread.hpp"
#include "exec/region.hpp"
#include "link/network.hpp"

namespace rdmo {

class Domain : public fid_domain, public Shared {
 public:
  using Handle = fid_domain;

  Domain(Fabric& owner, const fi_info& info);

  // Opened before a fork, by our parent. Its descriptors and mappings are not here, so it cannot be used.
  [[nodiscard]] bool inherited() const noexcept { return forks_ != fork_count(); }

  // Null unless the domain has FI_HMEM.
  [[nodiscard]] const std::shared_ptr<device::Backend>& device_backend() const noexcept {
    return hmem.backend();
  }

  // These need the control lock, and no other. A follower drives all of the domain's endpoints.
  void add_endpoint(Progressor& endpoint, DataLock& lock);
  void remove_endpoint(Progressor& endpoint) noexcept;
  void add_follower(Waiter& waiter);
  void remove_follower(Waiter& waiter) noexcept;

  // This needs no lock, and can take seconds.
  [[nodiscard]] std::vector<AheadPin> pin_ahead(const Region& region) noexcept;

  const Threading threading;
  ControlLock control;
  const Use<Fabric> fabric;
  Use<Eq> eq;
  const Settings settings;
  const AddressFormat format;
  const int mr_mode;
  const size_t region_buffers;     // The most in one region.
  const bool has_durable_regions;  // FI_RMA_PMEM
  const bool shares_receives;      // It has shared receive contexts.
  const bool can_import;           // FI_PEER
  const bool has_user_ids;         // FI_AV_USER_ID
  const AuthKey auth_key;
  // Of endpoints that have none of their own. A key from a file binds no region, so that it shuts none off
  // from an endpoint that has its own.
  const AuthKey default_auth_key;
  const uint32_t tclass;  // Of endpoints that have none of their own.
  const Hmem hmem;
  Imports imports;
  Nics nics;
  RegionTable regions;
  AttachedDomain attached{settings};

 private:
  const NetAddress source_;  // Where its endpoints are likely to listen.
  const unsigned forks_ = fork_count();
  std::vector<std::pair<Progressor*, DataLock*>> endpoints_;
  std::vector<Waiter*> followers_;
  std::unique_ptr<ProgressThread> thread_;
};

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context) noexcept;

// fi_close, for an object that has a `domain`, may have users, and may have to be released first. If it
// has work to finish, the outcome of that is the result. Each step takes the locks that it needs.
template <class Object>
int close_in_domain(fid* handle) noexcept {
  auto& object = object_of<Object>(handle);
  if (object.domain->inherited()) return 0;
  const NoCancel no_cancel;
  if (object.users != 0) return -FI_EBUSY;
  if constexpr (requires { object.release(); }) {
    if (const int error = object.release()) return error;
  }
  int result = 0;
  if constexpr (requires { object.finish(); }) result = object.finish();
  delete &object;
  return result;
}

}  // namespace rdmo
