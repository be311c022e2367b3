// SPDX-License-Identifier: BSD-2-Clause
// The tests that every contender runs: those made of tagged messages.
#pragma once

#include <memory>

#include "match_tests.hpp"
#include "message_tests.hpp"

namespace bench {

// Enough for any test: fetch-add + write takes two for each record in flight.
constexpr size_t slots_for(const Trial& trial) { return std::max(2 * trial.window, trial.depth); }

template <typename AnyPort>
Report run_tagged_trial(AnyPort& port, const Trial& trial, const Channel& partner) {
  const bool leads = trial.role == Role::kInitiator;
  Load load{.method = "tagged send"};
  std::unique_ptr<Side> side;
  if (trial.test == Test::kLatency) {
    if (port.injects(trial.size)) load.method = "tagged inject";
    side = std::make_unique<PingPong<AnyPort>>(port, trial);
  } else if (is_match(trial.test)) {
    load.window = Lanes(trial).count();
    if (leads) {
      side = std::make_unique<MatchSender<AnyPort>>(port, trial);
    } else {
      side = std::make_unique<MatchReceiver<AnyPort>>(port, trial);
    }
  } else {
    load.window = bounded_window(trial);
    if (leads) {
      side = std::make_unique<StreamSender<AnyPort>>(port, trial.size, load.window);
    } else {
      side = std::make_unique<StreamReceiver<AnyPort>>(port, trial.size, load.window);
    }
  }
  return play_rounds(trial, *side, load, partner, [&port] { port.reap(); });
}

}  // namespace bench
