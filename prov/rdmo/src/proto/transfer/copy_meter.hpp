// SPDX-License-Identifier: BSD-2-Clause
// Keeps a connection's CopyChoice for each size, times the copies for it, and tells the sender the outcome.
#pragma once

#include <memory>

#include "proto/core/connection.hpp"
#include "proto/transfer/copy_choice.hpp"
#include "wire/sources.hpp"

namespace rdmo {

class CopyMeter : Immovable {
 public:
  // How one transfer is copied.
  struct Plan {
    CopyChoice* choice = nullptr;  // Null if nothing is to be learnt from it.
    CopyMethod method = CopyMethod::kStream;
    uint32_t bytes = 0;  // Of the whole, if there is a choice.
  };

  explicit CopyMeter(Connection& connection) noexcept : connection_(connection) {}

  // For a transfer of that size, on a link with CMA. FI_RDMO_STREAM_ABOVE overrules the choice.
  [[nodiscard]] Plan plan(const Settings& settings, size_t bytes, const Sources& sources) noexcept;

  // Calls `copy`, which moves `bytes` of that transfer and says whether it could.
  bool measure(const Plan& plan, size_t bytes, auto copy) {
    if (plan.choice == nullptr) return copy();
    const Instant start = plan.choice->wants_time() ? now() : Instant();
    if (!copy()) return false;
    on_copied(plan, bytes, start);
    return true;
  }

 private:
  // No cache holds a larger transfer until it comes again.
  static constexpr size_t kLargestBytes = 8 * kMiB;

  [[nodiscard]] float probe(uint64_t address, size_t bytes) noexcept;
  void on_copied(const Plan& plan, size_t bytes, Instant start) noexcept;

  using Choices = std::array<CopyChoice, size_class(kLargestBytes) + 1>;

  Connection& connection_;
  std::unique_ptr<Choices> choices_;  // By size_class, from the first large transfer on.
};

}  // namespace rdmo
