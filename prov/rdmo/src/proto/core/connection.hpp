// SPDX-License-Identifier: BSD-2-Clause
// One channel to a peer, as all roles see it. The engine derives a record from it, which adds each role's
// part.
#pragma once

#include "link/shm/channel.hpp"
#include "proto/core/outbox.hpp"
#include "proto/core/peer.hpp"
#include "wire/handshake.hpp"

namespace rdmo {

class Connection : Immovable {
  ListHook closed_hook_;

 public:
  using ClosedList = List<Connection, &Connection::closed_hook_>;

  // The connection joins `closed` when it is closed.
  Connection(PendingWork& pending, ClosedList& closed, std::unique_ptr<Channel> channel)
      : link_kind_(channel->link().kind()),
        traits_(channel->traits()),
        outbox_(pending, std::move(channel)),
        pending_(pending),
        closed_(closed) {}
  virtual ~Connection() = default;

  [[nodiscard]] LinkKind link_kind() const noexcept { return link_kind_; }
  [[nodiscard]] bool is_shm() const noexcept { return link_kind_ == LinkKind::kShm; }
  [[nodiscard]] const Channel::Traits& traits() const noexcept { return traits_; }

  // The channel is released when the connection ends, before the roles hear of that.
  [[nodiscard]] bool has_channel() const noexcept { return outbox_.channel() != nullptr; }
  [[nodiscard]] Channel& channel() const noexcept { return *outbox_.channel(); }
  // The channel of a connection that is_shm.
  [[nodiscard]] shm::ShmChannel& shm() const noexcept { return static_cast<shm::ShmChannel&>(channel()); }
  // For frames that must go, even if the link is full now.
  Outbox& outbox() noexcept { return outbox_; }

  // Channel's own calls. The shm link is called by its type, so that a small message's path has no call in
  // it.
  RDMO_INLINE std::byte* reserve(size_t bytes) const {
    return is_shm() ? shm().reserve(bytes) : channel().reserve(bytes);
  }
  RDMO_INLINE bool commit(size_t bytes, Urgency urgency) const {
    return is_shm() ? shm().commit(bytes, urgency) : channel().commit(bytes, urgency);
  }
  RDMO_INLINE void mark() const noexcept { is_shm() ? shm().mark() : channel().mark(); }

  // The longest message that is sent without a rendezvous.
  [[nodiscard]] size_t sar_bytes() const noexcept {
    return traits_.high_latency ? kHighLatencySarBytes : kSarBytes;
  }

  // A dialled connection has its peer from the start, and an accepted one once that has proved itself.
  [[nodiscard]] bool has_peer() const noexcept { return peer_ != nullptr; }
  [[nodiscard]] Peer& peer() const noexcept { return *peer_; }
  void identify(PeerRef peer) noexcept { peer_ = std::move(peer); }

  // The handshake is over, and frames go to the roles from now on.
  void open(const Cipher& cipher) noexcept {
    cipher_ = cipher;
    state_ = State::kOpen;
  }
  // Our endpoint is closing: frames still leave, but none that arrives is handled.
  void shut_down() noexcept {
    state_ = State::kShuttingDown;
    channel().shut_down();
  }
  // Frames are ignored from now on. The connection ends with this round of progress, or with the next.
  void close(int error) noexcept;
  // Closes a connection whose peer has sent what no rdmo would.
  [[gnu::cold]] void reject(const char* what) noexcept;

  [[nodiscard]] bool is_handshaking() const noexcept { return state_ == State::kHandshaking; }
  [[nodiscard]] bool is_open() const noexcept { return state_ == State::kOpen; }
  [[nodiscard]] bool is_shutting_down() const noexcept { return state_ == State::kShuttingDown; }
  [[nodiscard]] bool is_closed() const noexcept { return state_ == State::kClosed; }
  // The errno that the connection was closed with.
  [[nodiscard]] int error() const noexcept { return error_; }

  // The one that copies streams out of frames.
  Copier& copier() noexcept { return copier_; }
  Cipher& cipher() noexcept { return cipher_; }

 private:
  enum class State : uint8_t { kOpen, kHandshaking, kShuttingDown, kClosed };

  State state_ = State::kHandshaking;
  const LinkKind link_kind_;
  const Channel::Traits traits_;
  int error_ = 0;
  PeerRef peer_;
  Outbox outbox_;
  Copier copier_{*outbox_.channel()};
  Cipher cipher_;
  PendingWork& pending_;
  ClosedList& closed_;
};

}  // namespace rdmo
