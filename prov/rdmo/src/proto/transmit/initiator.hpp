// SPDX-License-Identifier: BSD-2-Clause
// The transmit role: it takes the application's sends and one-sided requests, and starts each when its peer's
// queue allows, by frames, a mapping or the NIC.
#pragma once

#include <rdma/fi_errno.h>

#include "proto/transmit/framer.hpp"
#include "proto/transmit/nic_requests.hpp"
#include "proto/transmit/router.hpp"
#include "proto/transmit/small_posts.hpp"

namespace rdmo {

class Initiator final : PeerQueue::Starter, Immovable {
 public:
  Initiator(Context& context, ConnectionMap& connections, Pins& pins, Router::PartOf part_of)
      : context_(context),
        operations_(context),
        router_(context, connections, operations_, part_of),
        framer_(context, operations_, pins),
        nic_(context, pins) {}

  Operations& operations() noexcept { return operations_; }
  Router& router() noexcept { return router_; }

  // Returns 0 or a negative libfabric error. An eager message that can leave at once needs no Op.
  RDMO_INLINE int send(TxPeer& peer, const Post& post) {
    const bool plain = !post.fence && post.data.bytes <= kEagerBytes && !post.has_many_buffers() &&
                       (post.message_flags & (kAckArrival | kAckMatch)) == 0;
    TxConnection* route = peer.message_route();
    if (!plain || route == nullptr || !peer.queue().is_clear() || !operations_.has_spare() ||
        !peer.queue().has_room(post) || !route->window().covers(Framer::cost_of(post)) ||
        route->window().headers_only() || asks_confirmation(peer, post)) [[unlikely]]
      return submit(peer, post);
    const Framer::Sent sent = framer_.eager(*route, post, 0);
    if (sent == Framer::Sent::kNo) [[unlikely]]
      return submit(peer, post);
    route->window().spend(Framer::cost_of(post));
    if (sent == Framer::Sent::kLeft && (post.inject || !route->is_exposed(0))) [[likely]] {
      route->connection().mark();
      return complete_at_once(peer, post);
    }
    Op& op = operations_.begin(peer, post);
    op.awaits_receive = false;
    Operations::launch(op, *route, Op::State::kSending);
    operations_.on_streamed(op, sent == Framer::Sent::kLeft);
    return 0;
  }

  // Returns 0 or a negative libfabric error.
  RDMO_INLINE int request(TxPeer& peer, const Post& post) {
    TxConnection* route = peer.request_route();
    if (post.fence || post.has_many_buffers() || route == nullptr || !peer.queue().is_clear()) [[unlikely]]
      return submit(peer, post);
    if (!route->mappings().empty() && operations_.has_spare() && apply_by_mapping(peer, *route, post))
      return complete_at_once(peer, post);
    if (post.header.verb != Verb::kFlush && context_.ordering == Ordering::kBasic &&
        !route->connection().traits().rdma && peer.queue().has_room(post) &&
        peer.queue().has_room_for_result(post.result.bytes)) [[likely]] {
      Op& op = operations_.begin(peer, post);
      try {
        if (framer_.request(*route, op, post)) [[likely]]
          return 0;
      } catch (const std::bad_alloc&) {
        operations_.retire(op);
        return -FI_ENOMEM;
      }
      operations_.retire(op);
    }
    return submit(peer, post);
  }

  // As send and request, for a post with buffers on a device. It is no inject.
  int submit_on_device(TxPeer& peer, Post post, DeviceLists& lists);

  [[nodiscard]] bool busy() const noexcept {
    return router_.busy() || operations_.has_waiting() || operations_.has_late_completions();
  }
  unsigned pump();

 private:
  // Completes what has succeeded without an Op. A spare Op keeps the completion if the queue cannot.
  RDMO_INLINE int complete_at_once(TxPeer& peer, const Post& post) {
    try {
      context_.reporter.succeed(post.completion);
    } catch (const std::bad_alloc&) {
      operations_.succeed(operations_.begin(peer, post));
    }
    return 0;
  }

  // Could a request overtake our messages, by a worker, a mapping or the NIC? Needs a message route.
  static bool has_bypass(const TxPeer& peer) noexcept {
    return peer.uses_worker() || peer.message_route()->has_direct_access();
  }
  // Should the peer confirm this message as it takes it? The peer may make no more progress afterwards, and
  // the requests behind a fence may need none. The shm link shows what the peer has read without being asked.
  [[nodiscard]] bool asks_confirmation(const TxPeer& peer, const Post& post) const noexcept {
    if (context_.ordering == Ordering::kAll)
      return peer.uses_worker() || !Framer::is_eager(*peer.message_route(), post);
    return context_.fences && peer.message_route()->shm() == nullptr && has_bypass(peer);
  }

  // An access by a mapping takes effect at once, so it must have no request before it.
  RDMO_INLINE bool apply_by_mapping(TxPeer& peer, TxConnection& route, const Post& post) noexcept {
    if (context_.ordering == Ordering::kAll || peer.queue().has_requests_in_flight() ||
        !route.mappings().apply(post))
      return false;
    count_mapped_access(context_);
    return true;
  }

  int submit(TxPeer& peer, const Post& post);
  int inject(TxPeer& peer, const Post& post);
  void enqueue(Op& op);
  [[nodiscard]] static bool prepare_on_device(const TxConnection& route, Op& op) noexcept;
  Op& begin_kept(TxPeer& peer, const Post& post);
  bool try_start(Op& op, const Post& post) override;
  bool try_start_fenced(Op& op, const Post& post) override;
  void on_fence(TxPeer& peer) noexcept override;
  bool start_message(TxConnection& route, Op& op, const Post& post);
  bool start_request(TxConnection& route, Op& op, const Post& post);
  TxConnection* nic_route(TxPeer& peer, TxConnection& route, const Post& post);
  bool start_behind_fence(TxConnection& route, Op& op, const Post& post);
  bool start_by_frames(TxConnection& route, Op& op, const Post& post);

  Context& context_;
  Operations operations_;
  Router router_;
  Framer framer_;
  NicRequests nic_;
};

}  // namespace rdmo
