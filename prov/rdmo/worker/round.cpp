// SPDX-License-Identifier: BSD-2-Clause
#include "worker/round.hpp"

#include <unordered_map>

#include "exec/memory.hpp"
#include "wire/atomic_types.hpp"

namespace rdmo::worker {
namespace {

using Kind = Step::Kind;

MutableBytes value_of(Step& step, MutableBytes data) noexcept {
  if (step.kind == Kind::kPublish || step.kind == Kind::kProbe)
    return {reinterpret_cast<std::byte*>(&step.word), step.bytes};
  if (step.lent != nullptr) return {step.lent, step.bytes};
  return step.writes() ? data.subspan(step.value_offset, step.bytes) : MutableBytes(step.result, step.bytes);
}

Transfer::Move move_of(const Step& step, MutableBytes data_part, size_t offset = 0) noexcept {
  return {step.location.region, (step.location.at & ~kFarBit) + offset, data_part, step.ordered};
}

bool reads_first(const Step& step) noexcept { return !step.writes() || step.kind == Kind::kAtomic; }

bool same_bytes(const Step& one, const Step& other) noexcept {
  return one.location.at == other.location.at && one.bytes == other.bytes;
}

// What the steps of a round so far forbid a later read.
class Hazards {
 public:
  // False if the step has to wait for the next round. This may set the step's `previous`.
  bool admit(Step& step) {
    const auto range = address_range(step.location.at, step.bytes);
    const bool overlaps = boost::icl::intersects(written_, range);
    History& history = histories_.try_emplace(step.initiator, History{&step}).first->second;
    if (history.only != nullptr && !same_bytes(*history.only, step)) history.only = nullptr;
    if (overlaps && reads_first(step)) {
      const auto last = atomics_.find(step.location.at);
      if (last == atomics_.end() || !same_bytes(*last->second, step)) return false;
      step.previous = last->second;
    } else if (overlaps) {
      atomics_.clear();
    }
    // The atomic orders: a value that is fetched is no older than its initiator's earlier accesses.
    const bool fetches = step.result != nullptr && (step.kind != Kind::kRead || step.ordered);
    if (fetches && step.previous != nullptr && history.only == nullptr) return false;
    if (fetches && step.previous == nullptr && step.kind != Kind::kRead && history.wrote) return false;
    if (step.kind == Kind::kAtomic) atomics_[step.location.at] = &step;
    if (step.writes()) written_ += range;
    history.wrote = history.wrote || step.writes();
    return true;
  }

 private:
  struct History {
    const Step* only;  // Null unless the initiator has touched no other bytes than this step's.
    bool wrote = false;
  };

  AddressSet written_;
  std::unordered_map<uint64_t, const Step*> atomics_;
  std::unordered_map<const void*, History> histories_;
};

// Keeps a round's writes in order. It leaves out a value that the very next write replaces, and so makes a
// run of appends to one log into one move for the records and one for the tail.
class WriteList {
 public:
  explicit WriteList(std::vector<Transfer::Move>& moves) : moves_(moves) {}

  void add_record(const Transfer::Move& move) {
    const bool passes_tail = ends_in_tail_ && !overlap(moves_.back(), move);
    if (ends_in_tail_ && !passes_tail) has_record_ = ends_in_tail_ = false;
    const auto location = moves_.end() - (passes_tail ? 1 : 0);
    if (has_record_ && continues(location[-1], move)) {
      location[-1].local = {location[-1].local.data(), location[-1].local.size() + move.local.size()};
    } else {
      moves_.insert(location, move);
    }
    has_record_ = true;
  }

  void add_tail(const Transfer::Move& move) {
    if (ends_in_tail_ && moves_.back().address != move.address) has_record_ = false;
    const bool after_record = has_record_;
    add(move);
    has_record_ = after_record;
    ends_in_tail_ = true;
  }

  void add(const Transfer::Move& move) {
    const bool replaces = !moves_.empty() && moves_.back().address == move.address &&
                          moves_.back().local.size() == move.local.size() && (ends_in_tail_ || !has_record_);
    (replaces ? moves_.back() : moves_.emplace_back()) = move;
    has_record_ = ends_in_tail_ = false;
  }

 private:
  static bool overlap(const Transfer::Move& one, const Transfer::Move& other) noexcept {
    return one.address < other.address + other.local.size() && other.address < one.address + one.local.size();
  }
  static bool continues(const Transfer::Move& first, const Transfer::Move& second) noexcept {
    return first.region == second.region && first.address + first.local.size() == second.address &&
           first.local.data() + first.local.size() == second.local.data();
  }

