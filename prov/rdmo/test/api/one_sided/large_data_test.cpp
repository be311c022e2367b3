// SPDX-License-Identifier: BSD-2-Clause
// The ways that large data takes between two processes: offers, and appends whose sender copies too.
#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test {
namespace {

constexpr size_t kOffered = 48 * kKiB + 5;

// The receiver has had one message of that size, and has told the sender that it reads them by CMA.
struct Offering : Rig {
  Offering() : Rig({.settings = {{"FI_RDMO_STREAM_ABOVE", "1M"}}, .stats = true}) {
    for (int i = 0; i < 2; ++i) {
      receive(i == 0 ? 0 : kOffered);
      POST(fi_send(self.ep, out.data(), i == 0 ? 0 : kOffered, nullptr, self.peer, nullptr));
      self.tx_ok();
      target.rx_ok();
    }
    out = pattern(kOffered, 1);
  }

  void send() { ASSERT_EQ(fi_send(self.ep, out.data(), kOffered, nullptr, self.peer, nullptr), 0); }
  void receive(size_t len) {
    ASSERT_EQ(fi_recv(target.ep, in.data(), len, nullptr, FI_ADDR_UNSPEC, nullptr), 0);
  }
  void expect_offer(uint64_t cma_bytes) {
    EXPECT_EQ(self.close_for_stats().at("offered"), 1U);
    EXPECT_EQ(target.close_for_stats().at("cma_bytes"), cma_bytes);
  }

  Bytes out = Bytes(kOffered);
  Bytes in = Bytes(kOffered);
};

TEST_IF(on_link("shm"), Offer, IsReadWithoutItsSender) {
  Offering rig;
  rig.receive(kOffered);
  rig.send();
  rig.self.paused = true;
  rig.target.rx_ok();
  EXPECT_TRUE(has_pattern(rig.in.data(), kOffered, 1));
  rig.self.tx_ok();
  rig.expect_offer(kOffered);
}

TEST_IF(on_link("shm"), Offer, NeedsNoReceive) {
  Offering rig;
  rig.send();
  fi_cq_read(rig.target.rx_cq, nullptr, 0);
  rig.self.tx_ok();
  std::ranges::fill(rig.out, 0);
  rig.receive(kOffered);
  rig.target.rx_ok();
  EXPECT_TRUE(has_pattern(rig.in.data(), kOffered, 1));
  rig.expect_offer(kOffered);
}

TEST_IF(on_link("shm"), Offer, CompletesWithoutItsReceiverAndArrivesAsItWas) {
  Offering rig;
  rig.receive(kOffered);
  rig.target.paused = true;
  rig.send();
  rig.self.tx_ok();
  std::ranges::fill(rig.out, 0);
  rig.self.paused = true;
  rig.target.rx_ok();
  EXPECT_TRUE(has_pattern(rig.in.data(), kOffered, 1));
  rig.expect_offer(0);
}

TEST_IF(on_link("shm"), Offer, IsCutToAShortReceive) {
  Offering rig;
  rig.receive(100);
  rig.send();
  rig.self.paused = true;
  const Completion cut = wait_cq(rig.target.rx_cq);
  EXPECT_TRUE(cut.err == FI_ETRUNC && cut.olen == kOffered - 100);
  EXPECT_TRUE(has_pattern(rig.in.data(), 100, 1) && all_bytes(&rig.in[100], kOffered - 100, 0));
  rig.self.tx_ok();
  rig.expect_offer(100);
}

// Appends go on while messages and writes come between their frames, and while the ring wraps and fills.
TEST(LargeAppends, ArriveWholeAndInOrderAmongOtherTraffic) {
  constexpr size_t kInFlight = 12;
  constexpr size_t kOtherBytes = 40 * kKiB;
  const size_t count = scaled(20, 2) * kInFlight;
  const auto length_of = [](size_t i) { return 33 * kKiB + i % kInFlight * 30011; };
  const auto seed_of = [](size_t i) { return i % (2 * kInFlight); };
  Peer appender([&](Channel& parent) {
    Initiator self(parent.receive<Address>());
    const auto log = parent.receive<Remote>();
    const auto array = parent.receive<Remote>();
    std::vector<Bytes> records;
    records.reserve(2 * kInFlight);
    for (size_t i = 0; i < 2 * kInFlight; ++i) records.push_back(pattern(length_of(i), i));
    const Bytes other = pattern(kOtherBytes, 99);
    for (uint64_t i = 0; i < count; ++i) {
      if (i >= kInFlight) self.tx_ok(2);
      self.start(Verb::kAppend, records[seed_of(i)], {{log, length_of(i)}});
      POST(fi_inject(self.ep, &i, sizeof i, self.peer));
      self.start(Verb::kWrite, other, {{array, kOtherBytes}});
    }
    self.tx_ok(2 * kInFlight);
    parent.send(true);
  });
  Node target;
  const Log log(target, 3 * kMiB, kWaitingRing);
  const Region array(target, kOtherBytes);
  std::vector<uint64_t> numbers(count);
  for (uint64_t& number : numbers)
    POST(fi_recv(target.ep, &number, sizeof number, nullptr, FI_ADDR_UNSPEC, nullptr));
  appender.send(target.address());
  appender.send(log.remote());
  appender.send(array.remote());
  for (size_t i = 0; i < count; ++i) {
    wait_until([&] { return !log.drained(); });
    ASSERT_TRUE(log.take(length_of(i), seed_of(i))) << "record " << i;
  }
  target.rx_ok(count);
  for (size_t i = 0; i < count; ++i) ASSERT_EQ(numbers[i], i);
  appender.receive<bool>();
  EXPECT_TRUE(has_pattern(array.data(), kOtherBytes, 99));
}

// The target reads ahead for a record's data, past the beginning of a message and then its further segments.
TEST_IF(on_link("shm"), LargeAppends, LoseNoSegmentOfTheMessagesBetweenThem) {
  constexpr size_t kRecord = 200 * kKiB;
  constexpr size_t kMessage = 60 * kKiB;
  constexpr size_t kInFlight = 4;
  const size_t count = scaled(1000, 20);
  Peer appender([&](Channel& parent) {
    Initiator self(parent.receive<Address>());
    const auto log = parent.receive<Remote>();
    const Bytes data = pattern(kRecord, 1);
    for (size_t i = 0; i < count; ++i) {
      if (i >= kInFlight) self.tx_ok(2);
      self.start(Verb::kAppend, data, {{log, kRecord}});
      POST(fi_send(self.ep, data.data(), kMessage, nullptr, self.peer, nullptr));
    }
    self.tx_ok(2 * kInFlight);
    parent.send(true);
  });
  Node target({.settings = {{"FI_RDMO_STREAM_ABOVE", "64K"}}});
  const Log log(target, 3 * kMiB, kWaitingRing);
  Bytes in(kMessage);
  for (size_t i = 0; i < count; ++i)
    POST(fi_recv(target.ep, in.data(), kMessage, nullptr, FI_ADDR_UNSPEC, nullptr));
  appender.send(target.address());
  appender.send(log.remote());
  for (size_t i = 0; i < count; ++i) {
    wait_until([&] { return !log.drained(); });
    ASSERT_TRUE(log.take(kRecord, 1)) << "record " << i;
  }
  target.rx_ok(count);
  EXPECT_TRUE(has_pattern(in.data(), kMessage, 1));
  appender.receive<bool>();
}

}  // namespace
}  // namespace rdmo::test
