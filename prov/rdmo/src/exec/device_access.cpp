// SPDX-License-Identifier: BSD-2-Clause
#include "exec/device_access.hpp"

#include "exec/atomics.hpp"

namespace rdmo {
namespace {

constexpr size_t kDeviceAtomicBytes = 256 * kKiB;  // A multiple of every element's size.

// An atomic on one piece. The arrays are as for apply_atomic.
struct PieceAtomic {
  unsigned datatype;
  unsigned op;
  const std::byte* operand;
  const std::byte* compare;
  std::byte* old;
};

template <class Byte>
Byte* skip(Byte* array, size_t bytes) noexcept {
  return array != nullptr ? array + bytes : nullptr;
}

// Bytes that stay as they were are not written, so a failed compare cannot undo a kernel's store.
bool apply_to_piece(device::Stager& stager, const Access& access, size_t piece, const PieceAtomic& atomic) {
  const iovec& extent = access.extents[piece];
  const size_t element_bytes = datatype_size(atomic.datatype);
  const auto& memory = access.regions[piece]->device_memory;
  if (!memory) {
    apply_atomic(atomic.datatype, atomic.op, span_of(extent).data(), atomic.operand, atomic.compare,
                 atomic.old, extent.iov_len / element_bytes);
    return true;
  }
  std::vector<std::byte> before;
  std::vector<std::byte> after;
  for (size_t at = 0; at < extent.iov_len; at += before.size()) {
    before.resize(std::min(kDeviceAtomicBytes, extent.iov_len - at));
    device::Extents part;
    part.add(memory, address_of(extent.iov_base) + at, before.size());
    device::Flow flow(stager, std::move(part));
    if (!flow.read(before)) return false;
    after = before;
    apply_to_copy(atomic.datatype, atomic.op, after.data(), skip(atomic.operand, at),
                  skip(atomic.compare, at), skip(atomic.old, at), after.size() / element_bytes);
    if (after != before) flow.write(0, after);
    if (!flow.finish()) return false;
  }
  return true;
}

}  // namespace

device::Extents extents_of(const Access& access) {
  device::Extents extents;
  for (size_t i = 0; i < access.header.pieces; ++i) {
    const iovec& piece = access.extents[i];
    extents.add(access.regions[i]->device_memory, address_of(piece.iov_base), piece.iov_len);
  }
  return extents;
}

Fault write_on_device(device::Stager& stager, const Access& access, Bytes data) {
  device::Flow flow(stager, extents_of(access));
  flow.write(0, data);
  return {flow.finish() ? Reason::kNone : Reason::kDeviceCopy};
}

Fault accumulate_on_device(device::Stager& stager, const Access& access, Bytes data, std::byte* result) {
  const RequestHeader& header = access.header;
  for (size_t i = 0, at = 0; i < header.pieces; at += access.extents[i++].iov_len) {
    const PieceAtomic atomic{header.datatype, header.op, header.writes() ? data.data() + at : nullptr,
                             header.compares() ? data.data() + access.total + at : nullptr, skip(result, at)};
    if (!apply_to_piece(stager, access, i, atomic)) return {Reason::kDeviceCopy};
  }
  return {};
}

Fault signal_on_device(device::Stager& stager, const Access& access) {
  const PieceAtomic atomic{FI_UINT64, access.header.has(kSignalAdds) ? FI_SUM : FI_ATOMIC_WRITE,
                           bytes_of(access.signal_value).data(), nullptr, nullptr};
  return {apply_to_piece(stager, access, access.header.pieces, atomic) ? Reason::kNone : Reason::kDeviceCopy};
}

}  // namespace rdmo
