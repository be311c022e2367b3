// SPDX-License-Identifier: BSD-2-Clause
// Puts messages and requests into frames, by the protocol that suits their size.
#pragma once

#include "proto/transfer/pins.hpp"
#include "proto/transmit/operations.hpp"

namespace rdmo {

// Every call either starts the operation, or changes nothing because the link is full or credit is lacking.
class Framer : Immovable {
 public:
  Framer(Context& context, Operations& operations, Pins& pins)
      : context_(context), operations_(operations), pins_(pins) {}

  // ---- Messages

  // The operation is in no list. It may have ended by the time this returns true.
  [[nodiscard]] bool message(TxConnection& route, Op& op, const Post& post);

  enum class Sent : uint8_t { kNo, kHeld, kLeft };
  static size_t cost_of(const Post& post) noexcept { return kMessageOverheadBytes + post.data.bytes; }

  // Would the message go in one frame, if it went now?
  static bool is_eager(TxConnection& route, const Post& post) noexcept {
    return post.data.bytes <= (route.window().headers_only() ? kNeverPulledBytes : kEagerBytes);
  }

  // A message in one frame. The window covers its cost, which the caller then spends.
  RDMO_INLINE Sent eager(TxConnection& route, const Post& post, OpId id) {
    const size_t frame_bytes = sizeof(MessageHeader) + post.data.bytes;
    std::byte* room = reserve(route, post, frame_bytes);
    if (room == nullptr) [[unlikely]]
      return Sent::kNo;
    write_header(room, FrameType::kEager, post, id);
    post.data.gather(room + sizeof(MessageHeader));
    const bool left = route.connection().commit(frame_bytes, post.urgency());
    context_.stats().add(route.connection().link_kind());
    context_.stats().add(Stat::kEager);
    return left ? Sent::kLeft : Sent::kHeld;
  }

  // The short paths of eager, on shm: writes the frame into `room`, and spends the credit.
  template <bool Small>
  RDMO_INLINE static void write_eager(Context& context, TxConnection& route, std::byte* room,
                                      const MessageHeader& header, Bytes data) noexcept {
    route.window().spend(kMessageOverheadBytes + data.size());
    context.stats().add(Stat::kShm);
    context.stats().add(Stat::kEager);
    store_header(room, header);
    Small ? copy_fresh(room + sizeof header, data) : copy_mostly_small<true>(room + sizeof header, data);
  }

  // ---- Requests

  // Does the request's data travel in its frame? If not, the target pulls it.
  static bool carries_data(const Post& post) noexcept {
    return post.data.bytes <= kSegmentBytes && head_bytes(post.header) + post.data.bytes <= kMaxFrameBytes &&
           !post.data.is_on_device();
  }

  // Its frame is no longer than this.
  static size_t most_frame_bytes(const Post& post) noexcept {
    return head_bytes(post.header) + (carries_data(post) ? post.data.bytes : Sources::kMax * sizeof(Source));
  }

  // Sends the Request, and launches the operation, which is in no list yet.
  [[nodiscard]] RDMO_INLINE bool request(TxConnection& route, Op& op, const Post& post) {
    if (!carries_data(post)) [[unlikely]]
      return request_pulled(route, op, post);
    const size_t frame_bytes = head_bytes(post.header) + post.data.bytes;
    std::byte* room = reserve(route, post, frame_bytes);
    if (room == nullptr) [[unlikely]]
      return false;
    post.data.gather(write_head(room, route, op, post, 0));
    route.connection().commit(frame_bytes, post.urgency());
    if (post.inject) route.connection().mark();
    Operations::launch(op, route, Op::State::kAwaited);
    context_.stats().add(route.connection().link_kind());
    return true;
  }

