// SPDX-License-Identifier: BSD-2-Clause
// An rdmo-worker for this process alone.
#pragma once

#include <sys/types.h>

#include <string>

namespace bench {

class Worker {
 public:
  // Starts `program` on this process's CPUs, and makes rdmo require it. No libfabric object may be open yet.
  explicit Worker(const std::string& program);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { stop(); }

 private:
  void stop() const;

  pid_t pid_ = -1;
};

}  // namespace bench
