// Puts messages and requests on a connection, by the protocol that suits their size.
#pragma once

#include "proto/operations.hpp"

namespace rdmo {

// Every call either starts the operation, or changes nothing because the link is full or credit is lacking.
class Sender : Immovable {
 public:
  Sender(Port& port, Operations& operations) : port_(port), operations_(operations) {}

  enum class Sent : uint8_t { kNo, kHeld, kLeft };

  static size_t cost_of(const Post& post) noexcept { return kMessageOverheadBytes + post.data.bytes; }

  // The window covers it, and the caller spends that.
  RDMO_INLINE Sent eager(Connection& connection, const Post& post, OpId id) {
    const size_t frame_bytes = sizeof(MessageHeader) + post.data.bytes;
    std::byte* room = may_send(connection, post, frame_bytes) ? connection.reserve(frame_bytes) : nullptr;
    if (room == nullptr) [[unlikely]]
      return Sent::kNo;
    write_header(room, FrameType::kEager, post, id);
    post.data.gather(room + sizeof(MessageHeader));
    const bool left = connection.commit(frame_bytes, post.urgency());
    port_.stats.add(connection.link_kind);
    port_.stats.add(Stat::kEager);
    return left ? Sent::kLeft : Sent::kHeld;
  }

  // The operation is in no list. It may have ended by the time this returns true.
  [[nodiscard]] bool message(Connection& connection, Op& op, const Post& post);

  // Does the request's data travel in its frame?
  static bool carries_data(const Post& post) noexcept {
    return post.data.bytes <= kSegmentBytes && head_bytes(post.header) + post.data.bytes <= kMaxFrameBytes;
  }

  [[nodiscard]] RDMO_INLINE bool request(Connection& connection, Op& op, const Post& post) {
    if (!carries_data(post)) [[unlikely]]
      return offer_request(connection, op, post);
    const size_t frame_bytes = head_bytes(post.header) + post.data.bytes;
    std::byte* room = may_send(connection, post, frame_bytes) ? connection.reserve(frame_bytes) : nullptr;
    if (room == nullptr) [[unlikely]]
      return false;
    post.data.gather(write_head(room, connection, op, post, 0));
    connection.commit(frame_bytes, post.urgency());
    if (post.inject) connection.mark();
    Operations::launch(op, connection, Op::State::kAwaited);
    port_.stats.add(connection.link_kind);
    return true;
  }

 private:
  // An inject is complete on return, so it cannot wait afterwards as other sends do.
  RDMO_INLINE static bool may_send(const Connection& connection, const Post& post,
                                   size_t frame_bytes) noexcept {
    return !post.inject || !connection.is_exposed(frame_bytes);
  }

  RDMO_INLINE static void write_header(std::byte* room, FrameType type, const Post& post, OpId id) noexcept {
    store_header(room, {type, post.message_flags, 0, id, post.tag, post.cq_data});
  }

  static size_t head_bytes(const RequestHeader& header) noexcept {
    return sizeof header + (header.has(kNotify) ? sizeof(uint64_t) : 0) + header.piece_bytes();
  }

  // All that comes before the data, to which it returns a pointer.
  RDMO_INLINE static std::byte* write_head(std::byte* room, const Connection& connection, const Op& op,
                                           const Post& post, uint8_t flags) noexcept {
    const RequestHeader& header = post.header;
    if (op.peer->appends.must_tell(connection.serial)) flags |= kAfterLoss;
    store(room, RequestHeader{FrameType::kRequest, header.verb, static_cast<uint8_t>(header.flags | flags),
                              header.op, op.id, header.datatype, 0, header.pieces, 0});
    room += sizeof header;
    if (header.has(kNotify)) store(std::exchange(room, room + sizeof post.cq_data), post.cq_data);
    const size_t whole = header.has(kUniform) ? 1 : header.pieces;
    for (size_t i = 0; i < whole; ++i, room += sizeof(Piece)) {
      store(room + offsetof(Piece, address), post.pieces[i].address);
      store(room + offsetof(Piece, count), post.pieces[i].count);
      store(room + offsetof(Piece, key), post.pieces[i].key);
    }
    for (size_t i = whole; i < header.pieces; ++i, room += sizeof(uint64_t))
      store(room, post.pieces[i].address);
    return room;
  }

  bool sar(Connection& connection, Op& op, const Post& post);
  bool rendezvous(Connection& connection, Op& op, const Post& post);
  bool offer_request(Connection& connection, Op& op, const Post& post);
  bool send_offer(Connection& connection, Op& op, const Post& post, size_t head, auto write);
  Sources offer(Connection& connection, Op& op, const Post& post);

  Port& port_;
  Operations& operations_;
};

}  // namespace rdmo
