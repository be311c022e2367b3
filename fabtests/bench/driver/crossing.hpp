// SPDX-License-Identifier: BSD-2-Clause
// A host may move a guest's CPUs between shared and separate caches, which changes a figure more than the
// choice of contender does.
#pragma once

#include "plan.hpp"

namespace bench {

// As launch_trial, repeated until a cache line crosses between the CPUs within plan.crossing_ns both before
// and after it.
Report launch_at_crossing(const Plan& plan, const Contender& contender, const Trial& trial);

}  // namespace bench
