// SPDX-License-Identifier: BSD-2-Clause
// Random chains over a window of the arena, and a small log behind it. What they find there steers them, so
// the reference interpreter says only afterwards whether each had to fail.
#include "chains/interpreter.hpp"
#include "model/kinds.hpp"
#include "model/reference.hpp"

namespace rdmo::test::model {
namespace {

using ChainStep = fi_rdmo_step_;
using chains::Prediction;

constexpr size_t kChainLogBytes = sizeof(fi_rdmo_log) + 256;
constexpr size_t kChainResultBytes = sizeof(fi_rdmo_chain_result);

// Through the public builder, with a label on every step.
void emit(fi_rdmo_chain* chain, const ChainStep& step) {
  const fi_rdmo_value* values = step.values;
  const fi_rdmo_place first{step.regions[0], values[0]};
  const fi_rdmo_place second{step.regions[1], values[1]};
  switch (step.kind) {
    case FI_RDMO_STEP_COMPUTE_:
      return fi_rdmo_chain_compute(chain, step.to, values[0], fi_rdmo_arithmetic(step.op), values[1]);
    case FI_RDMO_STEP_BRANCH_:
      return fi_rdmo_chain_branch_if(chain, values[0], fi_rdmo_comparison(step.op), values[1], step.to);
    case FI_RDMO_STEP_STOP_:
      return fi_rdmo_chain_stop_if(chain, values[0], fi_rdmo_comparison(step.op), values[1], values[2]);
    case FI_RDMO_STEP_LOAD_:
      return fi_rdmo_chain_load(chain, step.to, first, step.type);
    case FI_RDMO_STEP_READ_:
      return fi_rdmo_chain_read(chain, first, values[1]);
    case FI_RDMO_STEP_COMPARE_:
      return fi_rdmo_chain_compare(chain, step.to, first, second, values[2]);
    case FI_RDMO_STEP_STORE_:
      return fi_rdmo_chain_store(chain, first, step.type, values[1]);
    case FI_RDMO_STEP_WRITE_:
      return fi_rdmo_chain_write(chain, first, second, values[2]);
    case FI_RDMO_STEP_APPEND_:
      return fi_rdmo_chain_append(chain, step.to, first, second, values[2], values[3]);
    case FI_RDMO_STEP_ATOMIC_:
      return fi_rdmo_chain_atomic(chain, step.to, first, fi_datatype(step.type), fi_op(step.op), values[1]);
    default:
      return fi_rdmo_chain_cswap(chain, step.to, first, values[1], values[2], values[3], values[4]);
  }
}

// Its one extent is the window and the log. Its input starts with an empty log's header.
class RandomChain : public Operation {
 public:
  RandomChain(std::vector<ChainStep> steps, const std::array<uint64_t, kArenaKeys>& keys)
      : Operation("chain", Family::kAtomic), steps_(std::move(steps)), keys_(keys) {
    fi_rdmo_chain_init(&chain_);
    for (unsigned i = 0; i <= steps_.size(); ++i) {
      fi_rdmo_chain_label(&chain_, i);
      if (i < steps_.size()) emit(&chain_, steps_[i]);
    }
    check(fi_rdmo_chain_end(&chain_));
    writes = chain_.writes_;
  }

  [[nodiscard]] Bytes input() const override {
    Bytes data = Operation::input();
    alignas(FI_RDMO_LOG_ALIGN) std::array<uint8_t, kChainLogBytes> log{};
    check(fi_rdmo_log_init(reinterpret_cast<fi_rdmo_log*>(log.data()), log.size(),
                           id % 2 == 0 ? 0 : FI_RDMO_LOG_FRAMED));
    std::memcpy(data.data(), log.data(), sizeof(fi_rdmo_log));
    return data;
  }

  [[nodiscard]] ssize_t post(const Call& call) const override {
    fi_rdmo_chain_call arguments{{key_to_use(keys_[0]), keys_[1]},
                                 {},
                                 call.input,
                                 input_bytes,
                                 reinterpret_cast<fi_rdmo_chain_result*>(call.result),
                                 result_bytes,
                                 id};
    std::ranges::copy(first_registers(), arguments.regs);
    return fi_rdmo_run_chain(call.ep, &chain_, &arguments, call.peer, call.context, flags);
  }

  void apply(Reference& reference, const uint8_t* result) const override {
    Image& arena = reference.arena(stream);
    if (!arena.knows(window().offset, window().len)) return doubt(reference);
    Bytes memory;
    const Prediction expected = predict(arena, memory);
    if (expected.error != 0) fail("it succeeded, but step " + std::to_string(expected.step) + " has to fail");
    fi_rdmo_chain_result head{};
    std::memcpy(&head, result, sizeof head);
    if (head.status != expected.status || !std::ranges::equal(head.regs, expected.regs))
      fail("its status or its registers are wrong");
    if (head.bytes != sizeof head + expected.output.size() ||
        !std::equal(expected.output.begin(), expected.output.end(), result + sizeof head))
      fail("its output is wrong");
    arena.write(window().offset, memory.data(), memory.size());
  }

