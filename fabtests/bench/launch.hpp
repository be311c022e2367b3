// SPDX-License-Identifier: BSD-2-Clause
#pragma once

#include "plan.hpp"
#include "trial.hpp"

namespace bench {

// Once, before the first trial.
void prepare_launches(const Plan& plan);

// Runs a trial in a fresh pair of processes on this host.
Report launch_trial(const Plan& plan, const Contender& contender, Trial trial);

}  // namespace bench
