// SPDX-License-Identifier: BSD-2-Clause
// Checked logs and their writers: checksums, epochs, conditions, truncation, closing and the append-only
// right.
#include "logs/remote_log.hpp"
#include "worker/ways.hpp"

namespace rdmo::test::logs {
namespace {

TEST(CheckedLog, KeepsRecordsOfEverySizeThroughLapsOfARing) {
  Rig rig;
  const Log log(rig.target, 256 * kKiB + 8, kCheckedRing);
  RemoteLog remote(rig.self, log.remote());
  ASSERT_EQ(remote.claim(3), 0);
  uint64_t seed = 0;
  for (int lap = 0; lap < 3; ++lap) {
    for (const size_t len : {size_t{0}, size_t{1}, size_t{64}, size_t{250}, 20 * kKiB + 1, kPulled}) {
      const uint64_t tail = log.tail();
      ASSERT_EQ(remote.append({3, tail}, len, ++seed), 0);
      EXPECT_EQ(log.tail(), fi_rdmo_tail_after(&remote.state, tail, len));
      const std::vector records = records_in(log.get());
      ASSERT_EQ(records.size(), 1U);
      EXPECT_EQ(records[0].position, tail);
      EXPECT_EQ(records[0].epoch, 3U);
      EXPECT_EQ(fi_rdmo_log_check(log.get(), log.size()), 0);
      EXPECT_TRUE(log.take(len, seed));
    }
  }
}

TEST(CheckedLog, ALongestRecordFitsWhereverTheEmptyRingsTailStands) {
  Rig rig;
  const Log log(rig.target, 200, kCheckedRing);
  const size_t most = fi_rdmo_log_max_record(log.get());
  EXPECT_EQ(rig.self.append(log.remote(), most + 1, 0), FI_EMSGSIZE);
  for (size_t i = 0; i < 30; ++i) {
    for (const size_t len : {most, i % 3 * 8}) {
      ASSERT_EQ(rig.self.append(log.remote(), len, i), 0);
      ASSERT_TRUE(log.take(len, i));
    }
  }
}

TEST(CheckedLog, ShowsAZeroedPageAndEveryFlippedBitAsDamage) {
  Rig rig;
  const Log log(rig.target, 16 * kKiB, kChecked);
  for (size_t i = 0; i < 5; ++i) ASSERT_EQ(rig.self.append(log.remote(), 7 * i, i), 0);
  uint8_t* data = log.data() + sizeof(fi_rdmo_log);
  for (size_t bit = 0; bit < 8 * log.tail(); ++bit) {
    data[bit / 8] ^= 1U << bit % 8;
    ASSERT_EQ(fi_rdmo_log_check(log.get(), log.size()), -FI_RDMO_EDAMAGED) << "bit " << bit;
    data[bit / 8] ^= 1U << bit % 8;
  }
  for (size_t i = 0; i < 12; ++i) ASSERT_EQ(rig.self.append(log.remote(), 1000, i), 0);
  std::memset(data + 4 * kKiB, 0, 4 * kKiB);
  EXPECT_EQ(fi_rdmo_log_check(log.get(), log.size()), -FI_RDMO_EDAMAGED);
  Mark mark = kAtHead;
  fi_rdmo_record record{};
  int found = 0;
  while ((found = fi_rdmo_log_next(log.get(), &mark, &record)) == 1) EXPECT_LE(mark.position, 4 * kKiB);
  EXPECT_EQ(found, -FI_RDMO_EDAMAGED);
}

void hold_and_fence(Node& target, Initiator& first) {
  Initiator second(target.address());
  const Log log(target, 64 * kKiB, kChecked);
  RemoteLog old(first, log.remote());
  RemoteLog next(second, log.remote());
  ASSERT_EQ(first.append(log.remote(), 10, 1), 0);
  EXPECT_EQ(old.claim(0), FI_RDMO_EEPOCH);
  ASSERT_EQ(old.claim(5), 0);
  EXPECT_EQ(first.append(log.remote(), 10, 1), FI_RDMO_EEPOCH);
  const Bytes record = pattern(30, 2);
  for (int i = 0; i < 20; ++i) old.start_append({5, kAnyTail}, record);
  first.tx_ok(20);

  EXPECT_EQ(next.claim(5), FI_RDMO_EEPOCH);
  EXPECT_EQ(next.told(), 5U);
  EXPECT_EQ(next.append({6, kAnyTail}, 8, 0), FI_RDMO_EEPOCH);
  ASSERT_EQ(next.claim(FI_RDMO_NEXT_EPOCH), 0);
  const fi_rdmo_log_state& state = next.state;
  EXPECT_EQ(std::tuple(state.epoch, state.head, state.tail, state.durable, state.last_epoch, state.closed),
            std::tuple(6U, 0U, checked_size(10) + 20 * checked_size(30), 0U, 5U, 0U));
  const Snapshot before(log);
  EXPECT_EQ(old.append({5, kAnyTail}, 8, 0), FI_RDMO_EEPOCH);
  EXPECT_EQ(old.told(), 6U);
  EXPECT_EQ(old.truncate(5, kAtHead), FI_RDMO_EEPOCH);
  EXPECT_EQ(old.close(5), FI_RDMO_EEPOCH);
  EXPECT_TRUE(before.unchanged());

  const Mark second_record = records_in(log.get())[0].end;
  ASSERT_EQ(next.truncate(6, second_record), 0);
  EXPECT_EQ(std::tuple(state.tail, state.checksum, state.last_epoch),
            std::tuple(second_record.position, second_record.checksum, 0U));
  ASSERT_EQ(next.append({6, state.tail}, 40, 3), 0);
  Fetched fetched;
  ASSERT_EQ(old.fetch(fetched, kAtHead), 0);
  ASSERT_EQ(fetched->count, 2U);
  EXPECT_TRUE(is_record(fetched.records()[1], 40, 3));
  EXPECT_EQ(fetched.records()[1].epoch, 6U);
}

TEST(Epochs, AClaimTakesTheLogFromItsHolder) {
  Rig rig;
  hold_and_fence(rig.target, rig.self);
}

TEST_IF(worker::once_only() || worker::has_two_rdma_devices(), WorkerLogs, AreHeldAndReadByEveryWayToMemory) {
  worker::for_each_way([](worker::Trio& trio) { hold_and_fence(trio.target, trio.self); });
}

TEST(Epochs, FenceAppendsThatWaitForRoomOrForTheirData) {
  Rig rig(without_cma());
  Initiator successor(rig.target.address());
  const Log ring(rig.target, 128, kCheckedRing | FI_RDMO_LOG_WAIT);
  const Log large(rig.target, kMiB, kChecked);
  RemoteLog old_ring(rig.self, ring.remote());
  RemoteLog old_large(rig.self, large.remote());
  ASSERT_EQ(old_ring.claim(1), 0);
  ASSERT_EQ(old_large.claim(1), 0);
  for (int i = 0; i < 2; ++i) ASSERT_EQ(old_ring.append({1, kAnyTail}, 24, 1), 0);
  const Bytes waiting = pattern(24, 2);
  old_ring.start_append({1, kAnyTail}, waiting);
  ASSERT_TRUE(rig.self.quiet());
  const Bytes pulled = pattern(kPulled, 3);
  old_large.start_append({1, kAnyTail}, pulled);
  rig.self.paused = true;

  RemoteLog new_ring(successor, ring.remote());
  RemoteLog new_large(successor, large.remote());
  ASSERT_EQ(new_ring.claim(2), 0);
  ASSERT_EQ(new_large.claim(2), 0);
  ASSERT_EQ(new_ring.release(new_ring.tail()), 0);
  rig.self.paused = false;
  // A NIC fetches the data without its sender, so that append may have come before the claim.
  const int fenced =
      (rig.self.finish() == FI_RDMO_EEPOCH ? 1 : 0) + (rig.self.finish() == FI_RDMO_EEPOCH ? 1 : 0);
  EXPECT_EQ(fenced, new_large.state.tail == 0 ? 2 : 1);
  EXPECT_EQ(ring.tail(), new_ring.state.tail);
  EXPECT_EQ(large.tail(), new_large.state.tail);
}

TEST(Epochs, TruncationNeedsARecordsStartAndClosingIsFinal) {
  Rig rig;
  const Log log(rig.target, 4 * kKiB, kChecked);
  RemoteLog remote(rig.self, log.remote());
  ASSERT_EQ(remote.claim(1), 0);
  for (int i = 0; i < 4; ++i) ASSERT_EQ(remote.append({1, kAnyTail}, 40, i), 0);
  const std::vector records = records_in(log.get());
  ASSERT_EQ(remote.release(records[0].end), 0);
  {
    const Snapshot before(log);
    for (const uint64_t position : {records[1].position + 8, records[2].position + 4, log.tail() + 8})
      EXPECT_EQ(remote.truncate(1, {position, 0}), FI_RDMO_ENORECORD) << position;
    EXPECT_EQ(remote.truncate(1, {records[2].position, 1}), FI_RDMO_EDIVERGED);
    EXPECT_EQ(remote.truncate(1, {0, 0}), FI_RDMO_ERELEASED);
    EXPECT_EQ(remote.told(), records[1].position);
    EXPECT_TRUE(before.unchanged());
  }
  ASSERT_EQ(remote.truncate(1, {records[2].position, 0}), 0);
  EXPECT_EQ(records_in(log.get()).size(), 1U);

  ASSERT_EQ(remote.close(1), 0);
  EXPECT_EQ(remote.append({1, kAnyTail}, 8, 0), FI_RDMO_ECLOSED);
  ASSERT_EQ(remote.claim(2), 0);
  EXPECT_EQ(remote.state.closed, 1U);
  EXPECT_EQ(remote.append({2, kAnyTail}, 8, 0), FI_RDMO_ECLOSED);
  EXPECT_EQ(remote.truncate(2, kAtHead), FI_RDMO_ECLOSED);
  EXPECT_EQ(log.tail(), records[2].position);
}

TEST(Epochs, NeedACheckedLog) {
  Rig rig;
  const Log log(rig.target, kKiB, kFramed);
  RemoteLog remote(rig.self, log.remote());
  const Snapshot before(log);
  EXPECT_EQ(remote.claim(1), FI_EOPNOTSUPP);
  EXPECT_EQ(remote.truncate(0, kAtHead), FI_EOPNOTSUPP);
  EXPECT_EQ(remote.close(0), FI_EOPNOTSUPP);
  EXPECT_EQ(remote.append({1, kAnyTail}, 8, 0), FI_EOPNOTSUPP);
  EXPECT_EQ(RemoteLog(rig.self, log.remote() + 64).query(), FI_EINVAL);
  EXPECT_EQ(RemoteLog(rig.self, wrong_key(log.remote())).query(), FI_EACCES);
  EXPECT_TRUE(before.unchanged());
}

TEST(ConditionalAppend, LandsOnlyAtTheExpectedTailAndOtherwiseSaysWhereThatIs) {
  Rig rig;
  for (const uint32_t flags : {0U, kFramed, kChecked}) {
    for (const size_t len : {size_t{24}, 4 * kKiB, kPulled}) {
      const Log log(rig.target, kMiB, flags);
      RemoteLog remote(rig.self, log.remote());
      ASSERT_EQ(remote.append({0, 0}, len, 1), 0);
      const Snapshot before(log);
      EXPECT_EQ(remote.append({0, 0}, len, 1), FI_RDMO_ETAIL);
      EXPECT_EQ(remote.told(), log.tail());

      const Bytes both = pattern(2 * len, 2);
      const fi_rma_iov piece{log.remote().addr, len, log.remote().key};
      const auto append_batch = [&](uint64_t tail) {
        POST(fi_rdmo_append_batch_if(rig.self.ep, both.data(), both.size(), nullptr, {0, tail}, rig.self.peer,
                                     std::array{piece, piece}.data(), 2, nullptr, 0));
        return rig.self.finish();
      };
      const uint64_t one = log.tail();
      EXPECT_EQ(append_batch(2 * one), FI_RDMO_ETAIL);
      EXPECT_EQ(remote.told(), one);
      EXPECT_TRUE(before.unchanged());
      EXPECT_EQ(append_batch(one), 0);
      EXPECT_EQ(log.tail(), 3 * one);
      EXPECT_EQ(fi_rdmo_log_check(log.get(), log.size()), 0);
    }
  }
}

TEST(ConditionalAppend, ARunStopsAtItsFirstGap) {
  Rig rig;
  const Log log(rig.target, 64 * kKiB, kChecked);
  RemoteLog remote(rig.self, log.remote());
  ASSERT_EQ(remote.claim(1), 0);
  const Bytes record = pattern(64, 1);
  rig.target.paused = true;
  for (uint64_t i = 0; i < 40; ++i) remote.start_append({1, (i < 25 ? i : i + 1) * checked_size(64)}, record);
  rig.target.paused = false;
  int refused = 0;
  for (int i = 0; i < 40; ++i)
    refused += rig.self.finish() == FI_RDMO_ETAIL && remote.told() == 25 * checked_size(64);
  EXPECT_EQ(refused, 15);
  EXPECT_EQ(records_in(log.get()).size(), 25U);
}

TEST(ConditionalAppend, ResumesOnAStrictLogWithoutAFlush) {
  Rig rig;
  const Log log(rig.target, kKiB, kChecked | FI_RDMO_LOG_STRICT);
  RemoteLog remote(rig.self, log.remote());
  ASSERT_EQ(remote.append({0, 0}, 8, 0), 0);
  for (uint64_t i = 0; i < 3; ++i)
    EXPECT_EQ(remote.append({0, i * checked_size(8)}, 8, i), i == 0 ? FI_RDMO_ETAIL : 0);
  EXPECT_EQ(remote.append({0, kAnyTail}, 8, 3), FI_ECANCELED);
  EXPECT_EQ(records_in(log.get()).size(), 3U);
}

TEST(AppendOnly, TakesAppendsAndClaimsAndNothingThatReadsOrOverwrites) {
  Rig rig;
  const Log log(rig.target, 4 * kKiB, kChecked, FI_RDMO_APPEND);
  RemoteLog remote(rig.self, log.remote());
  // The first record has a log's header in it, where one could be.
  alignas(64) std::array<uint8_t, 512> forged{};
  check(fi_rdmo_log_init(reinterpret_cast<fi_rdmo_log*>(&forged[64]), 448, 0));
  std::array<uint64_t, 1> position{9};
  ASSERT_EQ(rig.self.run(Verb::kAppend, {&forged[8], 504}, {{log.remote(), 504}}, {.fetched = position}), 0);
  EXPECT_EQ(position[0], 0U);
  ASSERT_EQ(remote.claim(1), 0);
  ASSERT_EQ(remote.append({1, kAnyTail}, 8, 1), 0);

  const Snapshot before(log);
  const Bytes word(8);
  Fetched fetched;
  EXPECT_EQ(rig.self.append(log.remote() + sizeof(fi_rdmo_log) + 64, 8, 0), FI_EACCES);
  for (const Verb verb : {Verb::kWrite, Verb::kRead, Verb::kAdd, Verb::kAppendPtr})
    EXPECT_EQ(rig.self.run(verb, word, {{log.remote(), 8}}), FI_EACCES);
  EXPECT_EQ(remote.fetch(fetched, kAtHead), FI_EACCES);
  EXPECT_EQ(remote.truncate(1, kAtHead), FI_EACCES);
  EXPECT_EQ(remote.close(1), FI_EACCES);
  EXPECT_EQ(remote.release({log.tail(), 0}), FI_EACCES);
  EXPECT_TRUE(before.unchanged());
}

}  // namespace
}  // namespace rdmo::test::logs
