// SPDX-License-Identifier: BSD-2-Clause
// The frames that the members of a collective group exchange. See docs/formats.md.
#pragma once

#include "wire/atomic_types.hpp"
#include "wire/frames.hpp"
#include "wire/limits.hpp"

namespace rdmo {

inline constexpr size_t kMaxMembers = size_t{1} << 20;
// The groups that one endpoint may have open. A peer keeps that many greetings for it.
inline constexpr size_t kMaxGroups = 4096;
// A step's data goes unasked up to here. Every datatype's size divides it.
inline constexpr size_t kFirstPartBytes = kEagerBytes;

// Each member works this out by itself, and all get the same.
struct GroupId {
  uint64_t members;  // A digest of their addresses, whatever their order.
  uint64_t number;   // How often the endpoint has joined those members before.

  auto operator<=>(const GroupId&) const = default;
};

enum class CollectiveKind : uint8_t {
  kGreeting,  // The sender has called the join. A digest of the members' order follows.
  kFirst,     // Begins a step. A StepHeader follows, and the data up to kFirstPartBytes.
  kReady,     // Answers a kFirst that had only a part of the data.
  kMore,      // The next part of the data, after a kReady.
  kAbort,     // An Abort follows.
};

struct CollectiveHeader {
  FrameType type = FrameType::kCollective;
  CollectiveKind kind = CollectiveKind::kGreeting;
  uint8_t step = 0;
  std::array<uint8_t, 5> unused{};
  GroupId group{};
};

// The arguments that all members must agree on. Those that a collective lacks are zero.
struct Signature {
  uint8_t collective = 0;  // An fi_collective_op.
  uint8_t datatype = 0;
  uint8_t op = 0;
  uint8_t unused = 0;
  uint32_t root = 0;  // A rank.
  uint64_t count = 0;

  bool operator==(const Signature&) const = default;
};

struct StepHeader {
  uint64_t sequence;  // Of the group's collectives. The join is the first, and has 0.
  Signature signature;
};

// The collectives from `sequence` on fail.
struct Abort {
  static constexpr uint32_t kNobody = UINT32_MAX;
  static constexpr uint32_t kSender = UINT32_MAX - 1;

  uint64_t sequence = 0;
  uint32_t rank = kNobody;  // The member that the reason is about.
  Reason reason = Reason::kNone;
  std::array<uint8_t, 3> unused{};
};

struct AbortFrame {
  AbortFrame(const GroupId& group, const Abort& what)
      : header{.kind = CollectiveKind::kAbort, .group = group}, abort(what) {}

  CollectiveHeader header;
  Abort abort;
};

}  // namespace rdmo