  // An error that names no step, or that a key which has gone explains, is for the judge.
  bool explains(Reference& reference, std::optional<int> error, uint64_t step) const override {
    const Image& arena = reference.arena(stream);
    if (error.value_or(0) == 0 || step == 0) return false;
    if (!arena.knows(window().offset, window().len)) return true;
    Bytes memory;
    const Prediction expected = predict(arena, memory);
    if (expected.error == error && expected.step == step) return true;
    if (error == FI_EACCES) return false;
    fail("it failed at step " + std::to_string(step) + ", and the reference has error " +
         std::to_string(expected.error) + " at step " + std::to_string(expected.step));
  }

 private:
  [[nodiscard]] const Extent& window() const { return extents[0]; }

  [[nodiscard]] std::array<uint64_t, FI_RDMO_CHAIN_REGS> first_registers() const {
    std::array<uint64_t, FI_RDMO_CHAIN_REGS> regs{};
    for (uint64_t i = 0; i < regs.size(); ++i) regs[i] = mix(id * regs.size() + i) >> (i % 2 * 60);
    return regs;
  }

  Prediction predict(const Image& arena, Bytes& memory) const {
    memory.assign(arena.at(window().offset), arena.at(window().offset) + window().len);
    const chains::Space space{memory, window().offset};
    return chains::Interpreter({space, space}, input(), result_bytes - kChainResultBytes)
        .run(steps_, first_registers());
  }

  std::vector<ChainStep> steps_;
  std::array<uint64_t, kArenaKeys> keys_;
  fi_rdmo_chain chain_{};
};

// Draws phrases of a few steps, and branches only to their starts. An address or a length is masked within
// its phrase, so it stays in the window unless it is meant to miss the whole region.
class ChainDrawer {
 public:
  ChainDrawer(Dice& dice, size_t start, size_t half) : dice_(dice), start_(start), half_(half) {}

  std::vector<ChainStep> draw() {
    const bool only_reads = dice_.one_in(4);
    if (!only_reads && dice_.one_in(3)) {
      has_log_ = true;
      add(FI_RDMO_STEP_WRITE_, {log(), fi_rdmo_input(0)}, {fi_rdmo_const(sizeof(fi_rdmo_log))});
    }
    // The longest phrase has 5 steps, and the end needs a label too.
    for (const size_t wanted = dice_.size(1, FI_RDMO_CHAIN_STEPS - 5); steps_.size() < wanted;) {
      starts_.push_back(steps_.size());
      draw_phrase(dice_.below(only_reads ? FI_RDMO_STEP_STORE_ : FI_RDMO_STEP_CSWAP_ + 1));
    }
    starts_.push_back(steps_.size());
    for (const size_t branch : forward_) {
      const auto later = std::ranges::upper_bound(starts_, branch);
      steps_[branch].to = later[dice_.below(std::min<ptrdiff_t>(starts_.end() - later, 4))];
    }
    return steps_;
  }

 private:
  enum Register : unsigned { kFreeRegisters = 12, kAddress = 12, kLength = 14, kRounds = 15 };

  ChainStep& add(unsigned kind, std::initializer_list<fi_rdmo_place> places,
                 std::initializer_list<fi_rdmo_value> values, unsigned op = 0, size_t type = 0) {
    ChainStep step{};
    step.kind = kind;
    step.op = op;
    step.type = type;
    step.to = dice_.below(kFreeRegisters);
    size_t count = 0;
    for (const fi_rdmo_place& place : places) {
      step.regions[count] = place.region;
      step.values[count++] = place.addr;
    }
    std::ranges::copy(values, step.values + count);
    return steps_.emplace_back(step);
  }

  fi_rdmo_value any_value() {
    const auto number = dice_.pick<uint64_t>({0, 0, dice_.below(70), dice_.below(UINT64_MAX), UINT64_MAX});
    return dice_.one_in(3) ? fi_rdmo_const(number)
                           : fi_rdmo_reg_plus(dice_.below(FI_RDMO_CHAIN_REGS), number);
  }

  fi_rdmo_value masked(unsigned reg, uint64_t mask) {
    if (dice_.one_in(2)) return fi_rdmo_const(dice_.below(UINT64_MAX) >> dice_.below(64) & mask);
    add(FI_RDMO_STEP_COMPUTE_, {}, {any_value(), fi_rdmo_const(mask)}, FI_RDMO_CHAIN_AND).to = reg;
    return fi_rdmo_reg(reg);
  }

  fi_rdmo_value length(size_t most = SIZE_MAX) { return masked(kLength, (half_ - 1) & most); }

  fi_rdmo_place place(unsigned index, size_t alignment, bool may_be_input) {
    constexpr uint64_t kFarAway = uint64_t{1} << 40;
    fi_rdmo_place at{
        static_cast<unsigned>(dice_.below(kArenaKeys)),
        masked(kAddress + index, (half_ - 1) & (dice_.one_in(100) ? SIZE_MAX : ~(alignment - 1)))};
    if (may_be_input && dice_.one_in(index == 1 ? 2 : 6)) {
      at.region = FI_RDMO_CHAIN_INPUT;
    } else {
      at.addr.plus += start_;
    }
    if (dice_.one_in(100)) at.addr.plus += dice_.pick({kFarAway, -kFarAway});
    return at;
  }

