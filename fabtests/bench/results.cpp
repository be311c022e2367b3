// SPDX-License-Identifier: BSD-2-Clause
#include "results.hpp"

#include <fmt/core.h>

#include <cstdio>

namespace bench {
namespace {

constexpr std::array<const char*, 4> kStatusNames = {"ok", "unsupported", "failed", "timeout"};
constexpr const char* kTableRow = "{:<16} {:>6}  {:<14} {:>9} {:<5} {:>6} {:>9}  {}\n";

bool is_time(Test test) { return test == Test::kLatency || test == Test::kAppendLatency || is_match(test); }

const char* unit_of(Test test) {
  if (is_time(test)) return "ns";
  return test == Test::kBandwidth ? "GB/s" : "Mop/s";
}

double figure_of(const Trial& trial, const Report& report) {
  const double per_second = static_cast<double>(report.operations) / report.seconds;
  if (trial.test == Test::kLatency) return 1e9 / per_second / 2;
  if (is_time(trial.test)) return 1e9 / per_second;
  if (trial.test == Test::kBandwidth) return per_second * static_cast<double>(trial.size) / 1e9;
  return per_second / 1e6;
}

struct Row {
  const Trial& trial;
  const Contender& contender;
  const Cell& cell;
  std::optional<double> advantage;  // how many times better the group's first contender is
  std::optional<double> growth;     // of a match's cost, since the first depth
};

std::optional<double> ratio_of(const Cell& above, const Cell& below) {
  if (!above.ok() || !below.ok()) return std::nullopt;
  return above.median() / below.median();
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
  fmt::print("{},{},{},{},{},{},{},{},{},{},{},{}\n", name_of(row.trial.test), row.trial.size,
             row.trial.depth, row.contender.name, kStatusNames.at(static_cast<size_t>(report.status)),
             kLevelNames.at(static_cast<size_t>(row.trial.level)), unit_of(row.trial.test), figures,
             optional(row.advantage), optional(row.growth), csv_text(report.method.str()),
             csv_text(report.library.str()));
}

void print_table_row(const Row& row, bool first) {
  const Cell& cell = row.cell;
  const Report& report = cell.last();
  const char* test = first ? name_of(row.trial.test) : "";
  std::string size;
  if (first) size = is_match(row.trial.test) ? std::to_string(row.trial.depth) : format_size(row.trial.size);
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
  if (row.growth) note += fmt::format("; {:.2f}x the cost at the first depth", *row.growth);
  fmt::print(kTableRow, test, size, row.contender.name, format_figure(cell.median()), unit_of(row.trial.test),
             fmt::format("{:.0f}%", 100 * (cell.most() - cell.least()) / cell.median()),
             row.advantage ? fmt::format("{:.{}f}x", *row.advantage, *row.advantage < 0.1 ? 4 : 2) : "",
             note);
}

}  // namespace

void Cell::add(const Trial& trial, const Report& report) {
  last_ = report;
  if (!ok()) return;
  const double figure = figure_of(trial, report);
  sorted_.insert(std::upper_bound(sorted_.begin(), sorted_.end(), figure), figure);
}

void print_heading(const Plan& plan, const Options& options) {
  if (options.csv) {
    fmt::print(
        "test,size,depth,contender,status,level,unit,window,runs,median,min,max,advantage,growth,"
        "method,library\n");
    return;
  }
  fmt::print("Median of {} x {}, {}, {}, {} buffers.\n", plan.runs,
             options.count.empty() ? fmt::format("{} s", options.seconds) : options.count + " operations",
             plan.cpus ? fmt::format("CPUs {} and {}", plan.cpus->front(), plan.cpus->back()) : "not pinned",
             options.thread_safe ? "FI_THREAD_SAFE" : "FI_THREAD_DOMAIN",
             options.touch ? "freshly written" : "untouched");
  fmt::print("Completion levels: {} for sends, {} for one-sided operations.\n", options.send_level,
             options.write_level);
  fmt::print("Spread: (max - min) / median. Advantage: how many times better the first contender is.\n\n");
  fmt::print(kTableRow, "test", "size", "contender", "median", "", "spread", "advantage", "method");
}

void print_series(const Series& series, const std::vector<Contender>& group, const Cells& cells, bool csv) {
  for (size_t t = 0; t < series.size(); ++t) {
    for (size_t c = 0; c < group.size(); ++c) {
      Row row{.trial = series[t], .contender = group[c], .cell = cells[t][c], .advantage = {}, .growth = {}};
      const Cell& first = cells[t].front();
      if (c > 0)
        row.advantage = is_time(row.trial.test) ? ratio_of(row.cell, first) : ratio_of(first, row.cell);
      if (t > 0 && is_match(row.trial.test)) row.growth = ratio_of(row.cell, cells.front()[c]);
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
