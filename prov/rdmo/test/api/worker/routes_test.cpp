// SPDX-License-Identifier: BSD-2-Clause
// Requests go to the worker and messages to the target: order between the two, and what the target hears.
#include "messaging/host.hpp"
#include "worker/daemon.hpp"
#include "worker/ledger.hpp"
#include "worker/memory.hpp"

namespace rdmo::test::worker {
namespace {

constexpr uint64_t kWord = 0x1122'3344'5566'7788;
// How many completions a worker holds for one endpoint.
constexpr size_t kNoticeWindow = 1024;

// Both routes are open, and a receive is posted.
struct Routes : Trio {
  explicit Routes(const Options& options = {}) : Trio(options), region(target, sizeof kWord) {
    for (int i = 0; i < 2; ++i)
      POST(fi_recv(target.ep, &received, sizeof received, nullptr, FI_ADDR_UNSPEC, nullptr));
    send(0);
    self.tx_ok();
    target.rx_ok();
    EXPECT_EQ(self.flush(), 0);
  }

  void send(uint64_t flags) {
    const iovec buffer{const_cast<uint64_t*>(&kWord), sizeof kWord};
    const fi_msg msg{&buffer, nullptr, 1, self.peer, nullptr, 0};
    POST(fi_sendmsg(self.ep, &msg, flags | FI_COMPLETION));
  }
  void write(uint64_t flags) {
    self.start(Verb::kWrite, {&kWord, sizeof kWord}, {{region.remote(), sizeof kWord}},
               {.flags = flags | FI_COMPLETION});
  }
  [[nodiscard]] bool written() const { return *region.as<volatile uint64_t>() == kWord; }

