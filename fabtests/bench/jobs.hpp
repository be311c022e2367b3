// SPDX-License-Identifier: BSD-2-Clause
// Runs a group of processes to its end, or to a deadline.
#pragma once

#include <functional>
#include <vector>

#include "channel.hpp"
#include "trial.hpp"

namespace bench {

// Runs in a forked process, and sends one Report to its parent.
using Job = std::function<void(const Channel& parent)>;

// Sends the report of `body`, or one of what it threw.
void report_to(const Channel& parent, const std::function<Report()>& body);

// The first job's report if all went well, else what went wrong. No process outlives the call, or the caller.
// The caller must have no libfabric object open, since those do not survive a fork.
// The time is also up once the other end of `client` hangs up.
Report run_jobs(const std::vector<Job>& jobs, double deadline_seconds, const Channel* client = nullptr);

// Debian's libfabric loads libraries that catch fatal signals, write files, and exit as if nothing happened.
void restore_default_signals();

}  // namespace bench
