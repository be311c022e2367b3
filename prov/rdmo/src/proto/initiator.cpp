#include "proto/initiator.hpp"

#include <rdma/fi_errno.h>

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
  if (!peer.fenced.empty() || (post.fence && peer.active > 1)) {
    op.state = Op::State::kFenced;
    --peer.active;
    peer.fenced.push_back(op);
  } else {
    queue_for(peer, post).push_back(op);
  }
  ++peer.waiting;
  if (const Fault fault = connections_.reach(peer)) {
    fail_waiting(peer, fault);
  } else {
    pump(peer);
    if (peer.waiting != 0) port_.remind_of(peer);
  }
  return 0;
}

// An inject never waits in a queue: its caller has no completion to keep it calling us.
int Initiator::inject(Peer& peer, const Post& post) {
  if (peer.route == nullptr) {
    Fault fault = std::exchange(peer.inject_fault, {});
    if (!fault) fault = connections_.reach(peer);
    peer.inject_waits = !fault;
    return fault ? -fault.fi_errno() : -FI_EAGAIN;
  }
  OpList& queue = queue_for(peer, post);
  const bool barred = &queue == &peer.requests && peer.barrier != nullptr;
  if (barred || !queue.empty() || !peer.fenced.empty() || (post.fence && peer.active != 0)) return -FI_EAGAIN;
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
  if (peer.route == nullptr) return 0;
  unsigned work = 0;
  for (bool released = true; released;) {
    work += pump(peer, peer.messages) + pump(peer, peer.requests);
    released = false;
    while (!peer.fenced.empty() && (peer.active == 0 || !peer.fenced.front().post.fence)) {
      Op& op = peer.fenced.front();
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

bool Initiator::start(Peer& peer, Op& op, const Post& post) {
  Connection& connection = *peer.route;
  if (!post.is_request) return sender_.message(connection, op, post);
  if (post.header.verb == Verb::kFlush) return start_flush(peer, op, post);
  if (connection.traits.rdma) {
    const Direct::Way way = direct_.try_start(connection, op, post);
    if (way != Direct::Way::kByFrames) return way == Direct::Way::kStarted;
  }
  if (!sender_.request(connection, op, post)) return false;
  if (port_.ordering != Ordering::kBasic && takes_a_while(post)) peer.barrier = &op;
  return true;
}

// It goes to the target too, where it lets strict logs take our appends again.
bool Initiator::start_flush(Peer& peer, Op& op, const Post& post) {
  if (peer.requests_in_flight != 0 || !sender_.request(*peer.route, op, post)) return false;
  op.outcome = std::exchange(peer.unreported, {});
  peer.appends_lost = false;
  return true;
}

void Initiator::fail_waiting(Peer& peer, Fault fault) {
  const PeerRef keep(&peer);
  if (std::exchange(peer.inject_waits, false)) peer.inject_fault = fault;
  for (OpList* queue : {&peer.messages, &peer.requests, &peer.fenced}) {
    while (!queue->empty()) {
      Op& op = queue->front();
      Fault reported = fault;
      if (op.post.is_request && op.post.header.is_append()) peer.appends_lost = true;
      if (op.post.is_request && op.post.header.verb == Verb::kFlush) {
        if (peer.unreported) reported = std::exchange(peer.unreported, {});
        peer.appends_lost = false;
      }
      --peer.waiting;
      operations_.fail(op, reported);
    }
  }
}

}  // namespace rdmo
