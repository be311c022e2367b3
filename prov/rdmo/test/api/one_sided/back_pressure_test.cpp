// SPDX-License-Identifier: BSD-2-Clause
// Logs that wait when they are full, and logs that allow no gap.
#include <thread>

#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test {
namespace {

// A waiting ring without a free byte: two records of the largest size, with seed 0.
struct FullRing : Log {
  FullRing(Rig& rig, size_t record, uint32_t flags = kWaitingRing)
      : Log(rig.target, 2 * framed_size(record), flags), len(record) {
    for (int i = 0; i < 2; ++i) EXPECT_EQ(rig.self.append(remote(), len, 0), 0);
  }

  void empty() const {
    for (int i = 0; i < 2; ++i) EXPECT_TRUE(take(len, 0));
  }

  size_t len;
};

TEST(WaitingLog, ResumesInOrderOnAReleaseAlone) {
  Rig rig;
  const FullRing log(rig, kPulled);
  const std::vector<size_t> sizes{8, kPulled, 0, 20 * kKiB, kPulled, kPulled, 9};
  std::vector<Bytes> records;
  for (const size_t len : sizes) {
    records.push_back(pattern(len, records.size()));
    rig.self.start(Verb::kAppend, records.back(), {{log.remote(), len}});
  }
  const Snapshot full(log);
  EXPECT_TRUE(rig.self.quiet());
  EXPECT_TRUE(full.unchanged());
  log.empty();
  for (size_t i = 0; i < sizes.size(); ++i) {
    wait_until([&] { return !log.drained(); });
    EXPECT_TRUE(log.take(sizes[i], i));
  }
  rig.self.tx_ok(sizes.size());
}

TEST(WaitingLog, ASmallRecordThatFitsWaitsBehindALargeOneThatDoesNot) {
  Rig rig;
  const Log log(rig.target, 100, FI_RDMO_LOG_RING | FI_RDMO_LOG_WAIT);
  ASSERT_EQ(rig.self.append(log.remote(), 90, 0), 0);
  rig.self.inject_append(log.remote(), 50, 1);
  rig.self.inject_append(log.remote(), 5, 2);
  progress_for(kQuietTime);
  EXPECT_EQ(log.tail(), 90U);
  EXPECT_TRUE(log.take(90, 0));
  EXPECT_EQ(rig.self.flush(), 0);
  EXPECT_TRUE(log.take(50, 1));
  EXPECT_TRUE(log.take(5, 2));
}

TEST(WaitingLog, HoldsUpNeitherMessagesNorOtherLogsNorOtherPeers) {
  Rig rig;
  const FullRing log(rig, 2 * kKiB);
  const Log other_log(rig.target, kKiB, kFramed);
  const Bytes record = pattern(2 * kKiB, 1);
  const size_t waiting = scaled(1000, 100);
  for (size_t i = 0; i < waiting; ++i) rig.self.start(Verb::kAppend, record, {{log.remote(), record.size()}});
  Bytes received(16);
  POST(fi_recv(rig.target.ep, received.data(), received.size(), nullptr, FI_ADDR_UNSPEC, nullptr));
  POST(fi_inject(rig.self.ep, record.data(), received.size(), rig.self.peer));
  rig.target.rx_ok();
  EXPECT_TRUE(has_pattern(received.data(), received.size(), 1));
  Initiator other(rig.target.address());
  EXPECT_EQ(other.append(other_log.remote(), 8, 2), 0);
  EXPECT_EQ(rig.self.append(other_log.remote(), 8, 3), 0);
  EXPECT_TRUE(other_log.take(8, 2));
  EXPECT_TRUE(other_log.take(8, 3));
  log.empty();
  for (size_t i = 0; i < waiting; ++i) {
    wait_until([&] { return !log.drained(); });
    ASSERT_TRUE(log.take(record.size(), 1));
  }
  rig.self.tx_ok(waiting);
}

TEST(WaitingLog, HoldsMoreThanTheStagingLimit) {
  Rig rig({.settings = {{"FI_RDMO_STAGING_LIMIT", "65536"}}});
  const FullRing log(rig, kPulled);
  std::vector<Bytes> records;
  for (size_t i = 0; i < 40; ++i) {
    records.push_back(pattern(i % 8 == 7 ? kPulled : 10 * kKiB, i));
    rig.self.start(Verb::kAppend, records.back(), {{log.remote(), records.back().size()}});
  }
  EXPECT_TRUE(rig.self.quiet());
  log.empty();
  for (size_t i = 0; i < records.size(); ++i) {
    wait_until([&] { return !log.drained(); });
    ASSERT_TRUE(log.take(records[i].size(), i));
  }
  rig.self.tx_ok(records.size());
}

TEST(WaitingLog, RefusesWhatCouldNeverFit) {
  Rig rig;
  const FullRing log(rig, 56);
  EXPECT_EQ(rig.self.append(log.remote(), 57, 0), FI_EMSGSIZE);
  EXPECT_EQ(rig.self.run(Verb::kAppend, Bytes(150), Pieces(3, {log.remote(), 50})), FI_EMSGSIZE);
}

TEST(WaitingLog, ABatchWaitsAsAWhole) {
  Rig rig;
  const FullRing full(rig, 56);
  const Log roomy(rig.target, kKiB, kFramed);
  const Bytes data = pattern(16, 1);
  rig.self.start(Verb::kAppend, data, {{roomy.remote(), 16}, {full.remote(), 0}});
  rig.self.inject_append(roomy.remote(), 8, 2);
  EXPECT_TRUE(rig.self.quiet());
  EXPECT_EQ(roomy.tail(), 0U);
  full.empty();
  rig.self.tx_ok();
  EXPECT_EQ(rig.self.flush(), 0);
  EXPECT_TRUE(full.take(0, 0));
  EXPECT_TRUE(roomy.take(16, 1));
  EXPECT_TRUE(roomy.take(8, 2));
}

TEST(WaitingLog, ClosingTheRegionCancelsWhatWaits) {
  Rig rig;
  FullRing log(rig, kPulled);
  const Log marker(rig.target, kKiB, kFramed);
  const Bytes record = pattern(64, 1);
  for (int i = 0; i < 3; ++i) rig.self.start(Verb::kAppend, record, {{log.remote(), record.size()}});
  // Once this is applied, the three before it have reached the target.
  ASSERT_EQ(rig.self.append(marker.remote(), 8, 0), 0);
  log.close();
  log.empty();
  const Snapshot closed(log);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(rig.self.finish(), FI_ECANCELED);
  EXPECT_TRUE(closed.unchanged());
  EXPECT_EQ(rig.self.flush(), 0);
}

TEST(WaitingLog, ASleepingTargetNoticesARelease) {
  run_pair(
      {.wait = FI_WAIT_UNSPEC},
      [](Side& self) {
        const Log log(self, 64, FI_RDMO_LOG_RING | FI_RDMO_LOG_WAIT);
        self.channel.send(log.remote());
        self.barrier();
        const std::jthread consumer([&] {
          std::this_thread::sleep_for(kQuietTime);
          fi_rdmo_log_release(log.get(), 64);
        });
        fi_cq_tagged_entry entry{};
        note_wait();
        ASSERT_EQ(fi_cq_sread(self.rx_cq, &entry, 1, nullptr, -1), 1);
        EXPECT_EQ(entry.data, 5U);
        EXPECT_EQ(log.tail(), 72U);
      },
      [](Side& self) {
        const auto log = self.channel.receive<Remote>();
        ASSERT_EQ(Caller(self).append(log, 64, 0), 0);
        const Bytes record = pattern(8, 1);
        POST(
            fi_rdmo_appenddata(self.ep, record.data(), 8, nullptr, 5, self.peer, log.addr, log.key, nullptr));
        self.barrier();
        self.tx_ok();
      });
}

TEST(StrictLog, CancelsLaterAppendsUntilAFlush) {
  Rig rig;
  Initiator other(rig.target.address());
  const Log log(rig.target, 3 * kPulled, FI_RDMO_LOG_STRICT);
  const Bytes data = pattern(2 * kPulled, 0);
  for (const size_t len : {2 * kPulled, 2 * kPulled, size_t{8}, kPulled})
    rig.self.start(Verb::kAppend, {data.data(), len}, {{log.remote(), len}});
  for (const int expected : {0, FI_ENOSPC, FI_ECANCELED, FI_ECANCELED})
    EXPECT_EQ(rig.self.finish(), expected);
  EXPECT_EQ(rig.self.append(log.remote(), 8, 1), FI_ECANCELED);
  EXPECT_EQ(other.append(log.remote(), 8, 2), 0);
  EXPECT_EQ(rig.self.flush(), 0);
  EXPECT_EQ(rig.self.append(log.remote(), 8, 3), 0);
  EXPECT_TRUE(log.take(2 * kPulled, 0));
  EXPECT_TRUE(log.take(8, 2));
  EXPECT_TRUE(log.take(8, 3));
  EXPECT_TRUE(log.drained());
}

TEST(StrictLog, TheFlushNamesTheCauseAndNotACancellation) {
  Rig rig;
  const Log log(rig.target, 128, kFramedRing | FI_RDMO_LOG_STRICT);
  for (const size_t len : {8, 200, 9, 10}) rig.self.inject_append(log.remote(), len, 0);
  EXPECT_EQ(rig.self.flush(), FI_EMSGSIZE);
  EXPECT_EQ(rig.self.inject_errors, (std::vector{FI_EMSGSIZE, FI_ECANCELED, FI_ECANCELED}));
  EXPECT_TRUE(log.take(8, 0));
  EXPECT_TRUE(log.drained());
}

TEST(StrictLog, ABatchThatFailsElsewhereLeavesNoGapEither) {
  Rig rig;
  const Log log(rig.target, 128, kFramed | FI_RDMO_LOG_STRICT);
  EXPECT_EQ(rig.self.run(Verb::kAppend, Bytes(16), {{wrong_key(log.remote()), 8}, {log.remote(), 8}}),
            FI_EACCES);
  EXPECT_EQ(rig.self.append(log.remote(), 8, 0), FI_ECANCELED);
  EXPECT_EQ(log.tail(), 0U);
}

TEST(StrictLog, WaitingIsNoFailure) {
  Rig rig;
  const FullRing log(rig, 56, kWaitingRing | FI_RDMO_LOG_STRICT);
  for (uint64_t seed = 1; seed <= 2; ++seed) rig.self.inject_append(log.remote(), 8, seed);
  progress_for(kQuietTime);
  log.empty();
  EXPECT_EQ(rig.self.flush(), 0);
  for (uint64_t seed = 1; seed <= 2; ++seed) EXPECT_TRUE(log.take(8, seed));
}

}  // namespace
}  // namespace rdmo::test
