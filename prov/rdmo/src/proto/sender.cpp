#include "proto/sender.hpp"

namespace rdmo {
namespace {

constexpr size_t kLargeHeaderBytes = sizeof(MessageHeader) + sizeof(uint64_t);

bool wants_ack(const Post& post) { return (post.message_flags & (kAckArrival | kAckMatch)) != 0; }

void spend(Connection& connection, const Post& post) {
  SendWindow& window = connection.window;
  wants_ack(post) ? window.spend_awaited(Sender::cost_of(post)) : window.spend(Sender::cost_of(post));
}

}  // namespace

bool Sender::message(Connection& connection, Op& op, const Post& post) {
  const size_t bytes = post.data.bytes;
  // Short of credit for SAR, a rendezvous costs the receiver next to nothing.
  if (bytes > connection.sar_bytes() ||
      (bytes > kEagerBytes && !connection.window.can_afford(cost_of(post), kMessageOverheadBytes, connection.outbox))) {
    return rendezvous(connection, op, post);
  }
  if (bytes > kEagerBytes) return sar(connection, op, post);
  if (!connection.window.can_afford(cost_of(post), cost_of(post), connection.outbox)) return false;
  const Sent sent = eager(connection, post, op.id);
  if (sent == Sent::kNo) return false;
  spend(connection, post);
  Operations::launch(op, connection, wants_ack(post) ? Op::State::kAwaited : Op::State::kSending);
  operations_.on_streamed(op, sent == Sent::kLeft);
  return true;
}

bool Sender::sar(Connection& connection, Op& op, const Post& post) {
  const size_t bytes = post.data.bytes;
  // A body leaves from the caller's buffer, which saves copying a first segment.
  const bool as_body = connection.traits.distant && post.data.list->iov_len > kSegmentBytes / 2;
  const size_t first = as_body ? 0 : std::min(bytes, kSegmentBytes);
  std::byte* room = connection.reserve(kLargeHeaderBytes + first);
  if (room == nullptr) return false;
  write_header(room, FrameType::kSar, post, op.id);
  store(room + sizeof(MessageHeader), uint64_t{bytes});
  Cursor(post.data.list).read(room + kLargeHeaderBytes, first);
  const bool left =
      connection.commit(kLargeHeaderBytes + first, first == bytes ? post.urgency() : Urgency::kHold);
  spend(connection, post);
  port_.stats.add(connection.link_kind);
  port_.stats.add(Stat::kSar);
  Operations::launch(op, connection, wants_ack(post) ? Op::State::kAwaited : Op::State::kSending);
  if (first == bytes) {
    operations_.on_streamed(op, left);
  } else {
    connection.outbox.start(op, op.id, 0, op.post.data, first, bytes);
    connection.outbox.pump();
  }
  return true;
}

// A frame of `head` bytes, which `write` fills, and then the sources of the operation's data.
bool Sender::send_offer(Connection& connection, Op& op, const Post& post, size_t head, auto write) {
  // The first reservation only saves pinning for a link that is full. It says nothing about another size.
  if (connection.traits.rdma && connection.reserve(head) == nullptr) return false;
  const Sources sources = offer(connection, op, post);
  const size_t frame_bytes = head + sources.bytes().size();
  std::byte* room = connection.reserve(frame_bytes);
  if (room == nullptr) {
    op.pins.clear();
    return false;
  }
  write(room);
  copy_bytes(room + head, sources.bytes().data(), sources.bytes().size());
  connection.commit(frame_bytes, post.urgency());
  port_.stats.add(connection.link_kind);
  port_.stats.add(Stat::kRendezvous);
  Operations::launch(op, connection, Op::State::kAwaited);
  return true;
}

bool Sender::rendezvous(Connection& connection, Op& op, const Post& post) {
  if (!connection.window.can_afford(kMessageOverheadBytes, kMessageOverheadBytes, connection.outbox)) return false;
  const bool sent = send_offer(connection, op, post, kLargeHeaderBytes, [&](std::byte* room) {
    write_header(room, FrameType::kRendezvous, post, op.id);
    store(room + sizeof(MessageHeader), uint64_t{post.data.bytes});
  });
  if (sent) connection.window.spend_awaited(kMessageOverheadBytes);
  return sent;
}

bool Sender::offer_request(Connection& connection, Op& op, const Post& post) {
  return send_offer(connection, op, post, head_bytes(post.header),
                    [&](std::byte* room) { write_head(room, connection, op, post, kPulled); });
}

// Empty if the peer cannot read the data itself, and so has to pull it.
Sources Sender::offer(Connection& connection, Op& op, const Post& post) {
  Sources sources;
  if (!connection.traits.copies && !connection.traits.rdma) return sources;
  for (const iovec& buffer : std::span(post.data.list, post.data.count)) {
    if (buffer.iov_len == 0) continue;
    uint64_t key = 0;
    if (connection.traits.rdma) {
      std::shared_ptr<Pin> pin =
          port_.pins.for_rendezvous(connection.channel().link(), post.descriptor, span_of(buffer));
      if (!pin) {
        op.pins.clear();
        return {};
      }
      key = connection.channel().share(*op.pins.emplace_back(std::move(pin)));
    }
    sources.add({address_of(buffer.iov_base), buffer.iov_len, key});
  }
  return sources;
}

}  // namespace rdmo
