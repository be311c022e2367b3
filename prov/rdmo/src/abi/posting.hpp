// What the calls that post an operation have in common: checking their arguments, and starting it.
#pragma once

#include "abi/endpoint.hpp"
#include "proto/engine.hpp"

namespace rdmo {

// The direction and class bits say nothing new, but programs pass them.
inline constexpr uint64_t kTransmitFlags = kTransmitOpFlags | FI_MORE | FI_FENCE | FI_REMOTE_CQ_DATA |
                                           FI_SEND | FI_MSG | FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE;
// A flag of our own, for the fi_inject* calls: they write no completion unless they fail.
inline constexpr uint64_t kSilent = 1ULL << 62;
inline constexpr uint64_t kInjectCall = FI_INJECT | kSilent;

// A request with one of these takes the general path.
inline constexpr uint64_t kUnusualFlags = FI_FENCE | FI_COMMIT_COMPLETE;

inline Endpoint& endpoint_of(fid_ep* handle) noexcept { return *static_cast<Endpoint*>(handle); }

// The flags of a call that has no argument for them. `Flags` are kInjectCall, FI_REMOTE_CQ_DATA, both or
// none.
template <uint64_t Flags>
RDMO_INLINE uint64_t call_flags(fid_ep* ep) noexcept {
  return ((Flags & kSilent) != 0 ? 0 : endpoint_of(ep).transmit_flags & kTransmitOpFlags) | Flags;
}

// 0, or why the list cannot be used.
RDMO_INLINE int check_buffers(const iovec* list, size_t count, size_t most, Buffers& buffers) noexcept {
  if (count > most || (list == nullptr && count != 0)) [[unlikely]]
    return -FI_EINVAL;
  size_t bytes = 0;
  for (size_t i = 0; i < count; ++i) {
    if (list[i].iov_base == nullptr && list[i].iov_len != 0) [[unlikely]]
      return -FI_EINVAL;
    if (__builtin_add_overflow(bytes, list[i].iov_len, &bytes)) [[unlikely]]
      return -FI_EMSGSIZE;
  }
  buffers = {list, count, bytes};
  return 0;
}

inline iovec buffer_at(const void* buffer, size_t length) noexcept {
  return {const_cast<void*>(buffer), length};
}

inline const void* first_of(void** descriptors, size_t count) noexcept {
  return descriptors != nullptr && count != 0 ? *descriptors : nullptr;
}

RDMO_INLINE CompletionSpec completion_for(const Endpoint& endpoint, void* context, uint64_t flags,
                                          uint64_t entry_flags, CounterKind counter_kind) noexcept {
  return (flags & kSilent) != 0 ? CompletionSpec{context, entry_flags, counter_kind, endpoint.inject_entry}
                                : endpoint.completion(context, flags, entry_flags, counter_kind);
}

// Is this a buffer of up to `most` bytes, for a short path?
RDMO_INLINE bool is_small(const void* buffer, size_t length, size_t most) noexcept {
  return length <= most && (buffer != nullptr || length == 0);
}
static_assert(kSmallBytes <= kInjectBytes);

inline Bytes bytes_at(const void* buffer, size_t length) noexcept {
  return {static_cast<const std::byte*>(buffer), length};
}

// The RequestFlags that a call's flags bring.
constexpr uint8_t request_flags(uint64_t flags) noexcept {
  return ((flags & FI_INJECT) != 0 ? kInjected : 0) | ((flags & FI_REMOTE_CQ_DATA) != 0 ? kNotify : 0);
}

// A request of one piece, with all but its buffers. `form` has its kAsAtomic and kFetch.
RDMO_INLINE SmallPost small_post(const Endpoint& endpoint, Verb verb, uint8_t form, const Piece& piece,
                                 void* context, uint64_t flags) noexcept {
  const bool fetches = (form & kFetch) != 0;
  return {.completion =
              completion_for(endpoint, context, flags,
                             ((form & kAsAtomic) != 0 ? FI_ATOMIC : FI_RMA) | (fetches ? FI_READ : FI_WRITE),
                             fetches ? CounterKind::kRead : CounterKind::kWrite),
          .header = {FrameType::kRequest, verb, static_cast<uint8_t>(form | request_flags(flags)), 0, 0, 0, 0,
                     1, 0},
          .piece = piece,
          .more = (flags & FI_MORE) != 0};
}

// A shortcut's `flags` are constants: kInjectCall or none, and perhaps FI_REMOTE_CQ_DATA.
RDMO_INLINE CompletionSpec::Entry shortcut_entry(const Endpoint& endpoint, uint64_t flags) noexcept {
  if ((flags & kSilent) == 0) return CompletionSpec::Entry::kAlways;
  if (endpoint.inject_entry == CompletionSpec::Entry::kAlways) __builtin_unreachable();
  return endpoint.inject_entry;
}

// The shortcut of post_request, for a write or an append without CQ data. Null if it declines.
RDMO_INLINE shm::ShmChannel* request_shortcut(const Endpoint& endpoint, Verb verb, uint8_t form, fi_addr_t to,
                                              const Piece& piece, const void* buffer, void* context,
                                              uint64_t flags) noexcept {
  Engine* engine = (flags & kSilent) != 0 ? endpoint.any_shortcut : endpoint.request_shortcut;
  if (engine == nullptr || piece.count > kSmallBytes || buffer == nullptr) [[unlikely]]
    return nullptr;
  SmallPost post = small_post(endpoint, verb, form, piece, context, flags);
  post.completion.entry = shortcut_entry(endpoint, flags);
  post.data = bytes_at(buffer, piece.count);
  return engine->request_shortcut(to, post, verb == Verb::kWrite ? Stat::kWrite : Stat::kAppend);
}

// The short path of post_request. The post's buffers suit its piece, and it has no fence.
RDMO_INLINE bool request_small(const Endpoint& endpoint, fi_addr_t to, const SmallPost& post,
                               Stat stat) noexcept {
  if (endpoint.any_shortcut != nullptr && is_small(post.data.data(), post.data.size(), kSmallBytes) &&
      is_small(post.compare.data(), post.compare.size(), kSmallBytes) &&
      is_small(post.result.data(), post.result.size(), kSmallBytes)) [[likely]] {
    if (shm::ShmChannel* channel = endpoint.any_shortcut->request_shortcut(to, post, stat)) [[likely]]
      return channel->end_commit() == 0;
  }
  const size_t most = post.header.has(kInjected) ? kInjectBytes : kSegmentBytes / 2;
  if (endpoint.short_transmit == nullptr || !is_small(post.data.data(), post.data.size(), most) ||
      !is_small(post.compare.data(), post.compare.size(), kNeverPulledBytes / 2) ||
      !is_small(post.result.data(), post.result.size(), kSegmentBytes)) [[unlikely]]
    return false;
  const Locked locked(endpoint.lock);
  // The copy lets the shortcut keep the post in registers.
  return endpoint.short_transmit->request_small(to, SmallPost(post), stat);
}

RDMO_INLINE void apply_flags(const Endpoint& endpoint, Post& post, void* context, uint64_t flags,
                             uint64_t entry_flags, CounterKind counter_kind) noexcept {
  post.completion = completion_for(endpoint, context, flags, entry_flags, counter_kind);
  post.fence = (flags & FI_FENCE) != 0;
  post.inject = (flags & FI_INJECT) != 0;
  post.more = (flags & FI_MORE) != 0;
}

// Runs `start(initiator, peer)` under the lock, and counts it as `stat` if that takes the operation.
template <class Start>
RDMO_INLINE ssize_t post_to(Endpoint& endpoint, fi_addr_t destination, Stat stat, Start start) noexcept {
  return guarded_data([&]() __attribute__((always_inline))->ssize_t {
    const Locked locked(endpoint.lock);
    Engine* engine = endpoint.engine.get();
    if (!endpoint.can_transmit) [[unlikely]]
      return engine != nullptr ? -FI_ENOCQ : -FI_EOPBADSTATE;
    TxPeer* peer = engine->destination(destination);
    if (peer == nullptr) [[unlikely]]
      return -FI_EINVAL;
    const int result = engine->before_post(*peer) ? start(engine->initiator(), *peer) : -FI_EAGAIN;
    if (result == 0) [[likely]] {
      engine->context().stats().add(stat);
    } else if (result == -FI_EAGAIN) {
      // Some programs retry without reading a queue in between.
      engine->progress();
    }
    engine->after_post(*peer);
    return result;
  });
}

[[gnu::noinline]] inline ssize_t post_on_device(Endpoint& endpoint, const Post& post, fi_addr_t destination,
                                                Stat stat, DeviceLists& lists) noexcept {
  return post_to(endpoint, destination, stat, [&](Initiator& initiator, TxPeer& peer) {
    return initiator.submit_on_device(peer, post, lists);
  });
}

// Starts a request whose post is complete but for what its flags bring. It has `device` if some of its
// buffers lie on one.
RDMO_INLINE ssize_t start_request(Endpoint& endpoint, Post& post, fi_addr_t destination, uint64_t flags,
                                  Stat stat, DeviceLists* device = nullptr) noexcept {
  RequestHeader& header = post.header;
  if ((flags & FI_COMMIT_COMPLETE) != 0) [[unlikely]] {
    if ((endpoint.caps & FI_RMA_PMEM) == 0) return -FI_EBADFLAGS;
    if (header.writes()) header.extras |= kCommit;
  }
  post.inject = post.inject && header.writes();
  header.flags |= request_flags(post.inject ? flags : flags & ~FI_INJECT);
  post.is_request = true;
  if (device != nullptr) return post_on_device(endpoint, post, destination, stat, *device);
  return post_to(
      endpoint, destination, stat, [&](Initiator & initiator, TxPeer & peer) __attribute__((always_inline)) {
        return initiator.request(peer, post);
      });
}

// Checks the pieces against the local buffers in `post`, whose header has its verb, and starts the request.
// For kFetch, `post.result` may be longer than what comes back.
RDMO_INLINE ssize_t post_request(Endpoint& endpoint, Post& post, fi_addr_t destination, const Piece* pieces,
                                 size_t count, uint64_t flags, Stat stat,
                                 DeviceLists* device = nullptr) noexcept {
  RequestHeader& header = post.header;
  if (count > kMaxPieces || (pieces == nullptr && count != 0)) [[unlikely]]
    return -FI_EINVAL;
  header.pieces = static_cast<uint16_t>(count);
  if (!header.well_formed()) [[unlikely]]
    return -FI_EINVAL;
  size_t total = 0;
  bool uniform = count > 2;
  for (size_t i = 0; i < header.records(); ++i) {
    if (pieces[i].count > kMaxTransferBytes) [[unlikely]]
      return -FI_EMSGSIZE;
    total += pieces[i].count;
    uniform = uniform && pieces[i].count == pieces->count && pieces[i].key == pieces->key;
  }
  total *= header.element_bytes();
  const size_t limit = header.verb == Verb::kAtomic ? kMaxAtomicBytes : kMaxTransferBytes;
  if (total > limit || (post.inject && header.writes() && total > kInjectBytes)) [[unlikely]]
    return -FI_EMSGSIZE;
  const size_t result_bytes = header.result_bytes(total);
  const bool result_fits =
      header.verb == Verb::kRead ? post.result.bytes == result_bytes : post.result.bytes >= result_bytes;
  if (post.data.bytes != header.data_bytes(total) || !result_fits) [[unlikely]]
    return -FI_EINVAL;
  if (uniform) header.flags |= kUniform;
  post.pieces = pieces;
  post.result.bytes = result_bytes;
  return start_request(endpoint, post, destination, flags, stat, device);
}

}  // namespace rdmo
