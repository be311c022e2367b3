// SPDX-License-Identifier: BSD-2-Clause
// A worker serves a target that does not run at all.
#include "messaging/host.hpp"
#include "one_sided/log.hpp"
#include "worker/daemon.hpp"
#include "worker/memory.hpp"
#include "worker/ways.hpp"

namespace rdmo::test::worker {
namespace {

// The target's plain region starts as pattern(kPlainBytes, kPlainSeed). Its parts, by offset:
constexpr size_t kWordAt = 0;
constexpr size_t kSwappedAt = 8;
constexpr size_t kScatteredAt = 4 * kKiB;
constexpr size_t kGatheredAt = 16 * kKiB;
constexpr size_t kLargeWriteAt = 32 * kKiB + 1;
constexpr size_t kLargeReadAt = 144 * kKiB + 5;
constexpr size_t kPlainBytes = 256 * kKiB;
constexpr uint64_t kPlainSeed = 100;
constexpr uint64_t kWriteSeed = 101;

constexpr size_t kPieceCount = 16;
constexpr size_t kPieceBytes = 99;
constexpr size_t kPieceStride = 257;
constexpr uint64_t kAddCount = 20;
constexpr uint64_t kSwappedIn = 0x0123'4567'89ab'cdef;
// The seed of each record is its index.
constexpr std::array<size_t, 7> kRecordSizes{8, 1, 256, 1000, 32 * kKiB, kPulled, 77};

Pieces strided(Remote first) {
  Pieces pieces;
  for (size_t i = 0; i < kPieceCount; ++i) pieces.push_back({first + i * kPieceStride, kPieceBytes});
  return pieces;
}

uint64_t word_in(const Bytes& bytes, size_t offset) {
  uint64_t word = 0;
  std::memcpy(&word, &bytes[offset], sizeof word);
  return word;
}

void append_records(Initiator& self, Remote log) {
  for (size_t i = 0; i + 1 < kRecordSizes.size(); ++i) EXPECT_EQ(self.append(log, kRecordSizes[i], i), 0);
  self.inject_append(log, kRecordSizes.back(), kRecordSizes.size() - 1);
}

void scatter_and_gather(Initiator& self, Remote plain) {
  const Bytes before = pattern(kPlainBytes, kPlainSeed);
  const Bytes small = pattern(kPieceCount * kPieceBytes, kWriteSeed);
  EXPECT_EQ(self.run(Verb::kWrite, small, strided(plain + kScatteredAt)), 0);
  EXPECT_EQ(self.run(Verb::kWrite, pattern(kPulled, kWriteSeed), {{plain + kLargeWriteAt, kPulled}}), 0);
  Bytes read(kPieceCount * kPieceBytes);
  EXPECT_EQ(self.run(Verb::kRead, read, strided(plain + kGatheredAt)), 0);
  for (size_t i = 0; i < kPieceCount; ++i)
    EXPECT_TRUE(same_bytes(&read[i * kPieceBytes], &before[kGatheredAt + i * kPieceStride], kPieceBytes));
  read.resize(kPulled);
  EXPECT_EQ(self.run(Verb::kRead, read, {{plain + kLargeReadAt, kPulled}}), 0);
  EXPECT_TRUE(same_bytes(read.data(), &before[kLargeReadAt], kPulled));
}

void add_and_swap(Initiator& self, Remote plain) {
  const Bytes before = pattern(kScatteredAt, kPlainSeed);
  const uint64_t one = 1;
  std::vector<uint64_t> fetched(kAddCount);
  for (uint64_t& result : fetched)
    self.start(Verb::kAdd, {&one, sizeof one}, {{plain + kWordAt, sizeof one}}, {.fetched = {&result, 1}});
  self.tx_ok(kAddCount);
  std::ranges::sort(fetched);
  for (uint64_t i = 0; i < kAddCount; ++i) EXPECT_EQ(fetched[i], word_in(before, kWordAt) + i);
  const uint64_t expected = word_in(before, kSwappedAt);
  uint64_t old = 0;
  POST(fi_compare_atomic(self.ep, &kSwappedIn, 1, nullptr, &expected, nullptr, &old, nullptr, self.peer,
                         plain.addr + kSwappedAt, plain.key, FI_UINT64, FI_CSWAP, nullptr));
  self.tx_ok();
  EXPECT_EQ(old, expected);
}

Bytes plain_afterwards() {
  Bytes image = pattern(kPlainBytes, kPlainSeed);
  const uint64_t sum = word_in(image, kWordAt) + kAddCount;
  std::memcpy(&image[kWordAt], &sum, sizeof sum);
  std::memcpy(&image[kSwappedAt], &kSwappedIn, sizeof kSwappedIn);
  const Bytes small = pattern(kPieceCount * kPieceBytes, kWriteSeed);
  for (size_t i = 0; i < kPieceCount; ++i)
    std::memcpy(&image[kScatteredAt + i * kPieceStride], &small[i * kPieceBytes], kPieceBytes);
  fill_pattern(&image[kLargeWriteAt], kPulled, kWriteSeed);
  return image;
}

// It checks its memory before it calls libfabric again.
void be_stopped_target(Channel& parent, const Options& options, Kind kind) {
  Node node(options);
  const Memory plain(node, kind, kPlainBytes);
  const Memory records(node, kind, kPlainBytes);
  auto* log = records->as<fi_rdmo_log>();
  check(fi_rdmo_log_init(log, records->size(), kFramed));
  fill_pattern(plain->data(), kPlainBytes, kPlainSeed);
  node.paused = true;
  parent.send(node.address());
  parent.send(plain->remote());
  parent.send(records->remote());
  parent.sleep_until_ready();
  EXPECT_TRUE(same_bytes(plain->data(), plain_afterwards().data(), kPlainBytes));
  uint64_t position = 0;
  for (size_t i = 0, len = 0; i < kRecordSizes.size(); ++i) {
    const void* record = fi_rdmo_log_read(log, &position, &len);
    ASSERT_EQ(len, kRecordSizes[i]) << "record " << i;
    EXPECT_TRUE(has_pattern(record, len, i));
  }
  EXPECT_EQ(position, fi_rdmo_log_tail(log));
  EXPECT_EQ(node.close_for_stats().at("executed"), 0U);
}

// Returns the worker's counts. `both` are the settings of the target and of the initiator.
Stats serve_stopped_target(const Launch& launch, Kind kind, const Settings& both = {}) {
  Daemon worker(launch);
  Peer target([&](Channel& parent) {
    be_stopped_target(parent, worker.attaching({.settings = both, .stats = true}), kind);
  });
  const auto address = target.receive<Address>();
  const auto plain = target.receive<Remote>();
  const auto log = target.receive<Remote>();
  target.stop();
  Initiator self(address, {.settings = both});
  scatter_and_gather(self, plain);
  add_and_swap(self, plain);
  append_records(self, log);
  EXPECT_EQ(self.flush(), 0);
  Stats counts = worker.counts();
  EXPECT_GE(counts.at("requests"), kAddCount + kRecordSizes.size());
  EXPECT_EQ(counts.at("relay_bytes"), 0U);
  target.resume();
  target.notify();
  target.join();
  return counts;
}

TEST(WorkerOnTheHost, ServesAStoppedTargetsHeapByCma) {
  const Stats counts = serve_stopped_target({}, Kind::kHeap);
  EXPECT_GE(counts.at("cma_bytes"), 3 * kPulled);
  EXPECT_EQ(counts.at("rdma_bytes"), 0U);
}

TEST(WorkerOnTheHost, ServesAStoppedTargetsAllocatedMemoryByMappingIt) {
  const Stats counts = serve_stopped_target({}, Kind::kAllocated);
  EXPECT_EQ(counts.at("cma_bytes"), 0U);
  EXPECT_EQ(counts.at("rdma_bytes"), 0U);
}

// The worker is on this process's device, and the target and the initiator are on the other.
void serve_across_devices(Kind kind) {
  const MemoryFile secret("a secret of the offload test");
  const char* peer_iface = std::getenv("RDMO_TEST_PEER_IFACE");
  const Launch launch{.listen = std::string(messaging::Service().node()) + ":0",
                      .secret_file = secret.path()};
  const Stats counts =
      serve_stopped_target(launch, kind, {{"FI_RDMO_IFACE", peer_iface != nullptr ? peer_iface : ""}});
  EXPECT_GE(counts.at("rdma_bytes"), 3 * kPulled);
  EXPECT_EQ(counts.at("cma_bytes"), 0U);
}

TEST_IF(has_two_rdma_devices(), WorkerOffload, ServesAStoppedTargetsHeapByRdma) {
  serve_across_devices(Kind::kHeap);
}

TEST_IF(has_two_rdma_devices(), WorkerOffload, ServesAStoppedTargetsAllocatedMemoryByRdma) {
  serve_across_devices(Kind::kAllocated);
}

}  // namespace
}  // namespace rdmo::test::worker
