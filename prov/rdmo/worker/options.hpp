// rdmo-worker's command line.
#pragma once

#include <sched.h>

#include <optional>

#include "wire/keys.hpp"

namespace rdmo::worker {

struct Options {
  // Empty after --help or --version. Throws an Error that says what is wrong.
  static std::optional<Options> parse(int count, char** arguments);

  std::string listen;
  WorkerAddress listen_address;
  AuthKey secret;
  std::optional<cpu_set_t> cpus;
  size_t max_targets = 1024;
  size_t max_endpoints = 1024;  // Of one target.
  size_t max_regions = 1 << 20;
  std::chrono::microseconds spin{200};
  std::chrono::seconds drain{5};
  bool stats = false;
  Settings settings;  // From the environment, as the provider's.
};

}  // namespace rdmo::worker
