// SPDX-License-Identifier: BSD-2-Clause
// Workers, targets and initiators that end in the middle of a stream. RDMO_TEST_KILLS sets the rounds.
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>

#include "messaging/host.hpp"
#include "worker/daemon.hpp"
#include "worker/ledger.hpp"
#include "worker/memory.hpp"

namespace rdmo::test::worker {
namespace {

// When and where one round strikes. It follows from the round's number.
struct Strike {
  explicit Strike(size_t round)
      : kind(round % 2 == 0 ? Kind::kHeap : Kind::kAllocated),
        after_records(mix(2 * round) % scaled(200, 40)),
        delay_us(mix(2 * round + 1) % 300) {}

  void delay() const { usleep(delay_us); }

  Kind kind;
  size_t after_records;
  useconds_t delay_us;
};

void in_rounds(const std::function<void(const Strike&)>& body) {
  const char* setting = std::getenv("RDMO_TEST_KILLS");
  const size_t rounds = setting != nullptr ? std::strtoul(setting, nullptr, 10) : scaled(10, 2);
  if (rounds == 0) fail("RDMO_TEST_KILLS must be a positive number");
  for (size_t round = 0; round < rounds && !testing::Test::HasFailure(); ++round) {
    SCOPED_TRACE("round " + std::to_string(round));
    body(Strike(round));
  }
}

void expect_lost_peer_errors(const Writer& writer) {
  for (const int error : writer.errors)
    EXPECT_TRUE(error == FI_ECONNRESET || error == FI_ECONNREFUSED) << error;
}

void await_vacancy(Daemon& worker) {
  wait_until([&] { return worker.counts().at("targets") == 0; });
}

TEST(WorkerKills, AKilledWorkerTearsNothingAndItsTargetTakesOver) {
  in_rounds([](const Strike& strike) {
    Trio trio;
    const Memory memory(trio.target, strike.kind, kLedgerBytes);
    Ledger ledger(memory->data());
    Writer writer(trio.self, trio.self.peer, memory->remote());
    ledger.run(writer, strike.after_records);
    strike.delay();
    trio.worker.kill();
    ledger.run(writer, 100);
    ledger.settle(writer);
    expect_lost_peer_errors(writer);
    EXPECT_FALSE(has_worker(trio.target));
  });
}

// The log is in memory that this process shares, so that it can be read after its owner's death.
void kill_target_of_heap(Daemon& worker, const Strike& strike) {
  const auto unmap = [](void* memory) { munmap(memory, kLedgerBytes); };
  const std::unique_ptr<void, decltype(unmap)> shared(
      mmap(nullptr, kLedgerBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  ASSERT_NE(shared.get(), MAP_FAILED);
  Ledger ledger(shared.get());
  Peer target([&](Channel& parent) {
    Node node(worker.attaching());
    const Region region(node, shared.get(), kLedgerBytes, kRemoteAccess);
    parent.send(node.address());
    parent.send(region.remote());
    parent.sleep_until_ready();
  });
  Initiator self(target.receive<Address>());
  Writer writer(self, self.peer, target.receive<Remote>());
  ledger.run(writer, strike.after_records);
  strike.delay();
  target.kill();
  ledger.settle(writer);
}

void kill_target_of_allocation(Daemon& worker, const Strike& strike) {
  Peer target([&](Channel& parent) {
    Node node(worker.attaching());
    const Memory memory(node, Kind::kAllocated, kLedgerBytes);
    Ledger ledger(memory->data());
    parent.send(node.address());
    parent.send(memory->remote());
    wait_until([&] {
      ledger.drain();
      return false;
    });
  });
  Initiator self(target.receive<Address>());
  const auto log = target.receive<Remote>();
  Writer writer(self, self.peer, log);
  wait_until([&] {
    writer.step();
    return writer.succeeded.size() >= strike.after_records;
  });
  strike.delay();
  target.kill();
  wait_until([&] { return writer.collect(); });
  await_vacancy(worker);
  EXPECT_NE(self.append(log, 8, 1), 0);
}

TEST(WorkerKills, AKilledTargetHangsNobodyAndItsStateIsFreed) {
  Daemon worker;
  const std::string descriptors = "/proc/" + std::to_string(worker.pid()) + "/fd";
  const size_t idle = messaging::numbers_in(descriptors.c_str()).size();
  in_rounds([&](const Strike& strike) {
    (strike.kind == Kind::kHeap ? kill_target_of_heap : kill_target_of_allocation)(worker, strike);
    await_vacancy(worker);
  });
  // The RDMA libraries keep descriptors of their own.
  if (on_link("shm") || on_link("tcp"))
    wait_until([&] { return messaging::numbers_in(descriptors.c_str()).size() <= idle; });
}

TEST_IF(on_link("tcp"), WorkerKills, AReadThatLosesItsTargetHalfwayIsNotToldThatItsKeyIsWrong) {
  constexpr size_t kBytes = 64 * kMiB;
  Daemon worker;
  Peer target([&](Channel& parent) {
    Node node(worker.attaching());
    const Memory memory(node, Kind::kAllocated, kBytes);
    *memory->as<uint8_t>() = 1;
    parent.send(node.address());
    parent.send(memory->remote());
    parent.sleep_until_ready();
  });
  Initiator self(target.receive<Address>());
  const auto remote = target.receive<Remote>();
  std::vector<uint8_t> in(kBytes);
  POST(fi_read(self.ep, in.data(), kBytes, nullptr, self.peer, remote.addr, remote.key, nullptr));
  wait_until([&] { return in.front() == 1; });
  self.paused = true;
  target.kill();
  wait_until([&] { return worker.counts().at("regions") == 0; });
  EXPECT_EQ(self.wait_tx().err, FI_ECONNRESET);
}

[[noreturn]] void write_until_killed(Channel& parent) {
  parent.sleep_until_ready();
  Initiator self(parent.receive<Address>());
  Writer writer(self, self.peer, parent.receive<Remote>(), 1);
  wait_until([&] {
    writer.step();
    return !writer.errors.empty();
  });
  fail("an append failed");
}

TEST(WorkerKills, AKilledInitiatorLeavesNoHoleAndDisturbsNoOther) {
  const Daemon worker;
  in_rounds([&](const Strike& strike) {
    Peer victim(write_until_killed);
    Node target(worker.attaching());
    const Memory memory(target, strike.kind, kLedgerBytes);
    Ledger ledger(memory->data());
    Initiator self(target.address());
    Writer steady(self, self.peer, memory->remote());
    victim.send(target.address());
    victim.send(memory->remote());
    const std::set<uint32_t>& victims = ledger.seen[1];
    while (victims.size() <= strike.after_records) {
      ledger.run(steady, 1);
      Peer::check_all(Where::current());
    }
    strike.delay();
    victim.kill();
    ledger.run(steady, 100);
    ledger.settle(steady);
    EXPECT_TRUE(steady.errors.empty());
    EXPECT_EQ(*victims.rbegin() + 1, victims.size());
    EXPECT_TRUE(has_worker(target));
  });
}

TEST(WorkerDeath, FailsWhatWasInFlightAndReplaysNothing) {
  Trio trio({.stats = true});
  const Log log(trio.target, kKiB, kFramed);
  ASSERT_EQ(trio.self.append(log.remote(), 8, 1), 0);
  trio.worker.stop();
  const Bytes lost = pattern(16, 2);
  for (int i = 0; i < 3; ++i) trio.self.start(Verb::kAppend, lost, {{log.remote(), lost.size()}});
  EXPECT_TRUE(trio.self.quiet());
  const messaging::LogCapture warnings(FI_LOG_WARN);
  trio.worker.kill();
  for (int i = 0; i < 3; ++i) EXPECT_EQ(trio.self.finish(), FI_ECONNRESET);
  EXPECT_EQ(trio.self.append(log.remote(), 24, 3), 0);
  // The address still names the dead worker.
  Initiator late(trio.target.address());
  EXPECT_EQ(late.append(log.remote(), 32, 4), 0);
  EXPECT_TRUE(log.take(8, 1));
  EXPECT_TRUE(log.take(24, 3));
  EXPECT_TRUE(log.take(32, 4));
  EXPECT_TRUE(log.drained());
  EXPECT_TRUE(warnings.mentions("has gone"));
  EXPECT_FALSE(has_worker(trio.target));
  EXPECT_EQ(trio.target.close_for_stats().at("executed"), 2U);
  trio.self.close_for_stats();
}

TEST(WorkerDrain, MovesAStreamToTheTargetWithoutAnError) {
  for (const Kind kind : {Kind::kHeap, Kind::kAllocated}) {
    Trio trio({}, {.flags = {"--drain", "3600", "--stats"}});
    const Memory memory(trio.target, kind, kLedgerBytes);
    Ledger ledger(memory->data());
    Writer writer(trio.self, trio.self.peer, memory->remote());
    ledger.run(writer, 50);
    trio.worker.signal(SIGTERM);
    while (!trio.worker.ended()) ledger.run(writer, 1);
    ledger.run(writer, 50);
    ledger.settle(writer);
    EXPECT_EQ(writer.errors, std::vector<int>());
    EXPECT_EQ(trio.worker.wait(), 0);
    EXPECT_NE(trio.worker.errors().find("rdmo-worker stats: "), std::string::npos);
    EXPECT_FALSE(has_worker(trio.target));
  }
}

TEST(WorkerDrain, SaysSoIfItGivesUpOnARequest) {
  Trio trio({}, {.flags = {"--drain", "0"}});
  const Log log(trio.target, kKiB, kWaitingRing);
  const Bytes record = pattern(400, 1);
  for (int i = 0; i < 2; ++i) ASSERT_EQ(trio.self.append(log.remote(), record.size(), 1), 0);
  trio.self.start(Verb::kAppend, record, {{log.remote(), record.size()}});
  ASSERT_TRUE(trio.self.quiet());
  trio.worker.signal(SIGTERM);
  EXPECT_EQ(trio.worker.wait(), 3);
  EXPECT_NE(trio.worker.errors().find("gave up"), std::string::npos);
  EXPECT_EQ(trio.self.finish(), FI_ECONNRESET);
}

TEST(WorkerDrain, WaitsForASilentInitiatorOnlyAsLongAsItIsTold) {
  Trio trio({}, {.flags = {"--drain", "0"}});
  ASSERT_EQ(trio.self.flush(), 0);
  trio.self.paused = true;
  trio.worker.signal(SIGTERM);
  EXPECT_EQ(trio.worker.wait(), 0);
}

}  // namespace
}  // namespace rdmo::test::worker
