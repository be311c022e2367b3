// SPDX-License-Identifier: BSD-2-Clause
// The processes of a run. Each takes part from round `first` until it is told to end.
#pragma once

#include <deque>

#include "messaging/host.hpp"
#include "model/board.hpp"

namespace rdmo::test::model {

// One for each of the target's domains, or none if the target is not named.
using Services = std::deque<messaging::Service>;

void be_target(const Plan& plan, Board& board, size_t first, const Options& options,
               const Services& services);
void be_initiator(const Plan& plan, Board& board, size_t first, unsigned index, const Services& services);

// A thread whose failure ends the process at once, since the others would wait for it.
std::jthread start_vital_thread(std::function<void()> body);

}  // namespace rdmo::test::model
