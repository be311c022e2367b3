// SPDX-License-Identifier: BSD-2-Clause
#include "abi/srx.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_rma.h>

#include "abi/imported_receives.hpp"
#include "abi/info.hpp"
#include "abi/messages.hpp"

namespace rdmo {
namespace {

std::optional<peer_api::Owner> owner_in(const fi_rx_attr& attributes, const void* context) {
  if ((attributes.op_flags & FI_PEER) == 0) return std::nullopt;
  return peer_api::Owner(context);
}

template <class Body>
auto with_srx(fid* handle, Body body) noexcept {
  auto& srx = object_of<Srx>(handle);
  return guarded([&] {
    const Locked locked(srx.lock);
    return body(srx);
  });
}

int srx_control(fid* handle, int command, void* argument) noexcept {
  auto& srx = object_of<Srx>(handle);
  if (command == FI_ENABLE) return 0;
  if (srx.owner || (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG)) return -FI_ENOSYS;
  if (argument == nullptr) return -FI_EINVAL;
  const auto flags = load<uint64_t>(argument);
  if ((flags & (FI_TRANSMIT | FI_RECV)) != FI_RECV) return -FI_EINVAL;
  if (command == FI_GETOPSFLAG) {
    store(argument, srx.flags.load());
    return 0;
  }
  if ((flags & ~(FI_RECV | kReceiveOpFlags)) != 0) return -FI_EBADFLAGS;
  srx.flags = flags & ~FI_RECV;
  return 0;
}

ssize_t srx_cancel(fid* handle, void* context) noexcept {
  return with_srx(handle, [&](Srx& srx) {
    srx.receives.cancel(context);
    return 0;
  });
}

int srx_get_option(fid* handle, int level, int name, void* value, size_t* length) noexcept {
  if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) return -FI_ENOPROTOOPT;
  if (length == nullptr) return -FI_EINVAL;
  return with_srx(handle, [&](Srx& srx) {
    void* to = *length >= sizeof srx.min_multi_recv ? value : nullptr;
    return copy_out(bytes_of(srx.min_multi_recv), to, length) ? 0 : -FI_ETOOSMALL;
  });
}

int srx_set_option(fid* handle, int level, int name, const void* value, size_t length) noexcept {
  if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) return -FI_ENOPROTOOPT;
  if (value == nullptr || length != sizeof(size_t)) return -FI_EINVAL;
  return with_srx(handle, [&](Srx& srx) {
    srx.min_multi_recv = load<size_t>(value);
    return 0;
  });
}

template <class Table>
Table* empty_table() noexcept {
  return table_of<Table>([](Table&) {});
}

fi_ops_ep* srx_table() noexcept {
  return table_of<fi_ops_ep>([](fi_ops_ep& ops) {
    ops.cancel = srx_cancel;
    ops.getopt = srx_get_option;
    ops.setopt = srx_set_option;
    ops.rx_size_left = [](fid_ep* handle) {
      return with_srx(&handle->fid, [](Srx& srx) { return static_cast<ssize_t>(srx.receives.room()); });
    };
  });
}

}  // namespace

Srx::Srx(Domain& its_domain, const fi_rx_attr& attributes, const void* context)
    : fid_ep{},
      domain(its_domain),
      owner(owner_in(attributes, context)),
      caps(caps_for(attributes.caps)),
      lock(its_domain.threading),
      flags(attributes.op_flags) {
  const ControlLocked control(domain->control);
  if (!owner) domain->control.add_endpoint(lock);
}

Srx::~Srx() {
  const ControlLocked control(domain->control);
  domain->control.remove_endpoint(lock);
}

int open_srx(fid_domain* handle, fi_rx_attr* attributes, fid_ep** srx, void* context) noexcept {
  Domain& domain = *static_cast<Domain*>(handle);
  if (!domain.shares_receives && !domain.can_import) return -FI_ENOSYS;
  if (attributes == nullptr || srx == nullptr) return -FI_EINVAL;
  if (!((attributes->op_flags & FI_PEER) != 0 ? domain.can_import : domain.shares_receives))
    return -FI_EINVAL;
  return guarded([&] {
    fi_rx_attr own = *attributes;
    own.op_flags &= ~FI_PEER;
    fi_ep_attr shared{};
    shared.rx_ctx_cnt = FI_SHARED_CONTEXT;
    fi_info info{};
    info.rx_attr = &own;
    info.ep_attr = &shared;
    if (const char* field = unmet(info))
      throw Error(FI_EINVAL, std::string("cannot open a shared receive context with that ") + field);
    auto* made = new Srx(domain, *attributes, context);
    made->fid = {FI_CLASS_SRX_CTX, context, table_of<fi_ops>([](fi_ops& ops) {
                   ops.close = close_in_domain<Srx>;
                   ops.control = srx_control;
                 })};
    made->ops = made->owner ? empty_table<fi_ops_ep>() : srx_table();
    made->msg = made->owner ? empty_table<fi_ops_msg>() : shared_message_table();
    made->tagged = made->owner ? empty_table<fi_ops_tagged>() : shared_tagged_table();
    made->cm = empty_table<fi_ops_cm>();
    made->rma = empty_table<fi_ops_rma>();
    made->atomic = empty_table<fi_ops_atomic>();
    made->collective = empty_table<fi_ops_collective>();
    if (made->owner) made->owner->accept(ImportedReceives::peer_table());
    *srx = made;
    return 0;
  });
}

}  // namespace rdmo
