// SPDX-License-Identifier: BSD-2-Clause
// What a log's writer has asked for, and what it has been promised. A recovered log lies between the two.
#pragma once

#include <deque>

#include "logs/remote_log.hpp"

namespace rdmo::test::logs {

class Promises {
 public:
  // A record, and with those before it a whole log.
  struct Entry {
    Entry* previous = nullptr;
    size_t len = 0;
    uint64_t seed = 0;
    uint64_t epoch = 0;
    uint64_t end = 0;
    bool is_durable = false;
  };
  struct State {
    Entry* last = nullptr;
    uint64_t head = 0;
    uint64_t epoch = 0;
    bool closed = false;
  };

  [[nodiscard]] const State& asked() const { return asked_; }
  // The record that last followed the log as it is now, before a truncation or a loss. Or null.
  [[nodiscard]] const Entry* dropped() const { return dropped_.empty() ? nullptr : dropped_.back(); }

  void append(size_t len, uint64_t seed, uint64_t end);
  void truncate(Entry* last);
  void release(uint64_t head) { asked_.head = head; }
  void claim() { ++asked_.epoch; }
  void close() { asked_.closed = true; }

  // A request that was asked for in this state has completed, and it is one that waits for a sync.
  void on_synced(const State& state);
  void on_truncated() { untruncated_.pop_front(); }
  void on_durable_position(uint64_t position) const;

  // Fails unless the log keeps every promise. The history then goes on from it.
  void check_recovered(const fi_rdmo_log* log);

 private:
  static void make_durable(Entry* last);
  static Entry* prefix_of(Entry* last, const fi_rdmo_log* log);
  void drop_behind(Entry* from, Entry* last);

  std::deque<Entry> entries_{{.is_durable = true}};
  State asked_{.last = &entries_.front()};
  State promised_;
  // The log before each truncation that has not completed.
  std::deque<Entry*> untruncated_;
  std::vector<const Entry*> dropped_;
};

}  // namespace rdmo::test::logs
