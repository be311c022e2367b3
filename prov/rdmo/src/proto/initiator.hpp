// Decides when each of our operations may start: the deferred queues, fences, flushes and ordering.
//
// Messages and requests wait in separate queues, so that requests pass messages that lack credit.
#pragma once

#include <rdma/fi_errno.h>

#include "proto/connection_map.hpp"
#include "proto/delegation.hpp"
#include "proto/direct.hpp"
#include "proto/mapped.hpp"
#include "proto/sender.hpp"

namespace rdmo {

class Initiator : Immovable {
 public:
  Initiator(Port& port, Operations& operations, Direct& direct, Mapped& mapped, ConnectionMap& connections,
            Delegation& delegation)
      : port_(port),
        operations_(operations),
        direct_(direct),
        mapped_(mapped),
        connections_(connections),
        delegation_(delegation),
        sender_(port, operations) {}

  // These return 0 or a negative libfabric error.
  RDMO_INLINE int send(Peer& peer, const Post& post) {
    const bool plain = !post.fence && post.data.bytes <= kEagerBytes &&
                       (post.message_flags & (kAckArrival | kAckMatch)) == 0;
    Connection* route = peer.route;
    if (!plain || route == nullptr || !peer.clear() || !operations_.has_spare() ||
        !route->window.covers(Sender::cost_of(post)) || queries_seen(peer, post)) [[unlikely]]
      return submit(peer, post);
    const Sender::Sent sent = sender_.eager(*route, post, 0);
    if (sent == Sender::Sent::kNo) [[unlikely]]
      return submit(peer, post);
    route->window.spend(Sender::cost_of(post));
    if (sent == Sender::Sent::kLeft && (post.inject || !route->is_exposed(0))) [[likely]] {
      route->mark();
      return report_at_once(peer, post);
    }
    Op& op = operations_.begin(peer, post);
    Operations::launch(op, *route, Op::State::kSending);
    operations_.on_streamed(op, sent == Sender::Sent::kLeft);
    return 0;
  }

  RDMO_INLINE int request(Peer& peer, const Post& post) {
    const bool plain = !post.fence && post.header.verb != Verb::kFlush && port_.ordering == Ordering::kBasic;
    Connection* route = peer.request_route();
    if (route != nullptr && !route->mapped.empty() && operations_.has_spare() && !post.fence &&
        peer.clear() && mapped_.apply(*route, post))
      return report_at_once(peer, post);
    if (plain && route != nullptr && peer.clear() && !route->traits.rdma && operations_.room() != 0)
        [[likely]] {
      Op& op = operations_.begin(peer, post);
      try {
        if (sender_.request(*route, op, post)) [[likely]]
          return 0;
      } catch (const std::bad_alloc&) {
        operations_.take_back(op);
        return -FI_ENOMEM;
      }
      operations_.retire(op);
    }
    return submit(peer, post);
  }

  // Starts what it can of the waiting operations, and counts those.
  unsigned pump();
  // The peer has no route and will get none.
  void fail_waiting(Peer& peer, Fault fault) { fail_waiting(peer, fault, false); }
  void fail_requests(Peer& peer, Fault fault) { fail_waiting(peer, fault, true); }

 private:
  // It has succeeded without an Op. The spare one keeps its completion, if the queue cannot.
  RDMO_INLINE int report_at_once(Peer& peer, const Post& post) {
    try {
      port_.reporter.succeed(post.receipt);
    } catch (const std::bad_alloc&) {
      operations_.succeed(operations_.begin(peer, post));
    }
    return 0;
  }

  // Could a request reach the peer's memory other than behind our messages? The peer has a route.
  static bool has_bypass(const Peer& peer) noexcept {
    return peer.serving != Serving::kItself || !peer.route->remote_regions.empty() ||
           !peer.route->mapped.empty();
  }
  // Should the peer confirm this message as it takes it? It may make no more progress afterwards, and the
  // requests behind a fence may need none. The shm link shows what the peer has read without being asked.
  [[nodiscard]] bool queries_seen(const Peer& peer, const Post& post) const noexcept {
    if (port_.ordering == Ordering::kAll) return has_bypass(peer) || post.data.bytes > kEagerBytes;
    return port_.fences && peer.route->link_kind != LinkKind::kShm && has_bypass(peer);
  }
  // All operations before a fence have completed.
  static void pass_fence(Peer& peer);
  // Has the peer yet to confirm messages that requests must not overtake?
  [[nodiscard]] bool awaits_seen(Peer& peer);

  static Connection* route_for(const Peer& peer, const Post& post) noexcept {
    return post.is_request ? peer.request_route() : peer.route;
  }
  Fault reach(Peer& peer, const Post& post) {
    return post.is_request ? delegation_.reach(peer) : connections_.reach(peer);
  }

  void fail_waiting(Peer& peer, Fault fault, bool requests_only);
  bool start_message(Peer& peer, Op& op, const Post& post);
  int submit(Peer& peer, const Post& post);
  int inject(Peer& peer, const Post& post);
  OpList& queue_for(Peer& peer, const Post& post) const noexcept;
  unsigned pump(Peer& peer);
  unsigned pump(Peer& peer, OpList& queue);
  bool start(Peer& peer, Op& op, const Post& post);
  bool start_by_kind(Peer& peer, Op& op, const Post& post);
  bool start_flush(Peer& peer, Op& op, const Post& post);

  Port& port_;
  Operations& operations_;
  Direct& direct_;
  Mapped& mapped_;
  ConnectionMap& connections_;
  Delegation& delegation_;
  Sender sender_;
};

}  // namespace rdmo
