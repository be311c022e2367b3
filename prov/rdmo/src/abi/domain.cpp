#include "abi/domain.hpp"

#include "abi/atomic.hpp"
#include "abi/av.hpp"
#include "abi/cntr.hpp"
#include "abi/collective.hpp"
#include "abi/cq.hpp"
#include "abi/endpoint.hpp"
#include "abi/memory_ops.hpp"
#include "abi/mr.hpp"
#include "abi/offers.hpp"
#include "abi/srx.hpp"

namespace rdmo {
namespace {

bool wants_thread(const fi_info& info) {
  return load<int>(&info.domain_attr->data_progress) == FI_PROGRESS_AUTO;
}

// An event queue drives the endpoints that join groups, and is no part of what a program serialises.
Threading threading_for(const fi_info& info) {
  const bool is_serial = info.domain_attr->threading == FI_THREAD_DOMAIN && !wants_thread(info) &&
                         (info.caps & FI_COLLECTIVE) == 0;
  return is_serial ? Threading::kSerial : Threading::kConcurrent;
}

AuthKey auth_key_from_file(const Settings& settings) {
  return settings.auth_key_file.empty() ? AuthKey{}
                                        : AuthKey::read(settings.auth_key_file, "FI_RDMO_AUTH_KEY_FILE");
}

int domain_close(fid* handle) noexcept {
  auto& domain = object_of<Domain>(handle);
  if (domain.inherited()) {
    --domain.fabric->users;
    return 0;
  }
  if (domain.users != 0) return -FI_EBUSY;
  const NoCancel no_cancel;
  delete &domain;
  return 0;
}

int domain_bind(fid* handle, fid* bound, uint64_t flags) noexcept {
  auto& domain = object_of<Domain>(handle);
  const ControlLocked locked(domain.control);
  if (bound == nullptr || bound->fclass != FI_CLASS_EQ || domain.eq) return -FI_EINVAL;
  if (flags != 0) return -FI_EBADFLAGS;
  domain.eq.start(object_of<Eq>(bound));
  return 0;
}

int domain_set_ops(fid* handle, const char* name, uint64_t flags, void* ops, void* /*context*/) noexcept {
  if (name == nullptr || std::string_view(name) != FI_SET_OPS_HMEM_OVERRIDE) return -FI_ENOSYS;
  if (flags != 0) return -FI_EBADFLAGS;
  return guarded([&] {
    object_of<Domain>(handle).hmem.override_copies(static_cast<const fi_hmem_override_ops*>(ops));
    return 0;
  });
}

}  // namespace

Domain::Domain(Fabric& owner, const fi_info& info)
    : fid_domain{},
      threading(threading_for(info)),
      fabric(owner),
      settings(settings_in_domain(Settings::read(), info.domain_attr->name, AddressFormat(info.addr_format),
                                  FI_EINVAL)),
      format(info.addr_format),
      mr_mode(info.domain_attr->mr_mode == kMrBasic ? FI_MR_VIRT_ADDR | FI_MR_PROV_KEY
                                                    : info.domain_attr->mr_mode),
      region_buffers(region_buffers_for(*info.domain_attr)),
      has_durable_regions((info.caps & FI_RMA_PMEM) != 0),
      shares_receives(asks_for_shared_receives(info)),
      can_import(((info.caps | info.domain_attr->caps) & FI_PEER) != 0),
      has_user_ids(((info.caps | info.domain_attr->caps) & FI_AV_USER_ID) != 0),
      auth_key(auth_key_in(info.domain_attr, {})),
      default_auth_key(auth_key_in(info.domain_attr, auth_key_from_file(settings))),
      tclass(info.domain_attr->tclass),
      hmem(info, owner.api_version, settings, FI_EINVAL),
      source_(format.decode(info.src_addr, info.src_addrlen).value_or(Address{}).target) {
  if (!wants_thread(info)) return;
  thread_ = std::make_unique<ProgressThread>();
  followers_.push_back(&thread_->waiter());
}

std::vector<AheadPin> Domain::pin_ahead(const Region& region) noexcept {
  // Peers reach such a region through the worker, whose pin is another.
  if (!settings.worker.empty() && region.rights != 0) return {};
  return nics.pin_ahead(to_pin(region), settings, source_, default_auth_key.realm());
}

void Domain::add_endpoint(Progressor& endpoint, DataLock& lock) {
  endpoints_.emplace_back(&endpoint, &lock);
  for (Waiter* waiter : followers_) waiter->add(endpoint, lock);
}

void Domain::remove_endpoint(Progressor& endpoint) noexcept {
  std::erase_if(endpoints_, [&](const auto& entry) { return entry.first == &endpoint; });
  for (Waiter* waiter : followers_) waiter->remove(endpoint);
}

void Domain::add_follower(Waiter& waiter) {
  if (std::ranges::find(followers_, &waiter) == followers_.end()) followers_.push_back(&waiter);
  for (const auto& [endpoint, lock] : endpoints_) waiter.add(*endpoint, *lock);
}

void Domain::remove_follower(Waiter& waiter) noexcept {
  if (std::erase(followers_, &waiter) == 0) return;
  for (const auto& entry : endpoints_) waiter.remove(*entry.first);
}

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context) noexcept {
  if (info == nullptr || info->domain_attr == nullptr || domain == nullptr) return -FI_EINVAL;
  return guarded([&] {
    if (const char* field = unmet(*info))
      throw Error(FI_EINVAL, std::string("cannot open a domain with that ") + field);
    auto* made = new Domain(*static_cast<Fabric*>(fabric), *info);
    made->fid = {FI_CLASS_DOMAIN, context, table_of<fi_ops>([](fi_ops& ops) {
                   ops.close = domain_close;
                   ops.bind = domain_bind;
                   ops.control = control_keys;
                   ops.ops_open = open_memory_ops;
                   ops.ops_set = domain_set_ops;
                 })};
    made->ops = table_of<fi_ops_domain>([](fi_ops_domain& ops) {
      ops.av_open = open_av;
      ops.cq_open = open_cq;
      ops.srx_ctx = open_srx;
      ops.endpoint = open_endpoint;
      ops.cntr_open = open_cntr;
      ops.query_atomic = query_atomic;
      ops.query_collective = query_collective;
    });
    made->mr = registration_table();
    *domain = made;
    return 0;
  });
}

}  // namespace rdmo
