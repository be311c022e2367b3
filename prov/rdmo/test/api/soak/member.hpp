// SPDX-License-Identifier: BSD-2-Clause
// A process of the soak: the initiator and the target of traffic with all the others.
#pragma once

#include "soak/board.hpp"

namespace rdmo::test::soak {

// Runs until it is killed, or finds something wrong.
[[noreturn]] void run_member(Board& board, Who self, Options options);

}  // namespace rdmo::test::soak
