#include "abi/mr.hpp"

#include <fcntl.h>
#include <rdma/fi_ext_rdmo.h>

#include "abi/cntr.hpp"
#include "abi/info.hpp"
#include "os/allocator.hpp"
#include "os/durable_file.hpp"
#include "os/log.hpp"
#include "os/random.hpp"

namespace rdmo {
namespace {

// FI_MR_DMABUF and struct fi_mr_dmabuf, which libfabric 1.17's header lacks.
constexpr uint64_t kByDmabuf = 1ULL << 40;
struct GivenDmabuf {
  int fd;
  uint64_t offset;
  size_t length;
  void* base;
};

struct RegisteredBuffer {
  std::optional<UpdateLock> update_lock;
  Region region;
  std::vector<AheadPin> pins;
  uint64_t id_at_worker = 0;  // 0 unless it is lent to one.
  bool added = false;
};

// The domain's locks are never held while a call waits for a neighbour or the worker.
struct Mr : fid_mr, Shared {
  using Handle = fid_mr;

  explicit Mr(size_t buffer_count) : fid_mr{}, buffers(buffer_count) {}
  ~Mr() {
    if (!buffers.front().added) return;
    unpin_and([&](RegisteredBuffer& buffer) {
      if (buffer.added) domain->regions.remove(buffer.region);
    });
  }

  // It has the key and the descriptor. Only a region of one buffer is durable, or offered for mapping.
  Region& first() noexcept { return buffers.front().region; }

  // Makes a change to each buffer that ends its pins. Undoing those that were made ahead takes long, so it
  // follows the release of the locks.
  void unpin_and(auto change) noexcept {
    {
      const AllLocked locked(domain->control);
      for (RegisteredBuffer& buffer : buffers) {
        for (AheadPin& each : buffer.pins) each.remains = each.pin->revoke();
        change(buffer);
      }
    }
    for (RegisteredBuffer& buffer : buffers) buffer.pins.clear();
  }

  void pin_ahead() noexcept {
    for (RegisteredBuffer& buffer : buffers) buffer.pins = domain->pin_ahead(buffer.region);
  }

  int release() noexcept {
    const int error = guarded([&] { return await_neighbours() && take_from_worker() ? 0 : -FI_EBUSY; });
    if (error != 0 && first().allocated) {
      const AllLocked locked(domain->control);
      first().closing = false;
    }
    return error;
  }

