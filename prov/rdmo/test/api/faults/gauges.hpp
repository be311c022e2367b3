// SPDX-License-Identifier: BSD-2-Clause
// What this process holds, in bytes, and the limits that it can be put under.
#pragma once

#include <sys/resource.h>

#include <set>

#include "harness/harness.hpp"
#include "one_sided/allocation_count.hpp"

namespace rdmo::test::faults {

// No library but rdmo then takes memory or descriptors for a connection.
inline bool on_own_link() { return on_link("shm") || on_link("tcp"); }
// A sanitizer has a heap of its own.
inline bool counts_bytes() { return on_own_link() && !under_sanitizer(); }

// In use, with the allocator's overhead.
size_t heap_bytes();
// The pages that exist in the memfds that this process maps, whichever process touched them.
size_t shared_bytes();
size_t mapped_bytes();

// Makes progress until `measure` is within `bound`, or has long had the time to be. Returns its last value.
size_t once_settled(const std::function<size_t()>& measure, size_t bound, Where where = Where::current());

// A soft limit, for as long as this lives. It is cut to the hard one.
class ScopedLimit {
 public:
  ScopedLimit(int resource, rlim_t value);
  ScopedLimit(const ScopedLimit&) = delete;
  ScopedLimit& operator=(const ScopedLimit&) = delete;
  ~ScopedLimit() { setrlimit(resource_, &before_); }

 private:
  int resource_;
  rlimit before_{};
};

// Leaves this process only `free` descriptors under a limit of `limit`.
class DescriptorHog {
 public:
  explicit DescriptorHog(size_t free, rlim_t limit = 256);
  DescriptorHog(const DescriptorHog&) = delete;
  DescriptorHog& operator=(const DescriptorHog&) = delete;
  ~DescriptorHog();

 private:
  ScopedLimit limit_;
  std::vector<int> held_;
};

// The targets of the links in /proc/PID/fd.
std::vector<std::string> descriptor_names(pid_t process);
// The names of its Unix sockets. An abstract one starts with "@".
std::set<std::string> unix_socket_names(pid_t process);

}  // namespace rdmo::test::faults
