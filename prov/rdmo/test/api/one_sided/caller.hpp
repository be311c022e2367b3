// SPDX-License-Identifier: BSD-2-Clause
// The initiator's side of a one-sided test.
#pragma once

#include <cstring>
#include <span>
#include <vector>

#include "harness/harness.hpp"

namespace rdmo::test {

// Long enough for a provider to do what it must not.
inline constexpr std::chrono::milliseconds kQuietTime{20};
// Too much for a request to carry, so the target pulls it.
inline constexpr size_t kPulled = 100 * kKiB + 3;

enum class Verb { kWrite, kRead, kAdd /* of uint64_t */, kAppend, kAppendByWrite, kAppendPtr, kFlush };

struct Piece {
  Remote at;
  size_t len = 0;
};
using Pieces = std::vector<Piece>;

// The buffer of a call. Only a read writes to it.
struct Local {
  Local() = default;
  Local(const void* start, size_t bytes) : data(const_cast<void*>(start)), len(bytes) {}
  template <class Value>
  Local(const std::vector<Value>& values)
      : Local(values.data(), values.size() * sizeof(Value)) {}  // NOLINT(*-explicit-*)

  void* data = nullptr;
  size_t len = 0;
};

struct Extra {
  uint64_t flags = FI_COMPLETION;
  void* context = nullptr;
  uint64_t cq_data = 0;
  // Selects the fetching form.
  std::span<uint64_t> fetched{};
  // Of kWrite or kAppendByWrite.
  const fi_rdmo_signal* signal = nullptr;
};

class Caller {
 public:
  Caller(Node& node, fi_addr_t target) : peer(target), node_(node) {}
  explicit Caller(Side& side) : Caller(side, side.peer) {}

  // Posts by a *msg call. The buffer must outlive the operation.
  void start(Verb verb, Local local, const Pieces& pieces, const Extra& extra = {},
             Where where = Where::current());
  // Waits for the next completion, and returns its error number.
  int finish(Where where = Where::current());
  // Both. A call that is refused at once gives its error number too.
  int run(Verb verb, Local local, const Pieces& pieces, const Extra& extra = {},
          Where where = Where::current());

  // By the header's functions. The record is pattern(len, seed).
  int append(Remote log, size_t len, uint64_t seed, Where where = Where::current());
  void inject_append(Remote log, size_t len, uint64_t seed, Where where = Where::current());
  // Moves the error entries of earlier injects to `inject_errors`.
  int flush(Where where = Where::current());

  // Does no completion come in kQuietTime?
  bool quiet(Where where = Where::current());

  const fi_addr_t peer;
  Completion last{};
  std::vector<int> inject_errors;

 private:
  ssize_t call(Verb verb, Local local, const Pieces& pieces, const Extra& extra);

  Node& node_;
};

// An initiator with an endpoint and a domain of its own.
struct Initiator : Node, Caller {
  explicit Initiator(const Address& target, const Options& options = {}, Where where = Where::current())
      : Node(options, where), Caller(*this, insert(target)) {}
};

// Both ends in this process, joined by the link under test, so that a test decides who moves when.
struct Rig {
  explicit Rig(const Options& options = {}) : Rig(options, options) {}
  Rig(const Options& initiator_options, Options target_options);

  Node target;
  Initiator self;
};

// Large data then needs its sender's help on every link but verbs.
Options without_cma();

}  // namespace rdmo::test
