#include "abi/mr.hpp"

#include <rdma/fi_ext_rdmo.h>

#include "abi/cntr.hpp"
#include "os/allocator.hpp"
#include "os/durable_file.hpp"
#include "os/log.hpp"
#include "os/random.hpp"

namespace rdmo {
namespace {

// The domain's locks are never held while a call waits for a neighbour or the worker.
struct Mr : fid_mr, Shared {
  using Handle = fid_mr;

  ~Mr() {
    if (added) unpin_and([&] { domain->regions.remove(region); });
  }

  // Makes a change that ends the region's pins. Undoing those that were made ahead takes long, so it follows
  // the release of the locks.
  void unpin_and(auto change) noexcept {
    std::vector<AheadPin> ending = std::exchange(pins, {});
    const AllLocked locked(domain->control);
    for (AheadPin& each : ending) each.remains = each.pin->revoke();
    change();
  }

  void pin_ahead() noexcept { pins = domain->pin_ahead(region); }

  int release() noexcept {
    const int error = guarded([&] { return await_neighbours() && take_from_worker() ? 0 : -FI_EBUSY; });
    if (error != 0 && region.allocated) {
      const AllLocked locked(domain->control);
      region.closing = false;
    }
    return error;
  }

  // Revokes the neighbours' mappings. False if one of them stays inside.
  bool await_neighbours() {
    if (!region.allocated) return true;
    {
      const AllLocked locked(domain->control);
      region.closing = true;
      domain->regions.changed(region);
    }
    if (domain->regions.mappers().wait_until_outside(region.key, now() + domain->settings.timeout))
      return true;
    log_warn("a region stays open: a neighbour has stopped in the midst of an access to it");
    return false;
  }

  bool take_from_worker() {
    if (!domain->attached.revoke(id_at_worker)) return false;
    id_at_worker = 0;
    return true;
  }

  void count_at_worker(Counter& counter) const {
    if (id_at_worker == 0) return;
    const size_t index = [&] {
      const AllLocked locked(domain->control);
      return domain->attached.count_index_for(counter);
    }();
    domain->attached.bind(id_at_worker, index);
  }

  Use<Domain> domain;
  Use<Cntr> cntr;
  std::mutex calls;  // Keeps this region's control calls apart.
  std::optional<UpdateLock> update_lock;
  Region region;
  std::vector<AheadPin> pins;
  uint64_t id_at_worker = 0;  // 0 unless it is lent to one.
  bool added = false;
};

// The file behind a region with FI_RMA_PMEM.
struct Durability {
  static Durability of(const Region& region) {
    const MappedFile mapped = MappedFile::behind({region.base, region.length});
    return {DurableFile::of(mapped.status), mapped.offset == 0};
  }
  void give_to(Region& region) const noexcept {
    region.durable_file = file;
    region.starts_file = starts_file;
  }

