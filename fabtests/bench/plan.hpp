// SPDX-License-Identifier: BSD-2-Clause
// The command line, checked and resolved.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "options.hpp"
#include "trial.hpp"

namespace bench {

struct Contender {
  std::string name;      // as typed
  std::string provider;  // or "ucx"
  std::string links;     // comma-separated; empty for the default
  bool plain = false;
  bool worker = false;

  [[nodiscard]] bool is_ucx() const { return provider == "ucx"; }
};

// One test at several sizes or depths.
using Series = std::vector<Trial>;

struct Plan {
  std::vector<std::vector<Contender>> groups;
  std::vector<Series> series;
  std::optional<std::array<int, 2>> cpus;  // by Role
  std::string interface;
  int runs = 0;
  double deadline_seconds = 0;  // of a whole run
};

// Throws std::invalid_argument.
Plan make_plan(const Options& options);

const char* name_of(Test test);

// In the form that the command line takes: 8, 4k, 1M.
std::string format_size(uint64_t size);

}  // namespace bench
