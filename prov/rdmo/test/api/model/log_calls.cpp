// SPDX-License-Identifier: BSD-2-Clause
// Conditional appends, claims, truncations, closings, queries, fetches and releases, on a stream's HeldLog.
#include "model/held_log.hpp"
#include "model/kinds.hpp"
#include "model/reference.hpp"

namespace rdmo::test::model {
namespace {

using Mark = HeldLog::Mark;

bool is_refusal_of_a_log(int error) {
  return std::ranges::count(
             std::vector<int>{FI_RDMO_EEPOCH, FI_RDMO_ETAIL, FI_RDMO_ECLOSED, FI_RDMO_ENORECORD,
                              FI_RDMO_ERELEASED, FI_RDMO_EDIVERGED, FI_ETOOSMALL, FI_ENOSPC},
             error) != 0;
}

// It is posted in the standard form, since the header's functions take no flags.
class LogCall : public Operation {
 public:
  LogCall(const char* its_name, int op, const HeldLog& log, std::vector<uint64_t> operands)
      : Operation(its_name, op == FI_RDMO_OP_APPEND ? Family::kAppend : Family::kRma),
        op_(op),
        log_offset_(log.shape.offset),
        operands_(std::move(operands)) {}

  [[nodiscard]] ssize_t post(const Call& call) const override {
    std::vector<fi_rma_ioc> remote;
    remote.reserve(lens.size());
    for (const size_t len : lens) remote.push_back({log_offset_, len, kCommonsKey});
    const std::vector<fi_ioc> local =
        family == Family::kAppend ? split_elements(call.input, input_bytes, 1) : std::vector<fi_ioc>(1);
    const fi_msg_atomic msg{local.data(),  nullptr,
                            local.size(),  call.peer,
                            remote.data(), remote.size(),
                            FI_UINT8,      static_cast<fi_op>(op_),
                            call.context,  id};
    std::vector<uint64_t> words = operands_;
    const fi_ioc compare{words.data(), words.size() * sizeof(uint64_t)};
    fi_ioc result{call.result, result_bytes};
    return fi_compare_atomicmsg(call.ep, &msg, &compare, nullptr, 1, &result, nullptr,
                                result_bytes != 0 ? 1 : 0, flags | FI_COMPLETION);
  }

  bool explains(Reference& reference, std::optional<int> error, uint64_t error_data) const override {
    const bool is_refused = error && is_refusal_of_a_log(*error);
    if (error != 0 && !is_refused) reference.logs_in_doubt().insert(log_offset_);
    if (!reference.logs_in_doubt().contains(log_offset_) &&
        (error != refusal.error || (is_refused && error_data != refusal.data))) {
      fail("it gave the error " + std::to_string(error.value_or(0)) + " with " + std::to_string(error_data) +
           ", not " + std::to_string(refusal.error) + " with " + std::to_string(refusal.data));
    }
    return is_refused;
  }

  void apply(Reference& reference, const uint8_t* result) const override {
    if (reference.logs_in_doubt().contains(log_offset_) || expected.empty()) return;
    if (const auto same = same_bytes(result, expected.data(), expected.size()); !same)
      fail(std::string("its result is wrong: ") + same.message());
  }

  // Does it keep its turn among the appends to its log?
  [[nodiscard]] bool keeps_turn() const {
    return op_ != FI_RDMO_OP_QUERY_ && op_ != FI_RDMO_OP_FETCH_ && op_ != FI_RDMO_OP_RELEASE_;
  }

  std::vector<size_t> lens{0};
  HeldLog::Refusal refusal;
  Bytes expected;

 private:
  int op_;
  size_t log_offset_;
  std::vector<uint64_t> operands_;
};

class LogCallDrawer {
 public:
  explicit LogCallDrawer(Burst& burst) : burst_(burst), dice_(burst.dice), log_(held_log_of(burst)) {}

  // Several at once, so that some follow each other closely whatever else the round has.
  void draw() {
    for (size_t count = dice_.between(1, 6); count != 0; --count) {
      const uint64_t choice = dice_.below(16);
      if (choice < 8) {
        append();
      } else if (choice < 11) {
        fetch();
      } else {
        command(choice);
      }
    }
  }

 private:
  static HeldLog& held_log_of(Burst& burst) {
    if (!burst.held_log) {
      const uint32_t ring = burst.dice.one_in(4) ? 0 : FI_RDMO_LOG_RING;
      const size_t capacity = burst.dice.size(256, scaled(512 * kKiB, 128 * kKiB)) / 8 * 8;
      burst.held_log = std::make_shared<HeldLog>(
          burst.add_held_log(capacity, FI_RDMO_LOG_CHECKED | FI_RDMO_LOG_FRAMED | ring));
    }
    return *burst.held_log;
  }

