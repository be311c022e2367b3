// SPDX-License-Identifier: BSD-2-Clause
#pragma once

#include "wire/fault.hpp"

namespace rdmo {

// Whether a request can be applied now.
struct Verdict {
  Fault fault;
  const void* full_log = nullptr;  // Unless null, the request has to wait for room in this log.
  uint64_t value = 0;              // What a fault's error entry gives as its data.
  bool needs_sync = false;         // That room comes with syncs of the log's file, and not with a release.

  // A chain's error entry gives the number of its step.
  static Verdict of(Fault fault) noexcept { return {fault, nullptr, fault.step()}; }
  static Verdict refusal(Reason reason, uint64_t value = 0) noexcept { return {{reason}, nullptr, value}; }
  static Verdict after_sync(const void* log) noexcept { return {{}, log, 0, true}; }

  [[nodiscard]] bool ok() const noexcept { return !fault && full_log == nullptr; }
};

}  // namespace rdmo
