// SPDX-License-Identifier: BSD-2-Clause
#include "coll/collectives.hpp"

#include "os/error.hpp"

namespace rdmo::coll {

Collectives::Collectives(Engine& engine) : engine_(engine), calls_(engine.context().reporter) {
  engine_.set_upper_layer(this);
}

Collectives::~Collectives() {
  while (!groups_.empty()) leave(groups_.begin()->second);
  engine_.set_upper_layer(nullptr);
}

// ---- The program's calls

Group& Collectives::join(Roster&& roster, JoinListener& listener) {
  if (groups_.size() == kMaxGroups) throw Error(FI_ENOSPC, "the endpoint has too many groups open");
  uint64_t& joins = joins_[roster.set_digest()];
  const GroupId id{roster.set_digest(), joins};
  Group& group = groups_.try_emplace(id, engine_, calls_, id, std::move(roster), listener).first->second;
  ++joins;
  for (auto next = greetings_.begin(); next != greetings_.end();) {
    Greetings& kept = next->second;
    if (const auto greeting = kept.order_digests.extract(id))
      group.on_greeting(*kept.peer, greeting.mapped());
    if (const auto abort = kept.aborts.extract(id))
      (void)group.on_frame(*kept.peer, {.kind = CollectiveKind::kAbort}, bytes_of(abort.mapped()));
    next = kept.order_digests.empty() && kept.aborts.empty() ? greetings_.erase(next) : std::next(next);
  }
  advance_in_call(group);
  return group;
}

void Collectives::leave(Group& group) noexcept {
  group.leave();
  groups_.erase(groups_.find(group.id()));
  engine_.after_upper_call();
}

bool Collectives::post(Group& group, const CollectivePost& post) {
  if (calls_.is_full()) return false;
  group.add(post);
  engine_.context().stats().add(Stat::kCollective);
  advance_in_call(group);
  return true;
}

void Collectives::advance_in_call(Group& group) noexcept {
  group.advance();
  if (group.awaits_link()) make_due(group);
  engine_.after_upper_call();
}

// ---- The engine's calls

void Collectives::make_due(Group& group) noexcept {
  if (!group.due_hook.is_linked()) due_.push_back(group);
  engine_.context().pending().schedule();
}

unsigned Collectives::pump() {
  unsigned work = 0;
  for (auto next = due_.begin(); next != due_.end();) {
    Group& group = *next++;
    work += group.advance();
    if (!group.awaits_link()) group.due_hook.unlink();
  }
  return work;
}

void Collectives::on_frame(Connection& connection, Bytes frame) {
  CollectiveHeader header;
  bool is_sound = take(frame, header);
  const auto found = groups_.find(header.group);
  if (is_sound && header.kind == CollectiveKind::kGreeting) {
    is_sound = on_greeting(connection, header.group, frame);
  } else if (is_sound && found != groups_.end()) {
    is_sound = found->second.on_frame(connection.peer(), header, frame);
  } else if (is_sound && !has_joined(header.group)) {
    is_sound =
        header.kind == CollectiveKind::kAbort && on_early_abort(connection.peer(), header.group, frame);
  }
  if (found != groups_.end()) make_due(found->second);
  if (!is_sound) connection.reject("a malformed frame of a collective");
}

bool Collectives::on_greeting(Connection& connection, const GroupId& id, Bytes rest) {
  uint64_t order_digest = 0;
  if (!parse_whole(rest, order_digest)) return false;
  if (const auto group = groups_.find(id); group != groups_.end()) {
    group->second.on_greeting(connection.peer(), order_digest);
  } else if (has_joined(id)) {
    connection.outbox().send(AbortFrame(id, {.rank = Abort::kSender, .reason = Reason::kMemberLeft}));
  } else {
    Greetings& kept = greetings_[&connection.peer()];
    kept.peer = &connection.peer();
    if (kept.order_digests.size() == kMaxGroups) return false;
    kept.order_digests[id] = order_digest;
  }
  return true;
}

// An abort that is not kept comes again, in answer to our greeting.
bool Collectives::on_early_abort(Peer& peer, const GroupId& id, Bytes rest) {
  Abort abort;
  if (!parse_whole(rest, abort)) return false;
  Greetings& kept = greetings_[&peer];
  kept.peer = &peer;
  kept.order_digests.erase(id);
  if (kept.aborts.size() != kMaxGroups) kept.aborts[id] = abort;
  return true;
}

// The group may have been left since.
bool Collectives::has_joined(const GroupId& id) const noexcept {
  const auto joins = joins_.find(id.members);
  return joins != joins_.end() && id.number < joins->second;
}

void Collectives::on_drained(const Peer& peer) noexcept {
  for (Group& group : due_) group.on_drained(peer);
}

bool Collectives::talks_to(const Peer& peer) noexcept {
  return std::ranges::any_of(groups_, [&](auto& entry) { return entry.second.has_neighbour(peer); });
}

void Collectives::on_lost(Peer& peer, Fault fault) noexcept {
  for (auto& [id, group] : groups_) {
    if (group.on_lost(peer, fault)) make_due(group);
  }
  if (Engine::open_route(peer) == nullptr) greetings_.erase(&peer);
}

}  // namespace rdmo::coll
