// SPDX-License-Identifier: BSD-2-Clause
// Keeps our appends to one peer's strict logs free of gaps, whatever becomes of connections and workers.
#pragma once

#include <cstdint>

namespace rdmo {

// Connections are named by their serials.
class AppendStream {
 public:
  [[nodiscard]] bool has_failed() const noexcept { return stopped_on_ != kNoFailure; }
  // Must an append tell this connection's executor of a failure? It knows those that it reported itself.
  [[nodiscard]] bool must_tell(uint64_t connection) const noexcept {
    return has_failed() && stopped_on_ != connection;
  }

  // An append has failed, and this connection's executor has stopped strict logs for it.
  void on_stopped(uint64_t connection) noexcept {
    stopped_on_ = must_tell(connection) ? kNowhere : connection;
  }
  // An append has failed without an executor's word.
  void on_lost() noexcept { stopped_on_ = kNowhere; }
  void on_flush() noexcept { stopped_on_ = kNoFailure; }

 private:
  static constexpr uint64_t kNoFailure = 0;
  static constexpr uint64_t kNowhere = UINT64_MAX;

  uint64_t stopped_on_ = kNoFailure;
};

}  // namespace rdmo
