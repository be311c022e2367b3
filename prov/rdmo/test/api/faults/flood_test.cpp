// SPDX-License-Identifier: BSD-2-Clause
// What a flood of unexpected messages really costs its receiver.
#include "faults/gauges.hpp"
#include "messaging/host.hpp"
#include "messaging/transfer.hpp"

namespace rdmo::test::faults {
namespace {

constexpr size_t kFloodLimit = kMiB;
constexpr size_t kFloodReserve = 17 * kKiB;
// TCP's blocks for frames on their way, which all connections share.
constexpr size_t kLinkBuffers = 4 * 67 * kKiB;

// Each sender numbers its messages by their tags, and offers them all at once.
void send_a_flood(Channel& parent, size_t senders, size_t each, size_t bytes) {
  const auto receiver = parent.receive<Address>();
  const Bytes data = pattern(bytes, 1);
  std::deque<Node> nodes(senders);
  for (Node& node : nodes) messaging::send_one(node, node.insert(receiver));
  parent.await();
  for (size_t sender = 0; sender < senders; ++sender) {
    for (size_t i = 0; i < each; ++i)
      POST(fi_tsend(nodes[sender].ep, data.data(), bytes, nullptr, 0, sender * each + i, nullptr));
  }
  parent.notify();
  for (Node& node : nodes) node.tx_ok(each);
  parent.await();
}

void withstand_a_flood(size_t senders, size_t each, size_t bytes) {
  SCOPED_TRACE(std::to_string(senders) + " senders of " + std::to_string(bytes) + " bytes");
  Peer flood([&](Channel& parent) { send_a_flood(parent, senders, each, bytes); });
  const messaging::LogCapture warnings(FI_LOG_WARN);
  Node self({.settings = {{"FI_RDMO_UNEXPECTED_LIMIT", std::to_string(kFloodLimit)}}});
  flood.send(self.address());
  for (size_t i = 0; i < senders; ++i) messaging::receive_one(self);
  const size_t before = heap_bytes();
  flood.barrier();
  wait_until([&] { return warnings.mentions("FI_RDMO_UNEXPECTED_LIMIT"); });
  progress_for(messaging::kChance);
  // A search that fails indexes every message, once for each mask.
  messaging::Buffer none(0);
  for (const uint64_t ignore : {uint64_t{0}, uint64_t{1} << 40}) {
    messaging::post_trecv(self, none, {.tag = senders * each, .ignore = ignore, .flags = FI_PEEK});
    ASSERT_EQ(self.wait_rx().err, FI_ENOMSG);
  }
  const size_t bound = before + kFloodLimit + senders * kFloodReserve + kLinkBuffers;
  EXPECT_LE(once_settled(heap_bytes, bound), bound);

  // Only the start of each, to save time.
  std::array<uint8_t, 64> start{};
  std::vector<uint64_t> next(senders);
  for (size_t i = 0; i < senders * each; ++i) {
    POST(fi_trecv(self.ep, start.data(), start.size(), nullptr, FI_ADDR_UNSPEC, 0, messaging::kAnyTag,
                  nullptr));
    const Completion entry = self.wait_rx();
    ASSERT_EQ(entry.err, bytes > start.size() ? FI_ETRUNC : 0);
    ASSERT_EQ(entry.len + entry.olen, bytes);
    ASSERT_EQ(entry.tag % each, next.at(entry.tag / each)++);
  }
  EXPECT_TRUE(has_pattern(start.data(), std::min(bytes, start.size()), 1));
  flood.notify();
}

TEST_IF(counts_bytes(), Flood, OfTinyMessagesStaysWithinTheLimit) {
  withstand_a_flood(1, 4000, 0);
  withstand_a_flood(4, 4000, 65);
}

TEST_IF(counts_bytes(), Flood, OfRendezvousHeadersStaysWithinTheLimit) {
  withstand_a_flood(1, 2500, 100 * kKiB);
}

TEST_IF(counts_bytes(), Flood, FromManySendersStaysWithinTheLimit) {
  withstand_a_flood(24, 30, 8 * kKiB);
  withstand_a_flood(4, 600, 40 * kKiB);
}

}  // namespace
}  // namespace rdmo::test::faults
