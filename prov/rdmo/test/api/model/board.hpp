// SPDX-License-Identifier: BSD-2-Clause
// The memory that the director shares with the target and the initiators: its orders, and what they saw.
#pragma once

#include <atomic>
#include <span>

#include "model/plan.hpp"

namespace rdmo::test::model {

inline constexpr size_t kMostInitiators = 3;
inline constexpr size_t kMostStreams = 8;
inline constexpr size_t kMostDomains = 2;

// Each round has these, and the director waits for everyone between them.
enum class Phase {
  kPrepare,  // Buffers are filled, arenas registered and receives posted.
  kPost,     // Streams post until every operation has ended.
  kRecover,  // After a loss, each initiator repeats a request and a message until both succeed.
  kCollect,  // The target takes in what is left, and reports.
};
constexpr unsigned step_of(size_t round, Phase phase) { return 4 * round + static_cast<unsigned>(phase) + 1; }

// What became of an operation.
struct Outcome {
  enum class State { kNotPosted, kPosting, kRefused /* by the call */, kPosted, kCompleted };

  std::atomic<State> state;
  std::atomic<int> error;
  std::atomic<uint64_t> error_data;
  // The target's entries for it: of the receive, or of its CQ data.
  std::atomic<unsigned> arrivals;
  // For a pooled send: how many receives had been posted before the one that it matched.
  std::atomic<uint64_t> receive;
};

// Where the consumer found a record.
struct Sighting {
  std::atomic<unsigned> count;
  std::atomic<uint64_t> start;
  std::atomic<uint64_t> end;
};

struct InitiatorReport {
  std::atomic<unsigned> step_done;
  // In this round: error entries and failed calls, and among them the entries that name no operation.
  std::atomic<unsigned> errors;
  std::atomic<unsigned> anonymous_errors;
};

struct TargetReport {
  std::atomic<unsigned> step_done;
  // These are valid once step_done says so.
  std::array<Address, kMostDomains> addresses;
  std::array<const uint8_t*, kMostStreams> arenas;
  uint64_t counter;
  // What was not yet released at the end of the round.
  std::array<uint64_t, kSharedLogs + kLogsOfAStream * kMostStreams> log_bytes;
};

struct Orders {
  std::atomic<unsigned> step;
  std::atomic<bool> initiators_idle;
  std::atomic<bool> target_paused;
  std::atomic<Ending> target_ending;
  std::array<std::atomic<bool>, kMostStreams> close_arena;
};

// Zeroed memory that children inherit.
std::shared_ptr<void> map_shared(size_t bytes);

class Board {
  struct Fixed {
    Orders orders;
    TargetReport target;
    std::array<InitiatorReport, kMostInitiators> initiators;
    std::atomic<size_t> posts;
    std::atomic<uint64_t> evidence;
  };

  template <class Value>
  Value* allocate(size_t count) {
    return static_cast<Value*>(mappings_.emplace_back(map_shared(count * sizeof(Value) + 1)).get());
  }

  std::vector<std::shared_ptr<void>> mappings_;
  Fixed& fixed_ = *allocate<Fixed>(1);

 public:
  explicit Board(const Plan& plan)
      : outcomes(allocate<Outcome>(plan.operations.size())),
        sightings(allocate<Sighting>(plan.records.size())),
        results(allocate<uint8_t>(plan.result_bytes)) {}

  Orders& orders = fixed_.orders;
  TargetReport& target = fixed_.target;
  std::array<InitiatorReport, kMostInitiators>& initiators = fixed_.initiators;
  // Those begun in this round.
  std::atomic<size_t>& posts = fixed_.posts;
  // The sum of the initiators' Route::evidence.
  std::atomic<uint64_t>& evidence = fixed_.evidence;
  // By id.
  Outcome* const outcomes;
  Sighting* const sightings;
  // As each was at the moment of its completion.
  uint8_t* const results;
};

// Gives up the core for a moment. A run has several times as many threads as a small machine has cores, and a
// thread that wakes from sleep interrupts the others at random places.
void nap();

}  // namespace rdmo::test::model
