// SPDX-License-Identifier: BSD-2-Clause
// The command line, as typed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace bench {

struct Options {
  std::vector<std::string> tests;
  std::vector<std::string> groups;
  std::string send_level = "inject";
  std::string write_level = "delivery";
  std::string cpus;
  std::optional<std::string> gpus;
  std::string crossing;
  std::string interface;
  std::optional<std::string> listen;
  std::optional<std::string> connect;
  std::optional<std::string> plot_directory;
  std::string count;
  int runs = 5;
  int window = 64;
  int pieces = 1024;
  double seconds = 0.2;
  double deadline_seconds = 30;
  bool touch = false;
  bool thread_safe = false;
  bool csv = false;
};

// Nothing after --help or --version. Throws std::invalid_argument.
std::optional<Options> parse_options(int argc, char** argv);

}  // namespace bench
