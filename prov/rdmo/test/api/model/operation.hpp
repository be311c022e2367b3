// SPDX-License-Identifier: BSD-2-Clause
// One call of an initiator: how it is posted, and what it means. kinds.hpp says how to add one.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "harness/harness.hpp"

namespace rdmo::test::model {

class Reference;

// The message orders that the endpoints ask for.
enum class Ordering { kBasic, kOneSided, kAll };

// A part of a stream's arena.
struct Extent {
  size_t offset = 0;
  size_t len = 0;
  uint64_t key = 0;
  // For a word that is written again and again: its value after this operation.
  std::optional<uint64_t> becomes{};
};

// A record starts with its id, so that a log's consumer knows what it should hold.
struct Record {
  uint32_t id = 0;
  unsigned log = 0;
  size_t log_offset = 0;
  size_t len = 0;

  void fill(uint8_t* data) const;
};
inline constexpr size_t kShortestRecord = sizeof(Record::id);

// What a post needs beside its operation.
struct Call {
  fid_ep* ep;
  fi_addr_t peer;
  uint8_t* input;
  uint8_t* result;
  void* context;
};

class Operation {
 public:
  enum class Family { kMessage, kRma, kAtomic, kPointerAppend, kAppend, kFlush };

  Operation(const char* its_name, Family its_family) : name(its_name), family(its_family) {}
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  [[nodiscard]] virtual Bytes input() const { return pattern(input_bytes, id); }
  [[nodiscard]] virtual ssize_t post(const Call& call) const = 0;
  // It has succeeded: changes the reference as the general path would, and checks `result` against it.
  virtual void apply(Reference& /*reference*/, const uint8_t* /*result*/) const {}
  // For an operation that its target may have to refuse: fails if its outcome is not the one that is due, and
  // says whether it is such a refusal. `error` is empty if it never ended.
  virtual bool explains(Reference& /*reference*/, std::optional<int> /*error*/,
                        uint64_t /*error_data*/) const {
    return false;
  }
  // It may or may not have been applied.
  virtual void doubt(Reference& reference) const;

  // Does the manual promise that `earlier`, of the same stream, takes effect before this one?
  [[nodiscard]] bool follows(const Operation& earlier, Ordering ordering) const;
  [[nodiscard]] bool is_message() const { return family == Family::kMessage; }
  [[nodiscard]] bool is_append() const {
    return family == Family::kAppend || family == Family::kPointerAppend;
  }
  // Does its success at the initiator say that the target has it?
  [[nodiscard]] bool is_acknowledged() const;
  [[nodiscard]] std::string describe() const;

  std::string name;
  const Family family;
  // Unique in the plan, and rising within a stream. It is also the seed of the input, the tag and the CQ
  // data.
  uint32_t id = 0;
  unsigned stream = 0;

  // What it touches, in the order in which it has to.
  std::vector<Extent> extents;
  bool writes = false;
  bool ends_with_signal = false;
  std::vector<Record> records;

  size_t input_bytes = 0;
  size_t result_bytes = 0;
  // Where its result is kept in Board::results.
  size_t result_at = 0;
  // The number of local buffers, in a call that takes several.
  unsigned parts = 1;
  // Of the *msg call, beside FI_COMPLETION.
  uint64_t flags = 0;
  // It uses a fi_inject* call, and so has no completion.
  bool silent = false;
  // It names a key that no region has.
  bool forbidden = false;
  // The stream waits for all earlier completions before it posts this.
  bool waits = false;

  // The ids of the stream's latest operations, up to this one, that have FI_FENCE and that wait.
  uint32_t last_fence = 0;
  uint32_t last_wait = 0;
  // The id of the latest flush before last_wait.
  uint32_t last_flush = 0;

 protected:
  // Can a call without flags and arrays express it?
  [[nodiscard]] bool is_plain() const {
    return flags == 0 && parts == 1 && extents.size() <= 1 && records.size() <= 1;
  }
  // `parts` buffers of uneven lengths that cover `count` elements at `data`.
  [[nodiscard]] std::vector<fi_ioc> split_elements(uint8_t* data, size_t count, size_t element_bytes) const;
  [[nodiscard]] std::vector<iovec> split(uint8_t* data, size_t bytes) const;
  [[nodiscard]] uint64_t key_to_use(uint64_t key) const { return forbidden ? ~key : key; }
};

}  // namespace rdmo::test::model
