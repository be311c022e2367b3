#include "proto/direct.hpp"

namespace rdmo {
namespace {

constexpr size_t kMaxKeys = 16384;  // For each connection, on either side.
constexpr unsigned kUsesOfADenial = 64;

bool is_nic_atomic(const Post& post) {
  const RequestHeader& header = post.header;
  return header.verb == Verb::kAtomic && (header.datatype == FI_UINT64 || header.datatype == FI_INT64) &&
         (header.op == FI_SUM || header.op == FI_CSWAP) && post.pieces->count == 1 && post.result.count <= 1;
}

}  // namespace

// 0 if it is not for the NIC.
unsigned Direct::access_needed(const Op& op, const Post& post) const noexcept {
  const RequestHeader& header = post.header;
  if (port_.ordering != Ordering::kBasic || op.by_frames_only || post.inject) return 0;
  if (header.pieces != 1 || header.has(kNotify) || post.pieces->count == 0) return 0;
  if (header.verb == Verb::kWrite) return post.data.count == 1 ? unsigned{kPinRemoteWrite} : 0;
  if (header.verb == Verb::kRead) return post.result.count == 1 ? unsigned{kPinRemoteRead} : 0;
  // Atomics keep their order, so one goes to the NIC only when it is alone. A run of them is faster in
  // frames.
  const bool alone = op.peer->requests_in_flight == 0 && op.peer->requests.empty();
  return alone && is_nic_atomic(post) ? unsigned{kPinRemoteAtomic} : 0;
}

Direct::Way Direct::try_start(Connection& connection, Op& op, const Post& post) {
  const unsigned access = access_needed(op, post);
  if (access == 0) return Way::kByFrames;
  const Piece& piece = *post.pieces;
  const size_t bytes = piece.count * post.header.element_bytes();
  if (connection.remote_regions.size() > kMaxKeys) connection.remote_regions.clear();
  const auto [found, is_new] = connection.remote_regions.try_emplace(piece.key);
  RemoteRegion& known = found->second;
  if (is_new) {
    // From here on each message asks for itself, so a fence needs no progress of the peer's.
    if (port_.fences) connection.window.query_seen(connection.outbox);
    connection.outbox.send(KeyFrame{.type = FrameType::kKeyQuery, .key = piece.key});
  }
  // A large transfer takes a round trip before its data moves anyway.
  if (!known.answered) return bytes > kSegmentBytes ? Way::kNotYet : Way::kByFrames;
  const KeyReplyFrame& region = known.reply;
  if (region.access == 0) {
    if (--known.uses_left == 0) connection.remote_regions.erase(found);
    return Way::kByFrames;
  }
  const uint64_t offset = piece.address - region.origin;
  if ((region.access & access) == 0 || piece.address < region.origin ||
      !within(offset, bytes, region.length)) {
    return Way::kByFrames;
  }
  if (access == kPinRemoteAtomic && (region.address + offset) % sizeof(uint64_t) != 0) return Way::kByFrames;
  op.keep(post);
  start(connection, op, region);
  return Way::kStarted;
}

void Direct::start(Connection& connection, Op& op, const KeyReplyFrame& region) {
  const Post& post = op.post;
  op.remote_address = region.address + (post.pieces->address - region.origin);
  op.remote_key = region.remote_key;
  op.pin = nullptr;
  if (post.header.verb == Verb::kAtomic) {
    std::array<uint64_t, 2> operands{};
    post.data.gather(reinterpret_cast<std::byte*>(operands.data()));
    op.kind = post.header.compares() ? RdmaJob::Kind::kCompareSwap : RdmaJob::Kind::kFetchAdd;
    op.operand = operands[0];
    op.compare = operands[1];
    op.local = post.result.count != 0 ? span_of(*post.result.list).first(sizeof(uint64_t)) : MutableBytes();
    op.peer->barrier = &op;
  } else {
    const bool writes = post.header.verb == Verb::kWrite;
    op.kind = writes ? RdmaJob::Kind::kWrite : RdmaJob::Kind::kRead;
    op.local = span_of(writes ? *post.data.list : *post.result.list);
    if (auto pin = port_.pins.for_transfer(connection.channel().link(), post.descriptor, op.local)) {
      op.pin = op.pins.emplace_back(std::move(pin)).get();
    }
  }
  Operations::launch(op, connection, Op::State::kDirect);
  port_.stats.add(connection.link_kind);
  connection.channel().start(op);
}

uint8_t unobserved_rights(const Port& port, const Region& region) noexcept {
  // A worker's regions have one executor, the worker.
  if (port.offload != nullptr || port.refusal != Reason::kNone) return 0;
  uint8_t rights = region.rights;
  if (port.reporter.counter(Tally::kRemoteRead) != nullptr) rights &= ~kMayRead;
  if (port.reporter.counter(Tally::kRemoteWrite) != nullptr || region.counter != nullptr)
    rights &= ~kMayWrite;
  return rights;
}

unsigned Direct::access_allowed(const Link& link, const Region& region) const noexcept {
  const uint8_t rights = unobserved_rights(port_, region);
  const bool reads = (rights & kMayRead) != 0;
  const bool writes = (rights & kMayWrite) != 0;
  unsigned access = 0;
  if (reads) access |= kPinRemoteRead;
  if (writes) access |= kPinRemoteWrite | kPinLocalWrite;
  if (reads && writes && link.coherent_atomics()) access |= kPinRemoteAtomic;
  return access;
}

void Direct::on_query(Connection& connection, uint64_t key) {
  KeyReplyFrame reply{.key = key};
  if (const Region* region = port_.regions.find(key); region != nullptr && region->open_to(port_.realm)) {
    reply.length = region->length;
    Link& link = connection.channel().link();
    const bool may_tell = connection.traits.rdma &&
                          (connection.keys_told.size() < kMaxKeys || connection.keys_told.contains(key));
    const unsigned access = may_tell ? access_allowed(link, *region) : 0;
    if (const Pin* pin = access != 0 ? port_.pins.for_peers(link, *region, access) : nullptr) {
      connection.keys_told.insert(key);
      reply.access = static_cast<uint8_t>(access);
      reply.origin = region->origin;
      reply.address = address_of(region->base);
      reply.remote_key = connection.channel().share(*pin);
    }
  }
  connection.outbox.send(reply);
}

void Direct::on_reply(Connection& connection, const KeyReplyFrame& reply) {
  const auto found = connection.remote_regions.find(reply.key);
  // A key that is unknown now may be registered at any moment.
  if (found != connection.remote_regions.end())
    found->second = {reply, true, reply.length != 0 ? kUsesOfADenial : 1};
}

void Direct::revoke(Connection& connection, const Region& region) {
  if (region.rights == 0 || connection.keys_told.erase(region.key) == 0) return;
  connection.outbox.send(KeyFrame{.type = FrameType::kKeyRevoke, .key = region.key});
}

}  // namespace rdmo
