// SPDX-License-Identifier: BSD-2-Clause
// Streams of numbered records that go on past failures, and the account of what became of each.
#pragma once

#include <set>

#include "one_sided/log.hpp"

namespace rdmo::test::worker {

// The bytes of a ring that takes the largest record.
inline constexpr size_t kLedgerBytes = 256 * kKiB;

// Keeps a window of appends of mixed sizes under way. It reads all of its node's completions.
class Writer {
 public:
  Writer(Node& node, fi_addr_t target, Remote log, uint32_t id = 0);

  // Neither waits. collect() returns whether nothing is outstanding.
  void step();
  bool collect();

  const uint32_t id;
  std::vector<uint32_t> succeeded;
  std::vector<int> errors;

 private:
  struct Slot {
    Bytes record;
    uint32_t number = 0;
    bool busy = false;
  };

  Node& node_;
  fi_addr_t target_;
  Remote log_;
  std::vector<Slot> slots_;
  uint32_t next_ = 0;
};

// Makes a waiting ring in kLedgerBytes of memory, and consumes it.
class Ledger {
 public:
  explicit Ledger(void* memory, uint32_t flags = kWaitingRing);

  // Fails on a record that is torn, repeated or late.
  void drain();
  // Drives both ends until `count` more of the writer's appends have succeeded.
  void run(Writer& writer, size_t count, Where where = Where::current());
  // Waits for the writer's outstanding appends, and fails if one that succeeded never came.
  void settle(Writer& writer, Where where = Where::current());

  // The numbers that came, by writer.
  std::map<uint32_t, std::set<uint32_t>> seen;

 private:
  fi_rdmo_log* log_;
};

}  // namespace rdmo::test::worker
