// SPDX-License-Identifier: BSD-2-Clause
// The command line, checked and resolved.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "catalogue.hpp"
#include "options.hpp"

namespace bench {

struct Contender {
  std::string name;      // as typed
  std::string provider;  // or "ucx"
  std::string links;     // comma-separated; empty for the default
  Variant variant = Variant::kUsual;
  std::vector<std::string> settings;  // NAME=VALUE

  [[nodiscard]] bool is_ucx() const { return provider == "ucx"; }
};

// One test at several sizes or depths.
using Series = std::vector<Trial>;

struct Plan {
  std::vector<std::vector<Contender>> groups;
  std::vector<Series> series;
  std::optional<std::array<int, 2>> cpus;  // by Role
  std::string interface;                   // between two hosts, empty for that of the control connection
  std::optional<std::array<double, 2>> crossing_ns;  // least and most
  bool two_hosts = false;
  int runs = 0;
  double deadline_seconds = 0;  // of a whole run
};

// Throws std::invalid_argument.
Plan make_plan(const Options& options);

// Throws std::invalid_argument.
Contender parse_contender(const std::string& text);

// Throws std::invalid_argument unless a command line could have asked for it.
void check_trial(const Trial& trial);

// In the form that the command line takes: 8, 4k, 1M.
std::string format_size(uint64_t size);
// The same, of the trial's number after the colon.
std::string format_number(const Trial& trial);

}  // namespace bench
