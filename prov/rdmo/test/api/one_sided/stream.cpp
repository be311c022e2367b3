// SPDX-License-Identifier: BSD-2-Clause
#include "one_sided/stream.hpp"

#include <cstring>

namespace rdmo::test {
namespace {

constexpr size_t kStreamWindow = 256;

struct RecordLabel {
  Stream stream;
  uint32_t number = 0;

  [[nodiscard]] uint64_t seed() const { return uint64_t{stream.writer} << 32 | number; }
  [[nodiscard]] size_t body_size() const {
    const uint64_t dice = mix(seed());
    if (number % stream.large_every == 1) return 33 * kKiB + dice % (90 * kKiB);
    return dice % (number % 64 == 2 ? 8 * kKiB : 200);
  }
};

// Returns the buffers of completed appends to `spare`.
void collect_buffers(Node& node, std::vector<Bytes*>& spare) {
  std::array<fi_cq_tagged_entry, 64> entries{};
  const ssize_t count = fi_cq_read(node.tx_cq, entries.data(), entries.size());
  if (count == -FI_EAGAIN) return;
  if (count == -FI_EAVAIL) node.tx_ok();
  for (ssize_t i = 0; i < check(count); ++i) spare.push_back(static_cast<Bytes*>(entries[i].op_context));
}

}  // namespace

void write_stream(Node& node, fi_addr_t peer, Remote log, Stream stream, size_t count) {
  std::vector<Bytes> buffers(kStreamWindow);
  std::vector<Bytes*> spare;
  spare.reserve(buffers.size());
  for (Bytes& buffer : buffers) spare.push_back(&buffer);
  const auto wait_for_spare = [&](size_t wanted) {
    wait_until([&] {
      collect_buffers(node, spare);
      return spare.size() >= wanted;
    });
  };
  for (RecordLabel label{stream}; label.number < count; ++label.number) {
    if (spare.empty()) wait_for_spare(1);
    Bytes* buffer = spare.back();
    spare.pop_back();
    const size_t len = sizeof label + label.body_size();
    if (buffer->size() < len) *buffer = Bytes(len);
    std::memcpy(buffer->data(), &label, sizeof label);
    fill_pattern(buffer->data() + sizeof label, len - sizeof label, label.seed());
    // Fewer than the transmit size are outstanding, so the call has no reason to refuse.
    check(fi_rdmo_append(node.ep, buffer->data(), len, nullptr, peer, log.addr, log.key, buffer));
  }
  wait_for_spare(kStreamWindow);
}

void StreamReader::drain() {
  size_t len = 0;
  while (const auto* record = static_cast<const uint8_t*>(fi_rdmo_log_peek(log_.get(), &len))) {
    RecordLabel label;
    if (len >= sizeof label) std::memcpy(&label, record, sizeof label);
    const size_t writer = label.stream.writer;
    const auto name = [&] {
      return "record " + std::to_string(label.number) + " of writer " + std::to_string(writer);
    };
    if (writer >= seen_.size() || label.stream.large_every == 0 || len != sizeof label + label.body_size())
      fail(name() + " has a wrong label or length");
    if (label.number != seen_[writer]) fail(name() + " came in place of " + std::to_string(seen_[writer]));
    const testing::AssertionResult whole =
        has_pattern(record + sizeof label, len - sizeof label, label.seed());
    if (!whole) fail(name() + " is torn: " + whole.message());
    fi_rdmo_log_release(log_.get(), len);
    ++seen_[writer];
    ++total_;
  }
}

}  // namespace rdmo::test
