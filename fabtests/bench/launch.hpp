// SPDX-License-Identifier: BSD-2-Clause
#pragma once

#include "plan.hpp"
#include "trial.hpp"

namespace bench {

// Runs a trial in a fresh pair of processes on this host.
Report launch_trial(const Plan& plan, const Contender& contender, Trial trial);

}  // namespace bench
