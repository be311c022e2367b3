// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transmit/nic_requests.hpp"

namespace rdmo {
namespace {

// Each remote piece takes a work request, and each local buffer an entry in one. Smaller ones are faster in a
// frame.
constexpr size_t kWorthwhilePieceBytes = 4 * kKiB;

const Buffers& local_side(const Op& op, const Post& post) noexcept {
  if (op.device) return op.device->nic_buffers;
  return post.header.verb == Verb::kWrite ? post.data : post.result;
}

const device::Extents& device_extents(const Op& op) noexcept {
  return (op.post.header.verb == Verb::kWrite ? op.device->data : op.device->result).extents();
}

// For a read or a write.
bool suits_nic(const Op& op, const Post& post, bool lists) noexcept {
  const Buffers& local = local_side(op, post);
  const std::span pieces(post.pieces, post.header.pieces);
  if (local.count == 1 && pieces.size() == 1) return true;
  const size_t most_parts = local.bytes / kWorthwhilePieceBytes;
  return lists && pieces.size() <= std::max<size_t>(most_parts, 1) &&
         local.count <= std::max(most_parts, kMaxBuffers) &&
         std::ranges::none_of(pieces, [](const Piece& piece) { return piece.count == 0; });
}

bool is_nic_atomic(const Post& post) {
  const RequestHeader& header = post.header;
  return header.verb == Verb::kAtomic && header.pieces == 1 &&
         (header.datatype == FI_UINT64 || header.datatype == FI_INT64) &&
         (header.op == FI_SUM || header.op == FI_CSWAP) && post.pieces->count == 1 && post.result.count <= 1;
}

// The executor hears of a write afterwards, and so can deliver its CQ data.
unsigned bulk_access_needed(const Op& op, const Post& post, bool lists) noexcept {
  if (!NicRequests::is_bulk(post) || !suits_nic(op, post, lists)) return 0;
  if (post.header.verb == Verb::kWrite) return as_bulk(kPinRemoteWrite);
  return post.header.has(kNotify) ? 0 : as_bulk(kPinRemoteRead);
}

}  // namespace

// The PinAccess or bulk bits that the request needs of its region, or 0 if it is not one for the NIC.
unsigned NicRequests::access_needed(const Op& op, const Post& post, bool lists) const noexcept {
  const RequestHeader& header = post.header;
  if (post.inject || header.pieces == 0 || header.signals() || header.has(kCommit) || post.pieces->count == 0)
    return 0;
  if (op.peer->uses_worker()) return bulk_access_needed(op, post, lists);
  if (context_.ordering != Ordering::kBasic || header.has(kNotify)) return 0;
  if (header.verb == Verb::kWrite) return suits_nic(op, post, lists) ? unsigned{kPinRemoteWrite} : 0;
  if (header.verb == Verb::kRead) return suits_nic(op, post, lists) ? unsigned{kPinRemoteRead} : 0;
  // Atomics keep their order, so one goes to the NIC only when it is alone. A run of them is faster in
  // frames.
  return !op.peer->queue().has_requests() && is_nic_atomic(post) ? unsigned{kPinRemoteAtomic} : 0;
}

std::shared_ptr<Pin> NicRequests::pin_on_device(Link& link, const Op& op) {
  return pins_.for_device(link, op.device->descriptor, device_extents(op));
}

// False unless it is a large read or write whose buffers lie in one region that the NIC reaches.
bool NicRequests::name_device_buffers(Link& link, Op& op) {
  const Verb verb = op.post.header.verb;
  if ((verb != Verb::kWrite && verb != Verb::kRead) || device_extents(op).bytes() <= kEagerBytes ||
      !pin_on_device(link, op))
    return false;
  DeviceSide& side = *op.device;
  side.nic_list.clear();
  for (const device::Extent& extent : device_extents(op).list())
    side.nic_list.push_back({pointer_at(extent.at.address), extent.bytes});
  side.nic_buffers = {side.nic_list.data(), side.nic_list.size(), device_extents(op).bytes()};
  return true;
}

NicRequests::Outcome NicRequests::aim(TxConnection& route, Op& op, const Post& post) {
  if (op.by_frames_only && !(op.device && name_device_buffers(route.connection().channel().link(), op)))
    return Outcome::kByFrames;
  const unsigned access = access_needed(op, post, route.connection().traits().lists);
  if (access == 0) return Outcome::kByFrames;
  using Answer = RemoteKeys::Answer;
  op.ranges.clear();
  size_t total = 0;
  bool pending = false;
  size_t on_device = 0;
  for (const Piece& piece : std::span(post.pieces, post.header.pieces)) {
    const size_t bytes = piece.count * post.header.element_bytes();
    // Once a key is known, each message asks to be confirmed. This covers the earlier ones.
    if (context_.fences && !op.peer->uses_worker() && !route.keys().has_asked(piece.key))
      route.window().query_seen(route.outbox());
    RemoteRange range{};
    const Answer answer = route.keys().aim(range, piece, bytes, access, route.outbox());
    if (answer == Answer::kDenied) return Outcome::kByFrames;
    pending = pending || answer == Answer::kPending;
    on_device += answer == Answer::kAllowedOnDevice ? 1 : 0;
    total += bytes;
    op.remote_address = range.address;
    op.remote_key = range.key;
    if (post.header.pieces > 1 || (access != kPinRemoteAtomic && local_side(op, post).count > 1))
      op.ranges.push_back(range);
  }
  op.remote_on_device = on_device != 0;
  if (!pending)
    return on_device == 0 || on_device == post.header.pieces ? Outcome::kStarted : Outcome::kByFrames;
  // A large transfer takes a round trip before its data moves anyway.
  return total > kSegmentBytes && !op.peer->uses_worker() ? Outcome::kNotYet : Outcome::kByFrames;
}

NicRequests::Outcome NicRequests::try_start(TxConnection& route, Op& op, const Post& post) {
  if (const Outcome outcome = aim(route, op, post); outcome != Outcome::kStarted) return outcome;
  op.keep(post);
  start(route, op);
  return Outcome::kStarted;
}

void NicRequests::start(TxConnection& route, Op& op) {
  const Post& post = op.post;
  Channel& channel = route.connection().channel();
  op.pin = nullptr;
  op.has_detour = op.peer->uses_worker();
  op.local_on_device = op.device != nullptr;
  op.urgency = post.urgency();
  op.remote_list = op.ranges;
  op.local_list = op.ranges.empty() ? nullptr : &local_side(op, post);
  if (post.header.verb == Verb::kAtomic) {
    std::array<uint64_t, 2> operands{};
    post.data.gather(reinterpret_cast<std::byte*>(operands.data()));
    op.kind = post.header.compares() ? RdmaJob::Kind::kCompareSwap : RdmaJob::Kind::kFetchAdd;
    op.operand = operands[0];
    op.compare = operands[1];
    op.local = post.result.count != 0 ? span_of(*post.result.list).first(sizeof(uint64_t)) : MutableBytes();
    op.peer->queue().hold_requests_behind(op);
  } else {
    const bool writes = post.header.verb == Verb::kWrite;
    op.kind = writes ? RdmaJob::Kind::kWrite : RdmaJob::Kind::kRead;
    op.local = span_of(*local_side(op, post).list);
    if (auto pin = op.device ? pin_on_device(channel.link(), op)
                             : pins_.for_transfer(channel.link(), post.descriptor, op.local))
      op.pin = op.pins.emplace_back(std::move(pin)).get();
    if (context_.ordering != Ordering::kBasic) op.peer->queue().hold_requests_behind(op);
  }
  Operations::launch(op, route, Op::State::kWithNic);
  context_.stats().add(route.connection().link_kind());
  channel.start(op);
}

}  // namespace rdmo
