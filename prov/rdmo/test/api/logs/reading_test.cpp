// SPDX-License-Identifier: BSD-2-Clause
// Fetching, releasing and copying a remote log's records.
#include "logs/remote_log.hpp"

namespace rdmo::test::logs {
namespace {

TEST(Fetch, FollowsARingInWholeRecordsAndReleasesIt) {
  Rig rig;
  for (const uint32_t flags : {kFramedRing, kCheckedRing}) {
    const Log log(rig.target, 1000, flags);
    RemoteLog remote(rig.self, log.remote());
    Fetched fetched(400);
    Mark mark = kAtHead;
    for (uint64_t appended = 0, seen = 0; seen < 40;) {
      while (rig.self.append(log.remote(), appended * 13 % 200, appended) == 0) ++appended;
      ASSERT_EQ(remote.fetch(fetched, seen % 2 == 0 ? mark : Mark{mark.position, 0}), 0);
      ASSERT_NE(fetched->count, 0U);
      for (const fi_rdmo_record& record : fetched.records()) {
        ASSERT_TRUE(is_record(record, seen * 13 % 200, seen));
        ++seen;
      }
      EXPECT_EQ(fetched->log.tail, log.tail());
      mark = fetched->end;
      ASSERT_EQ(remote.release(mark), 0);
      EXPECT_EQ(fi_rdmo_log_head(log.get()), mark.position);
    }
    EXPECT_EQ(remote.fetch(fetched, {0, 0}), FI_RDMO_ERELEASED);
    EXPECT_EQ(remote.told(), mark.position);
  }
}

TEST(Fetch, GivesAStreamsBytesUpToItsSize) {
  Rig rig;
  const Log log(rig.target, kKiB, 0);
  RemoteLog remote(rig.self, log.remote());
  ASSERT_EQ(rig.self.append(log.remote(), 1000, 1), 0);
  Fetched fetched(300);
  Bytes all;
  for (Mark mark = kAtHead; all.size() < 1000; mark = fetched->end) {
    ASSERT_EQ(remote.fetch(fetched, mark), 0);
    ASSERT_EQ(fetched->count, 1U);
    const fi_rdmo_record part = fetched.records()[0];
    all.insert(all.end(), static_cast<const uint8_t*>(part.data),
               static_cast<const uint8_t*>(part.data) + part.len);
  }
  EXPECT_EQ(all, pattern(1000, 1));
}

TEST(Fetch, SaysWhatALargeRecordNeedsAndBringsItWhole) {
  Rig rig;
  const size_t len = kMiB + 9;
  const Log log(rig.target, 2 * kMiB, kChecked);
  RemoteLog remote(rig.self, log.remote());
  ASSERT_EQ(rig.self.append(log.remote(), len, 1), 0);
  ASSERT_EQ(rig.self.append(log.remote(), 5, 2), 0);
  Fetched small;
  ASSERT_EQ(remote.fetch(small, kAtHead), FI_ETOOSMALL);
  Fetched exact(remote.told());
  ASSERT_EQ(remote.fetch(exact, kAtHead), 0);
  ASSERT_EQ(exact->count, 1U);
  EXPECT_EQ(exact->bytes, exact.size());
  EXPECT_TRUE(is_record(exact.records()[0], len, 1));
  ASSERT_EQ(remote.fetch(exact, exact->end), 0);
  EXPECT_TRUE(is_record(exact.records().at(0), 5, 2));
}

TEST(Fetch, RefusesWhatIsNoRecordsStartAndReportsDamageAndTruncation) {
  Rig rig;
  Fetched fetched;
  for (const uint32_t flags : {kFramed, kChecked}) {
    const Log log(rig.target, kKiB, flags);
    RemoteLog remote(rig.self, log.remote());
    const Bytes zeros(64);
    for (int i = 0; i < 3; ++i) ASSERT_EQ(rig.self.run(Verb::kAppend, zeros, {{log.remote(), 64}}), 0);
    for (const uint64_t position : {uint64_t{3}, uint64_t{8}, uint64_t{40}, log.tail() + 8}) {
      EXPECT_EQ(remote.fetch(fetched, {position, 0}), FI_RDMO_ENORECORD) << position;
      EXPECT_EQ(remote.release({position, 0}), FI_RDMO_ENORECORD) << position;
    }
    EXPECT_EQ(fi_rdmo_log_head(log.get()), 0U);
    if (flags != kChecked) continue;

    uint8_t& in_second = log.data()[sizeof(fi_rdmo_log) + checked_size(64) + 20];
    in_second = 1;
    ASSERT_EQ(remote.fetch(fetched, kAtHead), 0);
    EXPECT_EQ(fetched->count, 1U);
    EXPECT_EQ(remote.fetch(fetched, fetched->end), FI_RDMO_EDAMAGED);
    EXPECT_EQ(remote.told(), checked_size(64));
    in_second = 0;

    ASSERT_EQ(remote.fetch(fetched, kAtHead), 0);
    const Mark read = fetched->end;
    ASSERT_EQ(remote.truncate(0, fetched.records()[1].end), 0);
    EXPECT_EQ(remote.fetch(fetched, read), FI_RDMO_EDIVERGED);
    for (int i = 0; i < 2; ++i) ASSERT_EQ(rig.self.append(log.remote(), 64, 1), 0);
    EXPECT_EQ(remote.fetch(fetched, read), FI_RDMO_EDIVERGED);
  }
}

TEST(Fetch, WaitsForARecordItsTimeOrTheEndAndHoldsUpNothing) {
  Rig rig;
  Initiator other(rig.target.address());
  Log log(rig.target, kKiB, kChecked);
  RemoteLog remote(rig.self, log.remote());
  RemoteLog others(other, log.remote());
  Fetched first;
  Fetched second(64 * kKiB);
  ASSERT_EQ(remote.fetch(first, kAtHead, 5), 0);
  EXPECT_EQ(first->count, 0U);

  remote.start_fetch(first, kAtHead, -1);
  others.start_fetch(second, kAtHead, -1);
  EXPECT_TRUE(rig.self.quiet());
  EXPECT_EQ(remote.query(), 0);
  const Bytes record = pattern(9, 1);
  remote.start_append({0, kAnyTail}, record);
  rig.self.tx_ok(2);
  other.tx_ok();
  EXPECT_TRUE(is_record(first.records().at(0), 9, 1));
  EXPECT_TRUE(is_record(second.records().at(0), 9, 1));

  remote.start_fetch(first, first->end, -1);
  EXPECT_TRUE(rig.self.quiet());
  ASSERT_EQ(others.close(0), 0);
  ASSERT_EQ(rig.self.finish(), 0);
  EXPECT_EQ(std::tuple(first->count, first->log.closed), std::tuple(0U, 1U));

  Log doomed(rig.target, kKiB, kFramed);
  RemoteLog(rig.self, doomed.remote()).start_fetch(first, kAtHead, -1);
  EXPECT_TRUE(rig.self.quiet());
  doomed.close();
  EXPECT_EQ(rig.self.finish(), FI_EACCES);
}

TEST(Fetch, AReleasePassesTheAppendThatWaitsForIt) {
  Rig rig;
  const Log log(rig.target, 128, kCheckedRing | FI_RDMO_LOG_WAIT);
  RemoteLog remote(rig.self, log.remote());
  for (int i = 0; i < 2; ++i) ASSERT_EQ(rig.self.append(log.remote(), 24, i), 0);
  const Bytes third = pattern(24, 2);
  remote.start_append({0, kAnyTail}, third);
  EXPECT_TRUE(rig.self.quiet());
  Fetched fetched;
  ASSERT_EQ(remote.fetch(fetched, kAtHead), 0);
  EXPECT_EQ(remote.release(fetched->end), 0);
  EXPECT_EQ(rig.self.finish(), 0);
  EXPECT_TRUE(log.take(24, 2));
}

TEST(Copy, MakesAReplicaEqualWithItsEpochsOrChangesNothing) {
  Rig rig;
  const Log source(rig.target, 256 * kKiB, kChecked);
  const Log replica(rig.target, 256 * kKiB, kChecked);
  RemoteLog from(rig.self, source.remote());
  RemoteLog to(rig.self, replica.remote());
  for (uint64_t epoch = 1; epoch <= 3; ++epoch) {
    ASSERT_EQ(from.claim(epoch), 0);
    ASSERT_EQ(from.append({epoch, kAnyTail}, epoch == 3 ? kPulled : 21, epoch), 0);
  }
  Fetched small;
  Fetched large(2 * kPulled);
  ASSERT_EQ(from.fetch(small, kAtHead), 0);
  ASSERT_EQ(from.fetch(large, small->end), 0);
  ASSERT_EQ(to.claim(1), 0);
  EXPECT_EQ(to.copy(1, small), FI_RDMO_EEPOCH);
  ASSERT_EQ(to.claim(4), 0);
  {
    const Snapshot before(replica);
    EXPECT_EQ(to.copy(3, small), FI_RDMO_EEPOCH);
    EXPECT_EQ(to.copy(4, large), FI_RDMO_ETAIL);
    auto& in_second = *static_cast<uint8_t*>(const_cast<void*>(small.records()[1].data));
    in_second ^= 1;
    EXPECT_EQ(to.copy(4, small), FI_RDMO_EDAMAGED);
    in_second ^= 1;
    EXPECT_TRUE(before.unchanged());
  }
  for (int i = 0; i < 2; ++i) ASSERT_EQ(to.append({4, kAnyTail}, 21, 9), 0);
  EXPECT_EQ(to.copy(4, large), FI_RDMO_EDIVERGED);
  ASSERT_EQ(to.truncate(4, kAtHead), 0);
  ASSERT_EQ(to.copy(4, small), 0);
  ASSERT_EQ(to.copy(4, large), 0);
  ASSERT_EQ(from.query(), 0);
  EXPECT_EQ(std::tuple(to.state.tail, to.state.checksum, to.state.last_epoch),
            std::tuple(source.tail(), from.state.checksum, 3U));
  EXPECT_TRUE(same_bytes(replica.get() + 1, source.get() + 1, source.tail()));
  ASSERT_EQ(to.append({4, source.tail()}, 8, 0), 0);
  EXPECT_EQ(fi_rdmo_log_check(replica.get(), replica.size()), 0);
}

}  // namespace
}  // namespace rdmo::test::logs
