// SPDX-License-Identifier: BSD-2-Clause
// The calls on a remote log, one at a time.
#pragma once

#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test::logs {

using Mark = fi_rdmo_log_mark;

inline constexpr uint32_t kChecked = FI_RDMO_LOG_CHECKED;
inline constexpr uint32_t kCheckedRing = FI_RDMO_LOG_CHECKED | FI_RDMO_LOG_RING;
inline constexpr Mark kAtHead{FI_RDMO_LOG_AT_HEAD, 0};
inline constexpr uint64_t kAnyTail = FI_RDMO_ANY_TAIL;

// What a record takes in a checked log.
constexpr size_t checked_size(size_t len) { return framed_size(len) + 16; }

// A fetch's buffer.
class Fetched {
 public:
  explicit Fetched(size_t bytes = 4 * kKiB) : words_(bytes / 8 + 1), bytes_(bytes) {}

  fi_rdmo_records* operator->() { return reinterpret_cast<fi_rdmo_records*>(words_.data()); }
  fi_rdmo_records* get() { return operator->(); }
  [[nodiscard]] size_t size() const { return bytes_; }
  std::vector<fi_rdmo_record> records();

 private:
  std::vector<uint64_t> words_;
  size_t bytes_;
};

// Each call waits, and returns its error number. Records are pattern(len, seed).
class RemoteLog {
 public:
  RemoteLog(Initiator& initiator, Remote log) : self_(initiator), log_(log) {}

  int claim(uint64_t epoch);
  int query();
  int truncate(uint64_t epoch, Mark mark);
  int close(uint64_t epoch);
  int release(Mark mark);
  int copy(uint64_t epoch, Fetched& fetched);
  int append(fi_rdmo_condition condition, size_t len, uint64_t seed, uint64_t flags = 0);
  int fetch(Fetched& into, Mark from, int wait_ms = 0, uint32_t flags = 0);

  // These only post.
  void start_append(fi_rdmo_condition condition, const Bytes& record, uint64_t flags = 0);
  void start_fetch(Fetched& into, Mark from, int wait_ms, uint32_t flags = 0);

  // The `data` of the last error.
  [[nodiscard]] uint64_t told() const { return self_.last.data; }
  [[nodiscard]] Mark tail() const { return {state.tail, state.checksum}; }

  fi_rdmo_log_state state{};

 private:
  int run(const std::function<ssize_t()>& call);

  Initiator& self_;
  const Remote log_;
};

testing::AssertionResult is_record(const fi_rdmo_record& record, size_t len, uint64_t seed);
// The records of a log in this process, from its head on.
std::vector<fi_rdmo_record> records_in(const fi_rdmo_log* log);

}  // namespace rdmo::test::logs