  std::vector<Transfer::Move>& moves_;
  bool ends_in_tail_ = false;
  bool has_record_ = false;  // The last move is a record, or a tail with a record just before it.
};

bool same_element(const std::byte* one, const std::byte* other, size_t size) noexcept {
  if (size == sizeof(uint64_t)) return load<uint64_t>(one) == load<uint64_t>(other);
  if (size == sizeof(uint32_t)) return load<uint32_t>(one) == load<uint32_t>(other);
  return *one == *other && std::memcmp(one, other, size) == 0;
}

// An element that stays as it was is not written, so a failed compare cannot undo a store of the target's
// own.
void play_atomic(const Step& step, MutableBytes value, WriteList& writes) {
  const size_t size = datatype_size(step.datatype);
  const std::byte* operands = value.data() + step.bytes;
  size_t changed_from = 0;
  bool is_first = true;
  const auto write_up_to = [&](size_t end) {
    if (end != changed_from) {
      Transfer::Move move = move_of(step, value.subspan(changed_from, end - changed_from), changed_from);
      move.ordered = std::exchange(is_first, false);
      writes.add(move);
    }
    changed_from = end + size;
  };
  std::array<std::byte, 4 * kKiB> scratch;
  for (size_t start = 0; start < step.bytes; start += scratch.size()) {
    const size_t bytes = std::min(scratch.size(), step.bytes - start);
    std::byte* before = step.result != nullptr ? step.result + start : scratch.data();
    apply_to_copy(step.datatype, step.op, &value[start], operands + start,
                  step.op >= FI_CSWAP ? operands + step.bytes + start : nullptr, before, bytes / size);
    for (size_t at = 0; at < bytes; at += size) {
      if (same_element(before + at, &value[start + at], size)) write_up_to(start + at);
    }
  }
  write_up_to(step.bytes);
}

}  // namespace

std::span<Step> plan_round(std::span<Step> steps, MutableBytes data, std::vector<Transfer::Move>& reads) {
  Hazards hazards;
  size_t count = 0;
  size_t tracked = 0;  // Writes are looked at only once a read comes behind them.
  for (; count < steps.size(); ++count) {
    Step& step = steps[count];
    if (count != 0 && (step.starts_round || !is_far(pointer_at(step.location.at)))) break;
    step.previous = nullptr;
    if (reads_first(step)) {
      for (; tracked < count; ++tracked) hazards.admit(steps[tracked]);
      if (!hazards.admit(steps[tracked++])) break;
    }
    if (step.kind == Kind::kProbe || (reads_first(step) && step.previous == nullptr))
      reads.push_back(move_of(step, value_of(step, data)));
  }
  return steps.first(count);
}

void play_round(std::span<Step> round, MutableBytes data, std::vector<Transfer::Move>& writes) {
  WriteList list(writes);
  for (Step& step : round) {
    const MutableBytes value = value_of(step, data);
    if (step.previous != nullptr) std::memcpy(value.data(), &data[step.previous->value_offset], step.bytes);
    if (step.kind == Kind::kAtomic) {
      play_atomic(step, value, list);
    } else if (step.kind == Kind::kRecord) {
      list.add_record(move_of(step, value));
    } else if (step.kind == Kind::kPublish) {
      list.add_tail(move_of(step, value));
    } else if (step.writes()) {
      list.add(move_of(step, value));
    }
  }
}

void play_mapped(const Step& step, MutableBytes data) noexcept {
  std::byte* at = pointer_at(step.location.at);
  if (step.kind == Kind::kPublish) return LocalMemory::publish_word(at, step.word);
  if (step.kind == Kind::kRead) return copy_bytes(step.result, at, step.bytes);
  if (step.kind == Kind::kWrite || step.kind == Kind::kRecord)
    return LocalMemory::write(at, {step.lent != nullptr ? step.lent : &data[step.value_offset], step.bytes});
  const std::byte* operands = step.writes() ? &data[step.value_offset + step.bytes] : nullptr;
  LocalMemory::atomic(step.datatype, step.op, at, operands,
                      step.op >= FI_CSWAP ? operands + step.bytes : nullptr, step.result,
                      step.bytes / datatype_size(step.datatype));
}

}  // namespace rdmo::worker
