// SPDX-License-Identifier: BSD-2-Clause
#include "harness/wait.hpp"

#include <execinfo.h>
#include <rdma/fi_errno.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <stdexcept>

#include "harness/node.hpp"
#include "harness/process.hpp"

namespace rdmo::test {
namespace {

std::atomic<const char*> watched_test{""};
std::atomic<Where> last_wait{Where()};

// Not safe in a signal handler by the letter, but the process is lost already.
void on_deadline(int /*signal*/) {
  const Where where = last_wait.load();
  dprintf(STDERR_FILENO, "%s passed its deadline: process %d last waited at %s:%u\n", watched_test.load(),
          getpid(), where.file_name(), where.line());
  std::array<void*, 32> frames{};
  backtrace_symbols_fd(frames.data(), backtrace(frames.data(), frames.size()), STDERR_FILENO);
  Peer::abandon_all();
  _exit(124);
}

}  // namespace

void fail(const std::string& what, Where where) {
  throw std::runtime_error(std::string(where.file_name()) + ":" + std::to_string(where.line()) + ": " + what);
}

ssize_t check(ssize_t result, Where where) {
  if (result < 0)
    fail("the call returned " + std::to_string(result) + ", " + fi_strerror(static_cast<int>(-result)),
         where);
  return result;
}

void progress() { Node::progress_all(); }

void note_wait(Where where) { last_wait.store(where, std::memory_order_relaxed); }

void wait_until(const std::function<bool()>& done, Where where) {
  for (unsigned round = 1; !done(); ++round) {
    note_wait(where);
    if (round > 2) sched_yield();
    if (round % 1024 == 0) Peer::check_all(where);
    progress();
  }
}

void progress_for(std::chrono::milliseconds time, Where where) {
  const auto end = std::chrono::steady_clock::now() + time;
  wait_until([&] { return std::chrono::steady_clock::now() >= end; }, where);
}

ssize_t try_post(const std::function<ssize_t()>& call, Where where) {
  ssize_t result = call();
  if (result == -FI_EAGAIN) wait_until([&] { return (result = call()) != -FI_EAGAIN; }, where);
  return result;
}

void post(const std::function<ssize_t()>& call, Where where) { check(try_post(call, where), where); }

void arm_watchdog(const char* test_name, unsigned seconds) {
  // The first backtrace loads a library, which a signal handler must not do.
  void* frame = nullptr;
  backtrace(&frame, 1);
  watched_test = test_name;
  note_wait();
  std::signal(SIGALRM, on_deadline);
  alarm(seconds);
}

void disarm_watchdog() { alarm(0); }

}  // namespace rdmo::test
