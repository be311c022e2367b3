// SPDX-License-Identifier: BSD-2-Clause
// fi_cancel of a transmit.
#include "messaging/transfer.hpp"
#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test::delivery {
namespace {

using messaging::Buffer;

void expect_cancelled(Node& node, void* context) {
  ASSERT_EQ(fi_cancel(&node.ep->fid, context), 0);
  const std::optional<Completion> entry = poll_cq(node.tx_cq);
  ASSERT_TRUE(entry);
  EXPECT_EQ(entry->err, FI_ECANCELED);
  EXPECT_EQ(entry->op_context, context);
}

// Until its peer has made progress, an endpoint has no connection, so all that it posts waits.
TEST(CancelTransmit, EndsOneThatHasNotLeftAndFreesItsPlace) {
  messaging::Duo duo;
  duo.receiver.paused = true;
  messaging::Buffers sent;
  for (uint64_t tag = 0;
       messaging::try_tsend(duo.sender.ep, duo.to, sent.emplace_back(8, 1), {.tag = tag}) == 0;)
    ++tag;
  const size_t last = sent.size() - 1;
  for (size_t i = 0; i < last; ++i) {
    if (i % 1000 != 1) expect_cancelled(duo.sender, &sent[i]);
    if (testing::Test::HasFailure()) return;
  }
  ASSERT_EQ(messaging::try_tsend(duo.sender.ep, duo.to, sent[last], {.tag = 5001}), 0);
  duo.receiver.paused = false;
  for (const uint64_t tag : {1, 1001, 2001, 3001, 4001, 5001}) {
    Buffer in(8);
    messaging::post_trecv(duo.receiver, in, {.ignore = messaging::kAnyTag});
    EXPECT_EQ(duo.receiver.rx_ok().tag, tag);
    duo.sender.tx_ok();
  }
  EXPECT_FALSE(poll_cq(duo.sender.tx_cq));
}

TEST(CancelTransmit, LeavesOneThatHasLeft) {
  messaging::Duo duo;
  duo.deliver();
  Buffer out(messaging::kRendezvousBytes, 1);
  Buffer in(messaging::kRendezvousBytes);
  messaging::post_tsend(duo.sender, duo.to, out, {.tag = 1});
  duo.settle();
  ASSERT_EQ(fi_cancel(&duo.sender.ep->fid, &out), 0);
  messaging::post_trecv(duo.receiver, in, {.tag = 1});
  duo.receiver.rx_ok();
  duo.sender.tx_ok();
  EXPECT_TRUE(in.holds(in.size(), 1));
}

TEST(CancelTransmit, OfAnAppendStopsStrictLogsInItsTurn) {
  for (const uint64_t fence : {uint64_t{0}, uint64_t{FI_FENCE}}) {
    Rig rig({.caps = messaging::kUsualCaps | FI_FENCE});
    const Log log(rig.target, kKiB, kFramed | FI_RDMO_LOG_STRICT);
    rig.target.paused = true;
    // Two appends, each with a flush behind it; two that are cancelled; one more, a flush, and the last.
    const std::array verbs{Verb::kAppend, Verb::kFlush,  Verb::kAppend, Verb::kFlush, Verb::kAppend,
                           Verb::kAppend, Verb::kAppend, Verb::kFlush,  Verb::kAppend};
    std::array<Bytes, verbs.size()> records;
    for (size_t i = 0; i < verbs.size(); ++i) {
      const bool appends = verbs[i] == Verb::kAppend;
      if (appends) records[i] = pattern(8, i);
      rig.self.start(verbs[i], records[i], appends ? Pieces{{log.remote(), 8}} : Pieces{},
                     {.flags = FI_COMPLETION | (i == 4 ? fence : 0), .context = &records[i]});
    }
    expect_cancelled(rig.self, &records[5]);
    expect_cancelled(rig.self, &records[4]);
    rig.target.paused = false;
    auto ends = messaging::collect(rig.self.tx_cq, verbs.size() - 2);
    for (const size_t i : {0, 1, 2, 3, 6, 7, 8})
      EXPECT_EQ(ends.at(&records[i]).err, i == 6 ? FI_ECANCELED : 0) << i;
    for (const size_t i : {0, 2, 8}) EXPECT_TRUE(log.take(8, i));
    EXPECT_TRUE(log.drained());
  }
}

TEST(CancelTransmit, OfAFenceStillHoldsThoseBehindIt) {
  messaging::Duo duo({.caps = messaging::kUsualCaps | FI_FENCE});
  duo.deliver();
  Buffer large(messaging::kRendezvousBytes, 1);
  Buffer fence(8, 2);
  Buffer behind(8, 3);
  Buffer in(8);
  messaging::post_trecv(duo.receiver, in, {.tag = 2});
  messaging::post_tsend(duo.sender, duo.to, large, {.tag = 1});
  messaging::post_tsend(duo.sender, duo.to, fence, {.tag = 2, .flags = FI_FENCE});
  messaging::post_tsend(duo.sender, duo.to, behind, {.tag = 2});
  expect_cancelled(duo.sender, &fence);
  progress_for(messaging::kChance);
  EXPECT_FALSE(poll_cq(duo.receiver.rx_cq));
  Buffer large_in(large.size());
  messaging::post_trecv(duo.receiver, large_in, {.tag = 1});
  duo.receiver.rx_ok(2);
  EXPECT_TRUE(in.holds(8, 3));
  duo.sender.tx_ok(2);
}

}  // namespace
}  // namespace rdmo::test::delivery
