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
    if (plain && peer.route != nullptr && peer.clear() && operations_.has_spare() && !crosses_routes(peer))
        [[likely]] {
      const Sender::Sent sent = sender_.eager(*peer.route, post, 0);
      if (sent == Sender::Sent::kLeft) [[likely]] {
        return report_at_once(peer, post);
      }
      if (sent == Sender::Sent::kHeld) {
        Operations::launch(operations_.begin(peer, post), *peer.route, Op::State::kHeld);
        return 0;
      }
    }
    return submit(peer, post);
  }

  RDMO_INLINE int request(Peer& peer, const Post& post) {
    const bool plain = !post.fence && post.header.verb != Verb::kFlush && port_.ordering == Ordering::kBasic;
    Connection* route = peer.request_route();
    if (route != nullptr && !route->mapped.empty() && operations_.has_spare() && mapped_.apply(*route, post))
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

  // Must its messages keep their place among requests that go elsewhere?
  [[nodiscard]] bool crosses_routes(const Peer& peer) const noexcept {
    return port_.ordering == Ordering::kAll && peer.serving != Serving::kItself;
  }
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
