// SPDX-License-Identifier: BSD-2-Clause
// Everything that a seed decides. It is drawn before any process starts, so all of them know it.
//
// One target serves two or three initiators. Each posting thread is a stream, and has an arena of the
// target's memory to itself. The logs and a counter lie in the commons, which every domain registers.
#pragma once

#include <chrono>
#include <memory>

#include "model/operation.hpp"

namespace rdmo::test::model {

// What steers operations onto one of the ways to the target's memory.
struct Route {
  enum class Worker { kNone, kOnTheHost, kRelaying, kOnAnotherDevice };

  // The target's memory comes from FI_RDMO_MEM_OPS.
  bool allocator = false;
  // The target counts remote accesses, which rules out the mapping and the NIC.
  bool counted = false;
  // Most rounds have nothing but operations that fit an inject.
  bool mostly_small = false;
  // Every receiver prefers CMA to the stream, as it comes to between far CPUs.
  bool prefers_cma = false;
  Worker worker = Worker::kNone;
  unsigned threads = 1;
  // Every domain has FI_PROGRESS_AUTO.
  bool automatic = false;
  // The target's endpoints are in one domain.
  bool one_domain = false;
  // The statistic, of the worker or else of the initiators, that shows that the route was taken.
  const char* evidence = nullptr;
};

inline constexpr uint64_t kCommonsKey = 1;
// The counter is the commons' first word.
inline constexpr size_t kCounterOffset = 0;
// Nobody writes the second, so a read of it races with no other domain's thread.
inline constexpr size_t kSpareWordOffset = 8;
// An arena starts with the words of pointer appends.
inline constexpr size_t kPointerWords = 4;
inline constexpr size_t kArenaDataOffset = kPointerWords * sizeof(uint64_t);
// An arena is registered under this many consecutive keys.
inline constexpr unsigned kArenaKeys = 2;
inline constexpr size_t kMostAskedBuffers = 1024;
inline constexpr size_t kLongestPooledMessage = 600 * kKiB;
// The CQ data of a message that belongs to no operation.
inline constexpr uint32_t kNoOperation = 0;

struct LogShape {
  [[nodiscard]] bool has(uint32_t flag) const { return (flags & flag) != 0; }
  // What follows each record, and what a ring keeps behind its head.
  [[nodiscard]] size_t trailer_bytes() const { return has(FI_RDMO_LOG_CHECKED) ? 16 : 0; }

  size_t offset = 0;
  size_t capacity = 0;
  uint32_t flags = 0;
};
// These come first, and each stream's own follow.
inline constexpr unsigned kSharedLogs = 2;
inline constexpr unsigned kLogsOfAStream = 2;

enum class Ending { kNone, kClose, kExit, kKill };

// What the director does to a process while the streams post.
struct Event {
  enum class Kind {
    kPauseTarget,
    kUnpauseTarget,
    kStop,
    kContinue,
    kEndTarget,
    kKillInitiator,
    kDrainWorker,
    kKillWorker,
    kCloseArena
  };
  static constexpr unsigned kTarget = 100;
  static constexpr unsigned kWorker = 101;

  Kind kind;
  // An initiator, kTarget or kWorker; for kCloseArena, a stream.
  unsigned who = 0;
  // It is due once this many of the round's posts have begun, or `patience` after the event before it. With
  // 0, the streams wait for it.
  size_t after_posts = 0;
  std::chrono::microseconds patience{};
  // If set, it is due as the post of this one begins, and the count only orders the events.
  const Operation* during = nullptr;
};

struct StreamRound {
  std::vector<const Operation*> operations;
  uint64_t arena_key = 0;
  // The round starts with new, zeroed memory.
  bool fresh_arena = false;
  // The target closes the arena during the round, and reuses the memory.
  bool closes = false;
};

// Streams post, events strike, everything ends, and the judge looks.
struct Round {
  // May operations fail because a connection is lost?
  [[nodiscard]] bool is_lossy() const { return new_target || target_ending != Ending::kNone || kills_worker; }

  // Before the round: how the target is ended, whether one is started in place of an earlier one, and for how
  // long the initiators make no call afterwards. With no idle time they poll throughout.
  Ending target_ending_before = Ending::kNone;
  bool new_target = false;
  std::chrono::milliseconds idle{};

  std::vector<StreamRound> streams;
  std::vector<Event> events;
  Ending target_ending = Ending::kNone;
  bool replaces_worker = false;  // As it begins, so the target hands over under its streams.
  bool kills_worker = false;
  // An initiator closes or exits as soon as it has its last completion. The next round has a new one.
  std::vector<Ending> initiator_endings;
};

struct Plan {
  Plan(const Route& its_route, uint64_t its_seed);

  [[nodiscard]] unsigned streams() const { return initiators * route.threads; }
  [[nodiscard]] unsigned initiator_of(unsigned stream) const { return stream / route.threads; }
  [[nodiscard]] unsigned domain_of(unsigned initiator) const { return initiator % domains; }
  // Those of every endpoint.
  [[nodiscard]] Options options() const;
  [[nodiscard]] std::string describe(size_t round) const;
  // Gives a log its place in the commons.
  LogShape place_log(size_t capacity, uint32_t flags);

  const Route route;
  const uint64_t seed;
  unsigned initiators = 0;
  // Of the target. Each has one endpoint, and a thread that serves it. Route::one_domain merges them.
  unsigned domains = 0;
  // The target is a named service, so a new one has the old one's address.
  bool named = false;
  bool target_sleeps = false;
  bool cma = true;
  // The endpoints ask for kMostAskedBuffers.
  bool many_buffers = false;
  // The arenas have FI_RDMO_CHAIN.
  bool grants_chains = false;
  // The arenas are device memory, which takes no chain, pointer word or append's signal.
  bool has_device_arenas = false;
  Ordering ordering = Ordering::kBasic;
  size_t arena_bytes = 0;
  size_t commons_bytes = 0;
  std::vector<LogShape> logs;
  // Those that no consumer watches: see held_log.hpp.
  std::vector<LogShape> held_logs;

  std::vector<Round> rounds;
  // Both by id. Neither has an id 0.
  std::vector<std::unique_ptr<Operation>> operations;
  std::vector<Record> records;
  // The most that one round's operations fetch.
  size_t result_bytes = 0;
};

}  // namespace rdmo::test::model
