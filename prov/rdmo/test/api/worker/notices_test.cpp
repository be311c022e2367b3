// SPDX-License-Identifier: BSD-2-Clause
// The CQ data and the counts of an acknowledged request reach its target, whatever becomes of the worker.
#include <csignal>
#include <deque>

#include "messaging/host.hpp"
#include "one_sided/log.hpp"
#include "worker/daemon.hpp"
#include "worker/memory.hpp"

namespace rdmo::test::worker {
namespace {

Options counting(Settings settings = {}) {
  return {.caps = FI_MSG | FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_SOURCE,
          .settings = std::move(settings),
          .counters = true};
}

Owned<fid_cntr> count_writes_to(const Node& node, fid_mr* region) {
  fi_cntr_attr attributes{};
  fid_cntr* counter = nullptr;
  check(fi_cntr_open(node.domain, &attributes, &counter, nullptr));
  Owned<fid_cntr> owned(counter);
  check(fi_mr_bind(region, &counter->fid, FI_REMOTE_WRITE));
  return owned;
}

void append_number(Initiator& self, Remote log, uint64_t number) {
  static constexpr uint64_t kRecord = 1;
  POST(fi_rdmo_appenddata(self.ep, &kRecord, sizeof kRecord, nullptr, number, self.peer, log.addr, log.key,
                          nullptr));
}

// Takes all that has come, which needs no waiting. The numbers must count up from `first`.
size_t take_numbers(Node& target, size_t first, fi_addr_t source) {
  size_t taken = 0;
  for (; const std::optional<Completion> entry = poll_cq(target.rx_cq); ++taken) {
    if (entry->err != 0 || entry->data != first + taken || entry->source != source) fail("a wrong entry");
  }
  return taken;
}

// Twice 1,000 appends, so that the ring of notices wraps. The target is busy during the second round, and
// until the worker has ended.
void end_worker_beside_busy_target(Launch launch, Kind kind, int signal, const Settings& targets = {}) {
  constexpr size_t kRound = 1000;
  launch.flags = {"--drain", "0"};
  Daemon worker(launch);
  Node target(worker.attaching(counting(targets)));
  Owned<fid_cntr> counter;
  const Memory log(target, kind, 64 * kKiB);
  check(fi_rdmo_log_init(log->as<fi_rdmo_log>(), log->size(), 0));
  counter = count_writes_to(target, log->mr());
  Initiator self(target.address(), {.settings = targets});
  const fi_addr_t initiator = target.insert(self.address());
  target.paused = true;
  const auto append_round = [&](size_t first) {
    for (size_t i = 0; i < kRound; ++i) append_number(self, log->remote(), first + i);
    self.tx_ok(kRound);
  };
  append_round(0);
  target.rx_ok(kRound);
  append_round(kRound);
  worker.signal(signal);
  EXPECT_EQ(worker.wait(), signal == SIGTERM ? 0 : 128 + signal);
  EXPECT_EQ(take_numbers(target, kRound, initiator), kRound);
  EXPECT_EQ(fi_cntr_read(target.remote_counter), 2 * kRound);
  EXPECT_EQ(fi_cntr_read(counter.get()), 2 * kRound);
}

TEST_IF(!on_link("verbs"), WorkerNotices, OutliveAWorkerThatEndsWhileItsTargetIsBusy) {
  for (const int signal : {SIGTERM, SIGKILL}) {
    for (const Kind kind : {Kind::kHeap, Kind::kAllocated}) end_worker_beside_busy_target({}, kind, signal);
  }
}

TEST_IF(on_nic() && std::getenv("RDMO_TEST_PEER_IFACE") != nullptr, WorkerNotices,
        OutliveAWorkerThatUsesRdma) {
  const MemoryFile secret("a secret of the notices test");
  const char* peer_iface = std::getenv("RDMO_TEST_PEER_IFACE");
  end_worker_beside_busy_target(
      {.listen = std::string(messaging::Service().node()) + ":0", .secret_file = secret.path()}, Kind::kHeap,
      SIGKILL, {{"FI_RDMO_IFACE", peer_iface != nullptr ? peer_iface : ""}});
}

TEST_IF(once_only(), WorkerNotices, AreRelayedBeforeTheirRequestIsAcknowledged) {
  constexpr size_t kCount = 2500;
  const Settings loopback{{"FI_RDMO_LINKS", "tcp"}, {"FI_RDMO_IFACE", "lo"}};
  const MemoryFile secret("a secret of the notices test");
  Daemon worker({.settings = loopback, .listen = "127.0.0.1:0", .secret_file = secret.path()});
  Node target(worker.attaching(counting()));
  const Log log(target, kCount * sizeof(uint64_t), 0);
  Initiator self(target.address(), {.settings = loopback});
  const fi_addr_t initiator = target.insert(self.address());
  for (size_t i = 0; i < kCount; ++i) append_number(self, log.remote(), i);
  self.tx_ok(kCount);
  ASSERT_EQ(self.run(Verb::kWrite, {}, {{log.remote(), 0}},
                     {.flags = FI_COMPLETION | FI_REMOTE_CQ_DATA, .cq_data = kCount}),
            0);
  worker.kill();
  EXPECT_EQ(take_numbers(target, 0, initiator), kCount + 1);
  EXPECT_EQ(fi_cntr_read(target.remote_counter), kCount + 1);
}

TEST_IF(once_only(), WorkerNotices, OfLargeWritesAlsoWaitForRoom) {
  constexpr size_t kWindow = 1024;
  constexpr size_t kCount = kWindow + 300;
  const Options options = without_cma();
  const Daemon worker({.settings = options.settings});
  Node target(worker.attaching(counting()));
  const Memory memory(target, Kind::kAllocated, kPulled);
  Initiator self(target.address(), options);
  target.paused = true;
  const Bytes data = pattern(kPulled, 1);
  for (size_t i = 0; i < kCount; ++i)
    self.start(Verb::kWrite, data, {{memory->remote(), kPulled}},
               {.flags = FI_COMPLETION | FI_REMOTE_CQ_DATA, .cq_data = i});
  self.tx_ok(kWindow);
  EXPECT_TRUE(self.quiet());
  target.paused = false;
  std::set<uint64_t> numbers;
  for (size_t i = 0; i < kCount; ++i) numbers.insert(target.rx_ok().data);
  EXPECT_EQ(numbers.size(), kCount);
}

TEST_IF(once_only(), WorkerNotices, ReachTheQueueOfAnEndpointThatClosesUnpolled) {
  Trio trio(counting());
  const Log log(trio.target, kKiB, 0);
  const fi_addr_t initiator = trio.target.insert(trio.self.address());
  trio.target.paused = true;
  append_number(trio.self, log.remote(), 0);
  trio.self.tx_ok();
  trio.target.close_endpoint();
  EXPECT_EQ(take_numbers(trio.target, 0, initiator), 1U);
}

TEST_IF(once_only(), WorkerNotices, ANewCounterGetsNoCountOfAClosedOne) {
  Trio trio(counting());
  trio.target.paused = true;
  for (int i = 0; i < 3; ++i) {
    Owned<fid_cntr> counter;
    const Log log(trio.target, kKiB, kFramed);
    counter = count_writes_to(trio.target, log.mr());
    EXPECT_EQ(fi_cntr_read(counter.get()), 0U);
    ASSERT_EQ(trio.self.append(log.remote(), 8, 1), 0);
    EXPECT_EQ(fi_cntr_read(counter.get()), 1U);
    ASSERT_EQ(trio.self.append(log.remote(), 8, 2), 0);
  }
}

TEST_IF(once_only(), WorkerNotices, ADomainHasUpTo4096CountersOnItsRegions) {
  Trio trio(counting());
  std::vector<Owned<fid_cntr>> counters;
  std::deque<Region> regions;
  while (counters.size() < 4096)
    counters.push_back(count_writes_to(trio.target, regions.emplace_back(trio.target, 8).mr()));
  const Bytes data = pattern(8, 1);
  ASSERT_EQ(trio.self.run(Verb::kWrite, data, {{regions.back().remote(), 8}}), 0);
  EXPECT_EQ(fi_cntr_read(counters.back().get()), 1U);
  EXPECT_EQ(
      fi_mr_bind(regions.emplace_back(trio.target, 8).mr(), &trio.target.rx_counter->fid, FI_REMOTE_WRITE),
      -FI_ENOSPC);
}

}  // namespace
}  // namespace rdmo::test::worker
