// What rdmo-worker's command line and environment say.
#pragma once

#include <sched.h>

#include <optional>

#include "wire/keys.hpp"

namespace rdmo::worker {

struct Options {
  std::string listen;  // As it was typed.
  WorkerAddress listen_address;
  AuthKey secret;
  std::optional<cpu_set_t> cpus;
  size_t max_targets = 1024;
  size_t max_endpoints = 1024;  // This limit and the next are for each target.
  size_t max_regions = 1 << 20;
  std::chrono::microseconds spin{200};
  std::chrono::seconds drain{60};
  bool stats = false;
  Settings settings;  // Read from the environment, as in the provider.
};

}  // namespace rdmo::worker
