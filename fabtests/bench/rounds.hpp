// SPDX-License-Identifier: BSD-2-Clause
// A trial is a series of rounds: one that checks every byte, some that warm up and find the count, the timed
// one, and one more that checks every byte.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "channel.hpp"
#include "payload.hpp"
#include "trial.hpp"

namespace bench {

struct Round {
  uint64_t first = 0;  // operations are numbered through the trial, so that stale data never passes
  uint64_t count = 0;  // 0 ends the trial
  uint64_t whole = 0;  // see Payload; no bool, since it comes from a socket
  // Each end sets these for itself.
  uint32_t numbered = 1;  // whether payloads carry their number, if they are not whole
  uint32_t on_device = 0;

  [[nodiscard]] Payload payload(size_t size) const {
    return {whole != 0 || numbered != 0 ? size : 0, whole != 0, on_device != 0};
  }
};

// One end of a test. Only the initiator's run() is timed, and it returns once the target has everything.
class Side {
 public:
  Side() = default;
  Side(const Side&) = delete;
  Side& operator=(const Side&) = delete;
  virtual ~Side() = default;

  virtual void prepare(const Round& /*round*/) {}
  virtual void run(const Round& round) = 0;
  virtual void check(const Round& /*round*/) {}

  // For an initiator with figures of its own: they are about the rounds since the last restart.
  virtual void restart() {}
  virtual void add_figures(Report& /*report*/) const {}
};

// How a test keeps its contender busy.
struct Load {
  std::string method;
  uint64_t window = 1;  // calls in flight
  uint64_t operations_per_call = 1;
  uint64_t round_limit = UINT64_MAX;  // more operations are played as several rounds, and their times added
};

// Plays trial.role. Only the initiator's report has figures.
Report play_rounds(const Trial& trial, Side& side, const Load& load, const Channel& partner,
                   const Channel::Progress& progress);

// Runs `body`, which opens an endpoint and ends in play_rounds, and reports what it took in time and memory.
Report with_footprint(const Trial& trial, const Channel& partner, const std::function<Report()>& body);

// The calls in flight when each needs a buffer of trial.size to itself.
uint64_t bounded_window(const Trial& trial);

// Buffers in flight take no more than this, unless there are just two, or a test would measure main memory.
inline constexpr uint64_t kFootprintBytes = 8 << 20;

[[noreturn]] void fail_total(const char* what, uint64_t found, uint64_t expected);

// Throws unless they are equal.
inline void check_total(const char* what, uint64_t found, uint64_t expected) {
  if (found != expected) fail_total(what, found, expected);
}

}  // namespace bench
