// SPDX-License-Identifier: BSD-2-Clause
// Yama, the kernel's rule that a process may trace, and so reach by CMA, only its descendants.
#pragma once

#include <sys/prctl.h>
#include <sys/types.h>

#include "os/kernel_files.hpp"
#include "os/log.hpp"

namespace rdmo {

// Lets `tracer` trace this process, in place of whichever was named before. Where that would not help, it
// does nothing and returns false.
inline bool name_tracer(pid_t tracer) {
  // In other scopes Yama refuses nobody, or everybody. A container may hide the file.
  const std::string scope = read_kernel_file("/proc/sys/kernel/yama/ptrace_scope");
  if (tracer <= 0 || (!scope.empty() && scope != "1") || prctl(PR_GET_DUMPABLE) != 1) return false;
  if (prctl(PR_SET_PTRACER, static_cast<unsigned long>(tracer), 0UL, 0UL, 0UL) != 0) return false;
  log_info("process %d is now this one's tracer (PR_SET_PTRACER), so that it may use CMA", tracer);
  return true;
}

}  // namespace rdmo
