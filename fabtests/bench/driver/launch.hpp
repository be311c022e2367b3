// SPDX-License-Identifier: BSD-2-Clause
// Starts the processes of a trial.
#pragma once

#include "../jobs.hpp"
#include "plan.hpp"

namespace bench {

void pin_to(int cpu);

// The most that a test of the plan leaves in a queue.
uint64_t most_unexpected(const Plan& plan);

// Once, before the first trial.
void prepare_launches(const Plan& plan, uint64_t unexpected_messages);

// A report that says why the contender cannot run the trial, if that is known without trying.
std::optional<Report> known_obstacle(const Contender& contender, const Trial& trial);

// One end of a trial. It refers to the plan, the contender and the partner.
Job peer_job(const Plan& plan, const Contender& contender, Trial trial, Role role, const Channel& partner);

// Runs a trial in a fresh pair of processes on this host.
Report launch_trial(const Plan& plan, const Contender& contender, const Trial& trial);

}  // namespace bench
