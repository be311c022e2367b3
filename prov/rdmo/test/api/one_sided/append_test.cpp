// SPDX-License-Identifier: BSD-2-Clause
// Append: log modes, positions and batches.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>

#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test {
namespace {

TEST(Append, IsAnnouncedByTheEndpoint) {
  const Node node;
  EXPECT_TRUE(fi_rdmo_supported(node.ep));
  size_t count = 0;
  EXPECT_EQ(fi_atomicvalid(node.ep, FI_UINT8, FI_RDMO_OP_APPEND, &count), 0);
  EXPECT_GE(count, 64 * kMiB);
  EXPECT_EQ(fi_fetch_atomicvalid(node.ep, FI_UINT8, FI_RDMO_OP_APPEND_PTR, &count), 0);
  EXPECT_EQ(fi_atomicvalid(node.ep, FI_UINT64, FI_RDMO_OP_APPEND, &count), -FI_EOPNOTSUPP);
  EXPECT_EQ(fi_compare_atomicvalid(node.ep, FI_UINT8, FI_RDMO_OP_APPEND, &count), -FI_EOPNOTSUPP);
}

TEST(Append, FillsALogOfEveryModeToItsLastByte) {
  Rig rig;
  for (const uint32_t mode : {0U, uint32_t{FI_RDMO_LOG_RING}, kFramed, kFramedRing}) {
    SCOPED_TRACE(mode);
    const Log log(rig.target, 120, mode);
    const size_t len = (mode & kFramed) != 0 ? 32 : 40;
    for (uint64_t seed = 0; seed < 3; ++seed) EXPECT_EQ(rig.self.append(log.remote(), len, seed), 0);
    EXPECT_EQ(log.tail(), 120U);
    const Snapshot full(log);
    EXPECT_EQ(rig.self.append(log.remote(), 1, 9), FI_ENOSPC);
    EXPECT_TRUE(full.unchanged());
    for (uint64_t seed = 0; seed < 3; ++seed) EXPECT_TRUE(log.take(len, seed));
    EXPECT_EQ(rig.self.append(log.remote(), 1, 9), (mode & FI_RDMO_LOG_RING) != 0 ? 0 : FI_ENOSPC);
  }
}

TEST(Append, RingsOfAnyCapacityWrapManyTimes) {
  Rig rig;
  for (const uint32_t mode : {uint32_t{FI_RDMO_LOG_RING}, kFramedRing}) {
    for (const size_t capacity : {size_t{256}, size_t{1000}, 3 * kPulled}) {
      SCOPED_TRACE(testing::Message() << "mode " << mode << ", capacity " << capacity);
      const Log log(rig.target, capacity, mode);
      const size_t largest = fi_rdmo_log_max_record(log.get());
      for (uint64_t seed = 0; log.tail() < scaled(20, 4) * capacity; ++seed) {
        const size_t len = seed % 3 == 1 ? largest : mix(seed) % largest;
        ASSERT_EQ(rig.self.append(log.remote(), len, seed), 0);
        ASSERT_TRUE(log.take(len, seed));
        ASSERT_TRUE(log.drained());
      }
    }
  }
}

TEST(Append, AnEmptyRecordIsSeenOnlyInAFramedLog) {
  Rig rig;
  const Log framed(rig.target, 64, kFramed);
  const Log plain(rig.target, 64, 0);
  EXPECT_EQ(rig.self.append(framed.remote(), 0, 0), 0);
  EXPECT_EQ(rig.self.append(plain.remote(), 0, 0), 0);
  EXPECT_TRUE(framed.take(0, 0));
  EXPECT_EQ(framed.tail(), 8U);
  EXPECT_EQ(plain.tail(), 0U);
}

TEST(Append, SmallRecordsDoNotOvertakeLargeOnes) {
  Rig rig(without_cma());
  const Log log(rig.target, kMiB, kFramed);
  const std::vector<size_t> sizes{kPulled, 8, 2 * kPulled, 0, 20 * kKiB, kPulled, kPulled, 100};
  std::vector<Bytes> records;
  for (const size_t len : sizes) {
    records.push_back(pattern(len, records.size()));
    rig.self.start(records.size() % 3 == 0 ? Verb::kAppendByWrite : Verb::kAppend, records.back(),
                   {{log.remote(), len}});
  }
  rig.self.tx_ok(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) EXPECT_TRUE(log.take(sizes[i], i));
  EXPECT_TRUE(log.drained());
}

TEST(Append, JoinsLocalBuffersIntoOneRecord) {
  Rig rig;
  const Log log(rig.target, kMiB, kFramed);
  for (const size_t len : {size_t{50}, kPulled}) {
    const Bytes whole = pattern(len, len);
    Bytes first(whole.begin(), whole.begin() + 7);
    Bytes second(whole.begin() + 7, whole.end());
    const std::array<fi_ioc, 3> parts{
        {{first.data(), first.size()}, {nullptr, 0}, {second.data(), second.size()}}};
    POST(fi_atomicv(rig.self.ep, parts.data(), nullptr, parts.size(), rig.self.peer, log.remote().addr,
                    log.remote().key, FI_UINT8, FI_RDMO_OP_APPEND, nullptr));
    rig.self.tx_ok();
    EXPECT_TRUE(log.take(len, len));
  }
}

TEST(Append, FetchedPositionsNeverWrapAndLeadToTheRecord) {
  Rig rig;
  for (const uint32_t mode : {uint32_t{FI_RDMO_LOG_RING}, kFramedRing}) {
    const Log log(rig.target, 200, mode);
    for (uint64_t seed = 0; seed < 24; ++seed) {
      const Bytes record = pattern(1 + seed * 7 % 80, seed);
      const uint64_t tail_before = log.tail();
      uint64_t position = UINT64_MAX;
      POST(fi_rdmo_fetch_append(rig.self.ep, record.data(), record.size(), nullptr, &position, nullptr,
                                rig.self.peer, log.remote().addr, log.remote().key, nullptr));
      rig.self.tx_ok();
      ASSERT_GE(position, tail_before);
      ASSERT_LE(position, log.tail() - (mode == kFramedRing ? framed_size(record.size()) : record.size()));
      size_t len = 0;
      const void* found = fi_rdmo_log_read(log.get(), &position, &len);
      ASSERT_NE(found, nullptr);
      EXPECT_TRUE(has_pattern(found, len, seed));
      EXPECT_TRUE(log.take(record.size(), seed));
    }
    EXPECT_GT(log.tail(), 4 * 200U);
  }
}

TEST(Append, FetchAtomicReturnsEightBytesWhateverTheCount) {
  Rig rig;
  const Log log(rig.target, kMiB, kFramed);
  for (const size_t len : {size_t{3}, size_t{0}, kPulled, size_t{100}}) {
    const Bytes record = pattern(len, 1);
    const uint64_t expected = log.tail();
    std::array<uint64_t, 2> result{UINT64_MAX, UINT64_MAX};
    POST(fi_fetch_atomic(rig.self.ep, record.data(), len, nullptr, result.data(), nullptr, rig.self.peer,
                         log.remote().addr, log.remote().key, FI_UINT8, FI_RDMO_OP_APPEND, nullptr));
    rig.self.tx_ok();
    EXPECT_EQ(result[0], expected);
    EXPECT_EQ(result[1], UINT64_MAX);
    EXPECT_EQ(log.tail(), expected + framed_size(len));
  }
}

// Maps the file in a new process, as a new run of a program would, and appends one record to it.
void append_to_file(int file, size_t bytes, uint64_t run) {
  Peer process([&](Channel&) {
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    ASSERT_NE(memory, MAP_FAILED);
    auto* log = static_cast<fi_rdmo_log*>(memory);
    check(run == 0 ? fi_rdmo_log_init(log, bytes, kFramed) : fi_rdmo_log_check(log, bytes));
    Rig rig;
    const Region region(rig.target, memory, bytes, kRemoteAccess);
    EXPECT_EQ(rig.self.append(region.remote(), kPulled >> (8 * run), run), 0);
  });
}

TEST(Append, ALogInAFileCarriesOnWhenReopened) {
  constexpr size_t kBytes = 256 * kKiB;
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  ASSERT_TRUE(file);
  ASSERT_EQ(ftruncate(fileno(file.get()), kBytes), 0);
  for (uint64_t run = 0; run < 3; ++run) append_to_file(fileno(file.get()), kBytes, run);
  std::vector<fi_rdmo_log> copy(kBytes / sizeof(fi_rdmo_log));
  ASSERT_EQ(std::fread(copy.data(), 1, kBytes, file.get()), kBytes);
  ASSERT_EQ(fi_rdmo_log_check(copy.data(), kBytes), 0);
  uint64_t position = 0;
  for (uint64_t run = 0; run < 3; ++run) {
    size_t len = 0;
    const void* record = fi_rdmo_log_read(copy.data(), &position, &len);
    ASSERT_EQ(len, kPulled >> (8 * run));
    EXPECT_TRUE(has_pattern(record, len, run));
  }
  EXPECT_EQ(position, fi_rdmo_log_tail(copy.data()));
}

// The records of a batch, end to end. Record i is pattern(its length, i).
Bytes batch_of(const Pieces& pieces) {
  Bytes data;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Bytes record = pattern(pieces[i].len, i);
    data.insert(data.end(), record.begin(), record.end());
  }
  return data;
}

