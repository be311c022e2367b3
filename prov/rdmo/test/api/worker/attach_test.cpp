// SPDX-License-Identifier: BSD-2-Clause
// Attaching: who gets a worker, what each target sees of it, and its limits.
#include "messaging/host.hpp"
#include "one_sided/log.hpp"
#include "threads/crowd.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::worker {
namespace {

using messaging::LogCapture;

void expect_to_serve(Node& target, const Options& initiator_options = {}) {
  const Log log(target, 2 * kPulled, kFramed);
  Initiator self(target.address(), initiator_options);
  for (const size_t len : {size_t{8}, kPulled}) {
    EXPECT_EQ(self.append(log.remote(), len, len), 0);
    EXPECT_TRUE(log.take(len, len));
  }
}

TEST_IF(!on_link("verbs"), WorkerAttach, OneAttachmentServesSeveralDomainsAndKeepsThemApart) {
  Daemon worker;
  {
    Node first(worker.attaching());
    const Node sibling(first, worker.attaching());
    Node second(worker.attaching());
    const Log first_log(first, kKiB, kFramed);
    Log second_log(second, kKiB, kFramed);
    const Stats counts = worker.counts();
    EXPECT_EQ(counts.at("targets"), 1U);
    EXPECT_EQ(counts.at("endpoints"), 3U);
    EXPECT_EQ(counts.at("regions"), 2U);
    Node self;
    Caller to_sibling(self, self.insert(sibling.address()));
    Caller to_second(self, self.insert(second.address()));
    EXPECT_EQ(to_sibling.append(first_log.remote(), 8, 1), 0);
    EXPECT_EQ(to_second.append(second_log.remote(), 9, 2), 0);
    EXPECT_EQ(to_second.append(first_log.remote(), 10, 3), FI_EACCES);
    second_log.close();
    EXPECT_EQ(to_second.append(second_log.remote(), 11, 4), FI_EACCES);
    EXPECT_TRUE(first_log.take(8, 1) && first_log.drained());
    EXPECT_TRUE(second_log.take(9, 2) && second_log.drained());
    EXPECT_EQ(worker.counts().at("regions"), 1U);
  }
  wait_until([&] { return worker.counts().at("targets") == 0; });
}

Options with_absent_worker(const char* required) {
  return {.settings = {{"FI_RDMO_WORKER", unused_address()}, {"FI_RDMO_WORKER_REQUIRED", required}},
          .enable = false};
}

TEST_IF(!on_link("verbs"), WorkerAttach, ASleeperStillWakesAfterAnotherEndpointOfItsQueueHasClosed) {
  Daemon worker;
  Node target(worker.attaching({.wait = FI_WAIT_UNSPEC}));
  target.paused = true;
  const Region region(target, kKiB);
  Initiator self(target.address());
  const auto write = [&] {
    POST(fi_writedata(self.ep, nullptr, 0, nullptr, 7, self.peer, region.remote().addr, region.remote().key,
                      nullptr));
  };
  const auto sleep = [&] {
    fi_cq_tagged_entry entry{};
    EXPECT_EQ(fi_cq_sread(target.rx_cq, &entry, 1, nullptr, 50'000), 1);
    EXPECT_EQ(entry.data, 7U);
  };
  // The sleeper may be the one that hears the worker's answer, which hides the fault.
  for (int round = 0; round < 30; ++round) {
    Owned<fid_ep> idle = messaging::open_endpoint_on(target, target.rx_cq);
    messaging::Sleeper sleeper(sleep);
    idle.reset();
    write();
    self.tx_ok();
    sleeper.join();
  }
}

TEST_IF(!on_link("verbs"), WorkerAttach, WithNoWorkerThereAnEndpointWarnsOnceAndExecutesItself) {
  const LogCapture warnings(FI_LOG_WARN);
  Node target(with_absent_worker("no"));
  check(fi_enable(target.ep));
  EXPECT_FALSE(has_worker(target));
  expect_to_serve(target);
  EXPECT_TRUE(warnings.mentions("FI_RDMO_WORKER=unix:"));
  EXPECT_EQ(lines_in(warnings.text()), 1U) << warnings.text();
}

TEST_IF(!on_link("verbs"), WorkerAttach, ARequiredWorkerThatIsAbsentIsAnError) {
  const LogCapture warnings(FI_LOG_WARN);
  const Node target(with_absent_worker("yes"));
  EXPECT_EQ(fi_enable(target.ep), -FI_ECONNREFUSED);
  EXPECT_TRUE(warnings.mentions("FI_RDMO_WORKER_REQUIRED"));
}

// Its second log has a key that no other target has.
void expect_one_record(Channel& parent, const Options& options, uint64_t seed, bool second_log) {
  Node node(options);
  const Log log(node, kKiB, kFramed);
  const auto extra = second_log ? std::make_unique<Log>(node, kKiB, kFramed) : nullptr;
  parent.send(node.address());
  parent.send(log.remote());
  if (extra) parent.send(extra->remote());
  parent.sleep_until_ready();
  EXPECT_TRUE(log.take(16, seed));
  EXPECT_TRUE(log.drained() && (!extra || extra->drained()));
}

TEST_IF(!on_link("verbs"), WorkerAttach, TargetsWithEqualKeysAreKeptApart) {
  Daemon worker;
  Peer first([&](Channel& parent) { expect_one_record(parent, worker.attaching(), 1, true); });
  Peer second([&](Channel& parent) { expect_one_record(parent, worker.attaching(), 2, false); });
  Node self;
  Caller to_first(self, self.insert(first.receive<Address>()));
  Caller to_second(self, self.insert(second.receive<Address>()));
  const auto log = first.receive<Remote>();
  EXPECT_EQ(second.receive<Remote>().key, log.key);
  EXPECT_EQ(to_first.append(log, 16, 1), 0);
  EXPECT_EQ(to_second.append(log, 16, 2), 0);
  EXPECT_EQ(to_second.append(first.receive<Remote>(), 16, 3), FI_EACCES);
  EXPECT_EQ(worker.counts().at("targets"), 2U);
  first.notify();
  second.notify();
}

TEST_IF(!on_link("verbs"), WorkerAttach, ANamedServiceSendsItsClientsToItsWorker) {
  Daemon worker;
  const messaging::Service service;
  Node server(service.serving(worker.attaching()));
  const Log log(server, kKiB, kFramed);
  Node client;
  Caller caller(client, service.insert_into(client));
  EXPECT_EQ(caller.append(log.remote(), 8, 1), 0);
  server.paused = true;
  EXPECT_EQ(caller.append(log.remote(), 9, 2), 0);
  EXPECT_TRUE(log.take(8, 1) && log.take(9, 2));
  EXPECT_EQ(worker.counts().at("requests"), 2U);
}

// The timeout limits attaching too, so it cannot be much shorter.
TEST_IF(once_only(), WorkerAttach, ARegionStaysOpenWhileItsWorkerIsStopped) {
  Daemon worker;
  Node target(worker.attaching({.settings = {{"FI_RDMO_TIMEOUT", "3"}}}));
  Region region(target, kKiB);
  worker.stop();
  const int result = fi_close(&region.mr()->fid);
  worker.resume();
  ASSERT_EQ(result, -FI_EBUSY);
  region.close();
  EXPECT_EQ(worker.counts().at("regions"), 0U);
  EXPECT_TRUE(has_worker(target));
}

TEST_IF(once_only(), WorkerLimits, ATargetTooManyIsRefusedUntilAnotherLeaves) {
  Daemon worker({.flags = {"--max-targets", "1"}});
  Peer first([&](Channel& parent) {
    const Node node(worker.attaching());
    parent.notify();
    parent.sleep_until_ready();
  });
  first.await();
  EXPECT_EQ(fi_enable(Node(worker.attaching({.enable = false})).ep), -FI_ENOSPC);
  first.notify();
  first.join();
  wait_until([&] { return worker.counts().at("targets") == 0; });
  EXPECT_TRUE(has_worker(Node(worker.attaching())));
}

TEST_IF(once_only(), WorkerLimits, AnEndpointOrRegionTooManyIsRefusedUntilAnotherCloses) {
  const Daemon worker({.flags = {"--max-endpoints", "1", "--max-regions", "1"}});
  Node first(worker.attaching());
  EXPECT_EQ(fi_enable(Node(first, worker.attaching({.enable = false})).ep), -FI_ENOSPC);
  first.close_endpoint();
  Node second(first, worker.attaching());
  Region region(second, kKiB);
  fid_mr* refused = nullptr;
  EXPECT_EQ(fi_mr_reg(second.domain, region.data(), 8, kRemoteAccess, 0, 1, 0, &refused, nullptr),
            -FI_ENOSPC);
  region.close();
  expect_to_serve(second);
  EXPECT_TRUE(has_worker(second));
}

constexpr std::string_view kSecret = "sixteen bytes or more";

Settings over_loopback() { return {{"FI_RDMO_LINKS", "tcp"}, {"FI_RDMO_IFACE", "lo"}}; }

struct NetworkWorker {
  MemoryFile secret{std::string(kSecret) + "\n"};
  Daemon daemon{{.settings = over_loopback(), .listen = "127.0.0.1:0", .secret_file = secret.path()}};
};

TEST_IF(once_only(), WorkerOnANetwork, RelaysThroughATargetThatHasTheSecretWhateverItsLineEnding) {
  NetworkWorker worker;
  for (const char* ending : {"", "\n", "\r\n"}) {
    const MemoryFile secret(std::string(kSecret) + ending);
    const LogCapture warnings(FI_LOG_WARN);
    Node target(worker.daemon.attaching({.settings = {{"FI_RDMO_WORKER_SECRET_FILE", secret.path()}}}));
    const Region another(target, kKiB);
    expect_to_serve(target, {.settings = over_loopback()});
    EXPECT_TRUE(has_worker(target));
    EXPECT_TRUE(warnings.mentions("need this process's progress"));
    EXPECT_EQ(lines_in(warnings.text()), 1U) << warnings.text();
  }
  const Stats counts = worker.daemon.counts();
  EXPECT_GE(counts.at("relay_bytes"), 3 * kPulled);
  EXPECT_EQ(counts.at("cma_bytes") + counts.at("rdma_bytes"), 0U);
}

TEST_IF(once_only(), WorkerOnANetwork, ItsDeathLetsASleepingTargetSleepOn) {
  constexpr double kIdleShare = 0.05;
  NetworkWorker worker;
  Peer target([&](Channel& parent) {
    // The link's timer, which is set while the worker lives, rings after an eighth of the time-out.
    Node node(worker.daemon.attaching({.settings = {{"FI_RDMO_TIMEOUT", "2"}}, .wait = FI_WAIT_UNSPEC}));
    parent.send(node.address());
    check(fi_recv(node.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr));
    fi_cq_tagged_entry entry{};
    EXPECT_EQ(fi_cq_sread(node.rx_cq, &entry, 1, nullptr, 50'000), 1);
    EXPECT_FALSE(has_worker(node));
  });
  Initiator self(target.receive<Address>(), {.settings = over_loopback()});
  messaging::await_sleep(target.pid());
  worker.daemon.kill();
  progress_for(std::chrono::milliseconds(400));
  EXPECT_LT(messaging::cpu_share(target.pid(), kIdleShare), kIdleShare);
  POST(fi_send(self.ep, nullptr, 0, nullptr, self.peer, nullptr));
  self.tx_ok();
}

TEST_IF(once_only(), WorkerOnANetwork, RefusesAWrongOrMissingSecret) {
  NetworkWorker worker;
  const MemoryFile wrong(std::string(kSecret) + "!");
  for (const std::string& path : {wrong.path(), std::string()}) {
    const LogCapture warnings(FI_LOG_WARN);
    const Node target(
        worker.daemon.attaching({.settings = {{"FI_RDMO_WORKER_SECRET_FILE", path}}, .enable = false}));
    EXPECT_EQ(fi_enable(target.ep), -FI_EACCES);
    EXPECT_TRUE(warnings.mentions("FI_RDMO_WORKER_SECRET_FILE"));
    EXPECT_EQ(worker.daemon.counts().at("targets"), 0U);
  }
  EXPECT_TRUE(has_worker(Node(worker.daemon.attaching())));
}

}  // namespace
}  // namespace rdmo::test::worker