  uint64_t draw_epoch() {
    return log_.state().epoch + (dice_.one_in(10) ? dice_.pick<uint64_t>({1, UINT64_MAX}) : 0);
  }

  Mark draw_mark() {
    Mark mark = log_.place(dice_.below(log_.places()));
    if (dice_.one_in(3)) mark.checksum = 0;
    if (!dice_.one_in(6)) return mark;
    return dice_.pick<Mark>({{FI_RDMO_LOG_AT_HEAD, 0},
                             {0, 0},
                             {mark.position + 8, 0},
                             {mark.position, 1},
                             {log_.state().tail + 64, mark.checksum}});
  }

  // A call that can pass appends, or be passed by them, has a wait on either side.
  LogCall& add(std::unique_ptr<LogCall> made) {
    LogCall& call = *made;
    burst_.add(std::move(made), {});
    if (std::exchange(log_.last_call_can_be_passed, !call.keeps_turn()) || !call.keeps_turn())
      call.waits = true;
    return call;
  }

  void append() {
    const size_t count = dice_.one_in(4) ? dice_.between(2, log_.shape.capacity < kKiB ? 2 : 8) : 1;
    const uint64_t tail = dice_.one_in(3) ? FI_RDMO_ANY_TAIL : log_.state().tail + (dice_.one_in(10) ? 8 : 0);
    const fi_rdmo_condition condition{draw_epoch(), tail};
    auto made = std::make_unique<LogCall>("conditional append", FI_RDMO_OP_APPEND, log_,
                                          std::vector{condition.epoch, condition.tail});
    made->writes = true;
    made->input_bytes = burst_.draw_bytes(0, log_.shape.capacity / 2 - 32 * (count + 1));
    made->lens = burst_.draw_shares(made->input_bytes, count, 0);
    LogCall& call = add(std::move(made));
    call.refusal = log_.append(condition, call.lens, call.input());
  }

  void fetch() {
    const Mark mark = draw_mark();
    const uint64_t wait_ms = dice_.one_in(4) ? 1 : 0;
    auto made = std::make_unique<LogCall>("fetch", FI_RDMO_OP_FETCH_, log_,
                                          std::vector{wait_ms, mark.position, mark.checksum});
    made->result_bytes =
        sizeof(fi_rdmo_records) + burst_.draw_bytes(0, log_.shape.capacity) * dice_.pick({1, 4});
    made->result_bytes = std::min(made->result_bytes, kMiB);
    made->refusal = log_.fetch(mark, made->result_bytes, made->expected);
    add(std::move(made));
  }

  void command(uint64_t choice) {
    const Mark mark = draw_mark();
    const uint64_t epoch = draw_epoch();
    if (choice == 11) {
      const auto next =
          dice_.pick<uint64_t>({FI_RDMO_NEXT_EPOCH, log_.state().epoch, log_.state().epoch + 3});
      add_command("claim", FI_RDMO_OP_CLAIM_, next, {}, log_.claim(next));
    } else if (choice == 12) {
      add_command("truncate", FI_RDMO_OP_TRUNCATE_, epoch, mark, log_.truncate(epoch, mark));
    } else if (choice < 15) {
      add_command("release", FI_RDMO_OP_RELEASE_, 0, mark, log_.release(mark));
    } else if (dice_.one_in(8)) {
      add_command("close", FI_RDMO_OP_CLOSE_, epoch, {}, log_.close(epoch));
    } else {
      add_command("query", FI_RDMO_OP_QUERY_, 0, {}, {});
    }
  }

  // The model has just carried it out.
  void add_command(const char* name, int op, uint64_t epoch, Mark mark, HeldLog::Refusal refusal) {
    auto made = std::make_unique<LogCall>(name, op, log_, std::vector{epoch, mark.position, mark.checksum});
    const auto* state = reinterpret_cast<const uint8_t*>(&log_.state());
    made->refusal = refusal;
    made->result_bytes = sizeof log_.state();
    made->expected.assign(state, state + made->result_bytes);
    add(std::move(made));
  }

  Burst& burst_;
  Dice& dice_;
  HeldLog& log_;
};

}  // namespace

void draw_log_calls(Burst& burst) { LogCallDrawer(burst).draw(); }

}  // namespace rdmo::test::model
