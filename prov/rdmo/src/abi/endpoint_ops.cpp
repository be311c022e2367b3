// An endpoint's control tables: its name, its options, and cancelling.
#include <rdma/fi_ext_rdmo.h>

#include "abi/atomic.hpp"
#include "abi/collective.hpp"
#include "abi/device_calls.hpp"
#include "abi/endpoint.hpp"
#include "abi/messages.hpp"
#include "abi/rma.hpp"
#include "os/interfaces.hpp"

namespace rdmo {
namespace {

// Options that libfabric 1.17's header lacks: FI_OPT_SHARED_MEMORY_PERMITTED, FI_OPT_MAX_*_SIZE, then
// FI_OPT_INJECT_*_SIZE, each for messages, tagged messages, RMA and atomics.
constexpr int kSharedMemoryPermitted = 11;
constexpr int kFirstSizeOption = 12;
constexpr std::array<size_t, 8> kSizeOptions{kMaxTransferBytes, kMaxTransferBytes, kMaxTransferBytes,
                                             kMaxAtomicBytes,   kInjectBytes,      kInjectBytes,
                                             kInjectBytes,      kInjectBytes};

std::optional<size_t> size_option(int name) {
  const auto index = static_cast<size_t>(name) - kFirstSizeOption;
  return index < kSizeOptions.size() ? std::optional(kSizeOptions[index]) : std::nullopt;
}

// For a call that belongs to the data path.
template <class Body>
auto with_engine(fid* handle, Body body) noexcept {
  auto& endpoint = object_of<Endpoint>(handle);
  return guarded([&]() -> ssize_t {
    const Locked locked(endpoint.lock);
    return endpoint.engine ? body(*endpoint.engine) : -FI_EOPBADSTATE;
  });
}

// For a control call that does not wait. The caller holds `calls`.
template <class Body>
auto with_locks(Endpoint& endpoint, Body body) {
  // Where the endpoint's lock does nothing, this keeps out the control calls on other objects.
  std::unique_lock control(endpoint.domain->control, std::defer_lock);
  if (!endpoint.lock.is_needed()) control.lock();
  const Locked locked(endpoint.lock);
  return body(endpoint);
}

template <class Body>
auto with_endpoint(fid* handle, Body body) noexcept {
  auto& endpoint = object_of<Endpoint>(handle);
  return guarded([&] {
    const std::lock_guard one_call(endpoint.calls);
    return with_locks(endpoint, body);
  });
}

int ep_enable(Endpoint& endpoint) noexcept {
  return guarded([&] {
    const std::lock_guard one_call(endpoint.calls);
    return endpoint.enable();
  });
}

int ep_bind(fid* handle, fid* bound, uint64_t flags) noexcept {
  if (bound == nullptr) return -FI_EINVAL;
  auto& endpoint = object_of<Endpoint>(handle);
  return guarded([&] {
    const std::lock_guard one_call(endpoint.calls);
    if (endpoint.engine && bound->fclass == FI_CLASS_CNTR)
      return endpoint.bind_late(object_of<Cntr>(bound), flags);
    return with_locks(endpoint, [&](Endpoint&) { return endpoint.bind(*bound, flags); });
  });
}

int ep_control(fid* handle, int command, void* argument) noexcept {
  if (command == FI_ENABLE) return ep_enable(object_of<Endpoint>(handle));
  return with_endpoint(handle, [&](Endpoint& endpoint) {
    if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG) return -FI_ENOSYS;
    if (argument == nullptr) return -FI_EINVAL;
    const auto flags = load<uint64_t>(argument);
    if (command == FI_SETOPSFLAG) return endpoint.set_op_flags(flags);
    if (((flags & FI_TRANSMIT) != 0) == ((flags & FI_RECV) != 0)) return -FI_EINVAL;
    store(argument, (flags & FI_TRANSMIT) != 0 ? endpoint.transmit_flags : endpoint.receive_flags);
    return 0;
  });
}

// Ends a receive that nothing has matched, or a transmit that has not left. For anything else it does
// nothing.
ssize_t ep_cancel(fid* handle, void* context) noexcept {
  return with_engine(handle, [&](Engine& /*engine*/) -> ssize_t {
    object_of<Endpoint>(handle).cancel(context);
    return 0;
  });
}

int get_option(fid* handle, int level, int name, void* value, size_t* length) noexcept {
  return with_endpoint(handle, [&](Endpoint& endpoint) {
    const auto give = [&](const auto& option) {
      if (length == nullptr) return -FI_EINVAL;
      if (value == nullptr || *length < sizeof option) value = nullptr;
      return copy_out(bytes_of(option), value, length) ? 0 : -FI_ETOOSMALL;
    };
    if (level != FI_OPT_ENDPOINT) return -FI_ENOPROTOOPT;
    if (name == FI_OPT_RDMO_VERSION) return give(uint32_t{FI_RDMO_VERSION});
    if (name == FI_OPT_RDMO_WORKER)
      return endpoint.engine ? give(uint32_t{endpoint.has_worker()}) : -FI_EOPBADSTATE;
    if (name == FI_OPT_MIN_MULTI_RECV) return give(endpoint.min_multi_recv);
    if (name == FI_OPT_FI_HMEM_P2P && endpoint.domain->device_backend()) return give(endpoint.hmem_p2p_mode);
    const std::optional<size_t> size = size_option(name);
    return size ? give(*size) : -FI_ENOPROTOOPT;
  });
}

int set_option(fid* handle, int level, int name, const void* value, size_t length) noexcept {
  return with_endpoint(handle, [&](Endpoint& endpoint) {
    if (level == FI_OPT_ENDPOINT && name == kSharedMemoryPermitted) {
      if (value == nullptr || length != sizeof(bool)) return -FI_EINVAL;
      return endpoint.permit_shared_memory(load<uint8_t>(value) != 0);
    }
    if (const Hmem& hmem = endpoint.domain->hmem; level == FI_OPT_ENDPOINT && hmem.is_option(name))
      return hmem.set_option(name, value, length, endpoint.hmem_p2p_mode);
    const std::optional<size_t> limit = size_option(name);
    if (level != FI_OPT_ENDPOINT || (name != FI_OPT_MIN_MULTI_RECV && !limit)) return -FI_ENOPROTOOPT;
    if (value == nullptr || length != sizeof(size_t)) return -FI_EINVAL;
    // A lower limit is a promise of the caller's, which gains us nothing.
    if (limit) return load<size_t>(value) <= *limit ? 0 : -FI_EINVAL;
    endpoint.min_multi_recv = load<size_t>(value);
    return 0;
  });
}

template <bool Transmit>
ssize_t size_left(fid_ep* handle) noexcept {
  return with_engine(&handle->fid, [](Engine& engine) {
    return static_cast<ssize_t>(Transmit ? engine.initiator().operations().room()
                                         : engine.inbox().receives().room());
  });
}

int set_name(fid* handle, void* bytes, size_t length) noexcept {
  return with_endpoint(handle, [&](Endpoint& endpoint) {
    if (endpoint.engine) return -FI_EOPBADSTATE;
    const std::optional<Address> address = endpoint.domain->format.decode(bytes, length);
    if (address) endpoint.name = *address;
    return address ? 0 : -FI_EINVAL;
  });
}

int get_name(fid* handle, void* to, size_t* length) noexcept {
  return with_endpoint(handle, [&](Endpoint& endpoint) {
    if (length == nullptr) return -FI_EINVAL;
    const Settings& settings = endpoint.domain->settings;
    Address name = endpoint.name;
    name.target = without_wildcard(name.target, settings.iface, settings.family);
    const std::vector<std::byte> bytes = endpoint.domain->format.encode(name);
    // Its length is known from the start, and its port once it is assigned or the endpoint is enabled.
    const bool known = endpoint.engine || endpoint.name.target.port != 0;
    if (!known && to != nullptr && *length >= bytes.size()) return -FI_EOPBADSTATE;
    return copy_out(bytes, to, length) ? 0 : -FI_ETOOSMALL;
  });
}

}  // namespace

