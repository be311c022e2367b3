// fi_rma(3), with scatter, gather, signals and FI_RDMO_APPEND.
#include "abi/rma.hpp"

#include <rdma/fi_ext_rdmo.h>

#include "abi/posting.hpp"

namespace rdmo {
namespace {

static_assert(sizeof(fi_rma_iov) == sizeof(Piece) && offsetof(fi_rma_iov, len) == offsetof(Piece, count) &&
              offsetof(fi_rma_iov, key) == offsetof(Piece, key));
static_assert(FI_RDMO_MAX_PAGES <= kMaxPieces && FI_RDMO_MAX_PAGES <= kMaxAskedBuffers);

// `data` is that of a message with FI_RDMO_SIGNAL_. False if the signal is malformed.
bool add_signal(Post& post, uint64_t data) noexcept {
  if (data == 0) return false;
  const auto& [signal, cq_data] = *reinterpret_cast<const fi_rdmo_signal_data_*>(pointer_at(data));
  const auto op = load<unsigned>(&signal.op);
  post.header.extras = op == FI_SUM ? kSignalAdds : kSignalSets;
  post.signal = {signal.addr, signal.key, signal.value};
  post.cq_data = cq_data;
  return op == FI_SUM || op == FI_ATOMIC_WRITE;
}

template <Verb Kind>
RDMO_INLINE ssize_t transfer_general(fid_ep* handle, const fi_msg_rma& msg, uint64_t flags,
                                     DeviceLists* device) noexcept {
  constexpr bool kReads = Kind == Verb::kRead;
  constexpr Stat kOutward = Kind == Verb::kAppend ? Stat::kAppend : Stat::kWrite;
  Endpoint& endpoint = endpoint_of(handle);
  Post post;
  if (const int error = check_buffers(msg.msg_iov, msg.iov_count, endpoint.transmit_buffers,
                                      kReads ? post.result : post.data)) [[unlikely]]
    return error;
  apply_flags(endpoint, post, msg.context, flags, FI_RMA | (kReads ? FI_READ : FI_WRITE),
              kReads ? CounterKind::kRead : CounterKind::kWrite);
  post.descriptor = first_of(msg.desc, msg.iov_count);
  post.cq_data = msg.data;
  post.header.verb = Kind;
  post.header.flags = kReads ? kFetch : 0;
  if (!kReads && (flags & FI_RDMO_SIGNAL_) != 0 && !add_signal(post, msg.data)) [[unlikely]]
    return -FI_EINVAL;
  return post_request(endpoint, post, msg.addr, reinterpret_cast<const Piece*>(msg.rma_iov),
                      msg.rma_iov_count, kReads ? flags & ~FI_REMOTE_CQ_DATA : flags,
                      kReads ? Stat::kRead : kOutward, device);
}

template <Verb Kind>
[[gnu::noinline]] ssize_t transfer_any(fid_ep* handle, const fi_msg_rma& msg, uint64_t flags) noexcept {
  return transfer_general<Kind>(handle, msg, flags, nullptr);
}

// The short path of a write to memory that we have mapped.
RDMO_INLINE bool write_mapped(const Endpoint& endpoint, const void* buffer, fi_addr_t peer,
                              const Piece& piece, void* context, uint64_t flags) noexcept {
  if ((flags & FI_REMOTE_CQ_DATA) != 0 || endpoint.short_transmit == nullptr ||
      !is_small(buffer, piece.count, (flags & FI_INJECT) != 0 ? kInjectBytes : kMaxTransferBytes))
    return false;
  const Locked locked(endpoint.lock);
  return endpoint.short_transmit->write_mapped_small(
      peer, piece, bytes_at(buffer, piece.count),
      completion_for(endpoint, context, flags, FI_RMA | FI_WRITE, CounterKind::kWrite));
}

// The short path of transfer_any, for one buffer that is as long as its one piece.
template <Verb Kind>
RDMO_INLINE bool transfer_small(const Endpoint& endpoint, const void* buffer, fi_addr_t peer,
                                const Piece& piece, uint64_t data, void* context, uint64_t flags) noexcept {
  if ((flags & kUnusualFlags) != 0 || (Kind == Verb::kRead && piece.count == 0)) [[unlikely]]
    return false;
  if constexpr (Kind == Verb::kRead) {
    SmallPost post =
        small_post(endpoint, Kind, kFetch, piece, context, flags & ~(FI_INJECT | FI_REMOTE_CQ_DATA));
    post.result = span_of(buffer_at(buffer, piece.count));
    return request_small(endpoint, peer, post, Stat::kRead);
  }
  if (Kind == Verb::kWrite && write_mapped(endpoint, buffer, peer, piece, context, flags)) return true;
  SmallPost post = small_post(endpoint, Kind, 0, piece, context, flags);
  post.data = bytes_at(buffer, piece.count);
  post.cq_data = data;
  return request_small(endpoint, peer, post, Kind == Verb::kAppend ? Stat::kAppend : Stat::kWrite);
}

template <Verb Kind>
[[gnu::noinline, gnu::flatten]] ssize_t transfer_message(fid_ep* ep, const fi_msg_rma& msg,
                                                         uint64_t flags) noexcept {
  const bool one = msg.iov_count == 1 && msg.rma_iov_count == 1 && msg.msg_iov != nullptr &&
                   msg.rma_iov != nullptr && msg.msg_iov->iov_len == msg.rma_iov->len;
  return one && transfer_small<Kind>(endpoint_of(ep), msg.msg_iov->iov_base, msg.addr,
                                     load<Piece>(msg.rma_iov), msg.data, msg.context, flags)
             ? 0
             : transfer_any<Kind>(ep, msg, flags);
}

template <Verb Kind, uint64_t Flags>
[[gnu::noinline, gnu::flatten]] ssize_t transfer_one(fid_ep* ep, const void* buffer, size_t length,
                                                     void* descriptor, fi_addr_t peer, uint64_t address,
                                                     uint64_t key, void* context,
                                                     uint64_t data = 0) noexcept {
  const uint64_t flags = call_flags<Flags>(ep);
  if (transfer_small<Kind>(endpoint_of(ep), buffer, peer, {address, length, key}, data, context, flags))
      [[likely]]
    return 0;
  const iovec local = buffer_at(buffer, length);
  const fi_rma_iov remote{address, length, key};
  return transfer_any<Kind>(ep, {&local, &descriptor, 1, peer, &remote, 1, context, data}, flags);
}

template <uint64_t Flags>
[[gnu::flatten]] ssize_t write_one(fid_ep* ep, const void* buffer, size_t length, void* descriptor,
                                   fi_addr_t to, uint64_t address, uint64_t key, void* context) noexcept {
  if (shm::ShmChannel* channel = request_shortcut(endpoint_of(ep), Verb::kWrite, 0, to,
                                                  {address, length, key}, buffer, context, Flags)) [[likely]]
    return channel->end_commit();
  return transfer_one<Verb::kWrite, Flags>(ep, buffer, length, descriptor, to, address, key, context);
}

[[gnu::noinline]] ssize_t write_with_signal(fid_ep* ep, const fi_msg_rma& msg, uint64_t flags) noexcept {
  if ((flags & ~(kTransmitFlags | FI_RDMO_APPEND)) != FI_RDMO_SIGNAL_) return -FI_EBADFLAGS;
  return (flags & FI_RDMO_APPEND) != 0 ? transfer_any<Verb::kAppend>(ep, msg, flags)
                                       : transfer_any<Verb::kWrite>(ep, msg, flags);
}

template <Verb Kind>
ssize_t transfer_vector(fid_ep* ep, const iovec* list, void** descriptors, size_t count, fi_addr_t peer,
                        uint64_t address, uint64_t key, void* context) noexcept {
  Buffers local;
  if (const int error = check_buffers(list, count, endpoint_of(ep).transmit_buffers, local)) return error;
  const fi_rma_iov remote{address, local.bytes, key};
  return transfer_any<Kind>(ep, {list, descriptors, count, peer, &remote, 1, context, 0},
                            endpoint_of(ep).transmit_flags);
}

}  // namespace

ssize_t transfer_on_device(fid_ep* ep, bool reads, const fi_msg_rma& msg, uint64_t flags,
                           DeviceLists& lists) noexcept {
  if ((flags & ~(kTransmitFlags | (reads ? 0 : FI_RDMO_APPEND | FI_RDMO_SIGNAL_))) != 0) return -FI_EBADFLAGS;
  if (reads) return transfer_general<Verb::kRead>(ep, msg, flags, &lists);
  return (flags & FI_RDMO_APPEND) != 0 ? transfer_general<Verb::kAppend>(ep, msg, flags, &lists)
                                       : transfer_general<Verb::kWrite>(ep, msg, flags, &lists);
}

fi_ops_rma* rma_table() noexcept {
  return table_of<fi_ops_rma>([](fi_ops_rma& ops) {
    ops.read = [](fid_ep* ep, void* buffer, size_t length, void* descriptor, fi_addr_t from, uint64_t address,
                  uint64_t key, void* context) {
      return transfer_one<Verb::kRead, 0>(ep, buffer, length, descriptor, from, address, key, context);
    };
    ops.readv = transfer_vector<Verb::kRead>;
    ops.readmsg = [](fid_ep* ep, const fi_msg_rma* msg, uint64_t flags) -> ssize_t {
      if (msg == nullptr) return -FI_EINVAL;
      return (flags & ~kTransmitFlags) != 0 ? -FI_EBADFLAGS : transfer_message<Verb::kRead>(ep, *msg, flags);
    };
    ops.write = write_one<0>;
    ops.writev = transfer_vector<Verb::kWrite>;
    ops.writemsg = [](fid_ep* ep, const fi_msg_rma* msg, uint64_t flags) -> ssize_t {
      if (msg == nullptr) return -FI_EINVAL;
      if ((flags & ~(kTransmitFlags | FI_RDMO_APPEND)) != 0) return write_with_signal(ep, *msg, flags);
      return (flags & FI_RDMO_APPEND) != 0 ? transfer_message<Verb::kAppend>(ep, *msg, flags)
                                           : transfer_message<Verb::kWrite>(ep, *msg, flags);
    };
    ops.inject = [](fid_ep * ep, const void* buffer, size_t length, fi_addr_t to, uint64_t address,
                    uint64_t key) __attribute__((flatten)) {
      return write_one<kInjectCall>(ep, buffer, length, nullptr, to, address, key, nullptr);
    };
    ops.writedata = [](fid_ep* ep, const void* buffer, size_t length, void* descriptor, uint64_t data,
                       fi_addr_t to, uint64_t address, uint64_t key, void* context) {
      return transfer_one<Verb::kWrite, FI_REMOTE_CQ_DATA>(ep, buffer, length, descriptor, to, address, key,
                                                           context, data);
    };
    ops.injectdata = [](fid_ep* ep, const void* buffer, size_t length, uint64_t data, fi_addr_t to,
                        uint64_t address, uint64_t key) {
      return transfer_one<Verb::kWrite, kInjectCall | FI_REMOTE_CQ_DATA>(ep, buffer, length, nullptr, to,
                                                                         address, key, nullptr, data);
    };
  });
}

}  // namespace rdmo
