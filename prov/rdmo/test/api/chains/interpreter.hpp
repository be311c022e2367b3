// SPDX-License-Identifier: BSD-2-Clause
// What a chain means, as plainly as fi_rdmo_chain(3) says it. The model test and the fuzzer both use it.
#pragma once

#include <rdma/fi_ext_rdmo.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <vector>

namespace rdmo::test::chains {

// The memory of one key. An address is aligned if its bytes are.
struct Space {
  std::span<uint8_t> bytes;
  uint64_t origin = 0;
  bool readable = true;
  bool writable = true;
};

struct Prediction {
  // It met a floating-point atomic, or a log that is not a sound, plain and linear one.
  static constexpr int kUnknown = -1;

  int error = 0;
  unsigned step = 0;
  uint64_t status = 0;
  std::array<uint64_t, FI_RDMO_CHAIN_REGS> regs{};
  std::vector<uint8_t> output{};
};

// It writes straight to the spaces, so after an error the caller throws them away.
class Interpreter {
 public:
  Interpreter(std::vector<Space> spaces, std::vector<uint8_t> input, size_t output_room)
      : spaces_(std::move(spaces)), input_(std::move(input)), output_room_(output_room) {}

  Prediction run(std::span<const fi_rdmo_step_> steps, const std::array<uint64_t, FI_RDMO_CHAIN_REGS>& regs) {
    run_ = {.regs = regs};
    size_t taken = 0;
    size_t writes = 0;
    while (next_ < steps.size() && run_.error == 0) {
      step_ = &steps[next_];
      run_.step = static_cast<unsigned>(++next_);
      if (step_->kind >= FI_RDMO_STEP_STORE_) ++writes;
      if (require(++taken <= 4096 && writes <= 256, ELOOP)) take();
    }
    return run_;
  }

 private:
  using Data = std::vector<uint8_t>;

  bool require(bool condition, int error) {
    if (!condition && run_.error == 0) run_.error = error;
    return run_.error == 0;
  }

  [[nodiscard]] uint64_t value(size_t index) const {
    const fi_rdmo_value& operand = step_->values[index];
    return operand.plus + (operand.reg == FI_RDMO_NO_REG_ ? 0 : run_.regs.at(operand.reg));
  }

  // The memory from a place to the end of its space, or nothing after an error.
  std::span<uint8_t> place(size_t index, uint64_t len, bool reads, bool writes) {
    const bool is_input = step_->regions[index] == FI_RDMO_CHAIN_INPUT;
    const Space space = is_input ? Space{input_} : spaces_.at(step_->regions[index]);
    const uint64_t offset = value(index) - space.origin;
    const bool inside =
        value(index) >= space.origin && offset <= space.bytes.size() && len <= space.bytes.size() - offset;
    const bool allowed = (!reads || space.readable) && (!writes || space.writable);
    if (!require(inside && allowed, is_input ? FI_EINVAL : FI_EACCES)) return {};
    return space.bytes.subspan(offset);
  }

  bool spend(uint64_t len) { return run_.error == 0 && require((bytes_ += len) <= 16 << 20, ELOOP); }

  void take() {
    const uint64_t a = value(0);
    const uint64_t b = step_->kind <= FI_RDMO_STEP_STOP_ ? value(1) : 0;
    const std::array holds{a == b, a != b, a<b, a <= b, a> b, a >= b};
    switch (step_->kind) {
      case FI_RDMO_STEP_COMPUTE_:
        run_.regs.at(step_->to) =
            std::array{a + b, a - b, a * b, a & b, a | b, a ^ b, b > 63 ? 0 : a << b, b > 63 ? 0 : a >> b}.at(
                step_->op);
        return;
      case FI_RDMO_STEP_BRANCH_:
        if (holds.at(step_->op)) next_ = step_->to;
        return;
      case FI_RDMO_STEP_STOP_:
        if (!holds.at(step_->op)) return;
        run_.status = value(2);
        next_ = SIZE_MAX;
        return;
      case FI_RDMO_STEP_READ_:
        return read(value(1));
      case FI_RDMO_STEP_COMPARE_:
      case FI_RDMO_STEP_WRITE_:
      case FI_RDMO_STEP_APPEND_:
        return use_two_places(value(2));
      default:
        return use_word();
    }
  }

  void read(uint64_t len) {
    const std::span from = place(0, len, true, false);
    if (spend(len) && require(run_.output.size() + len <= output_room_, FI_ETOOSMALL))
      run_.output.insert(run_.output.end(), from.begin(), from.begin() + len);
  }