  std::shared_ptr<DurableFile> file;
  bool starts_file = false;
};

uint8_t rights_of(uint64_t access) noexcept {
  return ((access & FI_REMOTE_READ) != 0 ? kMayRead : 0) |
         ((access & FI_REMOTE_WRITE) != 0 ? kMayWrite | kMayAppend : 0) |
         ((access & FI_RDMO_APPEND) != 0 ? kMayAppend : 0) | ((access & FI_RDMO_CHAIN) != 0 ? kMayChain : 0);
}

int mr_bind(fid* handle, fid* bound, uint64_t flags) noexcept {
  auto& mr = object_of<Mr>(handle);
  // A region is its domain's, and every endpoint there serves it.
  if (bound != nullptr && bound->fclass == FI_CLASS_EP) return flags == 0 ? 0 : -FI_EBADFLAGS;
  if (bound == nullptr || bound->fclass != FI_CLASS_CNTR) return -FI_EINVAL;
  if (flags != FI_REMOTE_WRITE) return -FI_EBADFLAGS;
  auto& cntr = object_of<Cntr>(bound);
  if (cntr.domain.get() != mr.domain.get()) return -FI_EDOMAIN;
  return guarded([&] {
    const std::lock_guard one_call(mr.calls);
    if (mr.cntr) return -FI_EINVAL;
    {
      const ControlLocked locked(mr.domain->control);
      cntr.counts_regions = true;
      mr.domain->add_follower(cntr.counter.waiter());
    }
    mr.count_at_worker(cntr.counter);
    mr.cntr.start(cntr);
    mr.unpin_and([&] { mr.domain->regions.bind(mr.region, cntr.counter); });
    mr.pin_ahead();
    return 0;
  });
}

int mr_control(fid* handle, int command, void* /*argument*/) noexcept {
  auto& mr = object_of<Mr>(handle);
  if (command != FI_REFRESH) return command == FI_ENABLE ? 0 : -FI_ENOSYS;
  return guarded([&] {
    const std::lock_guard one_call(mr.calls);
    const Durability durability = mr.region.durable_file ? Durability::of(mr.region) : Durability{};
    mr.unpin_and([&] {
      durability.give_to(mr.region);
      mr.region.backing = {};
      mr.domain->regions.changed(mr.region);
    });
    mr.pin_ahead();
    if (!mr.take_from_worker()) return -FI_EBUSY;
    mr.id_at_worker = mr.domain->attached.lend(mr.region);
    if (mr.cntr) mr.count_at_worker(mr.cntr->counter);
    return 0;
  });
}

// With FI_MR_PROV_KEY it chooses the key, which nobody can guess. False if the caller's key is taken.
bool add_to_domain(Domain& domain, Region& region) {
  const bool chooses = (domain.mr_mode & FI_MR_PROV_KEY) != 0;
  for (;;) {
    if (chooses) region.key = random_value<uint64_t>();
    const AllLocked locked(domain.control);
    if (!chooses || (region.key != FI_KEY_NOTAVAIL && domain.regions.find(region.key) == nullptr))
      return domain.regions.add(region);
  }
}

// `keyed` has the region's auth key, or is null.
int register_region(fid* handle, const iovec* buffers, size_t count, uint64_t access, uint64_t offset,
                    uint64_t key, uint64_t flags, fid_mr** mr, void* context,
                    const fi_mr_attr* keyed) noexcept {
  constexpr uint64_t kAccess = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE |
                               FI_RDMO_APPEND | FI_RDMO_CHAIN;
  // Programs often pass their capabilities here.
  constexpr uint64_t kTolerated = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
  auto& domain = object_of<Domain>(handle);
  if ((flags & ~(FI_RMA_EVENT | (domain.has_durable_regions ? FI_RMA_PMEM : 0))) != 0) return -FI_EBADFLAGS;
  if (buffers == nullptr || count != 1 || mr == nullptr || offset != 0 ||
      (access & ~(kAccess | kTolerated)) != 0)
    return -FI_EINVAL;
  if (buffers->iov_len > UINTPTR_MAX - address_of(buffers->iov_base)) return -FI_EINVAL;
  return guarded([&] {
    auto made = std::make_unique<Mr>();
    made->domain.start(domain);
    Region& region = made->region;
    region.base = static_cast<std::byte*>(buffers->iov_base);
    region.length = buffers->iov_len;
    region.origin = (domain.mr_mode & FI_MR_VIRT_ADDR) != 0 ? address_of(region.base) : 0;
    region.rights = rights_of(access);
    if ((flags & FI_RMA_PMEM) != 0) Durability::of(region).give_to(region);
    region.allocated = region.rights != 0 && allocation_holding({region.base, region.length}) != nullptr;
    region.realm = auth_key_in(keyed, domain.auth_key).realm();
    region.key = key;
    if ((domain.mr_mode & FI_MR_PROV_KEY) == 0 && key == FI_KEY_NOTAVAIL && region.rights != 0)
      return -FI_EKEYREJECTED;
    if (region.rights != 0 && region.length != 0) {
      region.update_lock =
          &made->update_lock.emplace(domain.regions.update_gate(), Bytes{region.base, region.length});
    }
    made->added = add_to_domain(domain, region);
    if (!made->added) return -FI_ENOKEY;
    made->pin_ahead();
    made->id_at_worker = domain.attached.lend(region);
    made->fid = {FI_CLASS_MR, context, table_of<fi_ops>([](fi_ops& ops) {
                   ops.close = close_in_domain<Mr>;
                   ops.bind = mr_bind;
                   ops.control = mr_control;
                 })};
    made->mem_desc = pointer_at(region.serial);
    made->key = region.key;
    *mr = made.release();
    return 0;
  });
}

int register_vector(fid* handle, const iovec* buffers, size_t count, uint64_t access, uint64_t offset,
                    uint64_t key, uint64_t flags, fid_mr** mr, void* context) noexcept {
  return register_region(handle, buffers, count, access, offset, key, flags, mr, context, nullptr);
}

int register_buffer(fid* handle, const void* buffer, size_t length, uint64_t access, uint64_t offset,
                    uint64_t key, uint64_t flags, fid_mr** mr, void* context) noexcept {
  const iovec whole{const_cast<void*>(buffer), length};
  return register_vector(handle, &whole, 1, access, offset, key, flags, mr, context);
}

int register_by_attributes(fid* handle, const fi_mr_attr* attributes, uint64_t flags, fid_mr** mr) noexcept {
  if (attributes == nullptr) return -FI_EINVAL;
  return register_region(handle, attributes->mr_iov, attributes->iov_count, attributes->access,
                         attributes->offset, attributes->requested_key, flags, mr, attributes->context,
                         attributes);
}

}  // namespace

fi_ops_mr* registration_table() noexcept {
  return table_of<fi_ops_mr>([](fi_ops_mr& ops) {
    ops.reg = register_buffer;
    ops.regv = register_vector;
    ops.regattr = register_by_attributes;
  });
}

}  // namespace rdmo
