// SPDX-License-Identifier: BSD-2-Clause
// Fence and flush.
#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test {
namespace {

// An append that cannot complete until the test lets it.
class HeldAppend {
 public:
  explicit HeldAppend(Rig& rig) : log_(rig.target, 8, FI_RDMO_LOG_RING | FI_RDMO_LOG_WAIT) {
    EXPECT_EQ(rig.self.append(log_.remote(), 8, 0), 0);
    rig.self.inject_append(log_.remote(), 8, 1);
  }

  void let_go() const { EXPECT_TRUE(log_.take(8, 0)); }
  [[nodiscard]] bool applied() const { return log_.tail() == 16; }

 private:
  Log log_;
};

TEST(Fence, HoldsItsOperationAndThoseBehindIt) {
  Rig rig;
  const Region region(rig.target, 16);
  const HeldAppend held(rig);
  const Bytes data = pattern(8, 1);
  Bytes received(8);
  POST(fi_recv(rig.target.ep, received.data(), 8, nullptr, FI_ADDR_UNSPEC, nullptr));
  rig.self.start(Verb::kWrite, data, {{region.remote(), 8}}, {.flags = FI_FENCE});
  rig.self.start(Verb::kAdd, data, {{region.remote() + 8, 8}});
  POST(fi_send(rig.self.ep, data.data(), 8, nullptr, rig.self.peer, nullptr));
  EXPECT_TRUE(rig.self.quiet());
  EXPECT_TRUE(all_bytes(region.data(), 16, 0));
  EXPECT_FALSE(poll_cq(rig.target.rx_cq));
  held.let_go();
  rig.self.tx_ok(3);
  rig.target.rx_ok();
  EXPECT_TRUE(held.applied());
  for (const uint8_t* copy : {region.data(), region.data() + 8, received.data()})
    EXPECT_TRUE(has_pattern(copy, 8, 1));
}

TEST(Fence, DoesNotHoldOtherPeers) {
  Rig rig;
  Node second;
  const Log log(second, 64, kFramed);
  const HeldAppend held(rig);
  rig.self.start(Verb::kFlush, {}, {}, {.flags = FI_FENCE});
  Caller to_second(rig.self, rig.self.insert(second.address()));
  EXPECT_EQ(to_second.run(Verb::kAppend, pattern(8, 1), {{log.remote(), 8}}, {.flags = FI_FENCE}), 0);
  EXPECT_TRUE(log.take(8, 1));
  held.let_go();
  rig.self.tx_ok();
}

TEST(Fence, WaitsForAMessageWhereAFlushDoesNot) {
  Rig rig;
  const Log log(rig.target, 64, kFramed);
  Bytes message = pattern(260 * kKiB, 1);  // A rendezvous on every link.
  POST(fi_send(rig.self.ep, message.data(), message.size(), nullptr, rig.self.peer, &message));
  EXPECT_EQ(rig.self.flush(), 0);
  rig.self.start(Verb::kAppend, {message.data(), 8}, {{log.remote(), 8}}, {.flags = FI_FENCE});
  EXPECT_TRUE(rig.self.quiet());
  EXPECT_EQ(log.tail(), 0U);
  Bytes received(message.size());
  POST(fi_recv(rig.target.ep, received.data(), received.size(), nullptr, FI_ADDR_UNSPEC, nullptr));
  EXPECT_EQ(rig.self.tx_ok().op_context, &message);
  rig.self.tx_ok();
  EXPECT_TRUE(log.take(8, 1));
}

TEST(Fence, OrdersLargeWritesReadsAndAMessage) {
  Rig rig(without_cma());
  const Region region(rig.target, kPulled);
  for (uint64_t round = 0; round < 3; ++round) {
    const Bytes first = pattern(kPulled, 2 * round);
    const Bytes second = pattern(kPulled, 2 * round + 1);
    Bytes between(kPulled);
    POST(fi_recv(rig.target.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr));
    rig.self.start(Verb::kWrite, first, {{region.remote(), kPulled}});
    rig.self.start(Verb::kRead, between, {{region.remote(), kPulled}}, {.flags = FI_FENCE});
    rig.self.start(Verb::kWrite, second, {{region.remote(), kPulled}}, {.flags = FI_FENCE});
    const fi_msg signal{nullptr, nullptr, 0, rig.self.peer, nullptr, 0};
    POST(fi_sendmsg(rig.self.ep, &signal, FI_FENCE));
    rig.target.rx_ok();
    EXPECT_TRUE(has_pattern(region.data(), kPulled, 2 * round + 1));
    rig.self.tx_ok(4);
    EXPECT_TRUE(has_pattern(between.data(), kPulled, 2 * round));
  }
}

TEST(Order, RmaOrdersThatTheHintsAskForHold) {
  Options options = without_cma();
  options.hints = [](fi_info& hints) {
    hints.tx_attr->msg_order = FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_WAR | FI_ORDER_SAW;
  };
  Rig rig(options);
  const Region region(rig.target, kPulled);
  const Piece last_word{region.remote() + (kPulled - 8), 8};
  for (uint64_t round = 0; round < 3; ++round) {
    const Bytes large = pattern(kPulled, round);
    const Bytes zeros(8);
    Bytes read(kPulled);
    POST(fi_recv(rig.target.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr));
    rig.self.start(Verb::kWrite, large, {{region.remote(), kPulled}});
    rig.self.start(Verb::kRead, read, {{region.remote(), kPulled}});
    rig.self.start(Verb::kWrite, zeros, {last_word});
    POST(fi_send(rig.self.ep, nullptr, 0, nullptr, rig.self.peer, nullptr));
    rig.target.rx_ok();
    EXPECT_TRUE(has_pattern(region.data(), kPulled - 8, round));
    EXPECT_TRUE(all_bytes(region.data() + kPulled - 8, 8, 0));
    rig.self.tx_ok(4);
    EXPECT_TRUE(has_pattern(read.data(), kPulled, round));
  }
}

TEST(Flush, CompletesAfterEveryEarlierOperationEvenIfCompletionIsSelective) {
  Options options = without_cma();
  options.selective = true;
  Rig rig(options);
  EXPECT_EQ(rig.self.flush(), 0);
  const Region written(rig.target, kPulled);
  const Region source(rig.target, kPulled);
  fill_pattern(source.data(), kPulled, 2);
  const Log log(rig.target, kPulled, 0);
  const Bytes data = pattern(kPulled, 1);
  Bytes read(kPulled);
  rig.self.start(Verb::kWrite, data, {{written.remote(), kPulled}}, {.flags = 0});
  rig.self.start(Verb::kRead, read, {{source.remote(), kPulled}}, {.flags = 0});
  rig.self.start(Verb::kAppend, data, {{log.remote(), kPulled}}, {.flags = 0});
  EXPECT_EQ(rig.self.flush(), 0);
  EXPECT_TRUE(has_pattern(written.data(), kPulled, 1));
  EXPECT_TRUE(has_pattern(read.data(), kPulled, 2));
  EXPECT_TRUE(log.take(kPulled, 1));
}

TEST(Flush, WaitsForAnAppendThatWaits) {
  Rig rig;
  const HeldAppend held(rig);
  rig.self.start(Verb::kFlush, {}, {});
  EXPECT_TRUE(rig.self.quiet());
  held.let_go();
  rig.self.tx_ok();
  EXPECT_TRUE(held.applied());
}

TEST(Flush, ReportsTheFirstFailureAmongInjectsOnce) {
  Rig rig({.counters = true});
  const Log log(rig.target, 64, kFramed);
  rig.self.inject_append(log.remote(), 8, 1);
  rig.self.inject_append(log.remote(), 100, 2);
  // A worker refuses a wrong key at once, but has to fetch the log's header to refuse this one.
  if (with_worker()) wait_until([&] { return fi_cntr_readerr(rig.self.tx_counter) == 1; });
  rig.self.inject_append(wrong_key(log.remote()), 8, 3);
  rig.self.inject_append(log.remote(), 8, 4);
  wait_until([&] { return fi_cntr_readerr(rig.self.tx_counter) == 2; });
  EXPECT_EQ(rig.self.flush(), FI_EMSGSIZE);
  EXPECT_EQ(rig.self.inject_errors, (std::vector{FI_EMSGSIZE, FI_EACCES}));
  EXPECT_EQ(rig.self.flush(), 0);
  EXPECT_TRUE(log.take(8, 1));
  EXPECT_TRUE(log.take(8, 4));
}

TEST(Flush, RepeatsAFailureOnlyIfItsOperationAskedForNoCompletion) {
  Rig rig({.selective = true});
  const Region region(rig.target, 8);
  for (const uint64_t flags : {uint64_t{FI_COMPLETION}, uint64_t{0}}) {
    int context = 0;
    EXPECT_EQ(rig.self.run(Verb::kWrite, Bytes(8), {{region.remote() + 1, 8}},
                           {.flags = flags, .context = &context}),
              FI_EACCES);
    EXPECT_EQ(rig.self.last.op_context, &context);
    EXPECT_EQ(rig.self.flush(), flags == 0 ? FI_EACCES : 0);
  }
}

}  // namespace
}  // namespace rdmo::test
