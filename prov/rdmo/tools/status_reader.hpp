// SPDX-License-Identifier: BSD-2-Clause
// Copies the records out of a process's status files, which may change meanwhile or hold anything.
#pragma once

#include <sys/types.h>

#include <map>
#include <vector>

#include "wire/status.hpp"

namespace rdmo::info {

// Their fields have not been checked.
struct EndpointRecords {
  status::EndpointRecord endpoint{};
  std::map<uint32_t, status::PeerRecord> peers;
  std::vector<status::OpRecord> operations;
};

struct Records {
  bool complete = true;
  std::vector<EndpointRecords> endpoints;
};

// Throws a std::runtime_error if the process has no status file that we can read.
Records read_records(pid_t pid);

}  // namespace rdmo::info
