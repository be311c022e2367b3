// SPDX-License-Identifier: BSD-2-Clause
// Writes, scatters and appends with a signal. The word is the last extent, so the order watch sees to it
// that it follows the data.
#include <cstring>

#include "model/kinds.hpp"
#include "model/reference.hpp"

namespace rdmo::test::model {
namespace {

class Signalled : public Operation {
 public:
  Signalled(const char* its_name, Family its_family, fi_op op) : Operation(its_name, its_family), op_(op) {
    writes = ends_with_signal = true;
  }

  [[nodiscard]] Bytes input() const override {
    Bytes data = Operation::input();
    size_t at = 0;
    for (const Record& record : records) record.fill(&data[std::exchange(at, at + record.len)]);
    return data;
  }

  [[nodiscard]] ssize_t post(const Call& call) const override {
    std::vector<fi_rma_iov> remote;
    for (const Extent& extent : pieces()) remote.push_back({extent.offset, extent.len, extent.key});
    for (const Record& record : records) remote.push_back({record.log_offset, record.len, kCommonsKey});
    fi_rdmo_signal signal{word().offset, word().key, mix(id), op_};
    uint64_t& key = id % 2 == 0 ? signal.key : remote.back().key;
    key = key_to_use(key);
    const std::vector<iovec> local = split(call.input, input_bytes);
    const fi_msg_rma msg{local.data(),  nullptr,       local.size(), call.peer,
                         remote.data(), remote.size(), call.context, id};
    return fi_rdmo_writemsg_signal(call.ep, &msg, &signal,
                                   flags | FI_COMPLETION | (records.empty() ? 0 : FI_RDMO_APPEND));
  }

  void apply(Reference& reference, const uint8_t* /*result*/) const override {
    Image& arena = reference.arena(stream);
    const Bytes data = input();
    size_t at = 0;
    for (const Extent& extent : pieces())
      arena.write(extent.offset, data.data() + std::exchange(at, at + extent.len), extent.len);
    uint64_t value = 0;
    if (op_ == FI_SUM) {
      if (!arena.knows(word().offset, word().len)) return arena.forget(word().offset, word().len);
      std::memcpy(&value, arena.at(word().offset), sizeof value);
    }
    value += mix(id);
    arena.write(word().offset, &value, sizeof value);
  }

 private:
  [[nodiscard]] std::span<const Extent> pieces() const { return {extents.data(), extents.size() - 1}; }
  [[nodiscard]] const Extent& word() const { return extents.back(); }

  fi_op op_;
};

std::unique_ptr<Signalled> make_signalled(Burst& burst, const char* name, Operation::Family family) {
  return std::make_unique<Signalled>(name, family, burst.dice.pick({FI_SUM, FI_ATOMIC_WRITE}));
}

void add_signalled(Burst& burst, std::unique_ptr<Signalled> operation) {
  Extent word = burst.draw_extents(1, 1, sizeof(uint64_t))[0];
  word.offset -= word.offset % sizeof(uint64_t);
  operation->extents.push_back(word);
  burst.add(std::move(operation), {.cq_data = true, .wrong_key = true});
}

}  // namespace

void draw_signalled_write(Burst& burst) {
  auto write = make_signalled(burst, "write with a signal", Operation::Family::kRma);
  const size_t bytes = write->input_bytes = burst.draw_bytes(1, SIZE_MAX);
  write->extents = burst.draw_extents(bytes, burst.dice.one_in(2) ? 1 : burst.draw_piece_count(bytes));
  add_signalled(burst, std::move(write));
}

void draw_signalled_append(Burst& burst) {
  // The judge knows no append that fails because an arena has closed.
  if (burst.arena_closes() || burst.plan().has_device_arenas) return draw_signalled_write(burst);
  auto append = make_signalled(burst, "append with a signal", Operation::Family::kAppend);
  const unsigned log = burst.draw_log();
  append->input_bytes = burst.draw_bytes(kShortestRecord, burst.plan().logs[log].capacity / 4);
  append->records = {burst.add_record(log, append->input_bytes)};
  add_signalled(burst, std::move(append));
}

}  // namespace rdmo::test::model
