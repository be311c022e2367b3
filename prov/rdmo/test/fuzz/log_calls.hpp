// SPDX-License-Identifier: BSD-2-Clause
// The calls on a log that starts a region. Each runs as in a worker with far memory, and then as in a target.
#pragma once

#include "exec/call_runner.hpp"
#include "test/fuzz/script.hpp"

namespace rdmo::test::fuzz {

class LogCalls {
 public:
  enum class Kind : uint8_t {
    kClaim,
    kTruncate,
    kClose,
    kRelease,
    kCopy,
    kQuery,
    kFetch,
    kSpoilFetched,
    kCount
  };

  explicit LogCalls(Region& region) : region_(region) {}

  void play(Step step);
  // What follows the Kind in a step that is valid at the end of that many records.
  static Blob seed(size_t records);

 private:
  [[nodiscard]] fi_rdmo_log* log() const { return reinterpret_cast<fi_rdmo_log*>(region_.base); }
  [[nodiscard]] bool is_sound() const { return fi_rdmo_log_check(log(), region_.length) == 0; }
  [[nodiscard]] fi_rdmo_log_mark mark_after(size_t records) const;
  // False if the call was not carried out.
  bool run(const Access& access, Bytes data);
  void check_fetched(size_t asked_bytes, bool was_sound) const;

  Region& region_;
  CallRunner runner_;
  Blob fetched_;
};

}  // namespace rdmo::test::fuzz
