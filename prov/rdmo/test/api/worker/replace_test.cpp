// SPDX-License-Identifier: BSD-2-Clause
// A worker ends, and another listens at its address.
#include <netinet/in.h>
#include <sys/socket.h>

#include <csignal>

#include "worker/ledger.hpp"
#include "worker/memory.hpp"
#include "worker/ways.hpp"

namespace rdmo::test::worker {
namespace {

// The workers that follow each other at one address.
class Workers {
 public:
  explicit Workers(Launch launch = {}) : launch_(std::move(launch)) { start(); }

  Daemon* operator->() { return &*current_; }
  void start() { current_.emplace(launch_); }
  // Drives progress, and `meanwhile`, until the worker has drained.
  void terminate(const std::function<void()>& meanwhile = [] {}) {
    current_->signal(SIGTERM);
    wait_until([&] {
      meanwhile();
      return current_->ended();
    });
    EXPECT_EQ(current_->wait(), 0) << current_->errors();
  }
  void await(const char* count, uint64_t number) {
    wait_until([&] { return current_->counts().at(count) == number; });
  }

 private:
  Launch launch_;
  std::optional<Daemon> current_;
};

uint64_t add_one(Caller& caller, Remote word) {
  const std::vector<uint64_t> one{1};
  uint64_t before = 0;
  EXPECT_EQ(caller.run(Verb::kAdd, one, {{word, 8}}, {.fetched = {&before, 1}}), 0);
  return before;
}

// Keeps appends to a strict log, writes and atomics in flight, each kind from an endpoint of its own.
class MixedLoad {
 public:
  MixedLoad(Node& target, Kind kind)
      : log_(target, kind, kLedgerBytes),
        words_(target, kind, kWordBytes),
        ledger_(log_->data(), kWaitingRing | FI_RDMO_LOG_STRICT),
        first_(target.address()),
        second_(target.address()),
        updater_(target.address()) {}

  void step() {
    ledger_.drain();
    for (Writer& writer : writers_) writer.step();
    collect();
    for (; posted_ - ended_ < kWindow; ++posted_) {
      Update& update = updates_[posted_ % kWindow];
      if (update.open != 0) break;
      update = {.number = posted_, .open = 2};
      updater_.start(Verb::kAdd, one_, {{words_->remote(), 8}},
                     {.context = &update, .fetched = {&update.before, 1}});
      updater_.start(Verb::kWrite, {&update.number, 8}, {{words_->remote() + 8, 8}}, {.context = &update});
    }
  }
  // Until each kind has had a window's worth more.
  void run() {
    const size_t appends = writers_[1].succeeded.size() + kWindow * 2;
    const uint64_t updates = ended_ + kWindow * 2;
    wait_until([&] {
      step();
      return (writers_[1].succeeded.size() >= appends && ended_ >= updates) || !writers_[1].errors.empty();
    });
  }
  void settle() {
    for (Writer& writer : writers_) {
      ledger_.settle(writer);
      EXPECT_EQ(writer.errors, std::vector<int>());
      EXPECT_EQ(ledger_.seen[writer.id].size(), writer.succeeded.size());
    }
    wait_until([&] {
      collect();
      return ended_ == posted_;
    });
    EXPECT_EQ(*words_->as<uint64_t>(), posted_);
    EXPECT_EQ(*words_->as<uint64_t>(8), posted_ - 1);
  }

 private:
  static constexpr size_t kWindow = 32;
  static constexpr size_t kWordBytes = 16;

  struct Update {
    uint64_t number = 0;
    uint64_t before = 0;
    int open = 0;
  };

  void collect() {
    while (const std::optional<Completion> entry = poll_cq(updater_.tx_cq)) {
      if (entry->err != 0) fail("a write or an atomic failed: " + entry->text);
      Update& update = *static_cast<Update*>(entry->op_context);
      if (--update.open != 0) continue;
      if (update.before != update.number) fail("an atomic was lost, repeated or reordered");
      ++ended_;
    }
  }

