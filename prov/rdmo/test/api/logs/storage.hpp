// SPDX-License-Identifier: BSD-2-Clause
// Stands between this process and its storage, to count, delay and fail its calls of msync and fdatasync.
#pragma once

#include <functional>

namespace rdmo::test::logs {

// While it lives, `instead` answers those calls, on the caller's thread. It returns 0 or an errno.
class SyncHook {
 public:
  explicit SyncHook(std::function<int()> instead);
  SyncHook(const SyncHook&) = delete;
  SyncHook& operator=(const SyncHook&) = delete;
  ~SyncHook();
};

}  // namespace rdmo::test::logs
