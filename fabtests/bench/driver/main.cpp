// SPDX-License-Identifier: BSD-2-Clause
// rdmo-bench: see rdmo-bench(1).
#include <fmt/core.h>

#include "crossing.hpp"
#include "launch.hpp"
#include "plots.hpp"
#include "remote.hpp"
#include "results.hpp"
#include "terminal.hpp"

namespace bench {
namespace {

class Session {
 public:
  explicit Session(const Options& options) : options_(options), plan_(make_plan(options)) {
    if (options.plot_directory) plots_.emplace(*options.plot_directory, conditions_of(plan_, options));
    if (options.connect) client_.emplace(*options.connect, plan_);
    for (const auto& group : plan_.groups) {
      for (const Series& series : plan_.series) runs_planned_ += plan_.runs * group.size() * series.size();
    }
    prepare_launches(plan_, demands_of(plan_));
  }

  // Returns whether nothing failed.
  bool run() {
    print_heading(plan_, options_);
    for (const auto& group : plan_.groups) {
      if (!options_.csv && &group != plan_.groups.data()) fmt::print("\n");
      for (const Series& series : plan_.series) {
        const Cells cells = measure(series, group);
        show_progress({});
        print_series(series, group, cells, options_.csv);
        if (plots_) plots_->add(series, group, cells);
      }
    }
    if (plots_) plots_->draw();
    return sound_;
  }

 private:
  // Sizes and contenders take turns, and a different contender starts each time, so that drift favours none.
  Cells measure(const Series& series, const std::vector<Contender>& group) {
    Cells cells(series.size(), std::vector<Cell>(group.size()));
    for (int run = 0; run < plan_.runs; ++run) {
      for (size_t t = 0; t < series.size(); ++t) {
        for (size_t turn = 0; turn < group.size(); ++turn) {
          const size_t c = (run + turn) % group.size();
          ++runs_begun_;
          if (cells[t][c].ok()) cells[t][c].add(series[t], launch(group[c], series[t]));
        }
      }
    }
    return cells;
  }

  Report launch(const Contender& contender, const Trial& trial) {
    const std::string name =
        fmt::format("{}:{} on {}", entry_of(trial.test).name, format_number(trial), contender.name);
    show_progress(fmt::format("run {} of {}: {}", runs_begun_, runs_planned_, name));
    const Report report =
        client_ ? client_->launch(contender, trial) : launch_at_crossing(plan_, contender, trial);
    if (report.status != Status::kOk && report.status != Status::kUnsupported) {
      complain(fmt::format("{}: {}", name, report.reason.str()));
      sound_ = false;
    }
    return report;
  }

  const Options& options_;
  Plan plan_;
  std::optional<Plots> plots_;
  std::optional<Client> client_;
  size_t runs_planned_ = 0;
  size_t runs_begun_ = 0;
  bool sound_ = true;
};

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  bench::restore_default_signals();
  const auto options = bench::parse_options(argc, argv);
  if (!options) return 0;
  if (!options->listen) return bench::Session(*options).run() ? 0 : 1;
  bench::serve_client(*options->listen, bench::make_plan(*options));
  return 0;
} catch (const std::invalid_argument& error) {
  bench::complain(error.what());
  return 2;
} catch (const std::exception& error) {
  bench::complain(error.what());
  return 1;
}
