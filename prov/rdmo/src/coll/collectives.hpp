// SPDX-License-Identifier: BSD-2-Clause
// An endpoint's collective groups, as a layer above its engine. Every call needs the endpoint's lock.
#pragma once

#include <map>
#include <unordered_map>

#include "coll/group.hpp"

namespace rdmo::coll {

class Collectives final : public UpperLayer, Immovable {
 public:
  explicit Collectives(Engine& engine);
  ~Collectives();

  // The roster has our own rank. The listener may be called before this returns. Throws.
  Group& join(Roster&& roster, JoinListener& listener);
  // Destroys the group.
  void leave(Group& group) noexcept;
  // The group is_joined. False if too many collectives are outstanding. Throws std::bad_alloc.
  [[nodiscard]] bool post(Group& group, const CollectivePost& post);

  unsigned pump() override;

 private:
  // A peer's latest word on each group that we have yet to join: its digest of the order, or its abort.
  struct Greetings {
    PeerRef peer;
    std::map<GroupId, uint64_t> order_digests;
    std::map<GroupId, Abort> aborts;
  };

  void on_frame(Connection& connection, Bytes frame) override;
  void on_drained(const Peer& peer) noexcept override;
  void on_lost(Peer& peer, Fault fault) noexcept override;
  [[nodiscard]] bool talks_to(const Peer& peer) noexcept override;
  [[nodiscard]] bool busy() const noexcept override { return !due_.empty(); }

  [[nodiscard]] bool on_greeting(Connection& connection, const GroupId& id, Bytes rest);
  [[nodiscard]] bool on_early_abort(Peer& peer, const GroupId& id, Bytes rest);
  [[nodiscard]] bool has_joined(const GroupId& id) const noexcept;
  void make_due(Group& group) noexcept;
  void advance_in_call(Group& group) noexcept;

  Engine& engine_;
  CollectiveCalls calls_;
  std::map<GroupId, Group> groups_;
  List<Group, &Group::due_hook> due_;
  std::unordered_map<uint64_t, uint64_t> joins_;  // How many we have made, by GroupId::members.
  std::unordered_map<const Peer*, Greetings> greetings_;
};

}  // namespace rdmo::coll