  [[nodiscard]] fi_rdmo_place log() const { return fi_rdmo_at_addr(0, start_ + 2 * half_); }

  void draw_branch() {
    if (!dice_.one_in(3)) {
      forward_.push_back(steps_.size());
      add(FI_RDMO_STEP_BRANCH_, {}, {any_value(), any_value()}, dice_.below(FI_RDMO_CHAIN_GE + 1));
    } else if (dice_.one_in(20)) {
      // It spins until a budget ends, and loads nothing, since far memory would take long.
      if (dice_.one_in(2) && has_log_)
        add(FI_RDMO_STEP_STORE_, {fi_rdmo_at_addr(0, start_)}, {any_value()}, 0, 8);
      add(FI_RDMO_STEP_BRANCH_, {}, {fi_rdmo_const(0), fi_rdmo_const(0)}).to = starts_.back();
    } else {
      add(FI_RDMO_STEP_COMPUTE_, {}, {fi_rdmo_reg(kRounds), fi_rdmo_const(1)}).to = kRounds;
      add(FI_RDMO_STEP_BRANCH_, {}, {fi_rdmo_reg(kRounds), fi_rdmo_const(dice_.below(16))}, FI_RDMO_CHAIN_LT)
          .to = starts_[dice_.below(starts_.size())];
    }
  }

  void draw_phrase(unsigned kind) {
    const unsigned datatype = dice_.below(FI_UINT64 + 1);
    const size_t size = size_t{1} << datatype / 2;
    const unsigned op = dice_.below(FI_ATOMIC_READ + 1);
    if (kind == FI_RDMO_STEP_APPEND_ && !has_log_) kind = FI_RDMO_STEP_WRITE_;
    if (kind == FI_RDMO_STEP_STOP_ && !dice_.one_in(4)) kind = FI_RDMO_STEP_LOAD_;
    const auto first = [&](size_t alignment) { return place(0, alignment, kind < FI_RDMO_STEP_STORE_); };
    switch (kind) {
      case FI_RDMO_STEP_COMPUTE_:
        return void(add(kind, {}, {any_value(), any_value()}, op % (FI_RDMO_CHAIN_SHR + 1)));
      case FI_RDMO_STEP_BRANCH_:
        return draw_branch();
      case FI_RDMO_STEP_STOP_:
        return void(add(kind, {}, {any_value(), any_value(), any_value()}, op % (FI_RDMO_CHAIN_GE + 1)));
      case FI_RDMO_STEP_READ_: {
        const fi_rdmo_place from = first(1);
        return void(add(kind, {from}, {length()}));
      }
      case FI_RDMO_STEP_COMPARE_:
      case FI_RDMO_STEP_WRITE_:
      case FI_RDMO_STEP_APPEND_: {
        const bool appends = kind == FI_RDMO_STEP_APPEND_;
        const std::array places{appends ? log() : first(1), place(1, 1, true)};
        return void(add(kind, {places[0], places[1]}, {length(appends ? 127 : SIZE_MAX), fi_rdmo_const(0)}));
      }
      default: {
        const fi_rdmo_place word = first(kind == FI_RDMO_STEP_CSWAP_ ? 8 : size);
        add(kind, {word}, {any_value(), any_value(), any_value(), any_value()},
            op == FI_ATOMIC_READ ? unsigned{FI_ATOMIC_WRITE} : op,
            kind == FI_RDMO_STEP_ATOMIC_ ? datatype : size);
      }
    }
  }

  Dice& dice_;
  const size_t start_;
  const size_t half_;  // Of the window: a power of two, above every offset and every length.
  bool has_log_ = false;
  std::vector<ChainStep> steps_;
  std::vector<size_t> starts_;
  std::vector<size_t> forward_;
};

}  // namespace

void draw_chain(Burst& burst) {
  if (!burst.plan().grants_chains) return draw_word_atomic(burst);
  const size_t half = std::bit_floor(burst.draw_bytes(32, 32 * kKiB));
  const size_t bytes = 2 * half + kChainLogBytes;
  Extent window = burst.draw_extents(bytes + FI_RDMO_LOG_ALIGN, 1)[0];
  window.offset += -window.offset % FI_RDMO_LOG_ALIGN;
  window.len = bytes;
  const std::array keys{window.key, burst.draw_key()};
  auto chain = std::make_unique<RandomChain>(ChainDrawer(burst.dice, window.offset, half).draw(), keys);
  chain->extents = {window};
  chain->input_bytes = std::max(2 * half, sizeof(fi_rdmo_log));
  chain->result_bytes = kChainResultBytes + half * burst.dice.pick({0, 1, 4, 4, 8, 8});
  burst.add(std::move(chain), {.cq_data = true, .wrong_key = true});
}

}  // namespace rdmo::test::model
