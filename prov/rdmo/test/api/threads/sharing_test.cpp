// SPDX-License-Identifier: BSD-2-Clause
// What the threads of a domain share: its tables, its regions, and queues and counters.
#include <latch>
#include <list>

#include "messaging/host.hpp"
#include "messaging/transfer.hpp"
#include "one_sided/log.hpp"
#include "threads/crowd.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::messaging {
namespace {

void run_together(size_t count, const std::function<void(size_t)>& body) {
  std::latch start(static_cast<ptrdiff_t>(count));
  std::list<std::jthread> threads;
  for (size_t i = 0; i < count; ++i) {
    threads.push_back(start_thread([&, i] {
      start.arrive_and_wait();
      body(i);
    }));
  }
  note_wait();
}

void make_control_calls(Node& node, fid_cntr* shared_counter, size_t round) {
  const Owned<fid_cntr> own_counter = open_counter(node.domain);
  std::list<Region> regions;
  for (int i = 0; i < 20; ++i) regions.emplace_back(node, 64);
  check(fi_mr_bind(regions.front().mr(), &shared_counter->fid, FI_REMOTE_WRITE));
  check(fi_mr_bind(regions.back().mr(), &own_counter->fid, FI_REMOTE_WRITE));
  check(fi_mr_refresh(regions.back().mr(), nullptr, 0, 0));
  const Address name = node.address();
  fi_addr_t index = node.insert(name);
  Address found{.size = name.size};
  check(fi_av_lookup(node.av, index, found.bytes.data(), &found.size));
  EXPECT_EQ(found.bytes, name.bytes);
  check(fi_av_remove(node.av, &index, 1, 0));
  if (round % 16 == 0) open_endpoint_on(node, node.tx_cq).reset();
}

void check_control_calls(Options options, size_t rounds) {
  options.hints = [](fi_info& hints) { hints.domain_attr->threading = FI_THREAD_DOMAIN; };
  Node node(options);
  ASSERT_EQ(node.info->domain_attr->threading, FI_THREAD_DOMAIN);
  const Owned<fid_cntr> counter = open_counter(node.domain);
  run_together(3, [&](size_t /*thread*/) {
    for (size_t round = 0; round < rounds; ++round) make_control_calls(node, counter.get(), round);
  });
  deliver(node, node.insert(node.address()), node);
}

TEST(ThreadsShare, ControlCallsWhereTheDataPathHasNoLock) {
  check_control_calls({}, on_link("shm") && !with_worker() ? scaled(1000, 20) : 3);
}

TEST_IF(worker::once_only(), ThreadsShare, ControlCallsThatGoToAWorker) {
  const worker::Daemon daemon;
  check_control_calls(daemon.attaching(), scaled(17, 3));
}

// A region that spans both logs joins their locks, while appends hold those.
TEST(ThreadsShare, LogsThatANewRegionJoins) {
  constexpr size_t kEach = 50;
  const size_t bytes = (fi_rdmo_log_size(2 * kEach * sizeof(uint64_t)) + 63) / 64 * 64;
  Node first;
  Node second(first, {});
  const std::array nodes{&first, &second};
  const std::array selves{first.insert(first.address()), second.insert(second.address())};
  for (size_t round = 0; round < scaled(20, 3); ++round) {
    const Region memory(first, 2 * bytes, FI_SEND);
    const std::array logs{memory.as<fi_rdmo_log>(), memory.as<fi_rdmo_log>(bytes)};
    for (fi_rdmo_log* log : logs) check(fi_rdmo_log_init(log, bytes, 0));
    const std::array apart{Region(first, logs[0], bytes, kRemoteAccess),
                           Region(first, logs[1], bytes, kRemoteAccess)};
    run_together(2, [&](size_t thread) {
      Node& node = *nodes.at(thread);
      const auto append_to = [&](Remote log) {
        for (size_t i = 0; i < kEach / 2; ++i)
          check(fi_rdmo_append(node.ep, &round, 8, nullptr, selves.at(thread), log.addr, log.key, nullptr));
        node.tx_ok(kEach / 2);
      };
      for (size_t i = 0; i < 2; ++i) append_to(apart.at(i ^ thread).remote());
      const Region both(node, memory.data(), 2 * bytes, kRemoteAccess);
      for (size_t i = 0; i < 2; ++i) append_to(both.remote() + i * bytes);
    });
    for (fi_rdmo_log* log : logs) ASSERT_EQ(fi_rdmo_log_tail(log), 2 * kEach * sizeof(uint64_t));
  }
}

// Each thread has an endpoint, and reads entries of any.
TEST(ThreadsShare, OneQueueAndOneCounter) {
  constexpr size_t kThreads = 3;
  const size_t each = scaled(500, 40);
  Node node;
  const Owned<fid_cq> cq = open_cq(node.domain, FI_WAIT_UNSPEC);
  const Owned<fid_cntr> counter = open_counter(node.domain, FI_WAIT_UNSPEC);
  const Log log(node, 8 * kThreads * each, 0);
  check(fi_mr_bind(log.mr(), &counter->fid, FI_REMOTE_WRITE));
  std::vector<std::atomic<int>> seen(kThreads * each);
  std::array<Owned<fid_ep>, kThreads> endpoints;
  run_together(kThreads, [&](size_t thread) {
    fid_ep* ep = (endpoints.at(thread) = open_endpoint_on(node, cq.get())).get();
    const fi_addr_t itself = node.insert(name_of(ep));
    for (size_t i = 0; i < each; ++i) {
      check(fi_rdmo_append(ep, &each, 8, nullptr, itself, 0, log.remote().key, &seen[thread * each + i]));
      fi_cq_tagged_entry entry{};
      ASSERT_EQ(fi_cq_sread(cq.get(), &entry, 1, nullptr, -1), 1);
      ++*static_cast<std::atomic<int>*>(entry.op_context);
    }
    EXPECT_EQ(fi_cntr_wait(counter.get(), seen.size(), -1), 0);
  });
  EXPECT_EQ(std::ranges::count_if(seen, [](const std::atomic<int>& times) { return times != 1; }), 0);
  EXPECT_EQ(fi_cntr_read(counter.get()), seen.size());
  EXPECT_EQ(log.tail(), 8 * seen.size());
}

TEST(SharedQueue, KeepsTheEntriesOfClosedEndpointsEachInItsOrder) {
  constexpr size_t kEach = 5;
  Node node;
  const Owned<fid_cq> cq = open_cq(node.domain);
  std::array<std::array<char, kEach + 1>, 3> contexts{};
  const Owned<fid_cntr> counter = open_counter(node.domain, FI_WAIT_UNSPEC);
  size_t received = 0;
  for (auto& own : contexts) {
    const Owned<fid_ep> ep = open_endpoint_on(node, cq.get(), counter.get());
    const fi_addr_t itself = node.insert(name_of(ep.get()));
    for (char& context : own) check(fi_recv(ep.get(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, &context));
    for (size_t i = 0; i < kEach; ++i) POST(fi_inject(ep.get(), nullptr, 0, itself));
    received += kEach;
    ASSERT_EQ(fi_cntr_wait(counter.get(), received, -1), 0);
    check(fi_cancel(&ep->fid, &own.back()));
    check(fi_cntr_seterr(counter.get(), 0));
  }
  std::array<size_t, contexts.size()> next{};
  for (size_t i = 0; i < contexts.size() * (kEach + 1); ++i) {
    const Completion entry = wait_cq(cq.get());
    const auto number = static_cast<size_t>(static_cast<char*>(entry.op_context) - contexts[0].data());
    ASSERT_EQ(number % (kEach + 1), next.at(number / (kEach + 1))++);
    EXPECT_EQ(entry.err, number % (kEach + 1) == kEach ? FI_ECANCELED : 0);
  }
  EXPECT_FALSE(poll_cq(cq.get()));
}

}  // namespace
}  // namespace rdmo::test::messaging
