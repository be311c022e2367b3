#include "proto/initiator.hpp"

namespace rdmo {
namespace {

// Could the target still be working on it when the next request arrives?
bool takes_a_while(const Post& post) {
  return !Sender::carries_data(post) || post.result.bytes > kSegmentBytes;
}

}  // namespace

OpList& Initiator::queue_for(Peer& peer, const Post& post) const noexcept {
  return post.is_request || port_.ordering == Ordering::kAll ? peer.requests : peer.messages;
}

int Initiator::submit(Peer& peer, const Post& post) {
  if (operations_.room() == 0) return -FI_EAGAIN;
  if (post.inject) return inject(peer, post);
  Op& op = operations_.begin(peer, post);
  try {
    op.keep(post);
  } catch (...) {
    operations_.retire(op);
    throw;
  }
  if (!peer.fenced.empty() || post.fence) {
    op.state = Op::State::kFenced;
    --peer.active;
    peer.fenced.push_back(op);
  } else {
    queue_for(peer, post).push_back(op);
  }
  ++peer.waiting;
  if (peer.doubt) {
    fail_waiting(peer, peer.doubt);
  } else if (const Fault fault = reach(peer, post)) {
    // Messages go on if it is only the worker that we cannot dial.
    fail_waiting(peer, fault, peer.route != nullptr || peer.dial != nullptr);
  } else {
    pump(peer);
    if (peer.waiting != 0) port_.remind_of(peer);
  }
  return 0;
}

// An inject never waits in a queue: its caller has no completion to keep it calling us.
int Initiator::inject(Peer& peer, const Post& post) {
  if (peer.doubt) {
    if (post.is_request && post.header.is_append()) peer.appends.on_lost();
    peer.inject_fault = {};
    return -std::exchange(peer.doubt, {}).fi_errno();
  }
  if (route_for(peer, post) == nullptr) {
    Fault fault = std::exchange(peer.inject_fault, {});
    if (!fault) fault = reach(peer, post);
    peer.inject_waits = !fault;
    return fault ? -fault.fi_errno() : -FI_EAGAIN;
  }
  peer.inject_waits = false;
  peer.inject_fault = {};
  OpList& queue = queue_for(peer, post);
  const bool barred = &queue == &peer.requests && peer.barrier != nullptr;
  if (barred || !queue.empty() || !peer.fenced.empty() || (post.fence && peer.active != 0)) return -FI_EAGAIN;
  if (post.fence) pass_fence(peer);
  Op& op = operations_.begin(peer, post);
  if (start(peer, op, post)) return 0;
  operations_.retire(op);
  return -FI_EAGAIN;
}

unsigned Initiator::pump() {
  unsigned work = 0;
  for (auto next = port_.waiting.begin(); next != port_.waiting.end();) {
    const PeerRef peer(&*next++);
    work += pump(*peer);
    if (peer->waiting == 0) peer->waiting_hook.unlink();
  }
  return work;
}

unsigned Initiator::pump(Peer& peer) {
  unsigned work = 0;
  for (bool released = true; released;) {
    work += pump(peer, peer.messages) + pump(peer, peer.requests);
    released = false;
    while (!peer.fenced.empty() && (peer.active == 0 || !peer.fenced.front().post.fence)) {
      Op& op = peer.fenced.front();
      if (op.post.fence) pass_fence(peer);
      op.hook.unlink();
      op.state = Op::State::kQueued;
      ++peer.active;
      queue_for(peer, op.post).push_back(op);
      released = true;
    }
  }
  return work;
}

unsigned Initiator::pump(Peer& peer, OpList& queue) {
  unsigned work = 0;
  while (!queue.empty() && (&queue != &peer.requests || peer.barrier == nullptr)) {
    Op& op = queue.front();
    op.hook.unlink();
    if (port_.agenda.in_progress) op.post.more = true;
    if (!start(peer, op, op.post)) {
      queue.push_front(op);
      break;
    }
    --peer.waiting;
    ++work;
  }
  return work;
}

void Initiator::pass_fence(Peer& peer) {
  if (peer.route == nullptr || !has_bypass(peer) || !peer.route->window.has_unconfirmed()) return;
  peer.route->fence_position = peer.route->window.position();
  peer.awaits_seen = true;
}

bool Initiator::awaits_seen(Peer& peer) {
  if (!peer.awaits_seen) return false;
  Connection* route = peer.route;
  if (route == nullptr) {
    peer.awaits_seen = false;
  } else if (port_.ordering == Ordering::kAll) {
    peer.awaits_seen = route->window.awaits_seen();
  } else {
    // Behind a fence no message is half received, so one that has been read is in its place.
    peer.awaits_seen =
        route->window.is_unconfirmed(route->fence_position) && route->channel().delivery() != Delivery::kRead;
    if (peer.awaits_seen && !route->window.awaits_seen()) route->window.query_seen(route->outbox);
    if (peer.awaits_seen && route->link_kind == LinkKind::kShm) port_.agenda.polls = true;
  }
  return peer.awaits_seen;
}

bool Initiator::start(Peer& peer, Op& op, const Post& post) {
  Connection* route = route_for(peer, post);
  if (route == nullptr) return false;
  try {
    return start_by_kind(peer, op, post);
  } catch (const std::bad_alloc&) {
    // Failing this one alone would leave a gap before those that wait behind it.
    route->outbox.give_up();
    if (op.connection == nullptr) op.pins.clear();
    return op.connection != nullptr;
  }
}

bool Initiator::start_by_kind(Peer& peer, Op& op, const Post& post) {
  if (!post.is_request) return start_message(peer, op, post);
  if (awaits_seen(peer)) return false;
  Connection& connection = *peer.request_route();
  if (post.header.verb == Verb::kFlush) return start_flush(peer, op, post);
  if (!connection.mapped.empty() && mapped_.apply(connection, post)) {
    operations_.succeed(op);
    return true;
  }
  if (connection.traits.rdma) {
    const Direct::Way way = direct_.try_start(connection, op, post);
    if (way != Direct::Way::kByFrames) return way == Direct::Way::kStarted;
  }
  if (!sender_.request(connection, op, post)) return false;
  // A worker answers when the target's memory has, and may begin the next request before that.
  if (port_.ordering != Ordering::kBasic && (takes_a_while(post) || peer.serving != Serving::kItself))
    peer.barrier = &op;
  return true;
}

bool Initiator::start_message(Peer& peer, Op& op, const Post& post) {
  Connection& route = *peer.route;
  if (!queries_seen(peer, post)) return sender_.message(route, op, post);
  Post querying = post;
  querying.message_flags |= kQueriesSeen;
  if (!sender_.message(route, op, querying)) return false;
  route.window.on_query_sent();
  if (port_.ordering == Ordering::kAll) peer.awaits_seen = true;
  return true;
}

// It goes to the target too, where it lets strict logs take our appends again.
bool Initiator::start_flush(Peer& peer, Op& op, const Post& post) {
  if (peer.requests_in_flight != 0 || !sender_.request(*peer.request_route(), op, post)) return false;
  op.outcome = std::exchange(peer.unreported, {});
  peer.appends.on_flush();
  return true;
}

void Initiator::fail_waiting(Peer& peer, Fault fault, bool requests_only) {
  const PeerRef keep(&peer);
  if (std::exchange(peer.inject_waits, false)) peer.inject_fault = fault;
  for (OpList* queue : {&peer.messages, &peer.requests, &peer.fenced}) {
    for (auto next = queue->begin(); next != queue->end();) {
      Op& op = *next++;
      if (requests_only && !op.post.is_request) continue;
      Fault reported = fault;
      if (op.post.is_request && op.post.header.is_append()) peer.appends.on_lost();
      if (op.post.is_request && op.post.header.verb == Verb::kFlush) {
        if (peer.unreported) reported = std::exchange(peer.unreported, {});
        peer.appends.on_flush();
      }
      --peer.waiting;
      if (!requests_only) peer.doubt = {};  // This error tells the caller.
      operations_.fail(op, reported);
    }
  }
}

}  // namespace rdmo
