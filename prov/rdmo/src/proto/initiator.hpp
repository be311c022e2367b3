// Decides when each of our operations may start: the deferred queues, fences, flushes and ordering.
//
// Messages and requests wait in separate queues, so that requests pass messages that lack credit.
#pragma once

#include "proto/connection_map.hpp"
#include "proto/direct.hpp"
#include "proto/sender.hpp"

namespace rdmo {

class Initiator : Immovable {
 public:
  Initiator(Port& port, Operations& operations, Direct& direct, ConnectionMap& connections)
      : port_(port),
        operations_(operations),
        direct_(direct),
        connections_(connections),
        sender_(port, operations) {}

  // These return 0 or a negative libfabric error.
  RDMO_INLINE int send(Peer& peer, const Post& post) {
    const bool plain = !post.fence && post.data.bytes <= kEagerBytes &&
                       (post.message_flags & (kAckArrival | kAckMatch)) == 0;
    if (plain && peer.clear() && operations_.room() != 0) [[likely]] {
      const Sender::Sent sent = sender_.eager(*peer.route, post, 0);
      if (sent == Sender::Sent::kLeft) [[likely]] {
        port_.reporter.succeed(post.receipt);
        return 0;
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
    if (plain && peer.clear() && !peer.route->traits.rdma && operations_.room() != 0) [[likely]] {
      Op& op = operations_.begin(peer, post);
      if (sender_.request(*peer.route, op, post)) [[likely]]
        return 0;
      operations_.retire(op);
    }
    return submit(peer, post);
  }

  // Starts what it can of the waiting operations, and counts those.
  unsigned pump();
  // The peer has no route and will get none.
  void fail_waiting(Peer& peer, Fault fault);

 private:
  int submit(Peer& peer, const Post& post);
  int inject(Peer& peer, const Post& post);
  OpList& queue_for(Peer& peer, const Post& post) const noexcept;
  unsigned pump(Peer& peer);
  unsigned pump(Peer& peer, OpList& queue);
  bool start(Peer& peer, Op& op, const Post& post);
  bool start_flush(Peer& peer, Op& op, const Post& post);

  Port& port_;
  Operations& operations_;
  Direct& direct_;
  ConnectionMap& connections_;
  Sender sender_;
};

}  // namespace rdmo
