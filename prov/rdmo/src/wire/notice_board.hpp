// SPDX-License-Identifier: BSD-2-Clause
// What a worker reports for one endpoint: remote CQ data and counts. See docs/formats.md.
//
// The board lies in the target's memory, and the worker writes to it before it answers the initiator. So
// whatever becomes of the worker, the notice of an acknowledged request is there for the target to read.
#pragma once

#include "wire/address.hpp"

namespace rdmo::control {

// Notices that a worker may have written for one endpoint and not had back as credit.
inline constexpr size_t kNoticeWindow = 1024;

// Indexes of NoticeBoard::counts. The target gives the rest to the counters that are bound to its regions.
inline constexpr size_t kRemoteReads = 0;
inline constexpr size_t kRemoteWrites = 1;
inline constexpr size_t kFirstRegionCount = 2;
inline constexpr size_t kRegionCounts = 4096;
inline constexpr size_t kCounts = kFirstRegionCount + kRegionCounts;

// An entry for the endpoint's receive queue.
struct Notice {
  uint64_t flags;
  uint64_t length;
  uint64_t data;
  // These two name the initiator, as parts of its alias.
  Secret secret;
  NetAddress target;
  std::array<uint8_t, 6> unused;
};
static_assert(Plain<Notice> && sizeof(Notice) == 64);

// Only the worker writes: a notice, then the tail, then the counts. The target reads in the other order.
struct NoticeBoard {
  std::array<Notice, kNoticeWindow> notices;  // A ring.
  uint64_t tail;                              // The number of notices ever written.
  std::array<uint64_t, kCounts> counts;       // Totals, which only grow.
};

}  // namespace rdmo::control
