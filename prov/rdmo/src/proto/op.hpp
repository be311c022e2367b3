// An operation that we have started and that has not ended.
#pragma once

#include "proto/outbox.hpp"
#include "proto/peer_ref.hpp"
#include "proto/post.hpp"
#include "wire/sources.hpp"

namespace rdmo {

class Connection;
class Operations;

struct Op final : Stream, RdmaJob, Immovable {
  enum class State : uint8_t {
    kFree,
    kFenced,   // In Peer::fenced.
    kQueued,   // In Peer::messages or Peer::requests.
    kAwaited,  // In Connection::ops, until the peer says Done or Fail.
    kSending,  // In Connection::sending, until its data has been streamed.
    kHeld,     // In Connection::held, until the link has drained.
    kExposed,  // In Connection::exposed, until our exit could no longer lose it.
    kDirect,   // In Connection::ops, and with the NIC.
  };

  Op(Operations& table, OpId index) : id(index), owner(table) {}

  // The part of `from` that it takes to end the operation and to answer a Pull.
  RDMO_INLINE void keep_buffers(const Post& from) noexcept {
    post.data = from.data.kept_in(data_list);
    post.result = from.result.kept_in(result_list);
  }
  // All of it, to start the operation later.
  void keep(const Post& from);

  void on_streamed(bool left) override;
  void on_end(End end) override;

  ListHook hook;
  PeerRef peer;
  Connection* connection = nullptr;
  const OpId id;
  State state = State::kFree;
  bool by_frames_only = false;  // The NIC has refused it.
  Fault outcome;                // What a flush reports.
  size_t result_received = 0;
  Post post;
  std::array<iovec, Sources::kMax> data_list{};
  std::array<iovec, kMaxBuffers> result_list{};
  std::vector<Piece> piece_list;
  std::vector<std::shared_ptr<Pin>> pins;
  Operations& owner;
};

using OpList = List<Op, &Op::hook>;

}  // namespace rdmo
