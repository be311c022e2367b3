// SPDX-License-Identifier: BSD-2-Clause
// rdmo-bench: see rdmo-bench(1).
#include <fmt/core.h>

#include <cstdio>

#include "jobs.hpp"
#include "launch.hpp"
#include "results.hpp"

namespace bench {
namespace {

void complain(std::string_view problem) {
  Text<512> line;
  line = problem;
  std::fprintf(stderr, "rdmo-bench: %s\n", line.str().c_str());
}

// Sizes and contenders take turns, and a different contender starts each time, so that drift favours none.
// Returns whether nothing failed.
bool measure(const Plan& plan, const Series& series, const std::vector<Contender>& group, Cells& cells) {
  bool sound = true;
  for (int run = 0; run < plan.runs; ++run) {
    for (size_t t = 0; t < series.size(); ++t) {
      for (size_t turn = 0; turn < group.size(); ++turn) {
        const size_t c = (run + turn) % group.size();
        if (!cells[t][c].ok()) continue;
        const Trial& trial = series[t];
        const Report report = launch_trial(plan, group[c], trial);
        cells[t][c].add(trial, report);
        if (report.status == Status::kOk || report.status == Status::kUnsupported) continue;
        complain(fmt::format("{}:{} on {}: {}", name_of(trial.test),
                             is_match(trial.test) ? trial.depth : trial.size, group[c].name,
                             report.reason.str()));
        sound = false;
      }
    }
  }
  return sound;
}

bool run_benchmarks(const Options& options) {
  const Plan plan = make_plan(options);
  prepare_launches(plan);
  print_heading(plan, options);
  bool sound = true;
  for (const auto& group : plan.groups) {
    if (!options.csv && &group != plan.groups.data()) fmt::print("\n");
    for (const Series& series : plan.series) {
      Cells cells(series.size(), std::vector<Cell>(group.size()));
      sound = measure(plan, series, group, cells) && sound;
      print_series(series, group, cells, options.csv);
    }
  }
  return sound;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  bench::restore_default_signals();
  const auto options = bench::parse_options(argc, argv);
  return !options || bench::run_benchmarks(*options) ? 0 : 1;
} catch (const std::invalid_argument& error) {
  bench::complain(error.what());
  return 2;
} catch (const std::exception& error) {
  bench::complain(error.what());
  return 1;
}
