// SPDX-License-Identifier: BSD-2-Clause
#include "crossing.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <system_error>
#include <thread>

#include "../stopwatch.hpp"
#include "launch.hpp"

namespace bench {
namespace {

// The two roles count in turns. The fastest batch is the one that nothing interrupted.
Report pass_line(uint64_t& turn, uint64_t role) {
  constexpr uint64_t kBatches = 10;
  Report report;
  report.operations = 400;
  for (uint64_t batch = 0, mine = role; batch < kBatches; ++batch) {
    const Stopwatch watch;
    for (const uint64_t end = mine + report.operations; mine < end; mine += 2) {
      // Built-ins, as the driver is not optimised.
      while (__atomic_load_n(&turn, __ATOMIC_RELAXED) != mine) {
      }
      __atomic_store_n(&turn, mine + 1, __ATOMIC_RELAXED);
    }
    report.seconds = batch == 0 ? watch.seconds() : std::min(report.seconds, watch.seconds());
  }
  return report;
}

double measure_crossing_ns(const std::array<int, 2>& cpus, double deadline_seconds) {
  void* page = mmap(nullptr, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  const auto unmap = [](uint64_t* word) { munmap(word, sizeof *word); };
  const std::unique_ptr<uint64_t, decltype(unmap)> turn(static_cast<uint64_t*>(page), unmap);
  const auto job_of = [&](size_t role) -> Job {
    return [&, role](const Channel& parent) {
      report_to(parent, [&] {
        pin_to(cpus.at(role));
        return pass_line(*turn, role);
      });
    };
  };
  const Report report = run_jobs({job_of(0), job_of(1)}, deadline_seconds);
  if (report.status != Status::kOk) throw std::runtime_error("--crossing: " + report.reason.str());
  return report.seconds * 1e9 / static_cast<double>(report.operations);
}

}  // namespace

Report launch_at_crossing(const Plan& plan, const Contender& contender, const Trial& trial) {
  if (!plan.crossing_ns || !plan.cpus || known_obstacle(contender, trial))
    return launch_trial(plan, contender, trial);
  double crossing = 0;
  const auto in_range = [&, cpus = *plan.cpus, range = *plan.crossing_ns] {
    crossing = measure_crossing_ns(cpus, plan.deadline_seconds);
    return crossing >= range.front() && crossing <= range.back();
  };
  for (const Stopwatch waiting; waiting.seconds() < plan.deadline_seconds;) {
    if (!in_range()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));  // A host moves CPUs that have been idle.
    } else if (const Report report = launch_trial(plan, contender, trial);
               report.status != Status::kOk || in_range()) {
      return report;
    }
  }
  Report report;
  report.status = Status::kTimeout;
  report.reason = fmt::format("a cache line crosses in {:.0f} ns, which is outside --crossing", crossing);
  return report;
}

}  // namespace bench
