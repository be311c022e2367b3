// SPDX-License-Identifier: BSD-2-Clause
#include "model/judge.hpp"

#include <sys/uio.h>

#include <cstring>

#include "one_sided/log.hpp"

namespace rdmo::test::model {
namespace {

using State = Outcome::State;

bool is_loss(int error) {
  return error == FI_ECONNRESET || error == FI_ECONNREFUSED || error == FI_EREMOTEIO;
}

bool covers(const Operation& operation, size_t offset) {
  return std::ranges::any_of(operation.extents,
                             [&](const Extent& extent) { return offset - extent.offset < extent.len; });
}

}  // namespace

Judge::Judge(const Plan& plan, const Board& board)
    : plan_(plan),
      board_(board),
      reference_(plan.streams(), plan.arena_bytes),
      strict_(plan.initiators),
      arena_copy_(plan.arena_bytes) {}

void Judge::begin(const Round& round) {
  for (unsigned i = 0; round_ != nullptr && i < plan_.initiators; ++i) {
    if (round_->initiator_endings[i] != Ending::kNone || (round.new_target && !plan_.named)) strict_[i] = {};
  }
  for (unsigned i = 0; round_ != nullptr && i < plan_.streams(); ++i) {
    if (round.streams[i].fresh_arena) reference_.arena(i) = Image(plan_.arena_bytes);
  }
  if (round.new_target) reference_.counter() = {};
  round_ = &round;
  suspect_ = nullptr;
}

// ---- What is promised

Ending Judge::ending_of(const Operation& operation) const {
  return round_->initiator_endings[plan_.initiator_of(operation.stream)];
}

bool Judge::closes_an_arena(unsigned initiator) const {
  for (unsigned i = 0; i < plan_.streams(); ++i) {
    if (plan_.initiator_of(i) == initiator && round_->streams[i].closes) return true;
  }
  return false;
}

// An inject has if its initiator lived to hear of no failure.
bool Judge::has_succeeded(const Operation& operation) const {
  const Outcome& outcome = outcome_of(operation);
  if (!operation.silent) return outcome.state == State::kCompleted && outcome.error == 0;
  return outcome.state == State::kPosted && ending_of(operation) != Ending::kKill &&
         board_.initiators[plan_.initiator_of(operation.stream)].anonymous_errors == 0;
}

bool Judge::must_arrive(const Operation& operation) const {
  if (!has_succeeded(operation) || !target_stays()) return false;
  if (!operation.is_message()) return (operation.flags & FI_REMOTE_CQ_DATA) != 0 && !round_->kills_worker;
  if (operation.is_acknowledged()) return true;
  if (ending_of(operation) == Ending::kKill) return false;
  if (ending_of(operation) == Ending::kExit) return on_link("shm") || on_link("tcp");
  // It may have gone to the old target, but then its sender is told.
  return !round_->new_target || board_.initiators[plan_.initiator_of(operation.stream)].errors == 0;
}

Judge::Effect Judge::effect_of(const Operation& operation) const {
  const Outcome& outcome = outcome_of(operation);
  if (outcome.state == State::kNotPosted || outcome.state == State::kRefused || operation.forbidden)
    return Effect::kNone;
  if (operation.is_message())
    return outcome.arrivals != 0 && has_succeeded(operation) ? Effect::kApplied : Effect::kUnknown;
  if (has_succeeded(operation)) return Effect::kApplied;
  return operation.family == Operation::Family::kAppend && outcome.error != 0 && !is_loss(outcome.error)
             ? Effect::kNone
             : Effect::kUnknown;
}

// Rings are emptied only between rounds. A record that would cross the end of one takes up to twice its size.
bool Judge::may_be_full(const Operation& append) const {
  std::map<unsigned, size_t> needed;
  for (const Record& record : append.records)
    needed[record.log] += framed_size(record.len) + plan_.logs[record.log].trailer_bytes();
  return std::ranges::any_of(needed, [&](const auto& need) {
    const LogShape& log = plan_.logs[need.first];
    return !log.has(FI_RDMO_LOG_WAIT) &&
           (!target_stays() ||
            board_.target.log_bytes[need.first] + 2 * need.second + log.trailer_bytes() > log.capacity);
  });
}

bool Judge::may_fail_with(const Operation& operation, int error) const {
  const unsigned initiator = plan_.initiator_of(operation.stream);
  if (is_loss(error))
    return operation.is_message() ? round_->new_target || !target_stays() : round_->is_lossy();
  if (error == FI_ENOSPC) return may_be_full(operation);
  if (error == FI_ECANCELED) {
    return strict_[initiator].has_failure &&
           std::ranges::any_of(operation.records, [&](const Record& record) {
             return plan_.logs[record.log].has(FI_RDMO_LOG_STRICT);
           });
  }
  if (error != FI_EACCES || operation.is_message()) return false;
  if (operation.family == Operation::Family::kFlush) return closes_an_arena(initiator);
  return operation.forbidden || (round_->streams[operation.stream].closes && !operation.extents.empty());
}

const Operation* Judge::first_awaited() const {
  for (const StreamRound& stream : round_->streams) {
    for (const Operation* operation : stream.operations) {
      if (outcome_of(*operation).arrivals == 0 && must_arrive(*operation)) return operation;
    }
  }
  return nullptr;
}

// ---- The checks

void Judge::check(pid_t target) {
  for (unsigned i = 0; i < plan_.initiators; ++i) {
    if (board_.initiators[i].anonymous_errors != 0 && !round_->is_lossy() && !closes_an_arena(i))
      fail("initiator " + std::to_string(i) + " has an error entry that nothing explains");
  }
  for (unsigned i = 0; i < plan_.streams(); ++i) {
    check_stream(i);
    if (target_stays()) check_gaps(i);
    if (target_stays()) check_arena(i, target);
  }
  if (target_stays()) reference_.counter().expect(board_.target.counter);
}

void Judge::check_stream(unsigned stream) {
  last_receive_.reset();
  log_ends_.clear();
  for (const Operation* operation : round_->streams[stream].operations) {
    suspect_ = operation;
    const bool is_refused = check_refusal(*operation);
    if (!is_refused) check_outcome(*operation);
    const Effect effect = is_refused ? Effect::kNone : effect_of(*operation);
    check_arrival(*operation, effect);
    check_strictness(*operation, effect);
    if (target_stays()) check_records(*operation, effect);
    if (effect == Effect::kApplied) operation->apply(reference_, board_.results + operation->result_at);
    if (effect == Effect::kUnknown) operation->doubt(reference_);
  }
  suspect_ = nullptr;
}

// True if its target had to refuse it.
bool Judge::check_refusal(const Operation& operation) {
  const Outcome& outcome = outcome_of(operation);
  const bool has_ended = outcome.state == State::kCompleted;
  return operation.explains(reference_, has_ended ? std::optional<int>(outcome.error) : std::nullopt,
                            outcome.error_data);
}

void Judge::check_outcome(const Operation& operation) const {
  const int error = outcome_of(operation).error;
  if (error != 0 && !may_fail_with(operation, error))
    fail(std::string("nothing explains the error: ") + fi_strerror(error));
  if (operation.forbidden && has_succeeded(operation)) fail("it succeeded with a wrong key");
}

void Judge::check_arrival(const Operation& operation, Effect effect) {
  const Outcome& outcome = outcome_of(operation);
  if (outcome.arrivals > (effect == Effect::kNone ? 0 : 1))
    fail("the target has " + std::to_string(outcome.arrivals) + " entries for it");
  if (outcome.arrivals == 0 || !operation.is_message() || !operation.extents.empty()) return;
  if (last_receive_ >= outcome.receive.load()) fail("it was matched before an earlier send");
  last_receive_ = outcome.receive;
}

// After a completed send is lost, nothing is delivered until the sender has had an error.
void Judge::check_gaps(unsigned stream) {
  const unsigned initiator = plan_.initiator_of(stream);
  // Among threads, the error may go to any.
  if (plan_.route.threads != 1 || round_->initiator_endings[initiator] != Ending::kNone ||
      board_.initiators[initiator].anonymous_errors != 0) {
    return;
  }
  bool has_gap = false;
  for (const Operation* operation : round_->streams[stream].operations) {
    const Outcome& outcome = outcome_of(*operation);
    if (is_loss(outcome.error)) return;
    if (!operation->is_message()) continue;
    if (has_gap && outcome.arrivals != 0) {
      suspect_ = operation;
      fail("it arrived after a completed send was lost, with no error between");
    }
    has_gap = has_gap || outcome.arrivals == 0;
  }
}

void Judge::check_strictness(const Operation& operation, Effect effect) {
  StrictLogs& strict = strict_[plan_.initiator_of(operation.stream)];
  const Outcome& outcome = outcome_of(operation);
  if (outcome.state == State::kNotPosted || outcome.state == State::kRefused) return;
  if (operation.family == Operation::Family::kFlush) {
    strict.stopped.clear();
    if (effect == Effect::kApplied) strict.has_failure = false;
  }
  if (operation.is_append() && effect != Effect::kApplied) strict.has_failure = true;
  for (const Record& record : operation.records) {
    if (strict.stopped.contains(record.log) &&
        (effect == Effect::kApplied || (board_.sightings[record.id].count != 0 && !is_loss(outcome.error))))
      fail("strict log " + std::to_string(record.log) +
           " took it after a failed append, with no flush between");
  }
  for (const Record& record : operation.records) {
    if (outcome.error != 0 && plan_.logs[record.log].has(FI_RDMO_LOG_STRICT))
      strict.stopped.insert(record.log);
  }
}

void Judge::check_records(const Operation& append, Effect effect) {
  // For each log that the operation has reached: were its records there?
  std::map<unsigned, bool> present;
  for (size_t i = 0; i < append.records.size(); ++i) {
    const Record& record = append.records[i];
    const Sighting& sighting = board_.sightings[record.id];
    const bool found = sighting.count != 0;
    const auto complain = [&](const std::string& what) {
      fail("its record " + std::to_string(i) + ", in log " + std::to_string(record.log) + ", " + what);
    };
    if (sighting.count > (effect == Effect::kNone ? 0 : 1) || (effect == Effect::kApplied && !found))
      complain("is there " + std::to_string(sighting.count) + " times");
    const auto [earlier, is_first] = present.emplace(record.log, found);
    // What a dead initiator left may land while we look.
    if (earlier->second != found && ending_of(append) != Ending::kKill)
      complain("is part of a batch that was applied in part");
    if (!found || !earlier->second) continue;
    uint64_t& end = log_ends_[record.log];
    if (is_first ? sighting.start < end : sighting.start != end) complain("is out of place");
    end = sighting.end;
    if (effect != Effect::kApplied || append.result_bytes == 0) continue;
    uint64_t position = 0;
    std::memcpy(&position, board_.results + append.result_at + i * sizeof position, sizeof position);
    const LogShape& log = plan_.logs[record.log];
    const bool may_follow_skip = log.has(FI_RDMO_LOG_FRAMED) && !log.has(FI_RDMO_LOG_CHECKED);
    if (position != sighting.start && !(may_follow_skip && position == end - framed_size(record.len)))
      complain("is not at the fetched position");
  }
}

void Judge::check_arena(unsigned stream, pid_t target) {
  const iovec local{arena_copy_.data(), arena_copy_.size()};
  const iovec remote{const_cast<uint8_t*>(board_.target.arenas[stream]), arena_copy_.size()};
  if (process_vm_readv(target, &local, 1, &remote, 1, 0) != std::ssize(arena_copy_))
    fail("cannot read the target's memory");
  Image& image = reference_.arena(stream);
  if (const auto wrong = image.first_wrong(0, arena_copy_.data(), arena_copy_.size())) {
    for (const Operation* operation : round_->streams[stream].operations) {
      if (operation->writes && covers(*operation, *wrong)) suspect_ = operation;
    }
    fail("byte " + std::to_string(*wrong) + " of stream " + std::to_string(stream) + "'s arena is " +
         std::to_string(arena_copy_[*wrong]) + ", not " + std::to_string(*image.at(*wrong)));
  }
  image.write(0, arena_copy_.data(), arena_copy_.size());
}

std::string Judge::history() const {
  constexpr uint32_t kBefore = 12;
  constexpr uint32_t kAfter = 3;
  if (suspect_ == nullptr) return "";
  std::string text;
  for (const Operation* operation : round_->streams[suspect_->stream].operations) {
    if (operation->id + kBefore < suspect_->id || operation->id > suspect_->id + kAfter) continue;
    const Outcome& outcome = outcome_of(*operation);
    const char* state = std::array{"not posted", "being posted", "refused", "posted", "completed"}.at(
        static_cast<size_t>(outcome.state.load()));
    text += (operation == suspect_ ? "> " : "  ") + operation->describe() + " [" + state +
            (outcome.error != 0 ? std::string(": ") + fi_strerror(outcome.error) : "") + "]\n";
  }
  return text;
}

}  // namespace rdmo::test::model
