// SPDX-License-Identifier: BSD-2-Clause
// Thirteen defects that a reading of DOCA's sample RDMO worker shows, each as a test that rdmo is free of it.
#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test {
namespace {

// DOCA's layout: a word that points into a buffer, each under its own key.
class Defects : public testing::Test {
 protected:
  Defects() { word() = data.remote().addr; }

  [[nodiscard]] uint64_t& word() const { return *pointer.as<uint64_t>(); }
  [[nodiscard]] uint64_t filled() const { return word() - data.remote().addr; }
  [[nodiscard]] Pieces place(size_t len) const {
    return {{pointer.remote(), len}, {data.remote(), data.size()}};
  }
  [[nodiscard]] bool untouched() const { return filled() == 0 && all_bytes(data.data(), data.size(), 0); }

  void start_fenced_flush() { rig.self.start(Verb::kFlush, {}, {}, {.flags = FI_FENCE}); }

  Rig rig{without_cma()};
  Region pointer{rig.target, 16};
  Region data{rig.target, 4 * kPulled};
  const Bytes small = pattern(8, 1);
  const Bytes large = pattern(kPulled, 2);
};

TEST_F(Defects, D01_AnUnknownKeyIsNoSuccess) {
  const Remote unknown = wrong_key(pointer.remote());
  EXPECT_EQ(rig.self.run(Verb::kAppendPtr, small, {{unknown, 8}}), FI_EACCES);
  EXPECT_EQ(rig.self.run(Verb::kWrite, small, {{data.remote(), 4}, {unknown, 4}}), FI_EACCES);
  POST(fi_inject_atomic(rig.self.ep, small.data(), 8, rig.self.peer, unknown.addr, unknown.key, FI_UINT8,
                        FI_RDMO_OP_APPEND_PTR));
  EXPECT_EQ(rig.self.flush(), FI_EACCES);
  EXPECT_TRUE(untouched());
}

TEST_F(Defects, D02_TheTailDoesNotMoveBeforeTheDataIsChecked) {
  EXPECT_EQ(rig.self.run(Verb::kAppendPtr, small, {{pointer.remote(), 8}, {wrong_key(data.remote()), 8}}),
            FI_EACCES);
  EXPECT_EQ(rig.self.run(Verb::kAppendPtr, small, {{pointer.remote(), 8}, {data.remote(), data.size() + 1}}),
            FI_EACCES);
  EXPECT_EQ(rig.self.run(Verb::kAppendPtr, small, {{pointer.remote(), 8}, {data.remote(), 7}}), FI_ENOSPC);
  EXPECT_EQ(rig.self.flush(), 0);
  EXPECT_TRUE(untouched());
}

TEST_F(Defects, D03_ThePointersOwnAddressIsChecked) {
  const Snapshot before(pointer);
  const Piece window = place(8).back();
  EXPECT_EQ(rig.self.run(Verb::kAppendPtr, small, {{pointer.remote() + 16, 8}, window}), FI_EACCES);
  EXPECT_EQ(rig.self.run(Verb::kAppendPtr, small, {{pointer.remote() + 4, 8}, window}), FI_EINVAL);
  EXPECT_TRUE(before.unchanged());
  EXPECT_TRUE(untouched());
}

TEST_F(Defects, D04_NoRangePassesByWrapping) {
  const Remote near_the_top{UINT64_MAX - 3, data.remote().key};
  EXPECT_EQ(rig.self.run(Verb::kWrite, small, {{data.remote(), 0}, {near_the_top, 8}}), FI_EACCES);
  word() = near_the_top.addr;
  EXPECT_EQ(rig.self.run(Verb::kAppendPtr, small, place(8)), FI_EACCES);
  EXPECT_EQ(rig.self.run(Verb::kAppendPtr, small, {{pointer.remote(), 8}}), FI_EACCES);
  EXPECT_EQ(rig.self.run(Verb::kAppendPtr, small, {{pointer.remote(), 8}, {near_the_top, 64}}), FI_EACCES);
  EXPECT_EQ(word(), near_the_top.addr);
  EXPECT_TRUE(all_bytes(data.data(), data.size(), 0));
}

TEST_F(Defects, D05_AScatterOfAnySizeIsCheckedAgainstItsPayloadAndAppliedWhole) {
  EXPECT_EQ(rig.self.run(Verb::kWrite, small, {{data.remote(), 8}, {data.remote() + 8, 4 * kKiB}}),
            FI_EINVAL);
  EXPECT_EQ(
      rig.self.run(Verb::kWrite, large, {{data.remote(), kPulled - 8}, {data.remote() + data.size(), 8}}),
      FI_EACCES);
  EXPECT_TRUE(untouched());
  // The first piece is longer than DOCA's 16-bit lengths allow.
  EXPECT_EQ(rig.self.run(Verb::kWrite, large, {{data.remote() + 8, kPulled - 8}, {data.remote(), 8}}), 0);
  EXPECT_TRUE(has_pattern(data.data() + 8, kPulled - 8, 2));
  EXPECT_TRUE(same_bytes(data.data(), &large[kPulled - 8], 8));
}

TEST_F(Defects, D06_FailuresAndDeregistrationSpareRequestsInFlight) {
  Region doomed(rig.target, kPulled);
  ASSERT_EQ(rig.self.run(Verb::kAppendPtr, small, place(8)), 0);
  int survivor = 0;
  rig.self.start(Verb::kWrite, large,
                 {{doomed.remote(), kPulled - 16}, {wrong_key(doomed.remote()), 8}, {doomed.remote(), 8}});
  rig.self.start(Verb::kAppendPtr, large, place(kPulled), {.context = &survivor});
  rig.self.start(Verb::kWrite, large, {{doomed.remote(), kPulled - 8}, {doomed.remote(), 8}});
  rig.self.paused = true;
  progress_for(kQuietTime);
  doomed.close();
  const Snapshot closed(doomed);
  for (int i = 0; i < 3; ++i) {
    const int error = rig.self.finish();
    EXPECT_TRUE(error == 0 || rig.self.last.op_context != &survivor) << error;
  }
  pointer.close();
  EXPECT_TRUE(closed.unchanged());
  EXPECT_EQ(filled(), 8 + kPulled);
  EXPECT_TRUE(has_pattern(data.data() + 8, kPulled, 2));
}

TEST_F(Defects, D07_TheTailMovesForSmallAndLargeRecordsAlike) {
  const std::array records{&large, &small, &large, &large, &small};
  for (const Bytes* record : records) rig.self.start(Verb::kAppendPtr, *record, place(record->size()));
  rig.self.tx_ok(records.size());
  size_t offset = 0;
  for (const Bytes* record : records) {
    EXPECT_TRUE(same_bytes(data.data() + offset, record->data(), record->size()));
    offset += record->size();
  }
  EXPECT_EQ(filled(), offset);
}

TEST_F(Defects, D08_NoRecordIsLostBehindAFencedFlush) {
  const Bytes records = pattern(24, 3);
  rig.self.start(Verb::kAppendPtr, {records.data(), 8}, place(8));
  start_fenced_flush();
  rig.self.start(Verb::kAppendPtr, {records.data() + 8, 8}, place(8));
  rig.self.start(Verb::kAppendPtr, {records.data() + 16, 8}, place(8));
  rig.self.tx_ok(4);
  EXPECT_EQ(filled(), 24U);
  EXPECT_TRUE(has_pattern(data.data(), 24, 3));
}

TEST_F(Defects, D09_TheTailNeedsNoFlushAndNoFlushPublishesAnUnfinishedRecord) {
  Initiator slow(rig.target.address(), without_cma());
  ASSERT_EQ(slow.flush(), 0);
  rig.self.start(Verb::kAppendPtr, small, place(8));
  wait_until([&] { return filled() == 8; });
  rig.self.tx_ok();
  slow.start(Verb::kAppendPtr, large, place(kPulled));
  slow.paused = true;
  progress_for(kQuietTime);
  EXPECT_EQ(rig.self.flush(), 0);
  // A NIC can finish the record without its sender.
  EXPECT_TRUE(filled() == 8 || has_pattern(data.data() + 8, kPulled, 2));
  slow.tx_ok();
  EXPECT_EQ(filled(), 8 + kPulled);
  EXPECT_TRUE(has_pattern(data.data() + 8, kPulled, 2));
}

TEST_F(Defects, D10_TheConsumerCanResetTheTail) {
  for (uint64_t round = 0; round < 3; ++round) {
    word() = data.remote().addr;
    EXPECT_EQ(rig.self.run(Verb::kAppendPtr, pattern(16, round), place(16)), 0);
    EXPECT_EQ(rig.self.flush(), 0);
    EXPECT_EQ(filled(), 16U);
    EXPECT_TRUE(has_pattern(data.data(), 16, round));
  }
  EXPECT_TRUE(all_bytes(data.data() + 16, data.size() - 16, 0));
}

TEST_F(Defects, D11_AnOverflowIsReportedAndHangsNoFlush) {
  word() += data.size() - 4;
  rig.self.start(Verb::kAppendPtr, small, place(8));
  start_fenced_flush();
  EXPECT_EQ(rig.self.finish(), FI_ENOSPC);
  EXPECT_EQ(rig.self.finish(), 0);
  EXPECT_EQ(filled(), data.size() - 4);
}

TEST_F(Defects, D12_AnImmediateReadSucceedsAndAFailedWriteBackFails) {
  const Region read_only(rig.target, pointer.data(), 8, FI_REMOTE_READ);
  EXPECT_EQ(rig.self.run(Verb::kAppendPtr, small, {{read_only.remote(), 8}, place(8).back()}), FI_EACCES);
  EXPECT_TRUE(untouched());
  Caller itself(rig.target, rig.target.insert(rig.target.address()));
  EXPECT_EQ(itself.run(Verb::kAppendPtr, small, place(8)), 0);
  EXPECT_EQ(filled(), 8U);
}

TEST_F(Defects, D13_QueuesAreBoundedAndAKeyOpensOnlyItsOwnDomain) {
  Node neighbour;
  const Region foreign(neighbour, 8);
  EXPECT_EQ(rig.self.run(Verb::kWrite, small, {{foreign.remote(), 8}}), FI_EACCES);
  EXPECT_EQ(
      rig.self.run(Verb::kWrite, small, {{{data.remote().addr, reinterpret_cast<uintptr_t>(data.mr())}, 8}}),
      FI_EACCES);
  EXPECT_TRUE(all_bytes(foreign.data(), 8, 0));
  EXPECT_TRUE(untouched());

  const Log log(rig.target, kMiB, kFramed);
  const size_t limit = rig.self.info->tx_attr->size;
  const auto append = [&] {
    return fi_rdmo_append(rig.self.ep, nullptr, 0, nullptr, rig.self.peer, log.remote().addr,
                          log.remote().key, nullptr);
  };
  for (size_t i = 0; i < limit; ++i) ASSERT_EQ(append(), 0) << i;
  EXPECT_EQ(append(), -FI_EAGAIN);
  rig.self.tx_ok(limit);
  EXPECT_EQ(log.tail(), limit * framed_size(0));
}

}  // namespace
}  // namespace rdmo::test
