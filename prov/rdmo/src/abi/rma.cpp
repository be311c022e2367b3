// fi_rma(3), with scatter, gather and FI_RDMO_APPEND.
#include "abi/rma.hpp"

#include <rdma/fi_ext_rdmo.h>

#include "abi/posting.hpp"

namespace rdmo {
namespace {

static_assert(sizeof(fi_rma_iov) == sizeof(Piece) && offsetof(fi_rma_iov, len) == offsetof(Piece, count) &&
              offsetof(fi_rma_iov, key) == offsetof(Piece, key));

template <Verb Kind>
[[gnu::noinline]] ssize_t transfer_any(fid_ep* handle, const fi_msg_rma& msg, uint64_t flags) noexcept {
  constexpr bool kReads = Kind == Verb::kRead;
  constexpr Stat kOutward = Kind == Verb::kAppend ? Stat::kAppend : Stat::kWrite;
  Endpoint& endpoint = endpoint_of(handle);
  Post post;
  if (const int error = check_buffers(msg.msg_iov, msg.iov_count, kReads ? post.result : post.data))
      [[unlikely]]
    return error;
  apply_flags(endpoint, post, msg.context, flags, FI_RMA | (kReads ? FI_READ : FI_WRITE),
              kReads ? CounterKind::kRead : CounterKind::kWrite);
  post.descriptor = first_of(msg.desc, msg.iov_count);
  post.cq_data = msg.data;
  post.header.verb = Kind;
  post.header.flags = kReads ? kFetch : 0;
  return post_request(endpoint, post, msg.addr, reinterpret_cast<const Piece*>(msg.rma_iov),
                      msg.rma_iov_count, kReads ? flags & ~FI_REMOTE_CQ_DATA : flags,
                      kReads ? Stat::kRead : kOutward);
}

template <Verb Kind>
RDMO_INLINE ssize_t transfer_one(fid_ep* ep, const void* buffer, size_t length, void* descriptor,
                                 uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key, void* context,
                                 uint64_t flags) noexcept {
  const Endpoint& endpoint = endpoint_of(ep);
  if (Kind == Verb::kWrite && (flags & FI_REMOTE_CQ_DATA) == 0 &&
      request_small<Verb::kWrite>(
          endpoint, peer, request_flags(flags), address, key, buffer, length,
          completion_for(endpoint, context, flags, FI_RMA | FI_WRITE, CounterKind::kWrite))) [[likely]] {
    return 0;
  }
  const iovec local = buffer_at(buffer, length);
  const fi_rma_iov remote{address, length, key};
  return transfer_any<Kind>(ep, {&local, &descriptor, 1, peer, &remote, 1, context, data}, flags);
}

template <Verb Kind>
ssize_t transfer_vector(fid_ep* ep, const iovec* list, void** descriptors, size_t count, fi_addr_t peer,
                        uint64_t address, uint64_t key, void* context) noexcept {
  Buffers local;
  if (const int error = check_buffers(list, count, local)) return error;
  const fi_rma_iov remote{address, local.bytes, key};
  return transfer_any<Kind>(ep, {list, descriptors, count, peer, &remote, 1, context, 0},
                            endpoint_of(ep).transmit_flags);
}

}  // namespace

fi_ops_rma* rma_table() noexcept {
  return table_of<fi_ops_rma>([](fi_ops_rma& ops) {
    ops.read = [](fid_ep* ep, void* buffer, size_t length, void* descriptor, fi_addr_t from, uint64_t address,
                  uint64_t key, void* context) {
      return transfer_one<Verb::kRead>(ep, buffer, length, descriptor, 0, from, address, key, context,
                                       endpoint_of(ep).transmit_flags);
    };
    ops.readv = transfer_vector<Verb::kRead>;
    ops.readmsg = [](fid_ep* ep, const fi_msg_rma* msg, uint64_t flags) -> ssize_t {
      if (msg == nullptr) return -FI_EINVAL;
      return (flags & ~kTransmitFlags) != 0 ? -FI_EBADFLAGS : transfer_any<Verb::kRead>(ep, *msg, flags);
    };
    ops.write = [](fid_ep * ep, const void* buffer, size_t length, void* descriptor, fi_addr_t to,
                   uint64_t address, uint64_t key, void* context) __attribute__((flatten)) {
      return transfer_one<Verb::kWrite>(ep, buffer, length, descriptor, 0, to, address, key, context,
                                        endpoint_of(ep).transmit_flags);
    };
    ops.writev = transfer_vector<Verb::kWrite>;
    ops.writemsg = [](fid_ep* ep, const fi_msg_rma* msg, uint64_t flags) -> ssize_t {
      if (msg == nullptr) return -FI_EINVAL;
      if ((flags & ~(kTransmitFlags | FI_RDMO_APPEND)) != 0) return -FI_EBADFLAGS;
      return (flags & FI_RDMO_APPEND) != 0 ? transfer_any<Verb::kAppend>(ep, *msg, flags)
                                           : transfer_any<Verb::kWrite>(ep, *msg, flags);
    };
    ops.inject = [](fid_ep* ep, const void* buffer, size_t length, fi_addr_t to, uint64_t address,
                    uint64_t key) {
      return transfer_one<Verb::kWrite>(ep, buffer, length, nullptr, 0, to, address, key, nullptr,
                                        kInjectCall);
    };
    ops.writedata = [](fid_ep* ep, const void* buffer, size_t length, void* descriptor, uint64_t data,
                       fi_addr_t to, uint64_t address, uint64_t key, void* context) {
      return transfer_one<Verb::kWrite>(ep, buffer, length, descriptor, data, to, address, key, context,
                                        endpoint_of(ep).transmit_flags | FI_REMOTE_CQ_DATA);
    };
    ops.injectdata = [](fid_ep* ep, const void* buffer, size_t length, uint64_t data, fi_addr_t to,
                        uint64_t address, uint64_t key) {
      return transfer_one<Verb::kWrite>(ep, buffer, length, nullptr, data, to, address, key, nullptr,
                                        kInjectCall | FI_REMOTE_CQ_DATA);
    };
  });
}

}  // namespace rdmo
