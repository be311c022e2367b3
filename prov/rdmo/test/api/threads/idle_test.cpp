// SPDX-License-Identifier: BSD-2-Clause
// Idle endpoints add no system call to a round of a shared queue, or of the worker.
#include <sched.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <list>

#include "messaging/host.hpp"
#include "one_sided/allocation_count.hpp"
#include "threads/crowd.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::messaging {
namespace {

constexpr size_t kIdleEndpoints = 12;
// As in an idle worker.
constexpr size_t kRoundsPerYield = 64;

void post_any(fid_ep* ep) {
  static std::array<char, kTinyBytes> ignored;
  check(fi_trecv(ep, ignored.data(), ignored.size(), nullptr, FI_ADDR_UNSPEC, 0, kAnyTag, nullptr));
}

// The system calls in one round of a process that yields every kRoundsPerYield, once its links have calmed.
double calls_per_round(pid_t process) {
  constexpr size_t kYieldsToCalm = 20;
  constexpr size_t kYieldsCounted = 20;
  if (ptrace(PTRACE_SEIZE, process, nullptr, PTRACE_O_TRACESYSGOOD) != 0)
    fail("cannot trace a child process");
  ptrace(PTRACE_INTERRUPT, process, nullptr, nullptr);
  note_wait();
  size_t calls = 0;
  for (size_t yields = 0;; ptrace(PTRACE_SYSCALL, process, nullptr, nullptr)) {
    int status = 0;
    if (waitpid(process, &status, 0) != process || !WIFSTOPPED(status)) fail("the traced process has ended");
    __ptrace_syscall_info call{};
    ptrace(PTRACE_GET_SYSCALL_INFO, process, sizeof call, &call);
    if (call.op != PTRACE_SYSCALL_INFO_ENTRY) continue;
    if (call.entry.nr != SYS_sched_yield) {
      calls += yields >= kYieldsToCalm ? 1 : 0;
    } else if (++yields == kYieldsToCalm + kYieldsCounted) {
      break;
    }
  }
  ptrace(PTRACE_DETACH, process, nullptr, nullptr);
  return static_cast<double>(calls) / (kYieldsCounted * kRoundsPerYield);
}

// One call looks at the sockets of all endpoints. Tracing is so slow that it may come in each round.
constexpr double kMostCallsPerRound = 1.25;

// UCX makes calls of its own, and a sanitizer's runtime does.
bool counts_calls() { return (on_link("shm") || on_link("tcp")) && !under_sanitizer() && !small_scale(); }

TEST_IF(counts_calls(), IdleEndpoints, CostASharedQueueNoSystemCall) {
  for (const fi_wait_obj wait : {FI_WAIT_NONE, FI_WAIT_FD}) {
    Peer poller([wait](Channel& parent) {
      Node node;
      const Owned<fid_cq> cq = open_cq(node.domain, wait);
      std::list<Owned<fid_ep>> endpoints;
      for (size_t i = 0; i < kIdleEndpoints; ++i) {
        fid_ep* ep = endpoints.emplace_back(open_endpoint_on(node, cq.get())).get();
        for (int n = 0; n < 2; ++n) post_any(ep);
        parent.send(name_of(ep));
        EXPECT_EQ(wait_cq(cq.get()).err, 0);
      }
      fid* queue = &cq->fid;
      if (wait == FI_WAIT_FD) wait_until([&] { return fi_trywait(node.fabric, &queue, 1) == 0; });
      parent.notify();
      for (size_t round = 1, received = 0; received < kIdleEndpoints; ++round) {
        if (poll_cq(cq.get())) ++received;
        if (round % kRoundsPerYield == 0) sched_yield();
      }
    });
    Node self;
    std::array<fi_addr_t, kIdleEndpoints> idle{};
    for (fi_addr_t& to : idle) send_one(self, to = self.insert(poller.receive<Address>()));
    poller.await();
    EXPECT_LT(calls_per_round(poller.pid()), kMostCallsPerRound);
    for (const fi_addr_t to : idle) send_one(self, to);
    poller.join();
  }
}

TEST_IF(counts_calls(), IdleEndpoints, CostTheWorkerNoSystemCall) {
  const worker::Daemon daemon({.flags = {"--spin", "60000000"}});
  Node first(daemon.attaching());
  const Region word(first, 8);
  std::list<Node> targets;
  Node self;
  std::list<Caller> callers;
  for (size_t i = 0; i < kIdleEndpoints; ++i)
    callers.emplace_back(self, self.insert(targets.emplace_back(first, daemon.attaching()).address()));
  const uint64_t one = 1;
  const auto add_through_each = [&] {
    for (Caller& caller : callers) ASSERT_EQ(caller.run(Verb::kAdd, {&one, 8}, {{word.remote(), 8}}), 0);
  };
  add_through_each();
  EXPECT_LT(calls_per_round(daemon.pid()), kMostCallsPerRound);
  add_through_each();
  EXPECT_EQ(*word.as<uint64_t>(), 2 * kIdleEndpoints);
}

}  // namespace
}  // namespace rdmo::test::messaging
