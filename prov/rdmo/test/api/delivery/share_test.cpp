// SPDX-License-Identifier: BSD-2-Clause
// What one peer fills is its own share, at a sender and at a receiver.
#include "faults/gauges.hpp"
#include "messaging/transfer.hpp"
#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test::delivery {
namespace {

using messaging::Buffer;

constexpr size_t kShare = 4096;

// Repeats the call until it is refused, and counts the others.
size_t fill(const std::function<ssize_t()>& call) {
  size_t taken = 0;
  for (ssize_t result = 0; (result = call()) != -FI_EAGAIN; ++taken) check(result);
  return taken;
}

TEST(Shares, AStoppedPeerHoldsUpNoOther) {
  Peer stopped([](Channel& parent) {
    Side self(parent);
    const Log log(self, 2 * kMiB, 0);
    parent.send(log.remote());
    messaging::receive_one(self);
    parent.await();
  });
  Side self(stopped);
  const auto log = stopped.receive<Remote>();
  messaging::send_one(self, self.peer);
  stopped.stop();
  const Bytes data = pattern(64, 1);
  const size_t sends =
      fill([&] { return fi_tsend(self.ep, data.data(), data.size(), nullptr, self.peer, 0, nullptr); });
  EXPECT_GE(sends, kShare);
  const size_t appends = fill([&] {
    return fi_rdmo_append(self.ep, data.data(), data.size(), nullptr, self.peer, log.addr, log.key, nullptr);
  });
  EXPECT_GE(appends, kShare);

  Node healthy;
  const Log other(healthy, kKiB, 0);
  const fi_addr_t to = self.insert(healthy.address());
  Buffer in(64);
  messaging::post_trecv(healthy, in);
  ASSERT_EQ(fi_tsend(self.ep, data.data(), data.size(), nullptr, to, 0, nullptr), 0);
  ASSERT_EQ(fi_rdmo_append(self.ep, data.data(), data.size(), nullptr, to, other.remote().addr,
                           other.remote().key, nullptr),
            0);
  healthy.rx_ok();
  wait_until([&] { return other.tail() == data.size(); });

  stopped.resume();
  self.tx_ok(sends + appends + 2);
  stopped.notify();
}

TEST(Shares, AMessagePassesAppendsThatWaitForTheConsumer) {
  Rig rig;
  const Log log(rig.target, 2 * framed_size(8), kWaitingRing);
  const Bytes record = pattern(8, 1);
  ASSERT_EQ(rig.self.append(log.remote(), 8, 1), 0);
  ASSERT_EQ(rig.self.append(log.remote(), 8, 1), 0);
  for (size_t i = 0; i < kShare; ++i) rig.self.start(Verb::kAppend, record, {{log.remote(), record.size()}});
  Buffer out(8, 2);
  Buffer in(8);
  messaging::post_trecv(rig.target, in);
  ASSERT_EQ(messaging::try_tsend(rig.self.ep, rig.self.peer, out), 0);
  rig.target.rx_ok();
  EXPECT_TRUE(in.holds(8, 2));
}

// As MPI_Isend so many times, a barrier, and then the receives. Each takes only its message's start.
void send_all_before_any_receive(size_t count, size_t bytes, const Options& receiving = {},
                                 uint64_t flags = 0) {
  SCOPED_TRACE(std::to_string(count) + " of " + std::to_string(bytes) + " bytes");
  messaging::Duo duo({}, receiving);
  Buffer out(bytes, 1);
  for (size_t i = 0; i < count; ++i)
    messaging::post_tsend(duo.sender, duo.to, out, {.tag = i, .flags = flags});
  Buffer barrier(0);
  messaging::post_trecv(duo.receiver, barrier, {.tag = count});
  messaging::post_tsend(duo.sender, duo.to, barrier, {.tag = count});
  duo.receiver.rx_ok();

  // The sender reads no answer meanwhile.
  duo.sender.paused = true;
  std::vector<std::array<uint8_t, 16>> starts(count);
  for (auto& start : starts) {
    POST(fi_trecv(duo.receiver.ep, start.data(), start.size(), nullptr, FI_ADDR_UNSPEC, 0, messaging::kAnyTag,
                  &start));
  }
  duo.sender.paused = false;
  for (size_t i = 0; i < count; ++i) {
    const Completion entry = duo.receiver.wait_rx();
    ASSERT_EQ(entry.err, FI_ETRUNC) << entry.text;
    ASSERT_EQ(entry.len + entry.olen, bytes);
    ASSERT_EQ(entry.op_context, &starts.at(entry.tag));
    ASSERT_TRUE(has_pattern(starts[entry.tag].data(), entry.len, 1));
  }
  duo.sender.tx_ok(count + 1);
}

bool takes_many() { return faults::on_own_link() && !small_scale(); }

TEST_IF(takes_many(), Shares, LargeSendsThatWaitForTheirReceivesLetABarrierPass) {
  send_all_before_any_receive(100'000, 300'000);
}

TEST_IF(takes_many(), Shares, SynchronousSendsLetABarrierPass) {
  send_all_before_any_receive(5000, 64, {}, FI_MATCH_COMPLETE);
}

// As 40,000 and 100,000 of them are to the default limit.
TEST(Shares, DataLeavesRoomForHeaders) {
  const Options receiving{.settings = {{"FI_RDMO_UNEXPECTED_LIMIT", "1M"}}};
  send_all_before_any_receive(40'000 / 256, 8 * kKiB, receiving);
  send_all_before_any_receive(100'000 / 256, 8 * kKiB, receiving);
}

TEST(Shares, SendsAreEagerAgainOnceAFloodHasDrained) {
  messaging::Duo duo({}, {.settings = {{"FI_RDMO_UNEXPECTED_LIMIT", "1M"}}});
  constexpr size_t kFlood = 130;
  Buffer out(8 * kKiB, 1);
  Buffer in(8 * kKiB);
  for (size_t i = 0; i < kFlood; ++i) messaging::post_tsend(duo.sender, duo.to, out);
  Buffer barrier(0);
  messaging::post_trecv(duo.receiver, barrier, {.tag = 1});
  messaging::post_tsend(duo.sender, duo.to, barrier, {.tag = 1});
  duo.receiver.rx_ok();
  for (size_t i = 0; i < kFlood; ++i) {
    messaging::post_trecv(duo.receiver, in);
    duo.receiver.rx_ok();
    ASSERT_TRUE(in.holds(8 * kKiB, 1));
  }
  duo.sender.tx_ok(kFlood + 1);
  messaging::post_tsend(duo.sender, duo.to, out);
  duo.sender.tx_ok();
}

// The receiver waits for the last of these, and so holds the others.
void expect_a_newcomer_to_get_through(Node& receiver) {
  constexpr uint64_t kAwaited = 777;
  Node newcomer;
  const fi_addr_t to = newcomer.insert(receiver.address());
  Buffer out(8, 1);
  Buffer in(8);
  messaging::post_trecv(receiver, in, {.tag = kAwaited});
  for (size_t i = 0; i < 50; ++i) messaging::post_tsend(newcomer, to, out);
  messaging::post_tsend(newcomer, to, out, {.tag = kAwaited});
  receiver.rx_ok();
  newcomer.tx_ok(51);
}

// So many reserves come to more than the limit.
TEST_IF(faults::on_own_link(), Shares, IdlePeersLeaveCreditForANewcomer) {
  Node receiver({.settings = {{"FI_RDMO_UNEXPECTED_LIMIT", "512K"}}});
  Node first;
  std::deque<Node> clients;
  Buffer out(8 * kKiB, 1);
  Buffer in(8 * kKiB);
  while (clients.size() < 32) {
    Node& client = clients.emplace_back(first, Options{});
    const fi_addr_t to = client.insert(receiver.address());
    for (size_t i = 0; i < 16; ++i) {
      messaging::post_trecv(receiver, in);
      messaging::post_tsend(client, to, out);
      receiver.rx_ok();
    }
    client.paused = true;
  }
  expect_a_newcomer_to_get_through(receiver);
}

TEST_IF(faults::on_own_link(), Shares, AFloodLeavesCreditForANewcomer) {
  messaging::Duo duo({}, {.settings = {{"FI_RDMO_UNEXPECTED_LIMIT", "1M"}}});
  Buffer out(0, 1);
  duo.deliver();
  for (size_t i = 0; i < 3000; ++i) messaging::post_tsend(duo.sender, duo.to, out);
  duo.sender.tx_ok(1400);
  progress_for(messaging::kChance);
  expect_a_newcomer_to_get_through(duo.receiver);
}

}  // namespace
}  // namespace rdmo::test::delivery
