// SPDX-License-Identifier: BSD-2-Clause
#include "worker/ledger.hpp"

#include <algorithm>
#include <cstring>

namespace rdmo::test::worker {
namespace {

constexpr size_t kWriterWindow = 32;

struct Label {
  uint32_t writer = 0;
  uint32_t number = 0;

  [[nodiscard]] uint64_t seed() const { return uint64_t{writer} << 32 | number; }
  // One in eight is too large for a request to carry.
  [[nodiscard]] size_t body_size() const {
    const uint64_t dice = mix(seed());
    return number % 8 == 5 ? 33 * kKiB + dice % (40 * kKiB) : dice % (2 * kKiB);
  }
  [[nodiscard]] std::string name() const {
    return "record " + std::to_string(number) + " of writer " + std::to_string(writer);
  }
};

}  // namespace

Writer::Writer(Node& node, fi_addr_t target, Remote log, uint32_t writer_id)
    : id(writer_id), node_(node), target_(target), log_(log), slots_(kWriterWindow) {}

void Writer::step() {
  collect();
  for (Slot& slot : slots_) {
    if (std::exchange(slot.busy, true)) continue;
    const Label label{id, slot.number = next_++};
    const size_t len = sizeof label + label.body_size();
    if (slot.record.size() < len) slot.record = Bytes(len);
    std::memcpy(slot.record.data(), &label, sizeof label);
    fill_pattern(slot.record.data() + sizeof label, label.body_size(), label.seed());
    check(fi_rdmo_append(node_.ep, slot.record.data(), len, nullptr, target_, log_.addr, log_.key, &slot));
  }
}

bool Writer::collect() {
  while (const std::optional<Completion> entry = poll_cq(node_.tx_cq)) {
    Slot& slot = *static_cast<Slot*>(entry->op_context);
    if (!std::exchange(slot.busy, false)) fail("an append completed twice");
    entry->err == 0 ? succeeded.push_back(slot.number) : errors.push_back(entry->err);
  }
  return std::ranges::none_of(slots_, &Slot::busy);
}

Ledger::Ledger(void* memory, uint32_t flags) : log_(static_cast<fi_rdmo_log*>(memory)) {
  check(fi_rdmo_log_init(log_, kLedgerBytes, flags));
}

void Ledger::drain() {
  const uint64_t tail = fi_rdmo_log_tail(log_);
  while (fi_rdmo_log_head(log_) < tail) {
    size_t len = 0;
    const auto* record = static_cast<const uint8_t*>(fi_rdmo_log_peek(log_, &len));
    Label label;
    if (record == nullptr || len < sizeof label) fail("what lies before the tail is no record");
    std::memcpy(&label, record, sizeof label);
    if (len != sizeof label + label.body_size()) fail(label.name() + " has a wrong label or length");
    const testing::AssertionResult whole =
        has_pattern(record + sizeof label, label.body_size(), label.seed());
    if (!whole) fail(label.name() + " is torn: " + whole.message());
    std::set<uint32_t>& numbers = seen[label.writer];
    if (!numbers.empty() && label.number <= *numbers.rbegin()) fail(label.name() + " is repeated or late");
    numbers.insert(label.number);
    fi_rdmo_log_release(log_, len);
  }
}

void Ledger::run(Writer& writer, size_t count, Where where) {
  const size_t goal = writer.succeeded.size() + count;
  wait_until(
      [&] {
        drain();
        writer.step();
        return writer.succeeded.size() >= goal;
      },
      where);
}

void Ledger::settle(Writer& writer, Where where) {
  wait_until(
      [&] {
        drain();
        return writer.collect();
      },
      where);
  drain();
  for (const uint32_t number : writer.succeeded) {
    if (!seen[writer.id].contains(number)) fail(Label{writer.id, number}.name() + " is lost", where);
  }
}

}  // namespace rdmo::test::worker
