// SPDX-License-Identifier: BSD-2-Clause
// Holds what a round's operations did against what the manual promises.
#pragma once

#include <map>

#include "model/board.hpp"
#include "model/reference.hpp"

namespace rdmo::test::model {

class Judge {
 public:
  Judge(const Plan& plan, const Board& board);

  void begin(const Round& round);
  // Once the initiators have ended the round: a message or CQ data that the target must get and has not yet.
  [[nodiscard]] const Operation* first_awaited() const;
  // Once the target has collected, or has ended. Fails on the first broken promise.
  void check(pid_t target);
  // The operations that led to that failure.
  [[nodiscard]] std::string history() const;

 private:
  enum class Effect { kNone, kUnknown, kApplied };

  // One initiator's appends since its last flush.
  struct StrictLogs {
    // Those that must refuse it. After any failure, every strict log may.
    std::set<unsigned> stopped;
    bool has_failure = false;
  };

  [[nodiscard]] const Outcome& outcome_of(const Operation& operation) const {
    return board_.outcomes[operation.id];
  }
  [[nodiscard]] Ending ending_of(const Operation& operation) const;
  [[nodiscard]] bool target_stays() const { return round_->target_ending == Ending::kNone; }
  [[nodiscard]] bool closes_an_arena(unsigned initiator) const;
  [[nodiscard]] bool has_succeeded(const Operation& operation) const;
  [[nodiscard]] bool must_arrive(const Operation& operation) const;
  [[nodiscard]] Effect effect_of(const Operation& operation) const;
  [[nodiscard]] bool may_fail_with(const Operation& operation, int error) const;
  [[nodiscard]] bool may_be_full(const Operation& append) const;

  void check_stream(unsigned stream);
  bool check_refusal(const Operation& operation);
  void check_outcome(const Operation& operation) const;
  void check_arrival(const Operation& operation, Effect effect);
  void check_gaps(unsigned stream);
  void check_strictness(const Operation& operation, Effect effect);
  void check_records(const Operation& append, Effect effect);
  void check_arena(unsigned stream, pid_t target);

  const Plan& plan_;
  const Board& board_;
  const Round* round_ = nullptr;
  Reference reference_;
  std::vector<StrictLogs> strict_;
  // Of the stream that is being checked: the receive of its last pooled send, and the end of its last record
  // in each log.
  std::optional<uint64_t> last_receive_;
  std::map<unsigned, uint64_t> log_ends_;
  const Operation* suspect_ = nullptr;
  Bytes arena_copy_;
};

}  // namespace rdmo::test::model
