// SPDX-License-Identifier: BSD-2-Clause
// Appends to logs and at pointers, and the flush. The watcher and the judge check what a log holds.
#include <cstring>

#include "model/kinds.hpp"
#include "model/reference.hpp"

namespace rdmo::test::model {
namespace {

// With the framing, the padding and the trailer of a record.
constexpr size_t kRecordOverhead = 32;

// An operation of fi_atomicmsg on bytes.
class ByteAtomic : public Operation {
 protected:
  using Operation::Operation;

  [[nodiscard]] ssize_t post_bytes(const Call& call, fi_op op, const std::vector<fi_rma_ioc>& remote) const {
    const std::vector<fi_ioc> local = split_elements(call.input, input_bytes, 1);
    const fi_msg_atomic msg{local.data(),  nullptr,  local.size(), call.peer,    remote.data(),
                            remote.size(), FI_UINT8, op,           call.context, id};
    fi_ioc result{call.result, result_bytes};
    return result_bytes == 0 ? fi_atomicmsg(call.ep, &msg, flags | FI_COMPLETION)
                             : fi_fetch_atomicmsg(call.ep, &msg, &result, nullptr, 1, flags | FI_COMPLETION);
  }
};

class Append : public ByteAtomic {
 public:
  Append() : ByteAtomic("append", Family::kAppend) { writes = true; }

  [[nodiscard]] Bytes input() const override {
    Bytes data(input_bytes);
    size_t at = 0;
    for (const Record& record : records) record.fill(&data[std::exchange(at, at + record.len)]);
    return data;
  }

  [[nodiscard]] ssize_t post(const Call& call) const override {
    const uint64_t log = records[0].log_offset;
    const uint64_t key = key_to_use(kCommonsKey);
    if (silent)
      return fi_inject_atomic(call.ep, call.input, input_bytes, call.peer, log, key, FI_UINT8,
                              FI_RDMO_OP_APPEND);
    if (is_plain() && result_bytes == 0)
      return fi_rdmo_append(call.ep, call.input, input_bytes, nullptr, call.peer, log, key, call.context);
    std::vector<fi_rma_ioc> remote;
    remote.reserve(records.size());
    for (const Record& record : records) remote.push_back({record.log_offset, record.len, kCommonsKey});
    remote.back().key = key;
    return post_bytes(call, FI_RDMO_OP_APPEND, remote);
  }
};

// FI_ATOMIC_WRITE of a pointer word.
class Aim : public Operation {
 public:
  explicit Aim(const Extent& word) : Operation("FI_ATOMIC_WRITE of a pointer", Family::kAtomic) {
    extents = {word};
    writes = true;
    input_bytes = word.len;
  }

  [[nodiscard]] Bytes input() const override {
    Bytes data(input_bytes);
    std::memcpy(data.data(), &*extents[0].becomes, input_bytes);
    return data;
  }

  [[nodiscard]] ssize_t post(const Call& call) const override {
    const fi_ioc value{call.input, 1};
    const fi_rma_ioc word{extents[0].offset, 1, extents[0].key};
    const fi_msg_atomic msg{&value,          nullptr,      1, call.peer, &word, 1, FI_UINT64,
                            FI_ATOMIC_WRITE, call.context, id};
    return fi_atomicmsg(call.ep, &msg, flags | FI_COMPLETION);
  }

  void apply(Reference& reference, const uint8_t* /*result*/) const override {
    reference.arena(stream).write(extents[0].offset, input().data(), input_bytes);
  }
};

// Its extents are the record and the word.
class PointerAppend : public ByteAtomic {
 public:
  explicit PointerAppend(bool has_window)
      : ByteAtomic("pointer append", Family::kPointerAppend), has_window_(has_window) {
    writes = true;
  }

  [[nodiscard]] ssize_t post(const Call& call) const override {
    std::vector<fi_rma_ioc> remote{{word().offset, input_bytes, word().key}};
    if (has_window_) remote.push_back({record().offset, record().len, record().key});
    return post_bytes(call, FI_RDMO_OP_APPEND_PTR, remote);
  }

