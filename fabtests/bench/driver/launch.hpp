// SPDX-License-Identifier: BSD-2-Clause
// Starts the processes of a trial.
#pragma once

#include "../jobs.hpp"
#include "plan.hpp"

namespace bench {

void pin_to(int cpu);

// What has to be known of all trials before the first. It crosses a socket as it is.
struct Demands {
  uint64_t unexpected_messages = 0;  // the most that a test leaves in a queue
  uint64_t devices = 0;              // whether any uses one
};

Demands demands_of(const Plan& plan);

// Once, before the first trial.
void prepare_launches(const Plan& plan, const Demands& demands);

// A report that says why the contender cannot run the trial, if that is known without trying.
std::optional<Report> known_obstacle(const Contender& contender, const Trial& trial);

// One end of a trial. It refers to the plan, the contender and the partner.
Job peer_job(const Plan& plan, const Contender& contender, Trial trial, Role role, const Channel& partner);

// Runs a trial in a fresh pair of processes on this host.
Report launch_trial(const Plan& plan, const Contender& contender, const Trial& trial);

}  // namespace bench
