// SPDX-License-Identifier: BSD-2-Clause
// Atomics on integers. Random bytes would make NaNs of floating types, whose results are not exact.
#include <cstring>

#include "model/kinds.hpp"
#include "model/reference.hpp"
#include "one_sided/atomic_model.hpp"

namespace rdmo::test::model {
namespace {

// Enough for a request to be pulled, even of single bytes.
constexpr size_t kMostElements = 36'000;

class Atomic : public Operation {
 public:
  // The input is the operands, and then what they are compared with.
  Atomic(const AtomicType& type, fi_op op, size_t count, bool fetches)
      : Operation("", Family::kAtomic), type_(type), op_(op), count_(count) {
    name = fi_tostr(&op, FI_TYPE_ATOMIC_OP);
    name += std::string(" of ") + fi_tostr(&type.id, FI_TYPE_ATOMIC_TYPE);
    writes = op != FI_ATOMIC_READ;
    input_bytes = bytes() * (compares() ? 2 : 1);
    result_bytes = fetches || compares() || !writes ? bytes() : 0;
  }

  [[nodiscard]] Bytes input() const override {
    Bytes data = Operation::input();
    // Zero is what a wide element is most likely to equal.
    if (compares() && id % 2 == 0) std::memset(data.data() + bytes(), 0, bytes());
    return data;
  }

  [[nodiscard]] ssize_t post(const Call& call) const override {
    if (is_plain()) return post_plain(call, extents[0].offset, key_to_use(extents[0].key));
    std::vector<fi_rma_ioc> remote;
    remote.reserve(extents.size());
    for (const Extent& extent : extents)
      remote.push_back({extent.offset, extent.len / type_.size, extent.key});
    remote.back().key = key_to_use(remote.back().key);
    const std::vector<fi_ioc> local = split_elements(call.input, count_, type_.size);
    const fi_msg_atomic msg{local.data(),  nullptr,  local.size(), call.peer,    remote.data(),
                            remote.size(), type_.id, op_,          call.context, id};
    if (result_bytes == 0) return fi_atomicmsg(call.ep, &msg, flags | FI_COMPLETION);
    std::vector<fi_ioc> results = split_elements(call.result, count_, type_.size);
    if (!compares())
      return fi_fetch_atomicmsg(call.ep, &msg, results.data(), nullptr, results.size(),
                                flags | FI_COMPLETION);
    const fi_ioc compared{call.input + bytes(), count_};
    return fi_compare_atomicmsg(call.ep, &msg, &compared, nullptr, 1, results.data(), nullptr, results.size(),
                                flags | FI_COMPLETION);
  }

  void apply(Reference& reference, const uint8_t* result) const override {
    Image& arena = reference.arena(stream);
    const Bytes data = input();
    size_t at = 0;
    for (const Extent& extent : extents) {
      if (result_bytes != 0) arena.expect(extent.offset, result + at, extent.len);
      for (size_t done = 0; writes && done < extent.len; done += type_.size)
        combine(arena, extent.offset + done, &data[at + done]);
      at += extent.len;
    }
  }

 private:
  [[nodiscard]] size_t bytes() const { return count_ * type_.size; }
  [[nodiscard]] bool compares() const { return op_ >= FI_CSWAP; }

  [[nodiscard]] ssize_t post_plain(const Call& call, uint64_t address, uint64_t key) const {
    if (silent) return fi_inject_atomic(call.ep, call.input, count_, call.peer, address, key, type_.id, op_);
    if (result_bytes == 0)
      return fi_atomic(call.ep, call.input, count_, nullptr, call.peer, address, key, type_.id, op_,
                       call.context);
    if (!compares())
      return fi_fetch_atomic(call.ep, call.input, count_, nullptr, call.result, nullptr, call.peer, address,
                             key, type_.id, op_, call.context);
    return fi_compare_atomic(call.ep, call.input, count_, nullptr, call.input + bytes(), nullptr, call.result,
                             nullptr, call.peer, address, key, type_.id, op_, call.context);
  }

  void combine(Image& arena, size_t offset, const uint8_t* operand) const {
    if (!arena.knows(offset, type_.size)) return arena.forget(offset, type_.size);
    const AtomicValue value = type_.apply(op_, type_.load(arena.at(offset)), type_.load(operand),
                                          compares() ? type_.load(operand + bytes()) : AtomicValue{});
    arena.write(offset, &value.bits, type_.size);
  }

  AtomicType type_;
  fi_op op_;
  size_t count_;
};

// Adds 1 to the counter that all streams share.
class Ticket : public Operation {
 public:
  Ticket() : Operation("addition to the shared counter", Family::kAtomic) {
    writes = true;
    input_bytes = result_bytes = sizeof(uint64_t);
  }

  [[nodiscard]] Bytes input() const override { return {1, 0, 0, 0, 0, 0, 0, 0}; }

  [[nodiscard]] ssize_t post(const Call& call) const override {
    const fi_ioc one{call.input, 1};
    const fi_rma_ioc counter{kCounterOffset, 1, kCommonsKey};
    const fi_msg_atomic msg{&one, nullptr, 1, call.peer, &counter, 1, FI_UINT64, FI_SUM, call.context, id};
    fi_ioc result{call.result, 1};
    return fi_fetch_atomicmsg(call.ep, &msg, &result, nullptr, 1, flags | FI_COMPLETION);
  }

  void apply(Reference& reference, const uint8_t* result) const override {
    uint64_t ticket = 0;
    std::memcpy(&ticket, result, sizeof ticket);
    reference.counter().on_fetched(ticket);
  }

  void doubt(Reference& reference) const override { reference.counter().on_doubt(); }
};

std::vector<AtomicType> integer_types() {
  std::vector<AtomicType> types = atomic_types();
  std::erase_if(types, [](const AtomicType& type) { return !type.is_integer(); });
  return types;
}

void add_atomic(Burst& burst, const AtomicType& type, fi_op op, size_t count, size_t pieces) {
  auto atomic = std::make_unique<Atomic>(type, op, count, burst.dice.one_in(2));
  atomic->extents = burst.draw_extents(count, pieces, type.size);
  const bool writes = atomic->writes;
  burst.add(std::move(atomic), {.inject = true, .cq_data = writes, .wrong_key = true});
}

}  // namespace

// What a NIC can do.
void draw_word_atomic(Burst& burst) {
  add_atomic(burst, {FI_UINT64, AtomicType::Kind::kUnsigned, sizeof(uint64_t)},
             burst.dice.pick({FI_SUM, FI_CSWAP}), 1, 1);
}

void draw_accumulate(Burst& burst) {
  static const std::vector<AtomicType> types = integer_types();
  const AtomicType& type = types[burst.dice.below(types.size())];
  const auto op = static_cast<fi_op>(burst.dice.between(FI_MIN, FI_MSWAP));
  const size_t count =
      burst.draw_bytes(type.size, std::min(kMostElements * type.size, 100 * kKiB)) / type.size;
  add_atomic(burst, type, op, count, burst.dice.one_in(2) ? 1 : burst.draw_piece_count(count));
}

void draw_ticket(Burst& burst) { burst.add(std::make_unique<Ticket>(), {.cq_data = true}); }

}  // namespace rdmo::test::model
