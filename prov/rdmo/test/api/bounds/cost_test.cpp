// SPDX-License-Identifier: BSD-2-Clause
// The instructions that a call takes do not grow with what else is outstanding.
#include <sys/ptrace.h>
#include <sys/wait.h>

#include <csignal>

#include "one_sided/allocation_count.hpp"
#include "one_sided/caller.hpp"

namespace rdmo::test::bounds {
namespace {

bool counts_instructions() {
  return on_link("shm") && !under_sanitizer() && !small_scale() && !with_worker();
}

using Count = std::function<void(const std::function<void()>& counted)>;

// Runs `body` in a child, and steps through what it passes to its Count. Counting stops at `limit`.
size_t instructions_in(const std::function<void(const Count&)>& body, size_t limit) {
  Peer child([&](Channel& /*parent*/) {
    body([](const std::function<void()>& counted) {
      if (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) fail("cannot be traced");
      raise(SIGSTOP);
      counted();
      raise(SIGURG);  // It is ignored once the parent has let go.
    });
  });
  note_wait();
  size_t steps = 0;
  for (;; ++steps, ptrace(PTRACE_SINGLESTEP, child.pid(), nullptr, nullptr)) {
    int status = 0;
    if (waitpid(child.pid(), &status, 0) != child.pid() || !WIFSTOPPED(status))
      fail("the traced process has ended");
    if (WSTOPSIG(status) == SIGURG || steps == limit) break;
  }
  ptrace(PTRACE_DETACH, child.pid(), nullptr, nullptr);
  child.join();
  EXPECT_GT(steps, 100U);
  return steps;
}

void cancel_among_many(const Count& count) {
  Node self;
  std::vector<char> contexts(32'000);
  for (size_t i = 0; i < contexts.size(); ++i)
    POST(fi_trecv(self.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, i, 0, &contexts[i]));
  const auto cancel = [&](std::initializer_list<size_t> numbers) {
    for (const size_t i : numbers) check(fi_cancel(&self.ep->fid, &contexts[i]));
  };
  // The first ones build an index.
  cancel({31'990, 31'000});
  count([&] { cancel({0, 16'000, 31'999}); });
  for (const size_t i : {31'990, 31'000, 0, 16'000, 31'999}) {
    const Completion entry = self.wait_rx();
    EXPECT_EQ(entry.err, FI_ECANCELED);
    EXPECT_EQ(entry.op_context, &contexts[i]);
  }
}

TEST_IF(counts_instructions(), Cost, OfACancelIsThatOfOneReceive) {
  constexpr size_t kLimit = 10'000;
  EXPECT_LT(instructions_in(cancel_among_many, kLimit), kLimit);
}

void poll_among_many_large_messages(const Count& count) {
  constexpr size_t kMessages = 3000;
  Rig rig;
  const Bytes data = pattern(100'000, 1);
  Bytes received(data.size());
  for (size_t i = 0; i < kMessages; ++i)
    POST(fi_tsend(rig.self.ep, data.data(), data.size(), nullptr, rig.self.peer, 0, nullptr));
  POST(fi_trecv(rig.target.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, 1, 0, nullptr));
  POST(fi_tinject(rig.self.ep, nullptr, 0, rig.self.peer, 1));
  rig.target.rx_ok();
  for (size_t i = 0; i < kMessages; ++i)
    POST(fi_trecv(rig.target.ep, received.data(), received.size(), nullptr, FI_ADDR_UNSPEC, 0, 0, nullptr));
  const auto poll = [&] { (void)fi_cq_read(rig.target.rx_cq, nullptr, 0); };
  for (int i = 0; i < 10; ++i) poll();
  count(poll);
  rig.target.rx_ok(kMessages);
  rig.self.tx_ok(kMessages);
  EXPECT_TRUE(has_pattern(received.data(), received.size(), 1));
}

TEST_IF(counts_instructions(), Cost, OfAPollDoesNotGrowWithTheLargeMessagesUnderWay) {
  constexpr size_t kLimit = 10'000;
  EXPECT_LT(instructions_in(poll_among_many_large_messages, kLimit), kLimit);
}

}  // namespace
}  // namespace rdmo::test::bounds
