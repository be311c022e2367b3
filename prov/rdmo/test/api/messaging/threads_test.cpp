// SPDX-License-Identifier: BSD-2-Clause
// Threading levels and automatic progress. The ThreadSanitizer lane picks these suites by name.
#include <csignal>
#include <cstring>
#include <fstream>
#include <mutex>
#include <utility>

#include "messaging/host.hpp"
#include "messaging/transfer.hpp"

namespace rdmo::test::messaging {
namespace {

constexpr size_t kThreads = 4;

Options threaded(fi_threading level, fi_progress progress = FI_PROGRESS_MANUAL) {
  return {.hints = [=](fi_info& hints) {
    hints.domain_attr->threading = level;
    hints.domain_attr->data_progress = progress;
  }};
}

Options automatic(fi_threading level = FI_THREAD_SAFE) { return threaded(level, FI_PROGRESS_AUTO); }

void on_threads(size_t count, const std::function<void(size_t)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (size_t i = 0; i < count; ++i) threads.push_back(start_thread([&body, i] { body(i); }));
  note_wait();
}

// An operation whose completion any thread may read. ThreadSanitizer sees a mutex even in code that it did
// not instrument, but not an atomic.
class Flagged {
 public:
  void finish() {
    const std::lock_guard held(mutex_);
    EXPECT_FALSE(std::exchange(done_, true)) << "an operation completed twice";
  }
  [[nodiscard]] bool done() const {
    const std::lock_guard held(mutex_);
    return done_;
  }

