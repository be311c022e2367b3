// SPDX-License-Identifier: BSD-2-Clause
// Plain reads and writes, and how one-sided operations complete and notify.
#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test {
namespace {

TEST(Rma, WritesAndReadsExactlyItsRange) {
  Rig rig;
  for (const size_t len : {size_t{1}, size_t{300}, kPulled}) {
    const Region region(rig.target, len + 6);
    const Remote at = region.remote() + 3;
    // The descriptor is optional, so one call gives it and the other does not.
    const Region source(rig.self, len, FI_WRITE);
    fill_pattern(source.data(), len, 1);
    int context = 0;
    POST(fi_write(rig.self.ep, source.data(), len, source.desc(), rig.self.peer, at.addr, at.key, &context));
    const Completion written = rig.self.tx_ok();
    EXPECT_EQ(written.op_context, &context);
    EXPECT_EQ(written.flags, FI_RMA | FI_WRITE);
    EXPECT_TRUE(all_bytes(region.data(), 3, 0));
    EXPECT_TRUE(has_pattern(region.data() + 3, len, 1));
    EXPECT_TRUE(all_bytes(region.data() + 3 + len, 3, 0));
    Bytes back(len + 2, 9);
    POST(fi_read(rig.self.ep, back.data() + 1, len, nullptr, rig.self.peer, at.addr, at.key, nullptr));
    EXPECT_EQ(rig.self.tx_ok().flags, FI_RMA | FI_READ);
    EXPECT_TRUE(has_pattern(back.data() + 1, len, 1));
    EXPECT_EQ(back.front(), 9);
    EXPECT_EQ(back.back(), 9);
  }
}

TEST(Rma, VectorFormsJoinTheirBuffers) {
  Rig rig;
  const Region region(rig.target, 100);
  const Remote at = region.remote();
  Bytes data = pattern(100, 1);
  const std::array<iovec, 2> swapped{{{data.data() + 30, 70}, {data.data(), 30}}};
  POST(fi_writev(rig.self.ep, swapped.data(), nullptr, 2, rig.self.peer, at.addr, at.key, nullptr));
  rig.self.tx_ok();
  EXPECT_TRUE(same_bytes(region.data(), data.data() + 30, 70));
  EXPECT_TRUE(has_pattern(region.data() + 70, 30, 1));
  std::memset(data.data(), 0, data.size());
  POST(fi_readv(rig.self.ep, swapped.data(), nullptr, 2, rig.self.peer, at.addr, at.key, nullptr));
  rig.self.tx_ok();
  EXPECT_TRUE(has_pattern(data.data(), 100, 1));
}

TEST(Rma, AnInjectFreesItsBufferAtOnceAndCountsWithoutAnEntry) {
  Rig rig({.counters = true});
  const size_t len = rig.self.info->tx_attr->inject_size;
  const size_t count = scaled(2000, 100);
  const Region region(rig.target, count * len);
  const Remote at = region.remote();
  Bytes data(len + 1);
  for (size_t i = 0; i < count; ++i) {
    fill_pattern(data.data(), len, i);
    POST(fi_inject_write(rig.self.ep, data.data(), len, rig.self.peer, at.addr + i * len, at.key));
  }
  EXPECT_EQ(TRY_POST(fi_inject_write(rig.self.ep, data.data(), len + 1, rig.self.peer, at.addr, at.key)),
            -FI_EMSGSIZE);
  wait_until([&] { return fi_cntr_read(rig.self.tx_counter) >= count; });
  for (size_t i = 0; i < count; ++i) ASSERT_TRUE(has_pattern(region.data() + i * len, len, i)) << i;
  EXPECT_TRUE(rig.self.quiet());
  EXPECT_EQ(fi_cntr_read(rig.self.tx_counter), count);
}

TEST(Rma, TheInjectFlagFreesTheBufferOfEveryOperation) {
  Rig rig;
  const Region region(rig.target, 128);
  const Log log(rig.target, 128, kFramed);
  for (const auto& [verb, at] : {std::pair{Verb::kWrite, region.remote()},
                                 {Verb::kAdd, region.remote() + 64},
                                 {Verb::kAppend, log.remote()}}) {
    Bytes data = pattern(64, 1);
    rig.self.start(verb, data, {{at, 64}}, {.flags = FI_INJECT | FI_COMPLETION});
    std::memset(data.data(), 0, data.size());
    rig.self.tx_ok();
  }
  EXPECT_TRUE(has_pattern(region.data(), 64, 1));
  EXPECT_TRUE(has_pattern(region.data() + 64, 64, 1));
  EXPECT_TRUE(log.take(64, 1));
}

TEST(Rma, ReachesTheCallersOwnEndpoint) {
  Node node;
  Caller self(node, node.insert(node.address()));
  const Region region(node, kPulled);
  const Log log(node, kMiB, kFramed);
  for (const size_t len : {size_t{8}, kPulled}) {
    Bytes back(len);
    EXPECT_EQ(self.run(Verb::kWrite, pattern(len, len), {{region.remote(), len}}), 0);
    EXPECT_EQ(self.run(Verb::kRead, back, {{region.remote(), len}}), 0);
    EXPECT_TRUE(has_pattern(back.data(), len, len));
    EXPECT_EQ(self.append(log.remote(), len, 1), 0);
    EXPECT_TRUE(log.take(len, 1));
  }
}

TEST(Rma, ManyLargeReadsInBothDirectionsDoNotBlockEachOther) {
  const Role role = [](Side& self) {
    const size_t count = scaled(200, 20);
    const Region region(self, kPulled);
    fill_pattern(region.data(), kPulled, 1);
    self.channel.send(region.remote());
    const auto remote = self.channel.receive<Remote>();
    Caller caller(self);
    std::vector<Bytes> buffers;
    for (size_t i = 0; i < count; ++i) {
      buffers.emplace_back(i % 2 == 0 ? kPulled : 30 * kKiB);
      caller.start(Verb::kRead, buffers.back(), {{remote, buffers.back().size()}});
    }
    self.tx_ok(count);
    for (const Bytes& buffer : buffers) EXPECT_TRUE(has_pattern(buffer.data(), buffer.size(), 1));
    self.barrier();
  };
  run_pair(role, role);
}

TEST(Notification, CqDataComesAfterTheDataAndTakesNoReceive) {
  Rig rig(without_cma());
  uint64_t unused = 0;
  POST(fi_recv(rig.target.ep, &unused, sizeof unused, nullptr, FI_ADDR_UNSPEC, &unused));
  for (const size_t len : {size_t{8}, 128 * kKiB}) {
    for (const Verb verb : {Verb::kWrite, Verb::kAdd, Verb::kAppend, Verb::kAppendByWrite}) {
      const Log log(rig.target, len, 0);
      const bool appends = verb == Verb::kAppend || verb == Verb::kAppendByWrite;
      const Bytes data = pattern(len, 1);
      rig.self.start(verb, data, {{log.remote() + (appends ? 0 : sizeof(fi_rdmo_log)), len}},
                     {.flags = FI_REMOTE_CQ_DATA, .cq_data = mix(len)});
      const Completion notice = rig.target.rx_ok();
      EXPECT_TRUE(has_pattern(log.get() + 1, len, 1));
      EXPECT_EQ(log.tail(), appends ? len : 0);
      const uint64_t kind = verb == Verb::kAdd || verb == Verb::kAppend ? FI_ATOMIC : FI_RMA;
      EXPECT_EQ(notice.flags, kind | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
      EXPECT_EQ(notice.data, mix(len));
      EXPECT_EQ(notice.op_context, nullptr);
      rig.self.tx_ok();
    }
  }
}

TEST(Notification, TheShortFormsCarryCqData) {
  Rig rig;
  const Region region(rig.target, 16);
  const Remote at = region.remote();
  const Bytes data = pattern(16, 1);
  POST(fi_writedata(rig.self.ep, data.data(), 8, nullptr, 1, rig.self.peer, at.addr, at.key, nullptr));
  EXPECT_EQ(rig.target.rx_ok().data, 1U);
  POST(fi_inject_writedata(rig.self.ep, data.data() + 8, 8, 2, rig.self.peer, at.addr + 8, at.key));
  EXPECT_EQ(rig.target.rx_ok().data, 2U);
  EXPECT_TRUE(has_pattern(region.data(), 16, 1));
}

TEST(Notification, TheRemoteCounterMovesAfterTheDataAndNotForAFailure) {
  Options options = without_cma();
  options.caps |= FI_RMA_EVENT;
  options.counters = true;
  Rig rig(options);
  const Region region(rig.target, kPulled);
  const Log log(rig.target, kPulled, 0);
  const Bytes data = pattern(kPulled, 1);
  const auto count = [&] { return fi_cntr_read(rig.target.remote_counter); };
  rig.self.start(Verb::kWrite, data, {{region.remote(), kPulled}});
  wait_until([&] { return count() == 1; });
  EXPECT_TRUE(has_pattern(region.data(), kPulled, 1));
  rig.self.start(Verb::kAppend, data, {{log.remote(), kPulled}});
  wait_until([&] { return count() == 2; });
  EXPECT_TRUE(log.take(kPulled, 1));
  rig.self.tx_ok(2);
  EXPECT_EQ(rig.self.run(Verb::kWrite, Bytes(8), {{region.remote(), 8}}), 0);
  EXPECT_EQ(rig.self.run(Verb::kAppend, Bytes(8), {{log.remote(), 8}}, {.flags = FI_REMOTE_CQ_DATA}),
            FI_ENOSPC);
  EXPECT_EQ(count(), 3U);
  EXPECT_FALSE(poll_cq(rig.target.rx_cq));
}

}  // namespace
}  // namespace rdmo::test