  // Revokes the neighbours' mappings. False if one of them stays inside.
  bool await_neighbours() {
    Region& region = first();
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

  // Lends all buffers, or throws and has lent none.
  void lend_to_worker() {
    try {
      for (RegisteredBuffer& buffer : buffers) buffer.id_at_worker = domain->attached.lend(buffer.region);
    } catch (...) {
      for (RegisteredBuffer& buffer : buffers)
        domain->attached.withdraw(std::exchange(buffer.id_at_worker, 0));
      throw;
    }
  }

  // The last buffer goes first, so whatever stays lent is the start of the region.
  bool take_from_worker() {
    for (size_t i = buffers.size(); i-- != 0;) {
      if (!domain->attached.revoke(buffers[i].id_at_worker)) return false;
      buffers[i].id_at_worker = 0;
    }
    return true;
  }

  void count_at_worker(Counter& counter) const {
    if (buffers.front().id_at_worker == 0) return;
    const size_t index = [&] {
      const AllLocked locked(domain->control);
      return domain->attached.count_index_for(counter);
    }();
    for (const RegisteredBuffer& buffer : buffers) {
      if (buffer.id_at_worker != 0) domain->attached.bind(buffer.id_at_worker, index);
    }
  }

  Use<Domain> domain;
  Use<Cntr> cntr;
  std::mutex calls;  // Keeps this region's control calls apart.
  std::vector<RegisteredBuffer> buffers;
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
    mr.unpin_and([&](RegisteredBuffer& buffer) { mr.domain->regions.bind(buffer.region, cntr.counter); });
    mr.pin_ahead();
    return 0;
  });
}

int refresh(Mr& mr) {
  const std::lock_guard one_call(mr.calls);
  const Durability durability = mr.first().durable_file ? Durability::of(mr.first()) : Durability{};
  mr.unpin_and([&](RegisteredBuffer& buffer) {
    durability.give_to(buffer.region);
    if (!buffer.region.on_device) buffer.region.backing = {};
    mr.domain->regions.changed(buffer.region);
  });
  mr.pin_ahead();
  if (!mr.take_from_worker()) return -FI_EBUSY;
  mr.lend_to_worker();
  if (mr.cntr) mr.count_at_worker(mr.cntr->counter);
  return 0;
}

// A raw key is the key's eight bytes.
int give_raw_key(const Region& region, const struct fi_mr_raw_attr* raw) noexcept {
  if (raw == nullptr || raw->key_size == nullptr) return -FI_EINVAL;
  if (raw->flags != 0) return -FI_EBADFLAGS;
  if (std::exchange(*raw->key_size, sizeof region.key) < sizeof region.key) return -FI_ETOOSMALL;
  if (raw->raw_key == nullptr || raw->base_addr == nullptr) return -FI_EINVAL;
  store(raw->raw_key, region.key);
  *raw->base_addr = region.origin;
  return 0;
}

int mr_control(fid* handle, int command, void* argument) noexcept {
  auto& mr = object_of<Mr>(handle);
  if (command == FI_GET_RAW_MR)
    return give_raw_key(mr.first(), static_cast<struct fi_mr_raw_attr*>(argument));
  if (command == FI_REFRESH) return guarded([&] { return refresh(mr); });
  return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

// With FI_MR_PROV_KEY it chooses the key, which nobody can guess. False if the caller's key is taken.
bool add_to_domain(Mr& mr, uint64_t key) {
  RegionTable& table = mr.domain->regions;
  const bool chooses = (mr.domain->mr_mode & FI_MR_PROV_KEY) != 0;
  for (;;) {
    if (chooses) key = random_value<uint64_t>();
    const AllLocked locked(mr.domain->control);
    if (chooses && (key == FI_KEY_NOTAVAIL || table.has_key(key))) continue;
    return std::ranges::all_of(mr.buffers, [&](RegisteredBuffer& buffer) {
      Region& region = buffer.region;
      region.key = key;
      return buffer.added = &region == &mr.first() ? table.add(region) : table.extend(mr.first(), region);
    });
  }
}

// The buffers that have any bytes, or else the first. Throws if an address would wrap.
std::vector<iovec> buffers_to_register(std::span<const iovec> given, uint64_t origin) {
  std::vector<iovec> kept;
  for (const iovec& buffer : given) {
    if (buffer.iov_len > UINTPTR_MAX - address_of(buffer.iov_base) ||
        __builtin_add_overflow(origin, buffer.iov_len, &origin))
      throw Error(FI_EINVAL, "a region passes the end of the address space");
    if (buffer.iov_len != 0) kept.push_back(buffer);
  }
  if (kept.empty()) kept.push_back(given.front());
  return kept;
}

void describe_buffers(Mr& mr, std::span<const iovec> memory, uint64_t origin, uint8_t rights,
                      uint64_t realm) {
  for (size_t i = 0; i < memory.size(); ++i) {
    Region& region = mr.buffers[i].region;
    region.base = static_cast<std::byte*>(memory[i].iov_base);
    region.length = memory[i].iov_len;
    region.origin = std::exchange(origin, origin + region.length);
    region.rights = rights;
    region.realm = realm;
    if (rights == 0) continue;
    const Bytes bytes{region.base, region.length};
    region.allocated = memory.size() == 1 && allocation_holding(bytes) != nullptr;
    if (!bytes.empty())
      region.update_lock = &mr.buffers[i].update_lock.emplace(mr.domain->regions.update_gate(), bytes);
  }
}

// For a domain with FI_HMEM. `attributes` are null for a call that has none.
void find_kind(Mr& mr, const fi_mr_attr* attributes, uint64_t flags, const GivenDmabuf* dmabuf) {
  device::Backend& backend = *mr.domain->device_backend();
  if (attributes == nullptr || load<int>(&attributes->iface) == FI_HMEM_SYSTEM) {
    for (const RegisteredBuffer& buffer : mr.buffers) {
      if (buffer.region.length != 0 && backend.is_on_device(buffer.region.base))
        throw Error(FI_EINVAL, "device memory is registered by fi_mr_regattr, with its iface");
    }
    return;
  }
  if (attributes->iov_count != 1 || (flags & FI_RMA_PMEM) != 0)
    throw Error(FI_EINVAL, "a region on a device has one buffer, and no FI_RMA_PMEM");
  Region& region = mr.first();
  std::shared_ptr<device::Memory> memory = backend.adopt(*attributes, flags);
  if (!memory) return;
  // The caller may close its descriptor at once, and a NIC may need one later.
  if (dmabuf != nullptr && mr.domain->hmem.may_use_dmabuf() && wants_verbs(mr.domain->settings))
    memory->give_dmabuf({Fd::adopt([&] { return fcntl(dmabuf->fd, F_DUPFD_CLOEXEC, 0); }), dmabuf->offset});
  region.device_memory = std::move(memory);
  region.on_device = true;
  region.allocated = false;
  region.backing = Backing::without_files();
}

// `keyed` has the region's auth key and its kind, or is null.
int register_region(fid* handle, const iovec* buffers, size_t count, uint64_t access, uint64_t offset,
                    uint64_t key, uint64_t flags, fid_mr** mr, void* context, const fi_mr_attr* keyed,
                    const GivenDmabuf* dmabuf = nullptr) noexcept {
  constexpr uint64_t kAccess = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE |
                               FI_RDMO_APPEND | FI_RDMO_CHAIN;
  // Programs often pass their capabilities here.
  constexpr uint64_t kTolerated = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
  auto& domain = object_of<Domain>(handle);
  // FI_HMEM_HOST_ALLOC and FI_HMEM_DEVICE_ONLY.
  const uint64_t device_flags = domain.device_backend() ? 1ULL << 45 | 1ULL << 46 : 0;
  if ((flags & ~(FI_RMA_EVENT | device_flags | (domain.has_durable_regions ? FI_RMA_PMEM : 0))) != 0)
    return -FI_EBADFLAGS;
  if (buffers == nullptr || count == 0 || count > domain.region_buffers || mr == nullptr || offset != 0 ||
      (access & ~(kAccess | kTolerated)) != 0)
    return -FI_EINVAL;
  const uint8_t rights = rights_of(access);
  if ((domain.mr_mode & FI_MR_PROV_KEY) == 0 && key == FI_KEY_NOTAVAIL && rights != 0)
    return -FI_EKEYREJECTED;
  return guarded([&] {
    const uint64_t origin = (domain.mr_mode & FI_MR_VIRT_ADDR) != 0 ? address_of(buffers->iov_base) : 0;
    const std::vector<iovec> memory = buffers_to_register({buffers, count}, origin);
    if (memory.size() > 1 && ((flags & FI_RMA_PMEM) != 0 || (rights & kMayChain) != 0))
      throw Error(FI_EOPNOTSUPP, "FI_RMA_PMEM and FI_RDMO_CHAIN need a region of one buffer");
    auto made = std::make_unique<Mr>(memory.size());
    made->domain.start(domain);
    describe_buffers(*made, memory, origin, rights, auth_key_in(keyed, domain.auth_key).realm());
    if (domain.device_backend()) find_kind(*made, keyed, flags, dmabuf);
    if ((flags & FI_RMA_PMEM) != 0) Durability::of(made->first()).give_to(made->first());
    if (!add_to_domain(*made, key)) return -FI_ENOKEY;
    made->pin_ahead();
    made->lend_to_worker();
    made->fid = {FI_CLASS_MR, context, table_of<fi_ops>([](fi_ops& ops) {
                   ops.close = close_in_domain<Mr>;
                   ops.bind = mr_bind;
                   ops.control = mr_control;
                 })};
    made->mem_desc = pointer_at(made->first().serial);
    made->key = made->first().key;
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

// Whatever the NIC does not move is copied by its address, so the memory has to have one.
int register_dmabuf(fid* handle, const fi_mr_attr& given, uint64_t flags, fid_mr** mr) noexcept {
  if (given.mr_iov == nullptr || given.iov_count != 1) return -FI_EINVAL;
  const auto dmabuf = load<GivenDmabuf>(given.mr_iov);
  if (dmabuf.base == nullptr || dmabuf.offset > UINTPTR_MAX - address_of(dmabuf.base) ||
      fcntl(dmabuf.fd, F_GETFD) < 0)
    return -FI_EINVAL;
  const iovec range{pointer_at(address_of(dmabuf.base) + dmabuf.offset), dmabuf.length};
  fi_mr_attr attributes = given;
  attributes.mr_iov = &range;
  return register_region(handle, &range, 1, given.access, given.offset, given.requested_key, flags, mr,
                         given.context, &attributes, &dmabuf);
}

int register_by_attributes(fid* handle, const fi_mr_attr* attributes, uint64_t flags, fid_mr** mr) noexcept {
  if (attributes == nullptr) return -FI_EINVAL;
  if ((flags & kByDmabuf) != 0) {
    if (!object_of<Domain>(handle).device_backend()) return -FI_EBADFLAGS;
    return register_dmabuf(handle, *attributes, flags & ~kByDmabuf, mr);
  }
  // Before 1.5 the struct ends ahead of its auth key.
  const bool has_key = !is_before_1_5(object_of<Domain>(handle).fabric->api_version);
  return register_region(handle, attributes->mr_iov, attributes->iov_count, attributes->access,
                         attributes->offset, attributes->requested_key, flags, mr, attributes->context,
                         has_key ? attributes : nullptr);
}

}  // namespace

int control_keys(fid* /*domain*/, int command, void* argument) noexcept {
  if (command != FI_MAP_RAW_MR && command != FI_UNMAP_KEY) return -FI_ENOSYS;
  if (argument == nullptr) return -FI_EINVAL;
  if (command == FI_UNMAP_KEY) return 0;  // A mapped key holds nothing.
  const auto& map = *static_cast<const struct fi_mr_map_raw*>(argument);
  if (map.flags != 0) return -FI_EBADFLAGS;
  if (map.raw_key == nullptr || map.key == nullptr || map.key_size != sizeof *map.key) return -FI_EINVAL;
  *map.key = load<uint64_t>(map.raw_key);
  return 0;
}

fi_ops_mr* registration_table() noexcept {
  return table_of<fi_ops_mr>([](fi_ops_mr& ops) {
    ops.reg = register_buffer;
    ops.regv = register_vector;
    ops.regattr = register_by_attributes;
  });
}

}  // namespace rdmo
