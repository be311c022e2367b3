// SPDX-License-Identifier: BSD-2-Clause
// Sleeping until something happens. A wake-up that is lost shows as a test that passes its deadline.
// RDMO_TEST_WAKE_ROUNDS sets the rounds of the WakeUps tests; a million need a longer RDMO_TEST_DEADLINE.
#include <poll.h>

#include "messaging/host.hpp"
#include "messaging/transfer.hpp"

namespace rdmo::test::messaging {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kForever = -1;

// The ways in which a program can sleep until its next receive completes.
enum class Sleep : uint8_t { kQueue, kCounter, kQueueDescriptor, kCounterDescriptor };
constexpr std::array kSleeps{Sleep::kQueue, Sleep::kCounter, Sleep::kQueueDescriptor,
                             Sleep::kCounterDescriptor};

Options waitable(uint64_t caps = kUsualCaps) { return {.caps = caps, .wait = FI_WAIT_FD, .counters = true}; }

int descriptor_of(fid* object) {
  int fd = -1;
  check(fi_control(object, FI_GETWAIT, &fd));
  return fd;
}

// The loop of fi_poll(3). `done` is asked again after fi_trywait, which makes progress too.
void sleep_on_descriptor(Node& node, fid* object, const std::function<bool()>& done) {
  pollfd readable{descriptor_of(object), POLLIN, 0};
  while (!done()) {
    const int result = fi_trywait(node.fabric, &object, 1);
    if (result == -FI_EAGAIN) continue;
    check(result);
    if (done()) return;
    poll(&readable, 1, kForever);
  }
}

fi_cq_tagged_entry sleep_on_queue(fid_cq* cq) {
  fi_cq_tagged_entry entry{};
  check(fi_cq_sread(cq, &entry, 1, nullptr, kForever));
  return entry;
}

// Sleeps until the node's receive number `count` has completed, and takes its entry.
void sleep_until_received(Node& node, Sleep how, uint64_t count) {
  note_wait();
  fi_cq_tagged_entry entry{};
  const auto take_entry = [&] { return fi_cq_read(node.rx_cq, &entry, 1) == 1; };
  if (how == Sleep::kQueue) {
    sleep_on_queue(node.rx_cq);
  } else if (how == Sleep::kQueueDescriptor) {
    // Nothing but the wake-up may come between fi_trywait and the sleep.
    pollfd readable{descriptor_of(&node.rx_cq->fid), POLLIN, 0};
    for (fid* object = &node.rx_cq->fid; !take_entry();) {
      if (fi_trywait(node.fabric, &object, 1) == 0) poll(&readable, 1, kForever);
    }
  } else {
    if (how == Sleep::kCounter)
      check(fi_cntr_wait(node.rx_counter, count, kForever));
    else
      sleep_on_descriptor(node, &node.rx_counter->fid,
                          [&] { return fi_cntr_read(node.rx_counter) >= count; });
    if (!take_entry()) fail("woke before the receive had completed");
  }
}

TEST(Waiting, TimeoutsRunTheirFullLength) {
  for (const fi_wait_obj wait : {FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD}) {
    Node node({.wait = wait, .counters = true});
    fi_cq_tagged_entry entry{};
    EXPECT_EQ(fi_cq_sread(node.rx_cq, &entry, 1, nullptr, 0), -FI_EAGAIN);
    EXPECT_EQ(fi_cntr_wait(node.rx_counter, 0, 0), 0);
    const auto start = Clock::now();
    EXPECT_EQ(fi_cq_sread(node.rx_cq, &entry, 1, nullptr, 15), -FI_EAGAIN);
    EXPECT_EQ(fi_cntr_wait(node.rx_counter, 1, 15), -FI_ETIMEDOUT);
    EXPECT_GE(Clock::now() - start, 30ms);
  }
}

TEST(Waiting, ASleeperAcceptsAConnectionAndReceivesOnEveryProtocol) {
  Peer sleeper([](Channel& channel) {
    Side self(channel, waitable());
    uint64_t count = 0;
    for (const Sleep how : kSleeps) {
      for (const size_t size : kProtocolSizes) {
        Buffer in(size);
        post_recv(self, in);
        channel.notify();
        sleep_until_received(self, how, ++count);
        EXPECT_TRUE(in.holds(size, count));
      }
    }
    self.barrier();
  });
  Side self(sleeper);
  for (uint64_t count = 0; count < kSleeps.size() * kProtocolSizes.size(); ++count) {
    Buffer out(kProtocolSizes[count % kProtocolSizes.size()], count + 1);
    sleeper.await();
    await_sleep(sleeper.pid());
    post_send(self, self.peer, out);
    self.tx_ok();
  }
  self.barrier();
}

TEST(Waiting, ASleepingSenderWakesWhenTheLinkHasRoomAgain) {
  const size_t count = scaled(2000, 150);
  Peer sender([&](Channel& channel) {
    Side self(channel, waitable());
    send_one(self, self.peer);
    channel.await();
    Buffer out(kEagerBytes, 1);
    for (size_t i = 0; i < count; ++i) post_send(self, self.peer, out);
    post_send(self, self.peer, out, {.flags = FI_MATCH_COMPLETE});
    for (size_t i = 0; i <= count; ++i) sleep_on_queue(self.tx_cq);
  });
  Side self(sender);
  receive_one(self);
  self.paused = true;
  sender.notify();
  await_sleep(sender.pid());
  self.paused = false;
  Buffer in(kEagerBytes);
  for (size_t i = 0; i <= count; ++i) post_recv(self, in);
  self.rx_ok(count + 1);
  EXPECT_TRUE(in.holds(kEagerBytes, 1));
  sender.join();
}

TEST(Waiting, ALogsConsumerSleepsUntilARecordArrives) {
  Peer consumer([](Channel& channel) {
    Side self(channel, waitable(kUsualCaps | FI_RMA_EVENT));
    RingLog log(self, 4 * kRendezvousBytes);
    channel.send(log.remote());
    check(fi_cntr_wait(self.remote_counter, 1, kForever));
    EXPECT_EQ(log.take(), pattern(kTinyBytes, 1));

    channel.notify();
    EXPECT_EQ(sleep_on_queue(self.rx_cq).data, 99U);
    EXPECT_EQ(log.take(), pattern(kRendezvousBytes, 1));

    // This record writes no entry, and the queue is only something to sleep on.
    channel.notify();
    sleep_on_descriptor(self, &self.rx_cq->fid, [&] { return !log.empty(); });
    EXPECT_EQ(log.take(), pattern(kEagerBytes, 1));
    self.barrier();
  });
  Side self(consumer);
  const auto log = consumer.receive<Remote>();
  Buffer out(kRendezvousBytes, 1);
  await_sleep(consumer.pid());
  POST(fi_rdmo_append(self.ep, out.data(), kTinyBytes, nullptr, self.peer, log.addr, log.key, nullptr));
  consumer.await();
  await_sleep(consumer.pid());
  POST(fi_rdmo_appenddata(self.ep, out.data(), out.size(), nullptr, 99, self.peer, log.addr, log.key,
                          nullptr));
  consumer.await();
  await_sleep(consumer.pid());
  POST(fi_rdmo_append(self.ep, out.data(), kEagerBytes, nullptr, self.peer, log.addr, log.key, nullptr));
  self.tx_ok(3);
  self.barrier();
}

TEST(Waiting, TrywaitRefusesWhileAnEntryWaits) {
  Duo duo(waitable());
  Buffer out(8, 1);
  Buffer in(8);
  post_recv(duo.receiver, in);
  post_send(duo.sender, duo.to, out);
  wait_until([&] { return fi_cntr_read(duo.receiver.rx_counter) == 1; });
  std::array objects{&duo.receiver.tx_cq->fid, &duo.receiver.rx_cq->fid};
  EXPECT_EQ(fi_trywait(duo.receiver.fabric, objects.data(), 2), -FI_EAGAIN);
  duo.receiver.rx_ok();
  EXPECT_EQ(TRY_POST(fi_trywait(duo.receiver.fabric, objects.data(), 2)), 0);

  // An entry that the program's own call writes must show on the descriptor too.
  post_recv(duo.receiver, in);
  check(fi_cancel(&duo.receiver.ep->fid, &in));
  pollfd readable{descriptor_of(objects[1]), POLLIN, 0};
  EXPECT_EQ(poll(&readable, 1, kForever), 1);
}

TEST(Waiting, ABlockedWaiterUsesUnderOnePercentOfACore) {
  constexpr double kLimit = 0.01;
  constexpr std::array kWays{Sleep::kQueue, Sleep::kCounter, Sleep::kQueueDescriptor};
  Peer sleeper([&](Channel& channel) {
    Side self(channel, waitable());
    receive_one(self);
    uint64_t count = 1;
    for (const Sleep how : kWays) {
      Buffer in(0);
      post_recv(self, in);
      channel.notify();
      sleep_until_received(self, how, ++count);
    }
  });
  Side self(sleeper);
  send_one(self, self.peer);
  for (const Sleep how : kWays) {
    sleeper.await();
    await_sleep(sleeper.pid());
    EXPECT_LT(cpu_share(sleeper.pid(), kLimit), kLimit) << "way " << static_cast<int>(how);
    POST(fi_inject(self.ep, nullptr, 0, self.peer));
  }
  sleeper.join();
}

uint64_t wake_rounds() {
  const char* setting = std::getenv("RDMO_TEST_WAKE_ROUNDS");
  if (setting == nullptr) return scaled(1000, 50);
  char* rest = nullptr;
  const long long rounds = std::strtoll(setting, &rest, 10);
  if (rounds < 1 || *rest != '\0') fail("RDMO_TEST_WAKE_ROUNDS must be a positive number");
  return static_cast<uint64_t>(rounds);
}

// Both sides sleep in every round. Each answers after a varying delay, so that messages arrive before, while
// and after the other stops spinning and falls asleep.
void bounce_between_sleepers(Sleep how) {
  constexpr uint64_t kLongestDelayNs = 50'000;
  const uint64_t rounds = wake_rounds();
  const auto play = [&](Side& self, bool serves) {
    uint64_t ball = 0;
    for (uint64_t round = 1; round <= rounds; ++round) {
      const auto hit = [&] {
        const auto until = Clock::now() + std::chrono::nanoseconds(mix(round) % kLongestDelayNs);
        while (Clock::now() < until) continue;
        POST(fi_inject(self.ep, &round, sizeof round, self.peer));
      };
      POST(fi_recv(self.ep, &ball, sizeof ball, nullptr, FI_ADDR_UNSPEC, nullptr));
      if (serves) hit();
      sleep_until_received(self, how, round);
      ASSERT_EQ(ball, round);
      if (!serves) hit();
    }
  };
  run_pair(
      waitable(), [&](Side& self) { play(self, true); }, [&](Side& self) { play(self, false); });
}

TEST(WakeUps, NoneIsLostOnAQueue) { bounce_between_sleepers(Sleep::kQueue); }
TEST(WakeUps, NoneIsLostOnACounter) { bounce_between_sleepers(Sleep::kCounter); }
TEST(WakeUps, NoneIsLostOnADescriptor) { bounce_between_sleepers(Sleep::kQueueDescriptor); }

TEST(ThreadsWaiting, ASignalEndsEveryWaitOnce) {
  Node node(waitable());
  node.paused = true;
  fi_cq_tagged_entry entry{};
  std::deque<Sleeper> readers;
  for (int i = 0; i < 3; ++i) {
    readers.emplace_back(
        [&] { EXPECT_EQ(fi_cq_sread(node.rx_cq, &entry, 1, nullptr, kForever), -FI_EAGAIN); });
  }
  EXPECT_EQ(fi_cq_signal(node.rx_cq), 0);
  for (Sleeper& reader : readers) reader.join();

  // One that comes just before the wait is not lost, and does not end the wait after that.
  EXPECT_EQ(fi_cq_signal(node.rx_cq), 0);
  EXPECT_EQ(fi_cq_sread(node.rx_cq, &entry, 1, nullptr, kForever), -FI_EAGAIN);
  const auto start = Clock::now();
  EXPECT_EQ(fi_cq_sread(node.rx_cq, &entry, 1, nullptr, 10), -FI_EAGAIN);
  EXPECT_GE(Clock::now() - start, 10ms);
}

TEST(ThreadsWaiting, AnErrorEndsAWait) {
  Node node(waitable());
  node.paused = true;
  Buffer in(8);
  post_recv(node, in);
  fi_cq_tagged_entry entry{};
  Sleeper reader([&] { EXPECT_EQ(fi_cq_sread(node.rx_cq, &entry, 1, nullptr, kForever), -FI_EAVAIL); });
  Sleeper counter([&] { EXPECT_EQ(fi_cntr_wait(node.rx_counter, 1, kForever), -FI_EAVAIL); });
  check(fi_cancel(&node.ep->fid, &in));
  reader.join();
  counter.join();
  EXPECT_EQ(node.wait_rx().err, FI_ECANCELED);
}

TEST(ThreadsWaiting, EachOfSeveralReadersGetsOneEntry) {
  constexpr size_t kReaders = 4;
  Duo duo({}, waitable(kDirectedCaps));
  duo.receiver.paused = true;
  Buffers in;
  std::array<fi_cq_tagged_entry, kReaders> entries{};
  std::deque<Sleeper> readers;
  for (fi_cq_tagged_entry& entry : entries) {
    post_recv(duo.receiver, in.emplace_back(0));
    readers.emplace_back([&] {
      fi_addr_t source = FI_ADDR_NOTAVAIL;
      EXPECT_EQ(fi_cq_sreadfrom(duo.receiver.rx_cq, &entry, 1, &source, nullptr, kForever), 1);
      EXPECT_EQ(source, duo.from);
    });
  }
  // The reader that leaves must hand the watch over the links to those that stay.
  for (ptrdiff_t sent = 1; sent <= ptrdiff_t{kReaders}; ++sent) {
    POST(fi_inject(duo.sender.ep, nullptr, 0, duo.to));
    wait_until([&] { return std::ranges::count_if(readers, &Sleeper::finished) == sent; });
  }
  std::set<void*> contexts;
  for (const fi_cq_tagged_entry& entry : entries) contexts.insert(entry.op_context);
  EXPECT_EQ(contexts.size(), kReaders);
}

TEST(ThreadsWaiting, EachWaiterOnACounterWakesAtItsOwnThreshold) {
  Duo duo({}, waitable());
  duo.receiver.paused = true;
  fid_cntr* counter = duo.receiver.rx_counter;
  std::deque<Sleeper> waiters;
  for (uint64_t threshold = 1; threshold <= 4; ++threshold) {
    waiters.emplace_back([counter, threshold] {
      EXPECT_EQ(fi_cntr_wait(counter, threshold, kForever), 0);
      EXPECT_GE(fi_cntr_read(counter), threshold);
    });
  }
  Buffer in(0);
  for (size_t i = 0; i < waiters.size(); ++i) {
    EXPECT_FALSE(waiters[i].finished());
    if (i % 2 == 0) {
      post_recv(duo.receiver, in);
      POST(fi_inject(duo.sender.ep, nullptr, 0, duo.to));
    } else {
      check(fi_cntr_add(counter, 1));
    }
    waiters[i].join();
  }
}

TEST(ThreadsWaiting, ASleeperCarriesOnWhatAnotherThreadPosts) {
  Duo duo(waitable(), {});
  duo.sender.paused = true;
  for (const size_t size : kProtocolSizes) {
    Buffer out(size, 1);
    Buffer in(size);
    Sleeper reader([&] { EXPECT_EQ(sleep_on_queue(duo.sender.tx_cq).op_context, &out); });
    post_recv(duo.receiver, in);
    post_send(duo.sender, duo.to, out);
    reader.join();
    duo.receiver.rx_ok();
    EXPECT_TRUE(in.holds(size, 1));
  }
}

}  // namespace
}  // namespace rdmo::test::messaging