  // The short paths of request write its frame into `room`. With `Small`, its data is up to kSmallBytes.
  RDMO_INLINE static size_t frame_bytes(const SmallPost& post) noexcept {
    return sizeof(RequestHeader) + (post.header.has(kNotify) ? sizeof post.cq_data : 0) + sizeof(Piece) +
           (post.condition != nullptr ? Operands::kConditionBytes : 0) + post.data.size() +
           post.compare.size();
  }
  template <bool Small>
  RDMO_INLINE static void write_request(std::byte* room, const SmallPost& post, OpId id) noexcept {
    const HeaderWords header = HeaderWords::of(post.header, id);
    store(room, header.first);
    store(room + sizeof header.first, header.second);
    room += sizeof(RequestHeader);
    if (post.header.has(kNotify)) store(std::exchange(room, room + sizeof post.cq_data), post.cq_data);
    store_piece(room, post.piece);
    room += sizeof(Piece);
    if (post.condition != nullptr)
      copy_bytes(std::exchange(room, room + Operands::kConditionBytes), post.condition,
                 Operands::kConditionBytes);
    Small ? copy_fresh(room, post.data) : copy_mostly_small<true>(room, post.data);
    if (!post.compare.empty()) copy_bytes(room + post.data.size(), post.compare.data(), post.compare.size());
  }

 private:
  // Null if the link is full, or if the frame is an inject's and our exit could lose it (is_exposed). Other
  // sends delay their completion for that, but an inject is complete on return.
  RDMO_INLINE static std::byte* reserve(const TxConnection& route, const Post& post, size_t frame_bytes) {
    return post.inject && route.is_exposed(frame_bytes) ? nullptr : route.connection().reserve(frame_bytes);
  }

  RDMO_INLINE static void write_header(std::byte* room, FrameType type, const Post& post, OpId id) noexcept {
    store_header(room, {type, post.message_flags, 0, id, post.tag, post.cq_data});
  }

  static size_t head_bytes(const RequestHeader& header) noexcept {
    return sizeof header + (header.has(kNotify) ? sizeof(uint64_t) : 0) +
           (header.signals() ? sizeof(Signal) : 0) + header.piece_bytes() + header.operand_bytes();
  }

  // Writes all of a request that comes before its data, and returns the place for that.
  RDMO_INLINE static std::byte* write_head(std::byte* room, const TxConnection& route, const Op& op,
                                           const Post& post, uint8_t flags) noexcept {
    const RequestHeader& header = post.header;
    if (op.peer->queue().must_tell_of_failure(route.serial())) flags |= kAfterFailure;
    store(room, RequestHeader{FrameType::kRequest, header.verb, static_cast<uint8_t>(header.flags | flags),
                              header.op, op.id, header.datatype, header.extras, header.pieces, 0});
    room += sizeof header;
    if (header.has(kNotify)) store(std::exchange(room, room + sizeof post.cq_data), post.cq_data);
    if (header.signals()) store(std::exchange(room, room + sizeof post.signal), post.signal);
    const size_t whole = header.has(kUniform) ? 1 : header.pieces;
    for (size_t i = 0; i < whole; ++i, room += sizeof(Piece)) store_piece(room, post.pieces[i]);
    for (size_t i = whole; i < header.pieces; ++i, room += sizeof(uint64_t))
      store(room, post.pieces[i].address);
    copy_bytes(room, &post.operands, header.operand_bytes());
    return room + header.operand_bytes();
  }

  bool sar(TxConnection& route, Op& op, const Post& post);
  bool offer(TxConnection& route, Op& op, const Post& post);
  bool rendezvous(TxConnection& route, Op& op, const Post& post);
  bool request_pulled(TxConnection& route, Op& op, const Post& post);
  bool send_with_sources(TxConnection& route, Op& op, const Post& post, size_t head, auto write);
  Sources share_data(const Connection& connection, Op& op, const Post& post);
  Sources lend_data(Channel& channel, Op& op, const Post& post);

  Context& context_;
  Operations& operations_;
  Pins& pins_;
};

}  // namespace rdmo
