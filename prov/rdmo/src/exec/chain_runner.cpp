// SPDX-License-Identifier: BSD-2-Clause
#include "exec/chain_runner.hpp"

namespace rdmo {
namespace {

uint64_t compute(unsigned op, uint64_t left, uint64_t right) noexcept {
  switch (op) {
    case FI_RDMO_CHAIN_ADD:
      return left + right;
    case FI_RDMO_CHAIN_SUB:
      return left - right;
    case FI_RDMO_CHAIN_MUL:
      return left * right;
    case FI_RDMO_CHAIN_AND:
      return left & right;
    case FI_RDMO_CHAIN_OR:
      return left | right;
    case FI_RDMO_CHAIN_XOR:
      return left ^ right;
    case FI_RDMO_CHAIN_SHL:
      return right < 64 ? left << right : 0;
    default:
      return right < 64 ? left >> right : 0;
  }
}

bool comparison_holds(unsigned op, uint64_t left, uint64_t right) noexcept {
  switch (op) {
    case FI_RDMO_CHAIN_EQ:
      return left == right;
    case FI_RDMO_CHAIN_NE:
      return left != right;
    case FI_RDMO_CHAIN_LT:
      return left < right;
    case FI_RDMO_CHAIN_LE:
      return left <= right;
    case FI_RDMO_CHAIN_GT:
      return left > right;
    default:
      return left >= right;
  }
}

bool step_writes(const fi_rdmo_step_& step) noexcept { return step.kind >= FI_RDMO_STEP_STORE_; }

size_t word_bytes(const fi_rdmo_step_& step) noexcept {
  if (step.kind == FI_RDMO_STEP_CSWAP_) return sizeof(uint64_t);
  return step.kind == FI_RDMO_STEP_ATOMIC_ ? datatype_size(step.type) : step.type;
}

// What a step needs of its first place. It only reads its second.
uint8_t rights_for_step(const fi_rdmo_step_& step) noexcept {
  if (!step_writes(step)) return kMayRead;
  if (step.kind == FI_RDMO_STEP_STORE_ || step.kind == FI_RDMO_STEP_WRITE_) return kMayWrite;
  return kMayRead | kMayWrite | (step.kind == FI_RDMO_STEP_APPEND_ ? kMayAppend : 0);
}

}  // namespace

CallEnd ChainRunner::run(const Access& access, Bytes data) {
  access_ = &access;
  input_ = data.subspan(sizeof state_.regs + access.operands.code_bytes());
  CallEnd end;
  try {
    if (!has_begun_) end = parse(data);
    if (end.is_done()) end = take_steps();
  } catch (const std::bad_alloc&) {
    end = CallEnd::refusal(Reason::kNoMemory);
  }
  if (end.kind == CallEnd::Kind::kRefused)
    end.verdict = Verdict::of(Fault::at_step(end.verdict.fault.reason, next_ + 1));
  return end;
}

CallEnd ChainRunner::parse(Bytes data) {
  has_begun_ = true;
  spent_ = {};
  state_.status = 0;
  std::memcpy(state_.regs, data.data(), sizeof state_.regs);
  const unsigned bad_step =
      fi_rdmo_parse_chain_(reinterpret_cast<const uint8_t*>(data.data()) + sizeof state_.regs,
                           access_->operands.code_bytes(), access_->header.pieces, steps_.data(), &count_);
  next_ = bad_step - 1;
  if (bad_step != 0) return CallEnd::refusal(Reason::kBadChain);
  for (next_ = 0; !access_->header.writes() && next_ < count_; ++next_) {
    if (step_writes(steps_[next_])) return CallEnd::refusal(Reason::kBadChain);
  }
  next_ = 0;
  result_.resize(sizeof state_);
  return {};
}

CallEnd ChainRunner::take_steps() {
  while (next_ < count_) {
    const Step& step = steps_[next_];
    if (spent_.steps == FI_RDMO_CHAIN_STEP_BUDGET ||
        (step_writes(step) && spent_.writes == FI_RDMO_CHAIN_WRITE_BUDGET))
      return CallEnd::refusal(Reason::kOverBudget);
    if (const CallEnd end = take(step); !end.is_done()) return end;
    ++spent_.steps;
    if (step_writes(step)) ++spent_.writes;
  }
  state_.bytes = result_.size();
  store(result_.data(), state_);
  return {};
}

CallEnd ChainRunner::take(const Step& step) {
  if (step.kind == FI_RDMO_STEP_COMPUTE_) {
    state_.regs[step.to] = compute(step.op, value(step, 0), value(step, 1));
  } else if (step.kind == FI_RDMO_STEP_BRANCH_ || step.kind == FI_RDMO_STEP_STOP_) {
    if (comparison_holds(step.op, value(step, 0), value(step, 1))) {
      if (step.kind == FI_RDMO_STEP_STOP_) state_.status = value(step, 2);
      next_ = step.kind == FI_RDMO_STEP_STOP_ ? count_ : step.to;
      return {};
    }
  } else {
    const bool has_length = step.kind == FI_RDMO_STEP_READ_ || fi_rdmo_step_places_(step.kind) == 2;
    if (const CallEnd end = has_length ? access_bytes(step) : access_word(step); !end.is_done()) return end;
    memory_.order_reads();
  }
  ++next_;
  return {};
}

// ---- Operands

uint64_t ChainRunner::value(const Step& step, size_t index) const noexcept {
  const fi_rdmo_value& operand = step.values[index];
  return (operand.reg < FI_RDMO_CHAIN_REGS ? state_.regs[operand.reg] : 0) + operand.plus;
}

Reason ChainRunner::locate(const Step& step, size_t index, size_t bytes, uint8_t rights,
                           Place& place) const noexcept {
  const uint64_t address = value(step, index);
  if (step.regions[index] == FI_RDMO_CHAIN_INPUT) {
    if (!within(address, bytes, input_.size())) return Reason::kBeyondInput;
    place = {nullptr, const_cast<std::byte*>(input_.data()) + address};
    return Reason::kNone;
  }
  Region* region = access_->regions[step.regions[index]];
  const Reason reason = check_piece(region, region->realm, address, bytes, rights);
  if (reason == Reason::kNone) place = {region, region->from(address).data()};
  return reason;
}

CallEnd ChainRunner::reach(const Place& place, size_t bytes) {
  if (place.region == nullptr || bytes == 0) return {};
  return CallEnd::of(memory_.reach(*place.region, place.at, bytes));
}

// The bytes last until the next view.
Bytes ChainRunner::view(const Place& place, size_t bytes) {
  if (bytes == 0) return input_.first(0);
  return {place.region != nullptr ? memory_.view(place.at, bytes) : place.at, bytes};
}

// ---- Words

// A load, a store or an atomic.
CallEnd ChainRunner::access_word(const Step& step) {
  const size_t bytes = word_bytes(step);
  Place word;
  if (const Reason reason = locate(step, 0, bytes, rights_for_step(step), word); reason != Reason::kNone)
    return CallEnd::refusal(reason);
  if (word.region != nullptr && address_of(word.at) % bytes != 0)
    return CallEnd::refusal(Reason::kMisaligned);
  if (step_writes(step) && !word.region->populate({word.at, bytes}, true))
    return CallEnd::refusal(Reason::kNoSpace);
  const bool is_whole = word.region != nullptr && bytes == sizeof(uint64_t);
  const bool loads = step.kind != FI_RDMO_STEP_STORE_;
  uint64_t old = 0;
  if (loads) {
    if (const CallEnd end = reach(word, bytes); !end.is_done()) return end;
    if (is_whole) old = memory_.load_word(word.at);
    if (!is_whole) std::memcpy(&old, view(word, bytes).data(), bytes);
  }
  // An atomic that changes nothing writes nothing, so it cannot undo a store of the target's own.
  if (const uint64_t changed = changed_word(step, old); !loads || changed != old)
    is_whole ? memory_.publish_word(word.at, changed)
             : memory_.write(word.at, bytes_of(changed).first(bytes));
  if (loads) state_.regs[step.to] = old;
  return {};
}

uint64_t ChainRunner::changed_word(const Step& step, uint64_t old) const noexcept {
  if (step.kind == FI_RDMO_STEP_LOAD_) return old;
  const uint64_t operand = value(step, 1);
  if (step.kind == FI_RDMO_STEP_STORE_) return operand;
  if (step.kind == FI_RDMO_STEP_CSWAP_) {
    const bool is_expected = ((old ^ operand) & value(step, 2)) == 0;
    return is_expected ? old ^ ((old ^ value(step, 3)) & value(step, 4)) : old;
  }
  apply_to_copy(step.type, step.op, reinterpret_cast<std::byte*>(&old), bytes_of(operand).data(), nullptr,
                nullptr, 1);
  return old;
}

// ---- Bytes

// A read, a comparison, a write or an append. The last place is always read.
CallEnd ChainRunner::access_bytes(const Step& step) {
  const size_t places = fi_rdmo_step_places_(step.kind);
  const size_t bytes = value(step, places);
  Place first;
  // How much of a log is touched is for its header to say.
  Reason reason =
      locate(step, 0, step.kind == FI_RDMO_STEP_APPEND_ ? 0 : bytes, rights_for_step(step), first);
  Place last = first;
  if (reason == Reason::kNone && places == 2) reason = locate(step, 1, bytes, kMayRead, last);
  if (reason != Reason::kNone) return CallEnd::refusal(reason);
  if (bytes > FI_RDMO_CHAIN_BYTE_BUDGET - spent_.bytes) return CallEnd::refusal(Reason::kOverBudget);
  if (step.kind == FI_RDMO_STEP_READ_ && bytes > access_->result_bytes() - result_.size())
    return CallEnd::refusal(Reason::kResultTooSmall);
  if (const CallEnd end = reach(last, bytes); !end.is_done()) return end;

  if (step.kind == FI_RDMO_STEP_READ_) {
    const Bytes read = view(last, bytes);
    result_.insert(result_.end(), read.begin(), read.end());
  } else if (step.kind == FI_RDMO_STEP_COMPARE_) {
    if (const CallEnd end = reach(first, bytes); !end.is_done()) return end;
    state_.regs[step.to] = compare(first, last, bytes);
  } else if (step.kind == FI_RDMO_STEP_WRITE_) {
    if (!first.region->populate({first.at, bytes}, true)) return CallEnd::refusal(Reason::kNoSpace);
    memory_.write(first.at, view(last, bytes));
  } else if (const CallEnd end = append(step, first, last, bytes); !end.is_done()) {
    return end;
  }
  spent_.bytes += bytes;
  return {};
}

uint64_t ChainRunner::compare(const Place& left, const Place& right, size_t bytes) {
  Bytes kept = view(left, bytes);
  if (left.region != nullptr && right.region != nullptr && bytes != 0) {
    compared_.assign(kept.begin(), kept.end());
    kept = compared_;
  }
  const int order = std::memcmp(kept.data(), view(right, bytes).data(), bytes);
  if (order == 0) return 0;
  return order > 0 ? 1 : UINT64_MAX;
}

// ---- Logs

CallEnd ChainRunner::plan_append(LogState& state, const Place& log, size_t bytes, uint64_t epoch) {
  if (const CallEnd end = open_log(state, memory_, *log.region, log.at, true); !end.is_done()) return end;
  // Its stop is kept by requests, and a chain does not say which logs it would have reached.
  if (state.has(FI_RDMO_LOG_STRICT)) return CallEnd::refusal(Reason::kStrictLog);
  if (std::byte* trailer = state.trailer()) {
    if (const CallEnd end = reach({log.region, trailer}, sizeof(rdmo_trailer)); !end.is_done()) return end;
  }
  Verdict verdict = state.admit(memory_, *log.region, {.epoch = epoch});
  if (verdict.ok()) {
    const Reason reason = state.plan(bytes);
    verdict = reason == Reason::kLogFull
                  ? state.when_full(0)
                  : Verdict::refusal(reason == Reason::kNone ? state.populate(*log.region) : reason);
  }
  // No sync mends a header that the chain itself has rewritten.
  constexpr size_t kTail = offsetof(fi_rdmo_log, tail);
  constexpr size_t kRest = kTail + sizeof(uint64_t);
  if (verdict.needs_sync && (!log.region->durable_file || memory_.has_written(log.at, kTail) ||
                             memory_.has_written(log.at + kRest, sizeof(fi_rdmo_log) - kRest)))
    return CallEnd::refusal(Reason::kLogFull);
  return CallEnd::of(verdict);
}

CallEnd ChainRunner::append(const Step& step, const Place& log, const Place& record, size_t bytes) {
  LogState state;
  if (const CallEnd end = plan_append(state, log, bytes, value(step, 3)); !end.is_done()) return end;
  Bytes rest = view(record, bytes);
  auto fill = [&](std::byte* at, size_t part) {
    memory_.write(at, rest.first(part));
    rest = rest.subspan(part);
    return true;
  };
  (void)state.put(memory_, bytes, fill, state_.regs[step.to]);
  state.publish(memory_);
  return {};
}

}  // namespace rdmo
