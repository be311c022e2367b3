// SPDX-License-Identifier: BSD-2-Clause
// The short paths of Initiator::send and Initiator::request, for endpoints whose order is not Ordering::kAll.
//
// A *_small function makes every check, and then opens the peer's shortcut if `may_open`. A *_shortcut
// function makes no call, so it returns the channel whose end_commit is due, or null if it declines.
#pragma once

#include "proto/core/short_paths.hpp"
#include "proto/transmit/framer.hpp"

namespace rdmo {

RDMO_INLINE void count_mapped_access(Context& context) noexcept {
  context.stats().add(Stat::kShm);
  context.stats().add(Stat::kDirect);
}

RDMO_INLINE Stat stat_of(const MessageHeader& header) noexcept {
  return (header.flags & kTagged) != 0 ? Stat::kTaggedSend : Stat::kSend;
}

// ---- Messages that ask for no answer, on shm

// For up to kSmallBytes.
RDMO_INLINE shm::ShmChannel* send_shortcut(Context& context, TxPeer& peer, const MessageHeader& header,
                                           Bytes data, const CompletionSpec& completion) noexcept {
  TxConnection* route = peer.queue().message_shortcut();
  if (!kShortPaths || route == nullptr) [[unlikely]]
    return nullptr;
  shm::ShmChannel* channel = route->shm();
  shm::RingWriter& ring = channel->writer();
  const size_t frame_bytes = sizeof header + data.size();
  if (!route->window().covers(kMessageOverheadBytes + data.size()) || !ring.has_room(frame_bytes) ||
      !context.reporter.is_quiet(completion)) [[unlikely]]
    return nullptr;
  // Nobody can read the entry before we return, and this order needs the fewest registers.
  context.reporter.succeed_quietly(completion);
  context.stats().add(stat_of(header));
  std::byte* room = ring.room();
  Framer::write_eager<true>(context, *route, room, header, data);
  ring.commit_small(room, frame_bytes);
  ring.mark();
  if (channel == nullptr) __builtin_unreachable();
  return channel;
}

// For up to kEagerBytes.
[[nodiscard]] RDMO_INLINE bool send_small(Context& context, TxPeer& peer, bool may_open,
                                          const MessageHeader& header, Bytes data,
                                          const CompletionSpec& completion) noexcept {
  TxConnection* route = peer.message_route();
  if (!kShortPaths || route == nullptr || route->shm() == nullptr || !peer.queue().is_clear() ||
      !route->window().covers(kMessageOverheadBytes + data.size()) || route->window().headers_only() ||
      !context.reporter.has_room(completion)) [[unlikely]]
    return false;
  shm::ShmChannel& channel = *route->shm();
  std::byte* room = channel.reserve(sizeof header + data.size());
  if (room == nullptr) [[unlikely]]
    return false;
  Framer::write_eager<false>(context, *route, room, header, data);
  channel.commit(sizeof header + data.size(), Urgency::kNow);
  channel.mark();
  context.stats().add(stat_of(header));
  context.reporter.succeed_in_room(completion);
  if (may_open) peer.queue().open_message_shortcut(*route);
  return true;
}

// ---- Requests

// Is this a request that a mapping or the NIC could serve?
RDMO_INLINE bool needs_no_executor(const RequestHeader& header) noexcept {
  return !header.is_append() && !header.has(kNotify);
}

// For up to kSmallBytes of data, of compare operands and of result.
RDMO_INLINE shm::ShmChannel* request_shortcut(Context& context, TxPeer& peer, const SmallPost& post,
                                              Stat stat) noexcept {
  TxConnection* route = peer.queue().request_shortcut();
  if (!kShortPaths || route == nullptr) [[unlikely]]
    return nullptr;
  SmallRequests& small = *route->small_requests();
  shm::ShmChannel* channel = route->shm();
  shm::RingWriter& ring = channel->writer();
  const size_t frame_bytes = Framer::frame_bytes(post);
  if ((needs_no_executor(post.header) && !route->mappings().empty()) || !small.has_room() ||
      !ring.has_room(frame_bytes) || route->has_unread_revocation()) [[unlikely]]
    return nullptr;
  context.stats().add(Stat::kShm);
  context.stats().add(stat);
  std::byte* room = ring.room();
  Framer::write_request<true>(room, post, small.launch(context, post));
  ring.commit_small(room, frame_bytes);
  if (post.header.has(kInjected)) ring.mark();
  if (channel == nullptr) __builtin_unreachable();
  return channel;
}

// For a write without CQ data to a region that we have mapped.
[[nodiscard]] RDMO_INLINE bool write_mapped_small(Context& context, TxPeer& peer, const Piece& piece,
                                                  Bytes data, const CompletionSpec& completion) noexcept {
  PeerQueue& queue = peer.queue();
  TxConnection* route = peer.message_route();
  if (!kShortPaths || route == nullptr || !queue.is_clear() || peer.uses_worker() ||
      queue.has_requests_in_flight() || !context.reporter.has_room(completion) ||
      !route->mappings().write_small(piece, data))
    return false;
  count_mapped_access(context);
  context.stats().add(Stat::kWrite);
  context.reporter.succeed_in_room(completion);
  return true;
}

// Could a mapping or the NIC serve the request? That is for the general code to find out.
RDMO_INLINE bool may_bypass_executor(TxPeer& peer, TxConnection& route, const SmallPost& post) noexcept {
  if (!needs_no_executor(post.header)) return false;
  return route.connection().traits().rdma ||
         (!route.mappings().empty() && !peer.queue().has_requests_in_flight() &&
          route.mappings().has(post.piece.key));
}

// The request's data and its result are each of up to kSegmentBytes. The caller counts its kind.
[[nodiscard]] RDMO_INLINE bool request_small(Context& context, Operations& operations, TxPeer& peer,
                                             bool may_open, const SmallPost& post) {
  PeerQueue& queue = peer.queue();
  TxConnection* route = peer.request_route();
  if (!kShortPaths || route == nullptr || !queue.is_clear() || queue.has_failed_append() ||
      (peer.uses_worker() &&
       (context.ordering != Ordering::kBasic || route->may_be_recalled(context.links()))) ||
      may_bypass_executor(peer, *route, post) ||
      (!post.result.empty() && !queue.has_room_for_result(post.result.size()))) [[unlikely]]
    return false;
  SmallRequests* small = operations.small_requests(peer, *route);
  const size_t frame_bytes = Framer::frame_bytes(post);
  if (small == nullptr || (post.header.has(kInjected) && route->is_exposed(frame_bytes))) [[unlikely]]
    return false;
  Connection& connection = route->connection();
  std::byte* room = connection.reserve(frame_bytes);
  if (room == nullptr) [[unlikely]]
    return false;
  Framer::write_request<false>(room, post, small->launch(context, post));
  connection.commit(frame_bytes, post.urgency());
  if (post.header.has(kInjected)) connection.mark();
  context.stats().add(connection.link_kind());
  if (may_open && route->shm() != nullptr) queue.open_request_shortcut(*route);
  return true;
}

}  // namespace rdmo