  const Memory log_;
  const Memory words_;
  Ledger ledger_;
  const std::vector<uint64_t> one_{1};
  std::array<Update, kWindow> updates_{};
  uint64_t posted_ = 0;
  uint64_t ended_ = 0;
  Initiator first_;
  Initiator second_;
  Initiator updater_;
  std::array<Writer, 2> writers_{Writer(first_, first_.peer, log_->remote(), 0),
                                 Writer(second_, second_.peer, log_->remote(), 1)};
};

// `count` is the worker's for the way that it is to take.
void upgrade_under_load(const char* count, Kind kind, const Launch& launch, const Options& options = {}) {
  SCOPED_TRACE(count);
  Workers worker(launch);
  Node target(worker->attaching(options));
  MixedLoad load(target, kind);
  load.run();
  for (size_t round = 0; round < scaled(3, 1); ++round) {
    worker.terminate([&] { load.step(); });
    // Odd rounds have the target stand in for a moment at most.
    if (round % 2 == 0) load.run();
    worker.start();
    wait_until([&] {
      load.step();
      return has_worker(target);
    });
    load.run();
    load.run();
    EXPECT_GT(worker->counts().at(count), 0U);
  }
  load.settle();
}

TEST_IF(!on_nic(), WorkerUpgrade, FailsNothingWithMappedMemory) {
  upgrade_under_load("requests", Kind::kAllocated, {});
}

TEST_IF(!on_nic(), WorkerUpgrade, FailsNothingWithCma) { upgrade_under_load("cma_bytes", Kind::kHeap, {}); }

TEST_IF(!on_nic(), WorkerUpgrade, FailsNothingWithRelay) {
  upgrade_under_load("relay_bytes", Kind::kHeap, {.settings = {{"FI_RDMO_CMA", "no"}}});
}

TEST_IF(!on_link("shm"), WorkerUpgrade, FailsNothingWithAWorkerOnANetwork) {
  const MemoryFile secret("a secret of workers that follow");
  const messaging::Service service;
  Options options;
  if (has_two_rdma_devices()) options.settings = {{"FI_RDMO_IFACE", std::getenv("RDMO_TEST_PEER_IFACE")}};
  upgrade_under_load(
      has_two_rdma_devices() ? "rdma_bytes" : "requests", Kind::kHeap,
      {.listen = std::string(service.node()) + ":" + service.port(), .secret_file = secret.path()}, options);
}

TEST_IF(!on_nic(), WorkerUpgrade, NeedsNoProgressOfTheTargetsAndKeepsItsNotices) {
  Workers worker;
  Node target(worker->attaching({.caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT, .counters = true}));
  const Region word(target, 8);
  target.paused = true;
  Initiator self(target.address());
  const std::vector<uint64_t> one{1};
  const auto start = [&](uint64_t number) {
    self.start(Verb::kAdd, one, {{word.remote(), 8}},
               {.flags = FI_COMPLETION | FI_REMOTE_CQ_DATA, .cq_data = number});
  };
  start(0);
  EXPECT_EQ(self.finish(), 0);
  worker.terminate();
  start(1);
  EXPECT_TRUE(self.quiet());
  worker.start();
  EXPECT_EQ(self.finish(), 0);
  // The address is the one that named the first worker.
  worker->kill();
  worker.start();
  Initiator late(target.address());
  EXPECT_EQ(add_one(late, word.remote()), 2U);
  for (const uint64_t number : {0U, 1U}) EXPECT_EQ(target.rx_ok().data, number);
  EXPECT_EQ(fi_cntr_read(target.remote_counter), 3U);
}

TEST_IF(on_link("shm") || on_link("tcp"), WorkerUpgrade, SparesAnInitiatorThatMakesNoProgress) {
  Workers worker({.flags = {"--drain", "0"}});
  Node target(worker->attaching());
  const Log log(target, kKiB, kFramed | FI_RDMO_LOG_STRICT);
  Initiator self(target.address());
  for (uint64_t seed = 0; seed < 2; ++seed) ASSERT_EQ(self.append(log.remote(), 8, seed), 0);
  self.paused = true;
  progress_for(2 * kQuietTime);
  worker.terminate();
  for (uint64_t seed = 2; seed < 4; ++seed) EXPECT_EQ(self.append(log.remote(), 8, seed), 0);
  worker.start();
  wait_until([&] { return has_worker(target); });
  target.paused = true;
  EXPECT_EQ(self.append(log.remote(), 8, 4), 0);
  for (uint64_t seed = 0; seed < 5; ++seed) EXPECT_TRUE(log.take(8, seed));
  EXPECT_EQ(worker->counts().at("requests"), 1U);
}

TEST_IF(on_link("tcp"), WorkerUpgrade, ServesARequestThatReachesTheTargetAfterItHasHandedOver) {
  Workers worker;
  Node target(worker->attaching({.stats = true}));
  const Log log(target, kKiB, kFramed | FI_RDMO_LOG_STRICT);
  Initiator self(target.address());
  worker.terminate();
  ASSERT_EQ(self.append(log.remote(), 8, 0), 0);
  self.paused = true;
  const Bytes record = pattern(8, 1);
  self.start(Verb::kAppend, record, {{log.remote(), 8}}, {.flags = FI_COMPLETION | FI_MORE});
  worker.start();
  wait_until([&] { return has_worker(target); });
  ASSERT_EQ(log.tail(), framed_size(8));
  EXPECT_EQ(self.finish(), 0);
  self.paused = false;
  wait_until([&] { return has_worker(target); });
  EXPECT_EQ(self.append(log.remote(), 8, 2), 0);
  for (uint64_t seed = 0; seed < 3; ++seed) EXPECT_TRUE(log.take(8, seed));
  EXPECT_EQ(target.close_for_stats().at("executed"), 2U);
}

// Has this process's TCP sockets drop what arrives, by asking for a time to live that no packet has.
void lose_packets(bool lose) {
  const int least_ttl = lose ? 255 : 0;
  for (const int fd : messaging::numbers_in("/proc/self/fd")) {
    int protocol = 0;
    socklen_t size = sizeof protocol;
    if (getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) == 0 && protocol == IPPROTO_TCP)
      check(setsockopt(fd, IPPROTO_IP, IP_MINTTL, &least_ttl, sizeof least_ttl));
  }
}

TEST_IF(on_link("tcp"), WorkerUpgrade, AppliesALateInjectWhoseSenderHasClosed) {
  Workers worker;
  Node target(worker->attaching());
  const Log log(target, kKiB, kFramed | FI_RDMO_LOG_STRICT);
  Initiator self(target.address());
  worker.terminate();
  ASSERT_EQ(self.append(log.remote(), 8, 0), 0);
  self.paused = true;
  lose_packets(true);
  self.inject_append(log.remote(), 8, 1);
  worker.start();
  wait_until([&] { return has_worker(target); });
  ASSERT_EQ(log.tail(), framed_size(8));
  lose_packets(false);
  self.close_endpoint();
  wait_until([&] { return log.tail() != framed_size(8); });
  EXPECT_TRUE(log.take(8, 0) && log.take(8, 1));
  wait_until([&] { return has_worker(target); });
}

TEST_IF(once_only(), WorkerUpgrade, WaitsForAnAppendThatWaitsForRoomAtTheTarget) {
  Workers worker;
  Node target(worker->attaching());
  const Log log(target, kKiB, kWaitingRing);
  Initiator self(target.address());
  worker.terminate();
  for (uint64_t seed = 0; seed < 2; ++seed) ASSERT_EQ(self.append(log.remote(), 400, seed), 0);
  const Bytes record = pattern(400, 2);
  self.start(Verb::kAppend, record, {{log.remote(), record.size()}});
  worker.start();
  worker.await("regions", 1);
  // Others are served although the target cannot hand over.
  const Region word(target, 8);
  Initiator other(target.address());
  EXPECT_EQ(add_one(other, word.remote()), 0U);
  EXPECT_EQ(worker->counts().at("endpoints"), 0U);
  EXPECT_TRUE(log.take(400, 0));
  EXPECT_EQ(self.finish(), 0);
  wait_until([&] { return has_worker(target); });
  EXPECT_TRUE(log.take(400, 1) && log.take(400, 2));
}

TEST_IF(once_only(), WorkerUpgrade, AFlushAtTheWorkerAlsoEndsAStopAtTheTarget) {
  Workers worker;
  Node target(worker->attaching());
  const Log log(target, kKiB, kFramed | FI_RDMO_LOG_STRICT);
  Initiator self(target.address());
  worker.terminate();
  ASSERT_NE(self.append(log.remote(), 2 * kKiB, 0), 0);
  worker.start();
  wait_until([&] { return has_worker(target); });
  EXPECT_NE(self.append(log.remote(), 8, 1), 0);
  EXPECT_EQ(self.flush(), 0);
  worker.terminate();
  EXPECT_EQ(self.append(log.remote(), 8, 2), 0);
  EXPECT_TRUE(log.take(8, 2) && log.drained());
}

TEST_IF(!on_nic(), WorkerSuccessor, GetsTheRegionsCountersAndEndpointsOfTheMomentAfterAKill) {
  Workers worker;
  Node target(worker->attaching({.counters = true}));
  const Memory old(target, Kind::kAllocated, 8);
  check(fi_mr_bind(old->mr(), &target.rx_counter->fid, FI_REMOTE_WRITE));
  Region closed(target, 8);
  Initiator self(target.address());
  EXPECT_EQ(add_one(self, old->remote()), 0U);
  worker->kill();
  wait_until([&] { return !has_worker(target); });
  progress_for(kQuietTime);
  EXPECT_EQ(add_one(self, old->remote()), 1U);
  closed.close();
  const Region fresh(target, 8);
  Node second(worker->attaching({.settings = {{"FI_RDMO_WORKER_REQUIRED", "no"}}}));
  const Region seconds(second, 8);
  Initiator other(second.address());
  EXPECT_EQ(add_one(other, seconds.remote()), 0U);
  worker.start();
  wait_until([&] { return has_worker(target) && has_worker(second); });
  EXPECT_EQ(add_one(other, seconds.remote()), 1U);
  target.paused = second.paused = true;
  EXPECT_EQ(add_one(self, old->remote()), 2U);
  EXPECT_EQ(add_one(self, fresh.remote()), 0U);
  EXPECT_NE(self.run(Verb::kWrite, pattern(8, 0), {{closed.remote(), 8}}), 0);
  EXPECT_EQ(fi_cntr_read(target.rx_counter), 3U);
  EXPECT_EQ(worker->counts().at("requests"), 3U);
}

}  // namespace
}  // namespace rdmo::test::worker
