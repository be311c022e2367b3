// fi_msg(3) and fi_tagged(3).
#include "abi/messages.hpp"

#include "abi/posting.hpp"

namespace rdmo {
namespace {

constexpr uint64_t kSendFlags = (kTransmitFlags & ~FI_COMMIT_COMPLETE) | FI_TAGGED;
// MPICH passes FI_REMOTE_CQ_DATA, which means nothing here.
// A receive completes once its data is visible, which meets the levels that a program may ask for.
constexpr uint64_t kReceiveFlags =
    FI_COMPLETION | kCompletionLevels | FI_MORE | FI_RECV | FI_MSG | FI_TAGGED | FI_REMOTE_CQ_DATA;

// The arguments of any call, sending or receiving.
struct Call {
  const iovec* list;
  size_t count;
  const void* descriptor;
  fi_addr_t address;
  void* context;
  uint64_t flags;
  uint64_t tag = 0;
  uint64_t data = 0;  // Or a receive's ignore mask.
};

template <bool Tagged>
RDMO_INLINE ssize_t post_send(fid_ep* handle, const Call& call, DeviceLists* device) noexcept {
  Endpoint& endpoint = endpoint_of(handle);
  Post post;
  if (const int error = check_buffers(call.list, call.count, endpoint.transmit_buffers, post.data))
      [[unlikely]]
    return error;
  apply_flags(endpoint, post, call.context, call.flags, FI_SEND | (Tagged ? FI_TAGGED : FI_MSG),
              CounterKind::kSend);
  if (post.data.bytes > (post.inject ? kInjectBytes : kMaxTransferBytes)) [[unlikely]]
    return -FI_EMSGSIZE;
  const bool has_data = (call.flags & FI_REMOTE_CQ_DATA) != 0;
  post.message_flags = (Tagged ? kTagged : 0) | (has_data ? kHasData : 0);
  if ((call.flags & kAcknowledged) != 0) {
    post.message_flags |= (call.flags & FI_MATCH_COMPLETE) != 0 ? kAckMatch : kAckArrival;
  }
  post.descriptor = call.descriptor;
  post.tag = call.tag;
  post.cq_data = has_data ? call.data : 0;
  constexpr Stat kStat = Tagged ? Stat::kTaggedSend : Stat::kSend;
  if (device != nullptr) return post_on_device(endpoint, post, call.address, kStat, *device);
  return post_to(
      endpoint, call.address,
      kStat, [&](Initiator & initiator, TxPeer & peer) __attribute__((always_inline)) {
        return initiator.send(peer, post);
      });
}

template <bool Tagged>
[[gnu::noinline]] ssize_t send_general(fid_ep* handle, const Call& call) noexcept {
  return post_send<Tagged>(handle, call, nullptr);
}

// These do not look at `call.list`.

template <bool Tagged>
RDMO_INLINE MessageHeader eager_header(const Call& call) noexcept {
  const bool has_data = (call.flags & FI_REMOTE_CQ_DATA) != 0;
  return {FrameType::kEager,
          static_cast<uint8_t>((Tagged ? kTagged : 0) | (has_data ? kHasData : 0)),
          0,
          0,
          call.tag,
          has_data ? call.data : 0};
}

template <bool Tagged>
RDMO_INLINE CompletionSpec send_completion(const Endpoint& endpoint, const Call& call) noexcept {
  return completion_for(endpoint, call.context, call.flags, FI_SEND | (Tagged ? FI_TAGGED : FI_MSG),
                        CounterKind::kSend);
}

template <bool Tagged>
RDMO_INLINE shm::ShmChannel* send_shortcut(fid_ep* handle, const void* buffer, size_t length,
                                           const Call& call) noexcept {
  const Endpoint& endpoint = endpoint_of(handle);
  Engine* engine = (call.flags & kSilent) != 0 ? endpoint.any_shortcut : endpoint.send_shortcut;
  if (engine == nullptr || !is_small(buffer, length, kSmallBytes)) [[unlikely]]
    return nullptr;
  CompletionSpec completion = send_completion<Tagged>(endpoint, call);
  completion.entry = shortcut_entry(endpoint, call.flags);
  return engine->send_shortcut(call.address, eager_header<Tagged>(call), bytes_at(buffer, length),
                               completion);
}

template <bool Tagged>
RDMO_INLINE bool send_small(fid_ep* handle, const void* buffer, size_t length, const Call& call) noexcept {
  const Endpoint& endpoint = endpoint_of(handle);
  if (endpoint.short_transmit == nullptr ||
      !is_small(buffer, length, (call.flags & FI_INJECT) != 0 ? kInjectBytes : kEagerBytes) ||
      (call.flags & (kAcknowledged | FI_FENCE)) != 0) [[unlikely]]
    return false;
  const Locked locked(endpoint.lock);
  return endpoint.short_transmit->send_small(call.address, eager_header<Tagged>(call),
                                             bytes_at(buffer, length),
                                             send_completion<Tagged>(endpoint, call));
}

template <bool Tagged>
[[gnu::noinline, gnu::flatten]] ssize_t send_any(fid_ep* handle, const Call& call) noexcept {
  const bool one = call.count == 1 && call.list != nullptr;
  return one && send_small<Tagged>(handle, call.list->iov_base, call.list->iov_len, call)
             ? 0
             : send_general<Tagged>(handle, call);
}

// The flags that make a receive something else than one buffer for one message.
template <bool Tagged>
constexpr uint64_t kUnusualReceive = Tagged ? FI_PEEK | FI_CLAIM | FI_DISCARD : FI_MULTI_RECV;

// Fills in all but the source and `reports`. 0, or why the call is wrong.
template <bool Tagged>
RDMO_INLINE int parse_receive(const Call& call, ReceivePost& post) noexcept {
  post = {{}, call.descriptor, call.context, nullptr, call.tag, call.data, Tagged};
  // What a peek or a discard is given for buffers does not matter.
  if (Tagged && (call.flags & (FI_PEEK | FI_DISCARD)) != 0) return 0;
  return check_buffers(call.list, call.count, kMaxBuffers, post.buffers);
}

// For a call with one of kUnusualReceive.
int check_unusual(const ReceivePost& post, uint64_t flags) noexcept {
  if (!post.tagged) return post.buffers.count == 1 ? 0 : -FI_EINVAL;
  const bool claim = (flags & FI_CLAIM) != 0;
  if (claim && post.context == nullptr) return -FI_EINVAL;
  const bool is_sound = (flags & FI_PEEK) == 0 ? claim : !claim || (flags & FI_DISCARD) == 0;
  return is_sound ? 0 : -FI_EBADFLAGS;
}

Inbox::Peek peek_mode(uint64_t flags) noexcept {
  if ((flags & FI_CLAIM) != 0) return Inbox::Peek::kClaim;
  return (flags & FI_DISCARD) != 0 ? Inbox::Peek::kDiscard : Inbox::Peek::kLook;
}

ssize_t receive_unusual(Endpoint& endpoint, const ReceivePost& post, uint64_t flags) {
  Inbox& inbox = endpoint.engine->inbox();
  if (post.tagged && !endpoint.reports_receive(FI_COMPLETION)) return -FI_ENOCQ;
  if (const int error = check_unusual(post, flags)) return error;
  if (!post.tagged) {
    inbox.receive_many(post, endpoint.min_multi_recv);
    return 0;
  }
  if ((flags & FI_PEEK) == 0) return inbox.receive_claimed(post, (flags & FI_DISCARD) != 0) ? 0 : -FI_EINVAL;
  // A probe that spins must see new messages, whatever else the program calls.
  endpoint.engine->progress();
  inbox.peek(post, peek_mode(flags));
  return 0;
}

template <bool Tagged>
[[gnu::noinline]] ssize_t receive_shared(fid_ep* handle, const Call& call) noexcept {
  Srx& srx = *static_cast<Srx*>(handle);
  ReceivePost post;
  if (const int error = parse_receive<Tagged>(call, post)) return error;
  post.reports = (call.flags & FI_COMPLETION) != 0;
  const fi_addr_t from = (srx.caps & FI_DIRECTED_RECV) != 0 ? call.address : FI_ADDR_UNSPEC;
  return guarded_data([&] {
    const Locked locked(srx.lock);
    if (srx.receives.room() == 0) return -FI_EAGAIN;
    if ((call.flags & kUnusualReceive<Tagged>) == 0) return srx.receives.receive(post, from);
    if (const int error = check_unusual(post, call.flags)) return error;
    if (!Tagged) return srx.receives.receive_many(post, from, srx.min_multi_recv);
    return (call.flags & FI_PEEK) != 0 ? srx.receives.peek(post, from, peek_mode(call.flags))
                                       : srx.receives.receive_claimed(post, (call.flags & FI_DISCARD) != 0);
  });
}

template <bool Tagged>
[[gnu::noinline]] ssize_t receive_general(fid_ep* handle, const Call& call,
                                          std::unique_ptr<device::Extents>* device = nullptr) noexcept {
  Endpoint& endpoint = endpoint_of(handle);
  ReceivePost post;
  if (const int error = parse_receive<Tagged>(call, post)) [[unlikely]]
    return error;
  post.reports = endpoint.reports_receive(call.flags);
  post.device = device;
  return guarded_data([&]() __attribute__((always_inline))->ssize_t {
    const Locked locked(endpoint.lock);
    Engine* engine = endpoint.engine.get();
    if (!endpoint.can_receive) [[unlikely]]
      return endpoint.receive_error();
    const bool claims = Tagged && (call.flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM;
    if (call.address != FI_ADDR_UNSPEC && (endpoint.caps & FI_DIRECTED_RECV) != 0 && !claims) {
      post.source = engine->context().peers().at(call.address);
      if (post.source == nullptr) [[unlikely]]
        return -FI_EINVAL;
    }
    if (engine->inbox().receives().room() == 0) [[unlikely]]
      return -FI_EAGAIN;
    ssize_t result = 0;
    bool waits = !Tagged;
    if ((call.flags & kUnusualReceive<Tagged>) != 0) [[unlikely]] {
      result = receive_unusual(endpoint, post, call.flags);
    } else {
      waits = engine->inbox().receive(post);
    }
    engine->after_receive(waits ? post.source : nullptr);
    return result;
  });
}

// With `Locks`, for any endpoint. Without, it is the shortcut, and the call has no flags.
template <bool Tagged, bool Locks>
RDMO_INLINE bool receive_small(fid_ep* handle, const iovec buffer, const Call& call) noexcept {
  const Endpoint& endpoint = endpoint_of(handle);
  Engine* engine = Locks ? endpoint.short_receive : endpoint.receive_shortcut;
  if (engine == nullptr || (call.flags & kUnusualReceive<Tagged>) != 0 ||
      (buffer.iov_base == nullptr && buffer.iov_len != 0)) [[unlikely]]
    return false;
  std::unique_lock locked(endpoint.lock, std::defer_lock);
  if (Locks) locked.lock();
  return engine->receive_small((endpoint.caps & FI_DIRECTED_RECV) != 0 ? call.address : FI_ADDR_UNSPEC,
                               {{&buffer, 1, buffer.iov_len},
                                call.descriptor,
                                call.context,
                                nullptr,
                                call.tag,
                                call.data,
                                Tagged,
                                !Locks || endpoint.reports_receive(call.flags)});
}

template <bool Tagged>
[[gnu::noinline, gnu::flatten]] ssize_t receive_any(fid_ep* handle, const Call& call) noexcept {
  const bool one = call.count == 1 && call.list != nullptr && (call.flags & (FI_PEEK | FI_DISCARD)) == 0;
  return one && receive_small<Tagged, true>(handle, *call.list, call) ? 0
                                                                      : receive_general<Tagged>(handle, call);
}

uint64_t send_flags(fid_ep* handle) { return endpoint_of(handle).transmit_flags; }
uint64_t receive_flags(fid_ep* handle) { return endpoint_of(handle).receive_flags; }

// The calls with one buffer get code of their own, in which the count and most flags are constants.

template <bool Tagged, uint64_t Flags>
[[gnu::noinline, gnu::flatten]] ssize_t send_buffer(fid_ep* ep, const void* buffer, size_t length,
                                                    void* descriptor, fi_addr_t to, uint64_t tag,
                                                    void* context, uint64_t data) noexcept {
  const uint64_t flags = call_flags<Flags>(ep);
  if (send_small<Tagged>(ep, buffer, length, {nullptr, 1, descriptor, to, context, flags, tag, data}))
      [[likely]]
    return 0;
  const iovec one = buffer_at(buffer, length);
  return send_general<Tagged>(ep, {&one, 1, descriptor, to, context, flags, tag, data});
}

template <bool Tagged, uint64_t Flags>
[[gnu::flatten, gnu::always_inline]] inline ssize_t send_one(fid_ep* ep, const void* buffer, size_t length,
                                                             void* descriptor, uint64_t data, fi_addr_t to,
                                                             uint64_t tag, void* context) noexcept {
  if (shm::ShmChannel* channel = send_shortcut<Tagged>(
          ep, buffer, length, {nullptr, 1, descriptor, to, context, Flags, tag, data})) [[likely]]
    return channel->end_commit();
  return send_buffer<Tagged, Flags>(ep, buffer, length, descriptor, to, tag, context, data);
}

template <bool Tagged>
[[gnu::noinline, gnu::flatten]] ssize_t receive_buffer(fid_ep* ep, void* buffer, size_t length,
                                                       void* descriptor, fi_addr_t from, uint64_t tag,
                                                       uint64_t ignore, void* context) noexcept {
  const uint64_t flags = receive_flags(ep) & kReceiveOpFlags;
  if (receive_small<Tagged, true>(ep, {buffer, length},
                                  {nullptr, 1, descriptor, from, context, flags, tag, ignore}))
    return 0;
  const iovec one{buffer, length};
  return receive_general<Tagged>(ep, {&one, 1, descriptor, from, context, flags, tag, ignore});
}

template <bool Tagged>
[[gnu::flatten]] ssize_t receive_one(fid_ep* ep, void* buffer, size_t length, void* descriptor,
                                     fi_addr_t from, uint64_t tag, uint64_t ignore, void* context) noexcept {
  if (receive_small<Tagged, false>(ep, {buffer, length},
                                   {nullptr, 1, descriptor, from, context, 0, tag, ignore})) [[likely]]
    return 0;
  return receive_buffer<Tagged>(ep, buffer, length, descriptor, from, tag, ignore, context);
}

uint64_t shared_flags(fid_ep* handle) { return static_cast<Srx*>(handle)->flags; }

// The receive calls that take a list, for an endpoint or a shared context.

template <auto Post, auto Flags>
void add_list_receives(fi_ops_msg& ops) {
  ops.recvv = [](fid_ep* ep, const iovec* list, void** descriptors, size_t count, fi_addr_t from,
                 void* context) {
    return Post(ep, {list, count, first_of(descriptors, count), from, context, Flags(ep)});
  };
  ops.recvmsg = [](fid_ep* ep, const fi_msg* msg, uint64_t flags) -> ssize_t {
    if (msg == nullptr) return -FI_EINVAL;
    if ((flags & ~(kReceiveFlags | FI_MULTI_RECV)) != 0) return -FI_EBADFLAGS;
    return Post(ep, {msg->msg_iov, msg->iov_count, first_of(msg->desc, msg->iov_count), msg->addr,
                     msg->context, flags});
  };
}

template <auto Post, auto Flags>
void add_list_receives(fi_ops_tagged& ops) {
  ops.recvv = [](fid_ep* ep, const iovec* list, void** descriptors, size_t count, fi_addr_t from,
                 uint64_t tag, uint64_t ignore, void* context) {
    return Post(ep, {list, count, first_of(descriptors, count), from, context, Flags(ep), tag, ignore});
  };
  ops.recvmsg = [](fid_ep* ep, const fi_msg_tagged* msg, uint64_t flags) -> ssize_t {
    if (msg == nullptr) return -FI_EINVAL;
    if ((flags & ~(kReceiveFlags | FI_PEEK | FI_CLAIM | FI_DISCARD)) != 0) return -FI_EBADFLAGS;
    const void* descriptor =
        (flags & (FI_PEEK | FI_DISCARD)) == 0 ? first_of(msg->desc, msg->iov_count) : nullptr;
    return Post(ep, {msg->msg_iov, msg->iov_count, descriptor, msg->addr, msg->context, flags, msg->tag,
                     msg->ignore});
  };
}

}  // namespace

fi_ops_msg* shared_message_table() noexcept {
  return table_of<fi_ops_msg>([](fi_ops_msg& ops) {
    ops.recv = [](fid_ep* ep, void* buffer, size_t length, void* descriptor, fi_addr_t from, void* context) {
      const iovec one{buffer, length};
      return fi_recvv(ep, &one, &descriptor, 1, from, context);
    };
    add_list_receives<receive_shared<false>, shared_flags>(ops);
  });
}

fi_ops_tagged* shared_tagged_table() noexcept {
  return table_of<fi_ops_tagged>([](fi_ops_tagged& ops) {
    ops.recv = [](fid_ep* ep, void* buffer, size_t length, void* descriptor, fi_addr_t from, uint64_t tag,
                  uint64_t ignore, void* context) {
      const iovec one{buffer, length};
      return fi_trecvv(ep, &one, &descriptor, 1, from, tag, ignore, context);
    };
    add_list_receives<receive_shared<true>, shared_flags>(ops);
  });
}

fi_ops_msg* message_table() noexcept {
  return table_of<fi_ops_msg>([](fi_ops_msg& ops) {
    ops.recv = [](fid_ep* ep, void* buffer, size_t length, void* descriptor, fi_addr_t from, void* context) {
      return receive_one<false>(ep, buffer, length, descriptor, from, 0, 0, context);
    };
    add_list_receives<receive_any<false>, receive_flags>(ops);
    ops.send = [](fid_ep* ep, const void* buffer, size_t length, void* descriptor, fi_addr_t to,
                  void* context) {
      return send_one<false, 0>(ep, buffer, length, descriptor, 0, to, 0, context);
    };
    ops.sendv = [](fid_ep* ep, const iovec* list, void** descriptors, size_t count, fi_addr_t to,
                   void* context) {
      return send_any<false>(ep, {list, count, first_of(descriptors, count), to, context, send_flags(ep)});
    };
    ops.sendmsg = [](fid_ep* ep, const fi_msg* msg, uint64_t flags) -> ssize_t {
      if (msg == nullptr) return -FI_EINVAL;
      if ((flags & ~kSendFlags) != 0) return -FI_EBADFLAGS;
      return send_any<false>(ep, {msg->msg_iov, msg->iov_count, first_of(msg->desc, msg->iov_count),
                                  msg->addr, msg->context, flags, 0, msg->data});
    };
    ops.inject = [](fid_ep* ep, const void* buffer, size_t length, fi_addr_t to) {
      return send_one<false, kInjectCall>(ep, buffer, length, nullptr, 0, to, 0, nullptr);
    };
    ops.senddata = [](fid_ep* ep, const void* buffer, size_t length, void* descriptor, uint64_t data,
                      fi_addr_t to, void* context) {
      return send_one<false, FI_REMOTE_CQ_DATA>(ep, buffer, length, descriptor, data, to, 0, context);
    };
    ops.injectdata = [](fid_ep* ep, const void* buffer, size_t length, uint64_t data, fi_addr_t to) {
      return send_one<false, kInjectCall | FI_REMOTE_CQ_DATA>(ep, buffer, length, nullptr, data, to, 0,
                                                              nullptr);
    };
  });
}

ssize_t send_from_device(fid_ep* ep, bool tagged, const fi_msg_tagged& msg, uint64_t flags,
                         DeviceLists& lists) noexcept {
  if ((flags & ~kSendFlags) != 0) return -FI_EBADFLAGS;
  const Call call{msg.msg_iov, msg.iov_count, nullptr, msg.addr, msg.context, flags, msg.tag, msg.data};
  return tagged ? post_send<true>(ep, call, &lists) : post_send<false>(ep, call, &lists);
}

ssize_t receive_on_device(fid_ep* ep, bool tagged, const fi_msg_tagged& msg, uint64_t flags,
                          device::Extents& buffers) {
  if ((flags & ~(kReceiveFlags | (tagged ? FI_CLAIM : FI_MULTI_RECV))) != 0) return -FI_EBADFLAGS;
  const Call call{msg.msg_iov, msg.iov_count, nullptr, msg.addr, msg.context, flags, msg.tag, msg.ignore};
  auto kept = std::make_unique<device::Extents>(std::move(buffers));
  return tagged ? receive_general<true>(ep, call, &kept) : receive_general<false>(ep, call, &kept);
}

fi_ops_tagged* tagged_table() noexcept {
  return table_of<fi_ops_tagged>([](fi_ops_tagged& ops) {
    ops.recv = receive_one<true>;
    add_list_receives<receive_any<true>, receive_flags>(ops);
    ops.send = [](fid_ep* ep, const void* buffer, size_t length, void* descriptor, fi_addr_t to, uint64_t tag,
                  void* context) {
      return send_one<true, 0>(ep, buffer, length, descriptor, 0, to, tag, context);
    };
    ops.sendv = [](fid_ep* ep, const iovec* list, void** descriptors, size_t count, fi_addr_t to,
                   uint64_t tag, void* context) {
      return send_any<true>(ep,
                            {list, count, first_of(descriptors, count), to, context, send_flags(ep), tag});
    };
    ops.sendmsg = [](fid_ep* ep, const fi_msg_tagged* msg, uint64_t flags) -> ssize_t {
      if (msg == nullptr) return -FI_EINVAL;
      if ((flags & ~kSendFlags) != 0) return -FI_EBADFLAGS;
      return send_any<true>(ep, {msg->msg_iov, msg->iov_count, first_of(msg->desc, msg->iov_count), msg->addr,
                                 msg->context, flags, msg->tag, msg->data});
    };
    ops.inject = [](fid_ep* ep, const void* buffer, size_t length, fi_addr_t to, uint64_t tag) {
      return send_one<true, kInjectCall>(ep, buffer, length, nullptr, 0, to, tag, nullptr);
    };
    ops.senddata = send_one<true, FI_REMOTE_CQ_DATA>;
    ops.injectdata = [](fid_ep* ep, const void* buffer, size_t length, uint64_t data, fi_addr_t to,
                        uint64_t tag) {
      return send_one<true, kInjectCall | FI_REMOTE_CQ_DATA>(ep, buffer, length, nullptr, data, to, tag,
                                                             nullptr);
    };
  });
}

}  // namespace rdmo
