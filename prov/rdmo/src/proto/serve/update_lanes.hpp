// SPDX-License-Identifier: BSD-2-Clause
// The lanes in which each kind of request keeps its turn.
#pragma once

#include "proto/serve/target_connection.hpp"

namespace rdmo {

inline constexpr Lanes::Key kAtomicsLane = nullptr;

// In a worker. A read's slice is held until the initiator takes it, so a connection has one at a time. A
// write stands in its lane until it has room, so that a round asks for one of each connection's.
inline constexpr size_t kReadSliceBytes = kMiB;
inline constexpr char kSlicedReadsLane{};
inline constexpr char kPulledWritesLane{};

inline bool is_sliced_read(const Access& access) noexcept {
  return access.header.verb == Verb::kRead && access.total > kReadSliceBytes;
}

// Calls `visit` with each lane of a request, some perhaps more than once, until it returns true.
bool any_lane(const Access& access, auto visit) {
  const Verb verb = access.header.verb;
  if (is_sliced_read(access)) return visit(&kSlicedReadsLane);
  if (verb == Verb::kWrite) return access.header.has(kPulled) && visit(&kPulledWritesLane);
  // A release would wait for ever behind an append that waits for it, and so would an append behind a fetch.
  if (verb == Verb::kLogCommand && static_cast<LogCommand>(access.header.op) != LogCommand::kRelease)
    return access.regions[0] != nullptr && visit(access.extents[0].iov_base);
  // A pointer append is an atomic on its word, and never waits for room. Nor does a chain.
  if (verb != Verb::kAppend)
    return (verb == Verb::kAtomic || verb == Verb::kAppendPointer || access.header.is_chain()) &&
           visit(kAtomicsLane);
  for (size_t i = 0; i < access.header.records(); ++i) {
    if (access.regions[i] != nullptr && visit(access.extents[i].iov_base)) return true;
  }
  return false;
}

inline bool is_behind_others(const TargetConnection& from, const Access& access) noexcept {
  return any_lane(access, [&](Lanes::Key lane) { return from.lanes().is_occupied(lane); });
}

}  // namespace rdmo
