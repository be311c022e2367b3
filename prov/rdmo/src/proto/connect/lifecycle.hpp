// SPDX-License-Identifier: BSD-2-Clause
// The connect role's parts of a connection and of a peer. ConnectionMap keeps their stages and lists.
#pragma once

#include "link/failed_dials.hpp"
#include "proto/core/connection.hpp"

namespace rdmo {

class PeerConnections;

// How far one connection has come.
class Lifecycle : Immovable {
 public:
  explicit Lifecycle(Connection& connection) noexcept : connection_(connection) {}

  // The incarnation of the peer's endpoint, once it has proved itself.
  [[nodiscard]] uint64_t incarnation() const noexcept { return incarnation_; }

  // The peer has closed its endpoint, and has not died.
  void on_bye() noexcept {
    peer_said_bye_ = true;
    connection_.close(ECONNRESET);
  }
  // We are ending the connection, so its end does not say that the peer is lost.
  void on_disconnecting() noexcept { disconnecting_ = true; }

 private:
  friend class ConnectionMap;
  friend class PeerConnections;

  enum class Stage : uint8_t {
    kDialled,   // We have sent Hello, and have had no Welcome yet.
    kAccepted,  // A stranger has connected, and has not proved itself yet.
    kProved,    // The peer has proved itself, and our Welcome is due.
    kOpen,
  };

  [[nodiscard]] bool is_in(Stage stage) const noexcept { return stage_ == stage && !connection_.is_closed(); }

  Connection& connection_;
  PeerConnections* peer_ = nullptr;  // Null for a stranger.
  Stage stage_ = Stage::kAccepted;
  bool peer_said_bye_ = false;
  bool disconnecting_ = false;
  bool abandoned_ = false;  // By close_all, so a dial is not made again.
  size_t next_link_ = 0;    // The link to try if this dial fails.
  unsigned redials_ = 0;    // How often peers have hung up on the dials by this link before this one.
  uint64_t incarnation_ = 0;
  uint64_t serial_ = 0;  // Of an accepted one: counts them in the order of their Hellos.
  Instant proved_at_{};
  std::unique_ptr<Handshake> handshake_;  // Until the connection is open.
  ListHook stage_hook_;

  using StageList = List<Lifecycle, &Lifecycle::stage_hook_>;
};

// All connections to one peer, open or not.
class PeerConnections : Immovable {
 public:
  explicit PeerConnections(Peer& peer) noexcept : is_named_(peer.address().is_named()), peer_(peer) {}

  // The open connection that our operations take, or null.
  [[nodiscard]] Connection* route() const noexcept {
    return route_ != nullptr ? &route_->connection_ : nullptr;
  }
  [[nodiscard]] bool is_dialling() const noexcept { return dial_ != nullptr; }
  // The peer was connected, went without a Bye, and has not come back.
  [[nodiscard]] bool is_lost() const noexcept { return lost_; }

  // The last dial has reached somebody whose secret or auth key is not ours.
  [[nodiscard]] bool was_refused() const noexcept { return was_refused_; }

  [[nodiscard]] bool is_named() const noexcept { return is_named_; }
  // An operation is about to be posted. Could a new process have taken the peer's place since the last one?
  [[nodiscard]] RDMO_INLINE bool may_have_restarted() noexcept { return is_named_ && has_paused(); }
  // The peer's connections have just been found sound.
  void on_checked() noexcept { used_at_ = now(); }

  // The peer is another endpoint's worker, and is dialled with the credentials for that.
  void set_worker() noexcept { is_worker_ = true; }

  void cancel_dial() noexcept {
    if (dial_ != nullptr) std::exchange(dial_, nullptr)->connection_.close(ECANCELED);
  }
  // Ends the dial and the route, which does not make the peer lost.
  void disconnect() noexcept {
    cancel_dial();
    if (route_ == nullptr) return;
    route_->on_disconnecting();
    route_->connection_.close(ECANCELED);
  }
  void close_all(int error) noexcept {
    for (Lifecycle* each : all_) {
      each->abandoned_ = true;
      each->connection_.close(error);
    }
  }

 private:
  friend class ConnectionMap;

  // No service restarts as fast as this.
  static constexpr Instant kShortestRestart = std::chrono::microseconds(50);

  [[gnu::noinline]] bool has_paused() noexcept {
    const Instant time = now();
    if (time - used_at_ >= kShortestRestart) return true;
    used_at_ = time;
    return false;
  }

  [[nodiscard]] Lifecycle* first_in(Lifecycle::Stage stage) const noexcept {
    const auto found = std::ranges::find_if(all_, [&](const Lifecycle* each) { return each->is_in(stage); });
    return found != all_.end() ? *found : nullptr;
  }

  const bool is_named_;
  Instant used_at_{};
  Peer& peer_;
  Lifecycle* route_ = nullptr;
  Lifecycle* dial_ = nullptr;
  // Whose Welcome we have had last, and the serial of the latest Hello at that time.
  uint64_t welcomed_by_ = 0;
  uint64_t welcomed_after_ = 0;
  bool lost_ = false;
  bool is_worker_ = false;
  bool was_refused_ = false;
  bool missed_by_shm_ = false;  // The dial under way found nobody there, and has yet to look again.
  bool warned_of_busy_ = false;
  std::vector<Lifecycle*> all_;
  FailedDials failed_dials_;
};

}  // namespace rdmo
