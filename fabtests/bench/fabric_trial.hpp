// SPDX-License-Identifier: BSD-2-Clause
#pragma once

#include "channel.hpp"
#include "trial.hpp"

namespace bench {

// Plays one end of a trial on a libfabric provider.
Report run_fabric_trial(const Trial& trial, const Channel& partner);

}  // namespace bench