TEST(Batch, PutsEachPieceInItsLogAndFetchesEachPosition) {
  Rig rig;
  for (const size_t longest : {size_t{20}, size_t{700}}) {
    const std::array<Log, 3> logs{
        {{rig.target, kMiB, kFramed}, {rig.target, kMiB, 0}, {rig.target, kMiB, kFramedRing}}};
    Pieces pieces;
    for (size_t i = 0; i < 1024; ++i) pieces.push_back({logs[i % 3].remote(), mix(i) % longest});
    std::vector<uint64_t> positions(pieces.size(), UINT64_MAX);
    ASSERT_EQ(rig.self.run(Verb::kAppend, batch_of(pieces), pieces, {.fetched = positions}), 0);
    for (size_t i = 0; i < pieces.size(); ++i) {
      ASSERT_EQ(positions[i], fi_rdmo_log_head(logs[i % 3].get())) << i;
      ASSERT_TRUE(logs[i % 3].take(pieces[i].len, i)) << i;
    }
    for (const Log& log : logs) EXPECT_TRUE(log.drained());
  }
}

TEST(Batch, IsAllOrNothing) {
  Rig rig;
  const Log roomy(rig.target, kMiB, kFramed);
  const Log tight(rig.target, 64, 0);
  ASSERT_EQ(rig.self.append(tight.remote(), 30, 0), 0);
  const Snapshot roomy_before(roomy);
  const Snapshot tight_before(tight);
  for (const Verb verb : {Verb::kAppend, Verb::kAppendByWrite}) {
    for (const size_t len : {size_t{16}, kPulled}) {
      const auto outcome = [&](const Pieces& pieces) { return rig.self.run(verb, batch_of(pieces), pieces); };
      EXPECT_EQ(outcome({{roomy.remote(), len}, {tight.remote(), 20}, {tight.remote(), 20}}), FI_ENOSPC);
      EXPECT_EQ(outcome({{roomy.remote(), len}, {tight.remote(), 65}}), FI_EMSGSIZE);
      EXPECT_EQ(outcome({{roomy.remote(), len}, {wrong_key(tight.remote()), 1}}), FI_EACCES);
      EXPECT_EQ(outcome({{tight.remote(), 1}, {roomy.remote() + 512, len}}), FI_EINVAL);
    }
  }
  EXPECT_TRUE(roomy_before.unchanged());
  EXPECT_TRUE(tight_before.unchanged());
}