  Region region;
  uint64_t received = 0;
};

Options with_fence() { return {.caps = FI_MSG | FI_RMA | FI_ATOMIC | FI_FENCE}; }

void expect_send_to_wait_for_write(const Options& options, uint64_t send_flags) {
  Routes routes(options);
  routes.worker.stop();
  routes.write(0);
  routes.send(send_flags);
  progress_for(kQuietTime);
  const bool overtook = poll_cq(routes.target.rx_cq).has_value();
  routes.worker.resume();
  ASSERT_FALSE(overtook);
  routes.target.rx_ok();
  EXPECT_TRUE(routes.written());
  routes.self.tx_ok(2);
}

TEST_IF(!on_link("verbs"), WorkerRoutes, AFencedSendWaitsForAWrite) {
  expect_send_to_wait_for_write(with_fence(), FI_FENCE);
}

TEST_IF(!on_link("verbs"), WorkerRoutes, ASendWaitsForAWriteUnderOrderSaw) {
  expect_send_to_wait_for_write({.hints = [](fi_info& hints) { hints.tx_attr->msg_order = FI_ORDER_SAW; }},
                                0);
}

TEST_IF(!on_link("verbs"), WorkerRoutes, AFencedWriteWaitsForASend) {
  Routes routes(with_fence());
  routes.target.paused = true;
  routes.send(FI_DELIVERY_COMPLETE);
  routes.write(FI_FENCE);
  EXPECT_TRUE(routes.self.quiet());
  EXPECT_FALSE(routes.written());
  routes.target.paused = false;
  routes.self.tx_ok(2);
  EXPECT_TRUE(routes.written());
}

TEST_IF(!on_link("verbs"), WorkerRoutes, AMessagePassesAStoppedWorkerAndAFlushDoesNot) {
  Routes routes;
  routes.worker.stop();
  const Remote word = routes.region.remote();
  POST(fi_inject_write(routes.self.ep, &kWord, sizeof kWord, routes.self.peer, word.addr, word.key));
  routes.send(0);
  routes.target.rx_ok();
  routes.self.tx_ok();
  routes.self.start(Verb::kFlush, {}, {});
  EXPECT_TRUE(routes.self.quiet());
  EXPECT_FALSE(routes.written());
  routes.worker.resume();
  routes.self.tx_ok();
  EXPECT_TRUE(routes.written());
}

TEST_IF(!on_link("verbs"), WorkerRoutes, AnInjectedMessageDoesNotFailWithTheWorker) {
  Trio trio;
  uint64_t received = 0;
  POST(fi_recv(trio.target.ep, &received, sizeof received, nullptr, FI_ADDR_UNSPEC, nullptr));
  trio.target.paused = true;
  ASSERT_EQ(trio.self.flush(), 0);
  const auto inject = [&] { return fi_inject(trio.self.ep, &kWord, sizeof kWord, trio.self.peer); };
  ASSERT_EQ(inject(), -FI_EAGAIN);
  trio.worker.stop();
  trio.self.start(Verb::kFlush, {}, {});
  trio.worker.kill();
  ASSERT_EQ(trio.self.finish(), FI_ECONNRESET);
  ASSERT_EQ(inject(), -FI_EAGAIN);
  trio.target.paused = false;
  POST(inject());
  trio.target.rx_ok();
  EXPECT_EQ(received, kWord);
}

TEST_IF(!on_link("verbs"), WorkerRoutes, TheTargetsOwnAppendsGoThroughItsWorker) {
  for (const Kind kind : {Kind::kHeap, Kind::kAllocated}) {
    Daemon worker;
    Node target(worker.attaching({.stats = true}));
    const Memory memory(target, kind, kLedgerBytes);
    Ledger ledger(memory->data());
    Initiator other(target.address());
    Writer own(target, target.insert(target.address()), memory->remote(), 0);
    Writer others(other, other.peer, memory->remote(), 1);
    wait_until([&] {
      ledger.drain();
      own.step();
      others.step();
      return std::min(own.succeeded.size(), others.succeeded.size()) >= scaled(300, 50);
    });
    ledger.settle(own);
    ledger.settle(others);
    EXPECT_TRUE(own.errors.empty() && others.errors.empty());
    EXPECT_EQ(worker.counts().at("requests"), own.succeeded.size() + others.succeeded.size());
    EXPECT_EQ(target.close_for_stats().at("executed"), 0U);
  }
}

Options with_events(fi_wait_obj wait) {
  return {.caps = FI_MSG | FI_RMA | FI_ATOMIC | FI_RMA_EVENT, .wait = wait, .counters = true};
}

void append_with_data(Initiator& self, Remote log, uint64_t data) {
  POST(fi_rdmo_appenddata(self.ep, &kWord, sizeof kWord, nullptr, data, self.peer, log.addr, log.key,
                          nullptr));
}

TEST_IF(!on_link("verbs"), WorkerNotices, PushBackWhileTheTargetIsStoppedAndNoneIsLost) {
  constexpr size_t kCount = kNoticeWindow + 200;
  const Daemon worker;
  Peer target([&](Channel& parent) {
    Node node(worker.attaching(with_events(FI_WAIT_NONE)));
    const Log log(node, kCount * sizeof kWord, 0);
    node.paused = true;
    parent.send(node.address());
    parent.send(log.remote());
    parent.sleep_until_ready();
    node.paused = false;
    for (size_t i = 0; i < kCount; ++i) {
      ASSERT_EQ(node.rx_ok().data, i);
      ASSERT_GT(log.tail(), i * sizeof kWord);
    }
    wait_until([&] { return fi_cntr_read(node.remote_counter) >= kCount; });
    parent.await();
    parent.await();
    EXPECT_EQ(fi_cntr_read(node.remote_counter), kCount);
    EXPECT_FALSE(poll_cq(node.rx_cq));
  });
  Initiator self(target.receive<Address>());
  const auto log = target.receive<Remote>();
  target.stop();
  for (size_t i = 0; i < kCount; ++i) append_with_data(self, log, i);
  self.tx_ok(kNoticeWindow);
  ASSERT_TRUE(self.quiet());
  target.resume();
  target.notify();
  self.tx_ok(kCount - kNoticeWindow);
  target.notify();
  target.join();
}

TEST_IF(!on_link("verbs"), WorkerNotices, WakeAConsumerThatSleepsOnItsQueueOrCounter) {
  const Daemon worker;
  Peer target([&](Channel& parent) {
    Node node(worker.attaching(with_events(FI_WAIT_UNSPEC)));
    const Log log(node, kKiB, kFramed);
    parent.send(node.address());
    parent.send(log.remote());
    fi_cq_tagged_entry entry{};
    note_wait();
    ASSERT_EQ(fi_cq_sread(node.rx_cq, &entry, 1, nullptr, -1), 1);
    EXPECT_EQ(entry.data, 7U);
    EXPECT_EQ(log.tail(), framed_size(sizeof kWord));
    parent.notify();
    note_wait();
    EXPECT_EQ(fi_cntr_wait(node.remote_counter, 2, -1), 0);
    EXPECT_EQ(log.tail(), 2 * framed_size(sizeof kWord));
    parent.barrier();
  });
  Initiator self(target.receive<Address>());
  const auto log = target.receive<Remote>();
  messaging::await_sleep(target.pid());
  append_with_data(self, log, 7);
  self.tx_ok();
  target.await();
  messaging::await_sleep(target.pid());
  EXPECT_EQ(self.append(log, sizeof kWord, 1), 0);
  target.barrier();
}

}  // namespace
}  // namespace rdmo::test::worker