 private:
  mutable std::mutex mutex_;
  bool done_ = false;
};

void await_flagged(Duo& duo, std::initializer_list<const Flagged*> operations) {
  wait_until([&] {
    for (fid_cq* cq : {duo.sender.tx_cq, duo.receiver.rx_cq}) {
      while (const auto entry = poll_cq(cq)) {
        EXPECT_EQ(entry->err, 0) << entry->text;
        static_cast<Flagged*>(entry->op_context)->finish();
      }
    }
    return std::ranges::all_of(operations, &Flagged::done);
  });
}

// One round of one thread: a message, an addition and an append, all under way at once.
void work_one_round(Duo& duo, Remote sum, Remote log, uint64_t thread, uint64_t round) {
  const size_t size = kProtocolSizes[(thread + round) % kProtocolSizes.size()];
  const uint64_t record = thread << 32 | round;
  const uint64_t one = 1;
  Buffer out(size, record);
  Buffer in(size);
  Flagged sent;
  Flagged received;
  Flagged added;
  Flagged appended;
  fid_ep* ep = duo.sender.ep;
  check(fi_tsend(ep, out.data(), size, nullptr, duo.to, thread, &sent));
  check(fi_trecv(duo.receiver.ep, in.data(), size, nullptr, FI_ADDR_UNSPEC, thread, 0, &received));
  check(fi_atomic(ep, &one, 1, nullptr, duo.to, sum.addr, sum.key, FI_UINT64, FI_SUM, &added));
  check(fi_rdmo_append(ep, &record, 8, nullptr, duo.to, log.addr, log.key, &appended));
  await_flagged(duo, {&sent, &received, &added, &appended});
  EXPECT_TRUE(in.holds(size, record));
}

// Each thread's records must be there once, and in its order.
void expect_records(RingLog& log, size_t threads, uint64_t rounds) {
  std::vector<uint64_t> next(threads);
  while (!log.empty()) {
    uint64_t record = 0;
    std::memcpy(&record, log.take().data(), sizeof record);
    ASSERT_EQ(record & UINT32_MAX, next.at(record >> 32)++);
  }
  EXPECT_EQ(next, std::vector<uint64_t>(threads, rounds));
}

void share_one_endpoint(Options options) {
  const uint64_t rounds = scaled(100, 12);
  options.counters = true;
  Duo duo(options);
  const Region sum(duo.receiver, 8);
  RingLog log(duo.receiver, 16 * kThreads * rounds);
  on_threads(kThreads, [&](size_t thread) {
    for (uint64_t round = 0; round < rounds; ++round)
      work_one_round(duo, sum.remote(), log.remote(), thread, round);
  });
  EXPECT_EQ(fi_cntr_read(duo.sender.tx_counter), 3 * kThreads * rounds);
  EXPECT_EQ(fi_cntr_read(duo.receiver.rx_counter), kThreads * rounds);
  EXPECT_EQ(*sum.as<uint64_t>(), kThreads * rounds);
  expect_records(log, kThreads, rounds);
}

TEST(Threads, FourShareOneEndpoint) { share_one_endpoint(threaded(FI_THREAD_SAFE)); }

TEST(Threads, AddressesAndRegionsChangeUnderTraffic) {
  const uint64_t rounds = scaled(60, 8);
  const Service nobody;
  Duo duo({.caps = kDirectedCaps});
  const Region sum(duo.receiver, 8);
  RingLog log(duo.receiver, 16 * rounds);
  std::atomic<bool> done{false};
  const std::jthread churn = start_thread([&] {
    wait_until([&] {
      for (Node* node : {&duo.sender, &duo.receiver}) {
        fi_addr_t address = nobody.insert_into(*node);
        const Region region(*node, 64);
        const auto cq = open_cq(node->domain);
        check(fi_av_remove(node->av, &address, 1, 0));
      }
      return done.load();
    });
  });
  for (uint64_t round = 0; round < rounds; ++round) work_one_round(duo, sum.remote(), log.remote(), 0, round);
  done = true;
  expect_records(log, 1, rounds);
}

// Each thread has an endpoint of its own, and appends through it to one log.
TEST(Threads, EndpointsOfOneDomainShareALogAtEveryLevelThatAllowsIt) {
  const uint64_t rounds = scaled(200, 20);
  for (const fi_threading level : {FI_THREAD_SAFE, FI_THREAD_FID, FI_THREAD_ENDPOINT, FI_THREAD_COMPLETION}) {
    Node first(threaded(level));
    Node second(first, threaded(level));
    ASSERT_EQ(first.info->domain_attr->threading, level);
    RingLog log(first, 32 * rounds);
    on_threads(2, [&](size_t thread) {
      Node& node = thread == 0 ? first : second;
      const fi_addr_t itself = node.insert(node.address());
      for (uint64_t round = 0; round < rounds; ++round) {
        const uint64_t record = thread << 32 | round;
        check(fi_rdmo_append(node.ep, &record, 8, nullptr, itself, 0, log.remote().key, nullptr));
        node.tx_ok();
      }
    });
    expect_records(log, 2, rounds);
  }
}

TEST(Threads, EachHasADomainOfItsOwn) {
  const uint64_t rounds = scaled(50, 8);
  std::array<Address, kThreads> addresses;
  std::atomic<size_t> arrived{0};
  const auto meet_all = [&](size_t time) {
    ++arrived;
    wait_until([&] { return arrived >= time * kThreads; });
  };
  on_threads(kThreads, [&](size_t thread) {
    Node node(threaded(FI_THREAD_DOMAIN));
    addresses[thread] = node.address();
    meet_all(1);
    const fi_addr_t next = node.insert(addresses[(thread + 1) % kThreads]);
    Buffer out(kEagerBytes, (thread + 1) % kThreads);
    for (uint64_t round = 0; round < rounds; ++round) post_send(node, next, out);
    for (uint64_t round = 0; round < rounds; ++round) {
      Buffer in(kEagerBytes);
      post_recv(node, in);
      node.rx_ok();
      EXPECT_TRUE(in.holds(kEagerBytes, thread));
    }
    node.tx_ok(rounds);
    meet_all(2);
  });
}

std::set<int> threads_beyond(const std::set<int>& known) {
  std::set<int> threads = numbers_in("/proc/self/task");
  std::erase_if(threads, [&](int thread) { return known.contains(thread); });
  return threads;
}

std::set<int> present_threads() {
  // A sanitizer starts a thread of its own along with the program's first.
  start_thread([] {}).join();
  return threads_beyond({});
}

uint64_t blocked_signals(int thread) {
  std::ifstream status("/proc/self/task/" + std::to_string(thread) + "/status");
  for (std::string word; status >> word && word != "SigBlk:";) continue;
  uint64_t mask = 0;
  status >> std::hex >> mask;
  return mask;
}

// UCX starts a thread of its own, and a worker takes one.
TEST_IF(!on_link("ucx"), AutoProgress, NoThreadRunsUnlessItIsAskedFor) {
  const std::set<int> before = present_threads();
  Duo duo({.wait = FI_WAIT_FD});
  duo.deliver();
  EXPECT_EQ(duo.sender.info->domain_attr->data_progress, FI_PROGRESS_MANUAL);
  EXPECT_EQ(threads_beyond(before).size(), with_worker() ? 1U : 0U);
}

TEST_IF(!on_link("ucx"), AutoProgress, ItsThreadTakesNoSignalsAndEndsWithTheDomain) {
  const std::set<int> before = present_threads();
  {
    Node node(automatic());
    const Node second(node, automatic());
    const std::set<int> started = threads_beyond(before);
    ASSERT_EQ(started.size(), with_worker() ? 2U : 1U);
    for (const int thread : started) {
      await_sleep(thread);
      const uint64_t blocked = blocked_signals(thread);
      for (const int signal : {SIGINT, SIGTERM, SIGALRM, SIGCHLD, SIGUSR1})
        EXPECT_NE(blocked & 1ULL << (signal - 1), 0U) << "signal " << signal;
    }
  }
  wait_until([&] { return threads_beyond(before).empty(); });
}

TEST(AutoProgress, ATargetThatComputesServesAppends) {
  constexpr size_t kRounds = 3;
  for (const fi_threading level : {FI_THREAD_SAFE, FI_THREAD_DOMAIN}) {
    const auto append = [](Side& self) {
      const auto log = self.channel.receive<Remote>();
      Buffer out(kRendezvousBytes, 1);
      for (size_t round = 0; round < kRounds; ++round) {
        for (const size_t size : kProtocolSizes)
          POST(fi_rdmo_append(self.ep, out.data(), size, nullptr, self.peer, log.addr, log.key, nullptr));
      }
      self.tx_ok(kRounds * kProtocolSizes.size());
    };
    const auto compute = [](Side& self) {
      // No call into libfabric from here on. The ring is too small for all, so releases must be noticed too.
      self.paused = true;
      RingLog log(self, 2 * kRendezvousBytes + 64, FI_RDMO_LOG_WAIT);
      self.channel.send(log.remote());
      for (size_t i = 0; i < kRounds * kProtocolSizes.size(); ++i) {
        wait_until([&] { return !log.empty(); });
        EXPECT_EQ(log.take(), pattern(kProtocolSizes[i % kProtocolSizes.size()], 1));
      }
    };
    run_pair(automatic(level), {}, compute, append);
  }
}

TEST(AutoProgress, TransfersFinishWithoutCallsOnTheOtherSide) {
  Duo duo(automatic(), {});
  Node& absent = duo.sender;
  absent.paused = true;
  for (const size_t size : kProtocolSizes) {
    Buffer out(size, 1);
    Buffer in(size);
    post_send(absent, duo.to, out);
    post_recv(duo.receiver, in);
    duo.receiver.rx_ok();
    EXPECT_TRUE(in.holds(size, 1));
    absent.tx_ok();

    Buffer back(size);
    post_recv(absent, back);
    post_send(duo.receiver, duo.from, in, {.flags = FI_DELIVERY_COMPLETE});
    duo.receiver.tx_ok();
    absent.rx_ok();
    EXPECT_TRUE(back.holds(size, 1));
  }
}

TEST(AutoProgress, FourThreadsShareOneEndpoint) { share_one_endpoint(automatic()); }

TEST(AutoProgress, WakesAWaiterAndThenCostsUnderOnePercentOfACore) {
  constexpr double kLimit = 0.01;
  constexpr int kMessages = 20;
  Peer sleeper([](Channel& channel) {
    Options options = automatic();
    options.wait = FI_WAIT_UNSPEC;
    Side self(channel, options);
    Buffer in(0);
    for (int i = 0; i <= kMessages; ++i) {
      post_recv(self, in);
      channel.notify();
      fi_cq_tagged_entry entry{};
      EXPECT_EQ(fi_cq_sread(self.rx_cq, &entry, 1, nullptr, -1), 1);
    }
  });
  Side self(sleeper);
  for (int i = 0; i <= kMessages; ++i) {
    sleeper.await();
    await_sleep(sleeper.pid());
    if (i == kMessages) {
      EXPECT_LT(cpu_share(sleeper.pid(), kLimit), kLimit);
    }
    POST(fi_inject(self.ep, nullptr, 0, self.peer));
  }
  sleeper.join();
}

TEST(AutoProgress, EndpointsCloseWhileTheThreadServesThem) {
  Node sender;
  Node keeper(automatic(FI_THREAD_DOMAIN));
  Buffer out(kSegmentedBytes, 1);
  for (size_t round = 0; round < scaled(10, 3); ++round) {
    Node receiver(keeper, automatic(FI_THREAD_DOMAIN));
    const fi_addr_t to = sender.insert(receiver.address());
    deliver(sender, to, receiver);
    for (int i = 0; i < 8; ++i) post_send(sender, to, out, {.flags = FI_MATCH_COMPLETE});
    receiver.close_endpoint();
    for (int i = 0; i < 8; ++i) EXPECT_NE(sender.wait_tx().err, 0);
  }
}

}  // namespace
}  // namespace rdmo::test::messaging
