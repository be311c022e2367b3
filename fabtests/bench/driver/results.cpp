// SPDX-License-Identifier: BSD-2-Clause
#include "results.hpp"

#include <fmt/core.h>

#include <cstdio>

namespace bench {
namespace {

constexpr std::array<const char*, 4> kStatusNames = {"ok", "unsupported", "failed", "timeout"};
constexpr const char* kTableRow = "{:<16} {:>6}  {:<20} {:>9} {:<5} {:>6} {:>9}  {}\n";

double figure_of(const Trial& trial, const Report& report) {
  const double per_second = static_cast<double>(report.operations) / report.seconds;
  switch (entry_of(trial.test).figure) {
    case Figure::kTime:
      return 1e9 / per_second;
    case Figure::kHalfTime:
      return 1e9 / per_second / 2;
    case Figure::kHalfTail:
      return 1e9 * report.tail_seconds / 2;
    case Figure::kBandwidth:
      return per_second * static_cast<double>(trial.size) / 1e9;
    default:
      return per_second / 1e6;
  }
}

struct Row {
  const Trial& trial;
  const Contender& contender;
  const Cell& cell;
  std::optional<double> advantage;  // how many times better the group's first contender is
  std::optional<double> growth;     // of an operation's time, since the series' first trial
  const Trial& first_trial;
  const Cell& first_cell;
};

// The tests whose point is how their costs grow.
bool shows_growth(Test test) { return entry_of(test).counts != nullptr || test == Test::kRecord; }

std::optional<double> times_slower(Test test, const Cell& cell, const Cell& than) {
  if (!cell.ok() || !than.ok()) return std::nullopt;
  return entry_of(test).is_time() ? cell.median() / than.median() : than.median() / cell.median();
}

// About four digits, and never an exponent.
std::string format_figure(double value) {
  int decimals = 0;
  for (double limit = 1000; value < limit && decimals < 12; limit /= 10) ++decimals;
  return fmt::format("{:.{}f}", value, decimals);
}

std::string csv_text(const std::string& text) {
  // A spreadsheet would take these for the start of a formula.
  std::string field = text.find_first_of("=+-@") == 0 ? "'" : "";
  for (const char c : text) field += c == '"' ? std::string("\"\"") : std::string(1, c);
  return field.find_first_of(",\"") == std::string::npos ? field : '"' + field + '"';
}

void print_csv_row(const Row& row) {
  const Report& report = row.cell.last();
  const auto optional = [](std::optional<double> value) { return value ? format_figure(*value) : ""; };
  const std::string figures =
      !row.cell.ok()
          ? ",,,,"
          : fmt::format("{},{},{},{},{}", report.window, row.cell.runs(), format_figure(row.cell.median()),
                        format_figure(row.cell.least()), format_figure(row.cell.most()));
  const std::string footprint =
      !row.cell.ok()
          ? ",,"
          : fmt::format("{},{:.0f},{:.0f}", format_figure(row.cell.setup_seconds()),
                        row.cell.memory_bytes(Role::kInitiator), row.cell.memory_bytes(Role::kTarget));
  fmt::print("{},{},{},{},{},{},{},{},{},{},{},{},{}\n", entry_of(row.trial.test).name, row.trial.size,
             row.trial.depth, row.contender.name, kStatusNames.at(static_cast<size_t>(report.status)),
             kLevelNames.at(static_cast<size_t>(row.trial.level)), entry_of(row.trial.test).unit(), figures,
             optional(row.advantage), optional(row.growth), csv_text(report.method.str()),
             csv_text(report.library.str()), footprint);
}

// A second line, with each cost as a multiple of that in the series' first trial.
void print_growth(const Row& row) {
  const auto cost = [&](double value, double first, double scale, const char* unit) {
    std::string text = fmt::format("{:.1f} {}", value * scale, unit);
    return row.growth && first > 0 ? text + fmt::format(" ({:.2f}x)", value / first) : text;
  };
  const Cell& first = row.growth ? row.first_cell : row.cell;
  const auto memory = [&](Role role) {
    return cost(row.cell.memory_bytes(role), first.memory_bytes(role), 1.0 / (1 << 20), "MiB");
  };
  std::string line;
  if (row.growth && number_of(row.first_trial) != 0) {
    const char* counts = entry_of(row.trial.test).counts;
    line = fmt::format(
        "{:.4g}x the {}: ",
        static_cast<double>(number_of(row.trial)) / static_cast<double>(number_of(row.first_trial)),
        counts != nullptr ? counts : "bytes");
  }
  if (row.growth) line += fmt::format("{:.2f}x the time for each operation, ", *row.growth);
  fmt::print("{:27}{}set-up {}, initiator {}, target {}\n", "", line,
             cost(row.cell.setup_seconds(), first.setup_seconds(), 1e3, "ms"), memory(Role::kInitiator),
             memory(Role::kTarget));
}

void print_table_row(const Row& row, bool first) {
  const Cell& cell = row.cell;
  const Report& report = cell.last();
  const char* test = first ? entry_of(row.trial.test).name : "";
  const std::string size = first ? format_number(row.trial) : "";
  if (!cell.ok()) {
    const char* status = kStatusNames.at(static_cast<size_t>(report.status));
    const std::string note =
        report.status == Status::kUnsupported ? fmt::format("{}: {}", status, report.reason.str()) : status;
    fmt::print(kTableRow, test, size, row.contender.name, "-", "", "", "", note);
    return;
  }
  std::string note = report.method.str();
  if (report.window > 1) note += fmt::format(", {} in flight", report.window);
  note += ", " + report.library.str();
  fmt::print(kTableRow, test, size, row.contender.name, format_figure(cell.median()),
             entry_of(row.trial.test).unit(),
             fmt::format("{:.0f}%", 100 * (cell.most() - cell.least()) / cell.median()),
             row.advantage ? fmt::format("{:.{}f}x", *row.advantage, *row.advantage < 0.1 ? 4 : 2) : "",
             note);
  if (shows_growth(row.trial.test)) print_growth(row);
}

}  // namespace

void Cell::add(const Trial& trial, const Report& report) {
  last_ = report;
  if (!ok()) return;
  Samples::add(figure_of(trial, report));
  setup_seconds_.add(report.setup_seconds);
  for (size_t role = 0; role < memory_bytes_.size(); ++role) {
    memory_bytes_.at(role).add(static_cast<double>(report.memory_bytes.at(role)));
  }
}

std::string conditions_of(const Plan& plan, const Options& options) {
  std::string place = plan.two_hosts ? "two hosts" : "not pinned";
  if (plan.cpus && !plan.two_hosts)
    place = fmt::format("CPUs {} and {}", plan.cpus->front(), plan.cpus->back());
  if (plan.crossing_ns)
    place += fmt::format(" ({:.0f} to {:.0f} ns apart)", plan.crossing_ns->front(), plan.crossing_ns->back());
  return fmt::format(
      "Median of {} x {}, {}, {}, {} buffers{}.", plan.runs,
      options.count.empty() ? fmt::format("{} s", options.seconds) : options.count + " operations", place,
      options.thread_safe ? "FI_THREAD_SAFE" : "FI_THREAD_DOMAIN",
      options.touch ? "freshly written" : "untouched", options.gpus ? " on GPUs " + *options.gpus : "");
}

void print_heading(const Plan& plan, const Options& options) {
  if (options.csv) {
    fmt::print(
        "test,size,depth,contender,status,level,unit,window,runs,median,min,max,advantage,growth,"
        "method,library,setup_seconds,initiator_bytes,target_bytes\n");
    return;
  }
  fmt::print("{}\n", conditions_of(plan, options));
  fmt::print("Completion levels: {} for sends, {} for one-sided operations.\n", options.send_level,
             options.write_level);
  fmt::print("Spread: (max - min) / median. Advantage: how many times better the first contender is.\n\n");
  fmt::print(kTableRow, "test", "size", "contender", "median", "", "spread", "advantage", "method");
}

void print_series(const Series& series, const std::vector<Contender>& group, const Cells& cells, bool csv) {
  for (size_t t = 0; t < series.size(); ++t) {
    for (size_t c = 0; c < group.size(); ++c) {
      Row row{.trial = series[t],
              .contender = group[c],
              .cell = cells[t][c],
              .advantage = {},
              .growth = {},
              .first_trial = series.front(),
              .first_cell = cells.front()[c]};
      const Test test = row.trial.test;
      if (c > 0) row.advantage = times_slower(test, row.cell, cells[t].front());
      if (t > 0 && shows_growth(test)) row.growth = times_slower(test, row.cell, row.first_cell);
      if (csv) {
        print_csv_row(row);
      } else {
        print_table_row(row, c == 0);
      }
    }
  }
  if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write the results");
}

}  // namespace bench
