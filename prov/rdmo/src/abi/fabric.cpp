#include "abi/fabric.hpp"

#include "abi/cntr.hpp"
#include "abi/cq.hpp"
#include "abi/eq.hpp"
#include "abi/info.hpp"

namespace rdmo {
namespace {

int close_fabric(fid* handle) noexcept {
  auto& fabric = object_of<Fabric>(handle);
  if (fabric.users != 0) return -FI_EBUSY;
  delete &fabric;
  return 0;
}

int try_wait_on(fid* handle) {
  switch (handle != nullptr ? handle->fclass : size_t{FI_CLASS_UNSPEC}) {
    case FI_CLASS_CQ:
      return object_of<Cq>(handle).try_wait();
    case FI_CLASS_CNTR:
      return object_of<Cntr>(handle).try_wait();
    case FI_CLASS_EQ:
      return object_of<Eq>(handle).try_wait();
    default:
      return -FI_EINVAL;
  }
}

int try_wait(fid_fabric* /*fabric*/, fid** handles, int count) noexcept {
  if (count < 0 || (handles == nullptr && count != 0)) return -FI_EINVAL;
  return guarded([&] {
    for (fid* handle : std::span(handles, static_cast<size_t>(count))) {
      if (const int result = try_wait_on(handle)) return result;
    }
    return 0;
  });
}

}  // namespace

int open_fabric(fi_fabric_attr* attributes, fid_fabric** fabric, void* context) noexcept {
  if (attributes == nullptr || fabric == nullptr) return -FI_EINVAL;
  if (attributes->name != nullptr && std::string_view(attributes->name) != kName) return -FI_ENODATA;
  return guarded([&] {
    auto* made = new Fabric();
    made->fid = {FI_CLASS_FABRIC, context, table_of<fi_ops>([](fi_ops& ops) { ops.close = close_fabric; })};
    made->ops = table_of<fi_ops_fabric>([](fi_ops_fabric& ops) {
      ops.domain = open_domain;
      ops.eq_open = open_eq;
      ops.trywait = try_wait;
    });
    made->api_version = attributes->api_version;
    *fabric = made;
    return 0;
  });
}

}  // namespace rdmo
