// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transmit/framer.hpp"

namespace rdmo {
namespace {

constexpr size_t kLargeHeaderBytes = sizeof(MessageHeader) + sizeof(uint64_t);

// A message to a neighbour that has nothing else to read comes in about so many parts, so that the two copies
// overlap.
constexpr size_t kLoneSegments = 4;

bool wants_ack(const Post& post) { return (post.message_flags & (kAckArrival | kAckMatch)) != 0; }

// An eager or a SAR message has been committed, at least in part.
void launch_message(TxConnection& route, Op& op, const Post& post) {
  const size_t cost = Framer::cost_of(post);
  wants_ack(post) ? route.window().spend_awaited(cost) : route.window().spend(cost);
  op.awaits_receive = (post.message_flags & kAckMatch) != 0;
  Operations::launch(op, route, wants_ack(post) ? Op::State::kAwaited : Op::State::kSending);
}

Sources sources_of(const Buffers& data, uint64_t key) noexcept {
  Sources sources;
  for (const iovec& buffer : std::span(data.list, data.count)) {
    if (buffer.iov_len != 0) sources.add({address_of(buffer.iov_base), buffer.iov_len, key});
  }
  return sources;
}

}  // namespace

bool Framer::message(TxConnection& route, Op& op, const Post& post) {
  const size_t cost = cost_of(post);
  if (post.data.is_on_device()) return rendezvous(route, op, post);
  if (route.window().headers_only() && post.data.bytes > kNeverPulledBytes) {
    // If the peer has received all that we sent it so, it may well have room again.
    const bool in_doubt =
        post.data.bytes <= route.connection().sar_bytes() && !op.peer->queue().has_unmatched_sends();
    return (!in_doubt || route.window().confirm_headers_only(route.outbox())) && rendezvous(route, op, post);
  }
  if (post.data.bytes > kEagerBytes) {
    // Short of credit for SAR, a rendezvous costs the receiver next to nothing.
    const bool by_sar = post.data.bytes <= route.connection().sar_bytes() &&
                        route.window().can_afford(cost, kMessageOverheadBytes, route.outbox());
    return by_sar ? sar(route, op, post) : rendezvous(route, op, post);
  }
  const Sent sent =
      route.window().can_afford(cost, cost, route.outbox()) ? eager(route, post, op.id) : Sent::kNo;
  if (sent == Sent::kNo) return false;
  launch_message(route, op, post);
  operations_.on_streamed(op, sent == Sent::kLeft);
  return true;
}

bool Framer::sar(TxConnection& route, Op& op, const Post& post) {
  Connection& connection = route.connection();
  const size_t bytes = post.data.bytes;
  if (connection.traits().cma && post.data.count == 1 && connection.outbox().should_offer(bytes))
    return offer(route, op, post);
  // A body leaves from the caller's buffer, which saves copying a first segment.
  const bool as_body = connection.traits().high_latency && post.data.list->iov_len > kSegmentBytes / 2;
  const bool lone = connection.is_shm() && !connection.shm().writer().is_bursting();
  const size_t segment = lone ? round_up(bytes / kLoneSegments, kEagerBytes) : kSegmentBytes;
  const size_t first = as_body ? 0 : std::min(bytes, connection.traits().fragments ? kEagerBytes : segment);
  std::byte* room = connection.reserve(kLargeHeaderBytes + first);
  if (room == nullptr) return false;
  write_header(room, FrameType::kSar, post, op.id);
  store(room + sizeof(MessageHeader), uint64_t{bytes});
  Cursor data(post.data.list);
  connection.outbox().copy_segment(data, room + kLargeHeaderBytes, first);
  const bool left =
      connection.commit(kLargeHeaderBytes + first, first == bytes ? post.urgency() : Urgency::kHold);
  context_.stats().add(connection.link_kind());
  context_.stats().add(Stat::kSar);
  launch_message(route, op, post);
  if (first == bytes) {
    operations_.on_streamed(op, left);
  } else {
    connection.outbox().start(op, op.id, 0, op.post.data, first, bytes, segment);
    connection.outbox().pump();
  }
  return true;
}

// As sar, for a receiver that would rather read the data by CMA.
bool Framer::offer(TxConnection& route, Op& op, const Post& post) {
  Connection& connection = route.connection();
  constexpr size_t kFrameBytes = kLargeHeaderBytes + sizeof(Source);
  std::byte* room = connection.reserve(kFrameBytes);
  if (room == nullptr) return false;
  const auto flags = static_cast<uint8_t>(post.message_flags | kOffered);
  store_header(room, {FrameType::kSar, flags, 0, op.id, post.tag, post.cq_data});
  store(room + sizeof(MessageHeader), uint64_t{post.data.bytes});
  store(room + kLargeHeaderBytes, Source{address_of(post.data.list->iov_base), post.data.bytes, 0});
  connection.commit(kFrameBytes, post.urgency());
  context_.stats().add(connection.link_kind());
  context_.stats().add(Stat::kSar);
  context_.stats().add(Stat::kOffered);
  launch_message(route, op, post);
  connection.outbox().start_offered(op, op.id, op.post.data);
  return true;
}

// Sends a frame of `head` bytes, which `write` fills, and behind them the sources of the operation's data.
bool Framer::send_with_sources(TxConnection& route, Op& op, const Post& post, size_t head, auto write) {
  Connection& connection = route.connection();
  // The first reservation only saves pinning for a link that is full. It says nothing about another size.
  if (connection.traits().rdma && connection.reserve(head) == nullptr) return false;
  const Sources sources = share_data(connection, op, post);
  const size_t frame_bytes = head + sources.bytes().size();
  std::byte* room = connection.reserve(frame_bytes);
  if (room == nullptr) {
    op.pins.clear();
    return false;
  }
  write(room);
  copy_bytes(room + head, sources.bytes().data(), sources.bytes().size());
  connection.commit(frame_bytes, post.urgency());
  context_.stats().add(connection.link_kind());
  context_.stats().add(Stat::kRendezvous);
  op.awaits_receive = !post.is_request;
  Operations::launch(op, route, Op::State::kAwaited);
  return true;
}

bool Framer::rendezvous(TxConnection& route, Op& op, const Post& post) {
  if (!route.window().can_afford(kMessageOverheadBytes, kMessageOverheadBytes, route.outbox())) return false;
  const bool sent = send_with_sources(route, op, post, kLargeHeaderBytes, [&](std::byte* room) {
    write_header(room, FrameType::kRendezvous, post, op.id);
    store(room + sizeof(MessageHeader), uint64_t{post.data.bytes});
  });
  if (sent) route.window().spend_awaited(kMessageOverheadBytes);
  return sent;
}

bool Framer::request_pulled(TxConnection& route, Op& op, const Post& post) {
  return send_with_sources(route, op, post, head_bytes(post.header),
                           [&](std::byte* room) { write_head(room, route, op, post, kPulled); });
}

// Lets the peer read the data by CMA or RDMA. Empty if it cannot, and so has to ask for a stream.
Sources Framer::share_data(const Connection& connection, Op& op, const Post& post) {
  if (post.data.count > Sources::kMax || post.data.is_on_device()) return {};
  if (connection.traits().rdma) return lend_data(connection.channel(), op, post);
  return connection.traits().cma ? sources_of(post.data, 0) : Sources();
}

// Other appends wait while a worker reads ours, so that is pinned whole, and needs no more of us.
Sources Framer::lend_data(Channel& channel, Op& op, const Post& post) {
  const bool slow_pins = channel.traits().slow_pins;
  const bool is_large = post.data.bytes > kCopiedBytes;
  const bool may_pin = !slow_pins || (is_large && op.is_append() && op.peer->uses_worker());
  Sources sources;
  for (const iovec& buffer : std::span(post.data.list, post.data.count)) {
    if (buffer.iov_len == 0) continue;
    std::shared_ptr<Pin> pin = pins_.for_rendezvous(channel, post.descriptor, span_of(buffer));
    if (!pin && may_pin) pin = channel.link().pin(span_of(buffer), kTransferAccess);
    if (!pin) {
      op.pins.clear();
      return is_large && !may_pin ? sources_of(post.data, kLentInPieces) : Sources();
    }
    const uint64_t key = channel.share(*op.pins.emplace_back(std::move(pin)));
    sources.add({address_of(buffer.iov_base), buffer.iov_len, key});
  }
  return sources;
}

}  // namespace rdmo
