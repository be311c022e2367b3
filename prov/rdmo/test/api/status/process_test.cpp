// SPDX-License-Identifier: BSD-2-Clause
// What `rdmo-info --pid` says of a process. It runs as the process's child, which Yama denies all tracing.
#include <unistd.h>

#include "one_sided/log.hpp"
#include "status/report.hpp"

namespace rdmo::test::status {
namespace {

// In a Rig.
constexpr const char* kAtTarget = ".endpoints[0].peers[0]";
constexpr const char* kAtInitiator = ".endpoints[1].peers[0]";

bool without_worker() { return !with_worker(); }
// For tests that start many programs, which takes long in an emulated machine.
bool on_shm_or_tcp() { return without_worker() && (on_link("shm") || on_link("tcp")); }
bool on_shm_alone() { return without_worker() && on_link("shm"); }

void post_append(Node& node, fi_addr_t peer, const Bytes& record, Remote log) {
  POST(fi_rdmo_append(node.ep, record.data(), record.size(), nullptr, peer, log.addr, log.key, nullptr));
}

void exchange_one(Rig& rig) {
  uint64_t word = 0;
  POST(fi_recv(rig.target.ep, &word, sizeof word, nullptr, FI_ADDR_UNSPEC, nullptr));
  POST(fi_send(rig.self.ep, &word, sizeof word, nullptr, rig.self.peer, nullptr));
  rig.self.tx_ok();
  rig.target.rx_ok();
}

TEST_IF(without_worker(), Status, ShowsWhatWasPostedWithoutAnotherPoll) {
  Rig rig;
  const Log log(rig.target, 4 * kKiB, kFramed);
  ASSERT_EQ(rig.self.append(log.remote(), 8, 1), 0);
  rig.self.paused = rig.target.paused = true;
  const Bytes first = pattern(24, 1);
  const Bytes later = pattern(8, 2);
  for (const Bytes* record : {&first, &later, &later})
    post_append(rig.self, rig.self.peer, *record, log.remote());
  EXPECT_TRUE(Report(getpid()).at(kAtInitiator, ".link == \"" + link_name() +
                                                    "\" and (.address | sub(\"#.*\"; \"#\")) == \"" +
                                                    host_and_port(rig.target.address()) +
                                                    R"(" and .state == "open" and .fi_addr == 0 and
      (.outgoing | .started == 3 and .queued == 0 and
                   (.oldest | .kind == "append" and .bytes == 24 and .waits_for == "answer")))"));

  rig.self.paused = rig.target.paused = false;
  rig.self.tx_ok(3);
  rig.self.paused = rig.target.paused = true;
  EXPECT_TRUE(Report(getpid()).at(kAtInitiator, ".outgoing | .started == 0 and .oldest == null"));
}

TEST_IF(on_shm_or_tcp(), Status, ShowsAFirstContactThatNobodyAnswers) {
  Rig rig;
  rig.self.paused = rig.target.paused = true;
  const Bytes data = pattern(16, 1);
  for (const uint64_t tag : {0xfedc'ba98'7654'3210, uint64_t{2}})
    check(fi_tsend(rig.self.ep, data.data(), data.size(), nullptr, rig.self.peer, tag, nullptr));
  EXPECT_TRUE(Report(getpid()).at(kAtInitiator, R"(.state == "connecting" and .credit == null and
      (.outgoing | .queued == 2 and .waiting_for == {connection: 1, earlier: 1} and
                   .oldest.tag == "0xfedcba9876543210"))"));
  const Report text(getpid(), false);
  EXPECT_TRUE(text.says("fi_addr 0: connecting on " + link_name()));
  EXPECT_TRUE(text.says("oldest: tagged send of 16 bytes, tag 0xfedcba9876543210, age "));
  EXPECT_TRUE(text.says("waits for a connection\n"));
}

TEST_IF(on_shm_or_tcp(), Status, ShowsSendsThatLackCreditAtBothEnds) {
  constexpr size_t kSends = 1000;
  Rig rig({.settings = {{"FI_RDMO_UNEXPECTED_LIMIT", "64K"}}});
  const Bytes data = pattern(8, 1);
  for (size_t i = 0; i < kSends; ++i)
    POST(fi_send(rig.self.ep, data.data(), data.size(), nullptr, rig.self.peer, nullptr));
  await_report(getpid(), ".endpoints", R"(.[0].unexpected.count as $held | .[1].peers[0] as $target |
      $held > 0 and .[0].peers[0].unexpected_bytes == $held * 648 and $target.credit < 648 and
      $target.outgoing.queued + $held == 1000 and $target.outgoing.oldest.waits_for == "credit")");
}

TEST_IF(on_shm_alone(), Status, ShowsWhyInjectsAreRefusedAndWhatTheySpent) {
  Rig rig;
  exchange_one(rig);
  rig.self.paused = rig.target.paused = true;
  const Report before(getpid());
  size_t sent = 0;
  while (fi_inject(rig.self.ep, &sent, sizeof sent, rig.self.peer) == 0) ++sent;
  const std::string spent = std::to_string(sent * (640 + sizeof sent));
  EXPECT_TRUE(before.at(kAtInitiator, ".refusal == null and .pid == " + std::to_string(getpid())));
  EXPECT_TRUE(Report(getpid()).at(kAtInitiator, R"(.outgoing.oldest == null and
      .refusal.waits_for == (if .credit < 648 then "credit" else "link" end) and
      .credit + )" + spent + " == (" + before.output +
                                                    " | " + kAtInitiator + ".credit)"));
}

TEST_IF(on_shm_or_tcp(), Status, ShowsALargeSendUntilItsDataHasMoved) {
  Rig rig(without_cma());
  Bytes data(4 * kMiB);
  Bytes received(data.size());
  POST(fi_send(rig.self.ep, data.data(), data.size(), nullptr, rig.self.peer, nullptr));
  await_report(getpid(), ".endpoints", R"(.[0].unexpected.oldest[0].bytes == 4194304 and
      .[1].peers[0].outgoing.oldest.waits_for == "receive")");
  rig.self.paused = rig.target.paused = true;
  POST(fi_recv(rig.target.ep, received.data(), received.size(), nullptr, FI_ADDR_UNSPEC, nullptr));
  EXPECT_TRUE(Report(getpid()).at(".endpoints[0]", R"(.unexpected == {count: 0, oldest: []} and
      .receives.count == 1 and (.peers[0].incoming.oldest | .kind == "message" and .waits_for == "data"))"));
}

TEST_IF(on_shm_or_tcp(), Status, ShowsAnAppendThatWaitsForRoom) {
  Rig rig;
  const Log log(rig.target, 4 * kKiB, kWaitingRing);
  const Bytes record = pattern(1500, 1);
  for (int i = 0; i < 4; ++i) post_append(rig.self, rig.self.peer, record, log.remote());
  rig.self.tx_ok(2);
  await_report(getpid(), kAtTarget, R"(.incoming | .waiting_for == {log: 1, earlier: 1} and
      (.oldest | .kind == "append" and .bytes == 1500 and .waits_for == "log"))");
}

TEST_IF(on_shm_alone(), Status, ShowsAnswersThatWaitForTheTargetToReadItsQueue) {
  Rig rig({.cq_size = 16});
  const Region memory(rig.target, 8);
  const uint64_t word = 1;
  const Remote to = memory.remote();
  size_t unanswered = 0;
  for (int refusals = 0, tries = 0; refusals < 100 && tries < 100'000; ++tries) {
    if (fi_writedata(rig.self.ep, &word, sizeof word, nullptr, 1, rig.self.peer, to.addr, to.key, nullptr) ==
        0) {
      ++unanswered;
      refusals = 0;
      continue;
    }
    ++refusals;
    progress();
    while (poll_cq(rig.self.tx_cq)) --unanswered;
  }
  await_report(getpid(), kAtTarget, ".withheld > 0 and .withheld == " + std::to_string(unanswered));
  await_report(getpid(), ".endpoints[0]", ".queue_full and .unread > 65536");
  wait_until([&] { return !poll_cq(rig.target.rx_cq); });
  await_report(getpid(), kAtTarget, ".withheld == 0");
}

TEST_IF(on_shm_alone(), Status, APeerThatIsRemovedIsNoLongerConnecting) {
  Rig rig;
  rig.target.paused = true;
  const uint64_t word = 1;
  fi_addr_t peer = rig.self.peer;
  check(fi_send(rig.self.ep, &word, sizeof word, nullptr, peer, nullptr));
  check(fi_av_remove(rig.self.av, &peer, 1, 0));
  await_report(getpid(), ".endpoints[1].peers", R"(all(.state != "connecting" and .fi_addr == null))");
}

// The time itself is the input here.
TEST_IF(on_shm_alone(), Status, AnAgeLiesWithinItsBoundsAfterAPause) {
  Rig rig;
  const Log log(rig.target, 4 * kKiB, kFramed);
  ASSERT_EQ(rig.self.append(log.remote(), 8, 1), 0);
  rig.self.paused = rig.target.paused = true;
  usleep(200'000);
  const Bytes record = pattern(8, 1);
  const auto began = std::chrono::steady_clock::now();
  post_append(rig.self, rig.self.peer, record, log.remote());
  usleep(200'000);
  for (const bool polls : {false, true}) {
    rig.self.paused = !polls;
    progress();
    const Report report(getpid());
    const std::chrono::duration<double> most = std::chrono::steady_clock::now() - began;
    EXPECT_TRUE(report.at(kAtInitiator, ".outgoing.oldest | .age >= 0.18 and .least_age <= 0.02 + " +
                                            std::to_string(most.count())));
  }
  await_report(getpid(), kAtInitiator, ".outgoing.oldest.least_age > 0.1");
}

TEST_IF(on_shm_or_tcp(), Status, ShowsASleeperWhoseReceiveHasTheWrongTag) {
  Peer sleeper([](Channel& parent) {
    Side self(parent, {.caps = FI_TAGGED | FI_DIRECTED_RECV, .wait = FI_WAIT_UNSPEC});
    // So many that the search for the other tag has them indexed.
    std::array<uint32_t, 50> words{};
    for (size_t i = 0; i < words.size(); ++i)
      POST(fi_trecv(self.ep, &words[i], sizeof words[i], nullptr, self.peer, 0x100 + i, 0, nullptr));
    parent.notify();
    fi_cq_tagged_entry entry{};
    note_wait();
    check(fi_cq_sread(self.rx_cq, &entry, 1, nullptr, -1));
    self.paused = true;
    parent.barrier();
    parent.await();
  });
  Side self(sleeper);
  sleeper.await();
  const uint32_t word = 1;
  POST(fi_tinject(self.ep, &word, sizeof word, self.peer, 7));
  await_report(sleeper.pid(), ".endpoints[0]", R"(.asleep and .counts.unexpected == 1 and
      (.receives | .count == 50 and .oldest[0].tag == "0x100" and .oldest[0].source.fi_addr == 0) and
      (.unexpected | .count == 1 and .oldest[0].tag == "0x7"))");

  POST(fi_tinject(self.ep, &word, sizeof word, self.peer, 0x100));
  sleeper.barrier();
  await_report(sleeper.pid(), ".endpoints[0]", R"((.asleep | not) and
      (.receives | .count == 49 and all(.oldest[]; .tag == "0x101")))");
  sleeper.notify();
}

TEST_IF(on_shm_or_tcp(), Status, IsWholeWhereverTheProcessIsStopped) {
  constexpr size_t kWindow = 300;
  Peer busy([](Channel& parent) {
    Side self(parent);
    const auto memory = parent.receive<Remote>();
    const uint64_t word = 1;
    const auto write = [&] {
      POST(fi_write(self.ep, &word, sizeof word, nullptr, self.peer, memory.addr, memory.key, nullptr));
    };
    // The parent never answers an append that waits for room.
    const auto log = parent.receive<Remote>();
    const Bytes record = pattern(2000, 1);
    for (int i = 0; i < 3; ++i) post_append(self, self.peer, record, log);
    self.tx_ok(2);
    parent.notify();
    while (!parent.ready()) {
      for (size_t i = 0; i < kWindow; ++i) write();
      self.tx_ok(kWindow);
    }
    parent.await();
  });
  Side self(busy);
  const Region memory(self, 8);
  const Log log(self, 4 * kKiB, kWaitingRing);
  busy.send(memory.remote());
  busy.send(log.remote());
  busy.await();
  const std::string sound = R"((.endpoints | length) == 1 and .complete and (.endpoints[0].peers |
      length == 1 and .[0].state == "open" and
      (.[0].outgoing | .started + .queued <= 301 and .oldest.kind == "append" and .oldest.bytes == 2000)))";
  EXPECT_TRUE(Report(busy.pid()).at(".", "(.stopped | not) and " + sound));
  for (size_t round = 0; round < scaled(4, 2); ++round) {
    progress_for(std::chrono::milliseconds(2));
    busy.stop();
    EXPECT_TRUE(Report(busy.pid()).at(".", ".stopped and " + sound));
    busy.resume();
  }
  busy.notify();
  busy.join();
}

TEST_IF(on_shm_or_tcp(), Status, ShowsWhichPeersHaveClosedOrFailed) {
  Peer doomed([](Channel& parent) {
    const Side self(parent);
    parent.await();
  });
  Side self(doomed);
  Node other;
  const uint64_t word = 1;
  for (const fi_addr_t peer : {self.peer, self.insert(other.address())}) {
    POST(fi_send(self.ep, &word, sizeof word, nullptr, peer, nullptr));
    self.tx_ok();
  }
  doomed.kill();
  other.close_endpoint();
  await_report(getpid(), ".endpoints",
               R"(length == 1 and (.[0].peers | map(.state) == ["failed", "closed"] and
      (.[0].failure | contains("was lost"))))");
}

TEST_IF(on_shm_or_tcp(), WorkerStatus, ShowsTheWorkerItsTargetAndItsInitiator) {
  worker::Daemon daemon;
  EXPECT_TRUE(Report(daemon.pid()).at(".endpoints", "length == 0"));
  Node target(daemon.attaching());
  Initiator self(target.address());
  const Log log(target, 4 * kKiB, kWaitingRing);
  const Bytes record = pattern(2000, 1);
  for (int i = 0; i < 3; ++i) post_append(self, self.peer, record, log.remote());
  self.tx_ok(2);
  await_report(daemon.pid(), ".endpoints[0]",
               R"(.proxy and .peers[0].incoming.oldest.waits_for == "log" and .target_pid == )" +
                   std::to_string(getpid()));
  EXPECT_TRUE(Report(getpid()).at(".endpoints", R"(.[0].worker as $worker | .[1].peers |
      .[0].outgoing.started == 1 and .[1].address == $worker and .[1].worker_of.fi_addr == 0)"));
}

TEST_IF(on_shm_alone(), WorkerStatus, ShowsWhatWasExecutedAndThatTheTargetsQueueIsFull) {
  worker::Daemon daemon;
  Node target(daemon.attaching({.cq_size = 16}));
  Initiator self(target.address());
  const Region memory(target, 8);
  const uint64_t word = 1;
  const Remote to = memory.remote();
  const auto write = [&] {
    return fi_writedata(self.ep, &word, sizeof word, nullptr, 1, self.peer, to.addr, to.key, nullptr);
  };
  POST(write());
  self.tx_ok();
  await_report(daemon.pid(), ".endpoints[0]", ".counts.executed == 1");
  await_report(getpid(), ".endpoints[0]", ".unread == 1 and (.queue_full | not)");

  // One more than the queue takes, and then a whole window, of which the board has room for less.
  for (size_t i = 0; i < 65536; ++i) {
    POST(write());
    if (i >= 1024) self.tx_ok();
  }
  self.tx_ok(1024);
  await_report(getpid(), ".endpoints[0]", ".queue_full and .unread == 65537");
  for (size_t i = 0; i < 4096; ++i) POST(write());
  await_report(daemon.pid(), ".endpoints[0].peers[0]", R"(.incoming.oldest.waits_for == "queue")");
  EXPECT_TRUE(Report(getpid(), false).says("so peers that send CQ data are held back"));
  wait_until([&] { return !poll_cq(target.rx_cq); });
  self.tx_ok(4096);
  await_report(daemon.pid(), ".endpoints[0]", ".counts.executed == 65537 + 4096");
}

}  // namespace
}  // namespace rdmo::test::status