  void use_two_places(uint64_t len) {
    const unsigned kind = step_->kind;
    const std::span first = place(0, kind == FI_RDMO_STEP_APPEND_ ? 0 : len, kind != FI_RDMO_STEP_WRITE_,
                                  kind != FI_RDMO_STEP_COMPARE_);
    const std::span second = place(1, len, true, false);
    if (!spend(len)) return;
    const Data data(second.begin(), second.begin() + len);
    if (kind == FI_RDMO_STEP_WRITE_) std::ranges::copy(data, first.begin());
    if (kind == FI_RDMO_STEP_APPEND_) append(first, data);
    if (kind != FI_RDMO_STEP_COMPARE_) return;
    const Data left(first.begin(), first.begin() + len);
    run_.regs.at(step_->to) = (left > data ? 1 : 0) - (left < data ? 1 : 0);
  }

  void append(std::span<uint8_t> memory, Data record) {
    fi_rdmo_log log{};
    if (!require(memory.size() >= sizeof log && value(0) % FI_RDMO_LOG_ALIGN == 0, Prediction::kUnknown))
      return;
    std::memcpy(&log, memory.data(), sizeof log);
    const bool is_plain = log.magic == FI_RDMO_LOG_MAGIC && log.format == FI_RDMO_LOG_FORMAT &&
                          (log.flags == 0 || log.flags == FI_RDMO_LOG_FRAMED) &&
                          log.seal == fi_rdmo_log_seal_(log.flags, log.capacity) &&
                          fi_rdmo_log_shape_ok_(log.flags, log.capacity) &&
                          fi_rdmo_log_ends_ok_(log.flags, log.capacity, log.head, log.tail) &&
                          log.capacity <= memory.size() - sizeof log;
    if (!require(is_plain, Prediction::kUnknown) || !require(value(3) == 0, FI_EOPNOTSUPP)) return;
    if (log.flags == FI_RDMO_LOG_FRAMED) {
      const uint64_t len = record.size();
      record.insert(record.begin(), sizeof len, 0);
      std::memcpy(record.data(), &len, sizeof len);
      record.resize((record.size() + 7) / 8 * 8);
    }
    if (!require(record.size() <= log.capacity, FI_EMSGSIZE) ||
        !require(log.tail + record.size() <= log.capacity, FI_ENOSPC))
      return;
    std::ranges::copy(record, memory.begin() + sizeof log + log.tail);
    run_.regs.at(step_->to) = log.tail;
    log.tail += record.size();
    std::memcpy(memory.data(), &log, sizeof log);
  }

  void use_word() {
    const unsigned kind = step_->kind;
    size_t size = kind == FI_RDMO_STEP_CSWAP_ ? 8 : step_->type;
    if (kind == FI_RDMO_STEP_ATOMIC_) size = std::array{1, 1, 2, 2, 4, 4, 8, 8, 4, 8}.at(step_->type);
    const std::span word = place(0, size, kind != FI_RDMO_STEP_STORE_, kind != FI_RDMO_STEP_LOAD_);
    if (!require(step_->regions[0] == FI_RDMO_CHAIN_INPUT || value(0) % size == 0, FI_EINVAL)) return;
    uint64_t old = 0;
    std::memcpy(&old, word.data(), size);
    uint64_t changed = kind == FI_RDMO_STEP_STORE_ ? value(1) : old;
    if (kind == FI_RDMO_STEP_ATOMIC_) changed = combine(old, value(1), size);
    if (kind == FI_RDMO_STEP_CSWAP_ && (old & value(2)) == (value(1) & value(2)))
      changed = (old & ~value(4)) | (value(3) & value(4));
    std::memcpy(word.data(), &changed, size);
    if (kind != FI_RDMO_STEP_STORE_) run_.regs.at(step_->to) = old;
  }

  uint64_t combine(uint64_t old, uint64_t operand, size_t size) {
    require(step_->type <= FI_UINT64, Prediction::kUnknown);
    const uint64_t sign = uint64_t{1} << (8 * size - 1);
    operand &= 2 * sign - 1;
    const uint64_t bias = step_->type % 2 == 0 ? sign : 0;
    const bool is_less = (operand ^ bias) < (old ^ bias);
    const uint64_t one = old != 0 ? 1 : 0;
    const uint64_t other = operand != 0 ? 1 : 0;
    // In the order of enum fi_op.
    return std::array{is_less ? operand : old,
                      is_less ? old : operand,
                      old + operand,
                      old * operand,
                      one | other,
                      one & other,
                      old | operand,
                      old & operand,
                      one ^ other,
                      old ^ operand,
                      old,
                      operand}
        .at(step_->op);
  }

  std::vector<Space> spaces_;
  Data input_;
  size_t output_room_;
  Prediction run_;
  const fi_rdmo_step_* step_ = nullptr;
  size_t next_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace rdmo::test::chains
