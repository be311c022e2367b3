// SPDX-License-Identifier: BSD-2-Clause
// The tests that every contender runs: those made of tagged messages.
#pragma once

#include <memory>

#include "crowd_tests.hpp"
#include "match_tests.hpp"
#include "message_tests.hpp"

namespace bench {

// Enough for any test: fetch-add + write takes two for each record in flight.
constexpr size_t slots_for(const Trial& trial) {
  if (trial.test == Test::kIncast) return incast_window(trial);
  return std::max(2 * trial.window, is_match(trial.test) ? trial.depth : 0);
}

// Gives each end of the pair trial.depth more peers, which make no progress from here on.
template <typename AnyPort>
Crowd<AnyPort> open_idle_peers(AnyPort& port, const Trial& trial, const Channel& partner) {
  if (trial.role == Role::kTarget) admit_crowd(port, partner, trial.depth);
  Crowd<AnyPort> crowd = open_crowd(port, trial, partner, trial.depth, 1);
  if (trial.role == Role::kInitiator) admit_crowd(port, partner, trial.depth);
  return crowd;
}

template <typename AnyPort>
Report run_tagged_trial(AnyPort& port, const Trial& trial, const Channel& partner) {
  const bool leads = trial.role == Role::kInitiator;
  Load load{.method = "tagged send"};
  Crowd<AnyPort> idle_peers;
  if (trial.test == Test::kIdle) idle_peers = open_idle_peers(port, trial, partner);
  if (is_ping_pong(trial.test) && port.injects(trial.size)) load.method = "tagged inject";
  std::unique_ptr<Side> side;
  if (trial.test == Test::kTailLatency) {
    side = std::make_unique<PingPong<AnyPort, true>>(port, trial);
  } else if (is_ping_pong(trial.test)) {
    side = std::make_unique<PingPong<AnyPort, false>>(port, trial);
  } else if (trial.test == Test::kIncast) {
    load.window = incast_window(trial);
    if (leads) {
      side = std::make_unique<IncastSender<AnyPort>>(port, trial, partner);
    } else {
      side = std::make_unique<IncastReceiver<AnyPort>>(port, trial, partner);
    }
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
