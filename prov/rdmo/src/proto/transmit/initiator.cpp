// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transmit/initiator.hpp"

namespace rdmo {
namespace {

// Could the target still be working on the request when the next one arrives?
bool takes_a_while(const Post& post) {
  return !Framer::carries_data(post) || post.result.bytes > kSegmentBytes || post.header.is_call() ||
         post.header.has(kTakesHandles);
}

using status::Wait;

int refuse_call(TxPeer& peer, Wait lacking) noexcept {
  peer.identity().status().on_refused(lacking);
  return -FI_EAGAIN;
}

// Shows why the operation cannot start, and returns false.
bool hold_back(Op& op, const Post& post, Wait wait) noexcept {
  op.status.wait_for(wait);
  if (post.inject) op.peer->identity().status().on_refused(wait);
  return false;
}

Wait missing_route(const TxPeer& peer, const Post& post) noexcept {
  return post.is_request && peer.worker_address() != NetAddress{} ? Wait::kWorker : Wait::kConnection;
}

Wait obstacle_to_message(TxConnection& route, const Post& post) noexcept {
  const SendWindow& window = route.window();
  const size_t least = Framer::is_eager(route, post) ? Framer::cost_of(post) : kMessageOverheadBytes;
  const bool lacks_credit = !window.covers(least) || (window.headers_only() && window.awaits_credit());
  return lacks_credit ? Wait::kCredit : Wait::kLinkRoom;
}

}  // namespace

Op& Initiator::begin_kept(TxPeer& peer, const Post& post) {
  Op& op = operations_.begin(peer, post);
  try {
    op.keep(post);
  } catch (...) {
    operations_.retire(op);
    throw;
  }
  return op;
}

// The general way of every operation: through its peer's queue.
int Initiator::submit(TxPeer& peer, const Post& post) {
  if (!peer.queue().has_room(post)) return refuse_call(peer, Wait::kEarlier);
  if (post.inject) return inject(peer, post);
  enqueue(begin_kept(peer, post));
  return 0;
}

void Initiator::enqueue(Op& op) {
  TxPeer& peer = *op.peer;
  PeerQueue& queue = peer.queue();
  queue.enqueue(op);
  if (queue.doubt()) {
    operations_.fail_waiting(peer, queue.doubt());
  } else if (const Fault fault = router_.reach(peer, op.post)) {
    operations_.fail_waiting(peer, fault, Router::reaches_target(peer));
  } else {
    queue.start_waiting(*this);
    if (queue.has_waiting()) operations_.keep_trying(peer);
  }
  if (op.is_waiting()) operations_.on_queued(op);
}

int Initiator::submit_on_device(TxPeer& peer, Post post, DeviceLists& lists) {
  if (!peer.queue().has_room(post)) return refuse_call(peer, Wait::kEarlier);
  if (lists.data.has_device()) post.data = Buffers::on_device(post.data.bytes);
  if (lists.result.has_device()) post.result = Buffers::on_device(post.result.bytes);
  auto side = std::make_unique<DeviceSide>(context_.stager(), std::move(lists));
  side->descriptor = std::exchange(post.descriptor, nullptr);
  Op& op = begin_kept(peer, post);
  op.device = std::move(side);
  op.by_frames_only = true;
  enqueue(op);
  return 0;
}

// The operation's turn has come, so its data is what a fence has waited for. Small data goes on as the
// host's, unless a neighbour could copy it by itself. False if it could not be read.
bool Initiator::prepare_on_device(const TxConnection& route, Op& op) noexcept {
  DeviceSide& side = *op.device;
  Post& post = op.post;
  const Verb verb = post.is_request ? post.header.verb : Verb::kFlush;
  side.takes_handles = verb == Verb::kRead && post.result.bytes > kNeverPulledBytes &&
                       DeviceSharing::may_take(route.connection(), side.result.extents());
  post.header.extras = (post.header.extras & ~kTakesHandles) | (side.takes_handles ? kTakesHandles : 0);
  const bool may_offer =
      verb == Verb::kWrite && DeviceSharing::may_offer(route.connection(), side.data.extents());
  if (!post.data.is_on_device() || post.data.bytes > (may_offer ? kNeverPulledBytes : kEagerBytes))
    return true;
  if (!side.staged.resize(post.data.bytes) || !side.data.read(side.staged.span())) return false;
  op.data_list[0] = {side.staged.span().data(), post.data.bytes};
  post.data = {op.data_list.data(), 1, post.data.bytes};
  return true;
}

// An inject never waits in the queue, since its caller has no completion to keep it calling us.
int Initiator::inject(TxPeer& peer, const Post& post) {
  PeerQueue& queue = peer.queue();
  if (peer.route_for(post) == nullptr || queue.doubt()) {
    Fault fault = queue.take_inject_fault(post);
    if (!fault) fault = router_.reach(peer, post);
    queue.set_inject_awaits_route(!fault);
    return fault ? -fault.fi_errno() : refuse_call(peer, missing_route(peer, post));
  }
  queue.on_connected();
  if (!queue.admits_inject(post)) return refuse_call(peer, Wait::kEarlier);
  const bool leaves_fence = post.fence && queue.has_active();
  if (leaves_fence && !queue.may_leave_fence(post, peer.request_route()))
    return refuse_call(peer, Wait::kEarlier);
  if (post.fence && !leaves_fence) on_fence(peer);
  Op& op = post.has_many_buffers() ? begin_kept(peer, post) : operations_.begin(peer, post);
  if (leaves_fence ? try_start_fenced(op, post) : try_start(op, post)) return 0;
  operations_.retire(op);
  return -FI_EAGAIN;
}

unsigned Initiator::pump() {
  unsigned work = 0;
  if (operations_.has_late_completions()) work += operations_.complete_late();
  if (router_.busy()) work += router_.pump();
  if (operations_.has_waiting()) work += operations_.start_waiting(*this);
  return work;
}

// A send completes before it arrives, so requests behind the fence may have to wait for more than that.
void Initiator::on_fence(TxPeer& peer) noexcept {
  TxConnection* route = peer.message_route();
  if (route != nullptr && has_bypass(peer) && route->window().has_unconfirmed())
    peer.queue().hold_requests_until(route->window().position());
}

bool Initiator::try_start(Op& op, const Post& post) {
  TxConnection* route = op.peer->route_for(post);
  if (route == nullptr) return hold_back(op, post, missing_route(*op.peer, post));
  if (context_.pending().in_round()) op.post.more = true;
  if (op.device && !prepare_on_device(*route, op)) {
    operations_.fail(op, {Reason::kDeviceCopy});
    return true;
  }
  try {
    if (post.is_request) return start_request(*route, op, post);
    if (op.peer->queue().awaits_fence()) return hold_back(op, post, Wait::kFence);
    return start_message(*route, op, post) || hold_back(op, post, obstacle_to_message(*route, post));
  } catch (const std::bad_alloc&) {
    // Failing this operation alone would leave a gap before those that wait behind it.
    route->outbox().give_up();
    if (op.connection == nullptr) op.pins.clear();
    return op.connection != nullptr;
  }
}

bool Initiator::try_start_fenced(Op& op, const Post& post) {
  // Its data is read first, and the operation may end there.
  if (op.device) return false;
  on_fence(*op.peer);
  Post fenced = post;
  fenced.header.extras |= kFenced;
  fenced.more = fenced.more || context_.pending().in_round();
  if (!try_start(op, fenced)) return false;
  op.peer->queue().on_fence_left(op);
  return true;
}

bool Initiator::start_message(TxConnection& route, Op& op, const Post& post) {
  TxPeer& peer = *op.peer;
  if (!asks_confirmation(peer, post)) return framer_.message(route, op, post);
  Post asking = post;
  asking.message_flags |= kQueriesSeen;
  if (!framer_.message(route, op, asking)) return false;
  route.window().on_query_sent();
  if (context_.ordering == Ordering::kAll) peer.queue().hold_requests_until(route.window().position());
  return true;
}

bool Initiator::start_request(TxConnection& route, Op& op, const Post& post) {
  TxPeer& peer = *op.peer;
  PeerQueue& queue = peer.queue();
  if (peer.uses_worker() && route.shm() != nullptr && route.has_unread_revocation())
    return hold_back(op, post, Wait::kWorker);
  if (queue.awaits_confirmation(peer.message_route())) {
    // On shm the peer may read the messages, and stop before it reads our query.
    if (peer.message_route()->shm() != nullptr) context_.pending().request_polling();
    return hold_back(op, post, Wait::kConfirmation);
  }
  const bool behind_fence = queue.awaits_fence() || post.header.has(kFenced);
  if (post.header.verb == Verb::kFlush) {
    // The flush still travels, since it lets strict logs take our appends again.
    if (!queue.may_flush()) return hold_back(op, post, Wait::kEarlier);
    if (!framer_.request(route, op, post)) return hold_back(op, post, Wait::kLinkRoom);
    op.outcome = queue.on_flush();
    if (post.header.has(kCommit) && queue.restarts().take() && !op.outcome) op.outcome = {Reason::kRestarted};
    return true;
  }
  if (behind_fence) return start_behind_fence(route, op, post);
  if (!route.mappings().empty() && !op.device && apply_by_mapping(peer, route, post)) {
    operations_.succeed(op);
    return true;
  }
  if (TxConnection* direct = nic_route(peer, route, post)) {
    const NicRequests::Outcome outcome = nic_.try_start(*direct, op, post);
    if (outcome == NicRequests::Outcome::kStarted) return true;
    if (outcome == NicRequests::Outcome::kNotYet) return hold_back(op, post, Wait::kKey);
  }
  return start_by_frames(route, op, post);
}

// The connection on which the NIC could take a request whose frames would take `route`, or null.
TxConnection* Initiator::nic_route(TxPeer& peer, TxConnection& route, const Post& post) {
  const bool has_nic = route.connection().traits().rdma;
  if (!peer.uses_worker()) return has_nic ? &route : nullptr;
  if (!NicRequests::is_bulk(post)) return nullptr;
  TxConnection* direct = peer.message_route();
  // UCX cannot revoke a key, and so gives none for a region.
  if (direct == nullptr && has_nic && route.connection().link_kind() != LinkKind::kUcx)
    router_.approach(peer);
  return direct != nullptr && direct->connection().traits().rdma ? direct : nullptr;
}

// A request that needs no executor waits here instead, since the target may stop polling once it has served
// the earlier ones.
bool Initiator::start_behind_fence(TxConnection& route, Op& op, const Post& post) {
  PeerQueue& queue = op.peer->queue();
  const size_t frame_bytes = Framer::most_frame_bytes(post);
  const bool is_mapped = context_.ordering != Ordering::kAll && needs_no_executor(post.header) &&
                         post.header.pieces != 0 && route.mappings().has(post.pieces->key);
  TxConnection* direct = nic_route(*op.peer, route, post);
  if (is_mapped || !queue.may_follow_fence(route, frame_bytes) ||
      (direct != nullptr && nic_.aim(*direct, op, post) != NicRequests::Outcome::kByFrames))
    return hold_back(op, post, Wait::kFence);
  if (!start_by_frames(route, op, post)) return false;
  queue.on_following_fence(frame_bytes);
  return true;
}

bool Initiator::start_by_frames(TxConnection& route, Op& op, const Post& post) {
  TxPeer& peer = *op.peer;
  PeerQueue& queue = peer.queue();
  if (!queue.has_room_for_result(post.result.bytes)) return hold_back(op, post, Wait::kEarlier);
  if (!framer_.request(route, op, post)) return hold_back(op, post, Wait::kLinkRoom);
  // A worker answers when the target's memory has, and may begin the next request before that.
  if (context_.ordering != Ordering::kBasic && (takes_a_while(post) || peer.uses_worker()))
    queue.hold_requests_behind(op);
  return true;
}

}  // namespace rdmo
