// SPDX-License-Identifier: BSD-2-Clause
#include "abi/buffer_kinds.hpp"

namespace rdmo {

static_assert(sizeof(fi_ioc) == sizeof(iovec) && offsetof(fi_ioc, count) == offsetof(iovec, iov_len));

// Null for host memory.
const Region* BufferKinds::device_region(const void* descriptor, Bytes buffer) const {
  const Region* region = endpoint_.domain->regions.described(descriptor);
  if (region != nullptr && region->on_device) {
    if (!within(address_of(buffer.data()) - address_of(region->base), buffer.size(), region->length))
      throw Error(FI_EINVAL, "a buffer lies outside the device memory of its descriptor");
    return region;
  }
  if (endpoint_.domain->device_backend()->is_on_device(buffer.data()))
    throw Error(
        FI_EINVAL,
        "a buffer lies on a device, but has no descriptor of its region, or its call takes host memory only");
  return nullptr;
}

void BufferKinds::add(Side& side, const iovec* list, void** descriptors, size_t count, size_t element_bytes) {
  if (list == nullptr || count > std::max(endpoint_.transmit_buffers, kMaxBuffers)) return;
  device::Extents& extents = lists_.*side.extents;
  const auto bytes_of_buffer = [&](const iovec& buffer) {
    return std::min(buffer.iov_len, kMaxTransferBytes + 1) * element_bytes;
  };
  const auto add_host = [&](std::span<const iovec> buffers) {
    for (const iovec& buffer : buffers)
      extents.add(nullptr, address_of(buffer.iov_base), bytes_of_buffer(buffer));
  };
  const Locked locked(endpoint_.lock);
  size_t added = 0;
  for (size_t i = 0; i < count; ++i) {
    const Bytes buffer{span_of(list[i]).data(), bytes_of_buffer(list[i])};
    const Region* region =
        buffer.empty() ? nullptr : device_region(descriptors != nullptr ? descriptors[i] : nullptr, buffer);
    if (region == nullptr) continue;
    add_host(std::exchange(side.passed_over, {}));
    add_host({list + std::exchange(added, i + 1), list + i});
    extents.add(region->device_memory, address_of(buffer.data()), buffer.size());
  }
  if (extents.has_device()) return add_host({list + added, list + count});
  side.passed_over = {list, count};
}

}  // namespace rdmo