  void apply(Reference& reference, const uint8_t* result) const override {
    Image& arena = reference.arena(stream);
    if (result_bytes != 0) arena.expect(word().offset, result, result_bytes);
    arena.write(record().offset, input().data(), input_bytes);
    arena.write(word().offset, &*word().becomes, word().len);
  }

 private:
  [[nodiscard]] const Extent& record() const { return extents[0]; }
  [[nodiscard]] const Extent& word() const { return extents[1]; }

  bool has_window_;
};

class Flush : public Operation {
 public:
  Flush() : Operation("flush", Family::kFlush) {}

  [[nodiscard]] ssize_t post(const Call& call) const override {
    if ((flags & FI_FENCE) == 0) return fi_rdmo_flush(call.ep, call.peer, call.context);
    const fi_ioc nothing{};
    const fi_rma_ioc nowhere{};
    const fi_msg_atomic msg{&nothing,         nullptr,      1, call.peer, &nowhere, 1, FI_UINT8,
                            FI_RDMO_OP_FLUSH, call.context, 0};
    return fi_atomicmsg(call.ep, &msg, flags | FI_COMPLETION);
  }
};

void add_append(Burst& burst, bool is_batch) {
  const std::array logs{burst.draw_log(), burst.draw_log()};
  // An empty log always has room for it.
  const size_t room =
      std::min(burst.plan().logs[logs[0]].capacity, burst.plan().logs[logs[is_batch ? 1 : 0]].capacity) / 2 -
      kRecordOverhead;
  const size_t count = is_batch ? burst.draw_piece_count(room / 2 / (kShortestRecord + kRecordOverhead)) : 1;
  auto append = std::make_unique<Append>();
  append->input_bytes = burst.draw_bytes(count * kShortestRecord, room - count * kRecordOverhead);
  append->result_bytes = burst.dice.one_in(4) ? count * sizeof(uint64_t) : 0;
  for (const size_t len : burst.draw_shares(append->input_bytes, count, kShortestRecord))
    append->records.push_back(burst.add_record(logs[is_batch ? burst.dice.below(2) : 0], len));
  // An inject's error entry does not say whose it is, so only one that cannot be refused is drawn.
  const LogShape& log = burst.plan().logs[append->records[0].log];
  const bool is_certain = log.has(FI_RDMO_LOG_WAIT) && !log.has(FI_RDMO_LOG_STRICT);
  burst.add(std::move(append), {.inject = is_certain, .cq_data = true, .wrong_key = true});
}

}  // namespace

void draw_append(Burst& burst) { add_append(burst, false); }
void draw_batch(Burst& burst) { add_append(burst, true); }

void draw_pointer_append(Burst& burst) {
  // After a lost write of the word, the record could go anywhere.
  if (!burst.is_calm() || burst.plan().has_device_arenas) return draw_append(burst);
  const size_t index = burst.dice.below(kPointerWords);
  const size_t len = burst.draw_bytes(1, SIZE_MAX);
  Extent word{index * sizeof(uint64_t), sizeof(uint64_t), burst.draw_key()};
  std::optional<uint64_t>& pointer = burst.pointers[index];
  if (!pointer || *pointer + len > burst.plan().arena_bytes || burst.dice.one_in(3)) {
    word.becomes = pointer = burst.draw_extents(len, 1)[0].offset;
    burst.add(std::make_unique<Aim>(word), {});
  }
  auto append = std::make_unique<PointerAppend>(burst.dice.one_in(3));
  word.becomes = *pointer + len;
  append->extents = {{*pointer, len, burst.draw_key()}, word};
  append->input_bytes = len;
  append->result_bytes = burst.dice.one_in(3) ? sizeof(uint64_t) : 0;
  pointer = word.becomes;
  burst.add(std::move(append), {.cq_data = true});
}

void draw_flush(Burst& burst) { burst.add(std::make_unique<Flush>(), {}); }

}  // namespace rdmo::test::model