int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context) noexcept {
  if (info == nullptr || endpoint == nullptr) return -FI_EINVAL;
  return guarded([&] {
    if (const char* field = unmet(*info))
      throw Error(FI_EINVAL, std::string("cannot open an endpoint with that ") + field);
    if ((info->caps & FI_COLLECTIVE) != 0 && static_cast<Domain*>(domain)->threading == Threading::kSerial)
      throw Error(FI_EINVAL, "an endpoint with FI_COLLECTIVE needs a domain that was opened with it");
    // Every endpoint of such a domain takes device buffers, whatever its own caps.
    if ((info->caps & FI_COLLECTIVE) != 0 && static_cast<Domain*>(domain)->device_backend())
      throw Error(FI_EINVAL, "an endpoint with FI_COLLECTIVE needs a domain without FI_HMEM");
    if (asks_for_hmem(*info) && !static_cast<Domain*>(domain)->device_backend())
      throw Error(FI_EINVAL, "an endpoint with FI_HMEM needs a domain with it");
    auto* made = new Endpoint(*static_cast<Domain*>(domain), *info);
    made->fid = {FI_CLASS_EP, context, table_of<fi_ops>([](fi_ops& ops) {
                   ops.close = close_in_domain<Endpoint>;
                   ops.bind = ep_bind;
                   ops.control = ep_control;
                 })};
    made->ops = table_of<fi_ops_ep>([](fi_ops_ep& ops) {
      ops.cancel = ep_cancel;
      ops.getopt = get_option;
      ops.setopt = set_option;
      ops.rx_size_left = size_left<false>;
      ops.tx_size_left = size_left<true>;
    });
    made->cm = table_of<fi_ops_cm>([](fi_ops_cm& ops) {
      ops.setname = set_name;
      ops.getname = get_name;
      ops.join = join_group;
    });
    made->msg = message_table();
    made->tagged = tagged_table();
    made->rma = rma_table();
    made->atomic = atomic_table();
    if (made->domain->device_backend()) use_device_calls(*made);
    made->collective = collective_table();
    *endpoint = made;
    return 0;
  });
}

}  // namespace rdmo