TEST(Batch, SeesOneLogUnderTwoKeysAsOne) {
  Rig rig;
  const Log log(rig.target, 64, kFramed);
  const Region alias(rig.target, log.data(), log.size(), kRemoteAccess);
  const Pieces pieces{{log.remote(), 8}, {alias.remote(), 16}, {log.remote(), 5}};
  ASSERT_EQ(rig.self.run(Verb::kAppend, batch_of(pieces), pieces), 0);
  for (size_t i = 0; i < pieces.size(); ++i) EXPECT_TRUE(log.take(pieces[i].len, i));
}

TEST(Batch, IsContiguousAmongOtherWritersRecords) {
  Rig rig(without_cma());
  Initiator other(rig.target.address());
  const Log log(rig.target, kMiB, kFramed);
  const Pieces pieces{{log.remote(), kPulled}, {log.remote(), 5}, {log.remote(), kPulled}};
  const Bytes data = batch_of(pieces);
  std::array<uint64_t, 3> positions{};
  ASSERT_EQ(other.append(log.remote(), 1, 0), 0);
  rig.self.start(Verb::kAppend, data, pieces, {.fetched = positions});
  for (int i = 0; i < 20; ++i) ASSERT_EQ(other.append(log.remote(), 1, 0), 0);
  rig.self.tx_ok();
  while (fi_rdmo_log_head(log.get()) < positions[0]) ASSERT_TRUE(log.take(1, 0));
  for (size_t i = 0; i < pieces.size(); ++i) EXPECT_TRUE(log.take(pieces[i].len, i));
}

TEST(Batch, CompletesCountsAndNotifiesOnce) {
  Rig rig({.caps = FI_MSG | FI_RMA | FI_ATOMIC | FI_RMA_EVENT, .counters = true});
  const Log first(rig.target, kKiB, kFramed);
  const Log second(rig.target, kKiB, kFramed);
  const Pieces pieces{{first.remote(), 8}, {second.remote(), 9}, {first.remote(), 10}};
  ASSERT_EQ(
      rig.self.run(Verb::kAppend, batch_of(pieces), pieces, {.flags = FI_REMOTE_CQ_DATA, .cq_data = 77}), 0);
  EXPECT_EQ(rig.target.rx_ok().data, 77U);
  EXPECT_TRUE(rig.self.quiet());
  EXPECT_FALSE(poll_cq(rig.target.rx_cq));
  EXPECT_EQ(fi_cntr_read(rig.self.tx_counter), 1U);
  EXPECT_EQ(fi_cntr_read(rig.target.remote_counter), 1U);
}

}  // namespace
}  // namespace rdmo::test
