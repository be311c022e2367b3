// SPDX-License-Identifier: BSD-2-Clause
// One endpoint's part in a group: it runs the group's collectives one after another, and spreads a failure.
//
// No member ends a collective before all have begun it. So a neighbour is at most one collective ahead, and
// all that it can send early is the first frame of a step.
#pragma once

#include "coll/call.hpp"
#include "coll/neighbour.hpp"
#include "coll/roster.hpp"
#include "coll/run.hpp"

namespace rdmo::coll {

class JoinListener {
 public:
  virtual void on_join_ended(Fault fault, const std::optional<PeerName>& peer) noexcept = 0;

 protected:
  ~JoinListener() = default;
};

class Group : Immovable {
 public:
  // The roster has our own rank.
  Group(Engine& engine, CollectiveCalls& calls, const GroupId& id, Roster roster, JoinListener& listener);

  [[nodiscard]] const GroupId& id() const noexcept { return id_; }
  [[nodiscard]] const Roster& roster() const noexcept { return roster_; }
  [[nodiscard]] bool is_joined() const noexcept { return sequence_ != 0; }
  [[nodiscard]] bool has_neighbour(const Peer& peer) noexcept { return neighbour_at(peer) != nullptr; }

  // The group is_joined.
  void add(const CollectivePost& post);
  // Cancels the calls, and tells the neighbours. The listener hears nothing more.
  void leave() noexcept;

  // These only take note. `advance` has to follow.
  void on_greeting(Peer& peer, uint64_t order_digest);
  // False if no member would send that.
  [[nodiscard]] bool on_frame(const Peer& peer, const CollectiveHeader& header, Bytes rest);
  void on_drained(const Peer& peer) noexcept;
  // False if the peer is no neighbour.
  bool on_lost(const Peer& peer, Fault fault) noexcept;

  // Does what can be done now, and returns how much that was.
  unsigned advance() noexcept;
  // The last `advance` has found a link full, or has left frames in one. No frame will prompt the next call.
  [[nodiscard]] bool awaits_link() const noexcept { return was_refused_ || holds_frames(); }

  ListHook due_hook;

 private:
  // A step's first frame that has come before we reached that step.
  struct Early {
    const Neighbour* sender = nullptr;  // Null while there is none.
    Signature signature;
    Payload data;
  };
  static constexpr uint64_t kUnbroken = UINT64_MAX;

  Neighbour* neighbour_at(const Peer& peer) noexcept;
  Neighbour& neighbour_of(uint32_t rank) noexcept;
  [[nodiscard]] std::span<Early> early_for(uint64_t sequence) noexcept;
  [[nodiscard]] bool is_broken() const noexcept { return abort_.sequence <= sequence_; }
  [[nodiscard]] bool holds_frames() const noexcept {
    return std::ranges::any_of(neighbours_, &Neighbour::holds_frames);
  }
  [[nodiscard]] bool is_in_step() const noexcept { return run_ && !run_->is_over(); }

  [[nodiscard]] bool on_first(const Neighbour& sender, unsigned step, Bytes rest);
  [[nodiscard]] bool on_abort(Neighbour* sender, Bytes rest) noexcept;
  [[nodiscard]] bool still_needs(const Neighbour& neighbour) noexcept;

  [[nodiscard]] bool greet();
  [[nodiscard]] bool begin_run();
  [[nodiscard]] bool exchange();
  void receive_step();
  void send_step();
  [[nodiscard]] bool try_send(Neighbour& to, CollectiveKind kind, size_t bytes, auto fill);
  [[nodiscard]] bool end_run();

  void break_from(uint64_t sequence, Reason reason, uint32_t rank = Abort::kNobody) noexcept;
  [[nodiscard]] bool spread_abort() noexcept;
  void fail_all(Fault fault, uint32_t rank) noexcept;

  Engine& engine_;
  CollectiveCalls& calls_;
  const GroupId id_;
  const Roster roster_;
  const uint32_t rank_;
  JoinListener* listener_;  // Until the join has ended.
  std::vector<Neighbour> neighbours_;

  uint64_t sequence_ = 0;  // Of the collective that is under way, or else the next.
  List<CollectiveCall, &CollectiveCall::hook> queue_;  // Its front is under way, after the join.
  std::optional<Run> run_;
  std::vector<Early> early_;  // For each step of two collectives.

  Abort abort_{.sequence = kUnbroken};  // The earliest that we know of.
  Instant report_by_ = kNever;          // Set when we reach the collective that fails.

  // Of the current `advance`.
  unsigned work_ = 0;
  size_t sent_bytes_ = 0;
  bool was_refused_ = false;  // A frame could not be sent.
};

}  // namespace rdmo::coll
