// SPDX-License-Identifier: BSD-2-Clause
// rdmo-worker as a program: its command line, and what it costs the host.
#include <sched.h>

#include <csignal>
#include <deque>

#include "messaging/host.hpp"
#include "one_sided/log.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::worker {
namespace {

void expect_refusal(Program& program, int status, const std::string& word) {
  SCOPED_TRACE(word);
  EXPECT_EQ(program.wait(), status);
  EXPECT_EQ(program.output(), "");
  EXPECT_EQ(lines_in(program.errors()), 1U);
  EXPECT_NE(program.errors().find(word), std::string::npos);
}

TEST_IF(once_only(), WorkerProgram, PrintsItsHelpAndVersion) {
  for (const auto& [flag, start] :
       {std::pair{"--help", "usage: rdmo-worker --listen"}, {"--version", "rdmo-worker "}}) {
    Program program({flag});
    EXPECT_EQ(program.wait(), 0);
    EXPECT_TRUE(program.output().starts_with(start)) << program.output();
    EXPECT_EQ(program.errors(), "");
  }
}

TEST_IF(once_only(), WorkerProgram, RefusesABadCommandLineInOneLine) {
  const MemoryFile short_secret("short\n");
  const std::string address = unused_address();
  const std::vector<std::pair<Arguments, std::string>> mistakes{
      {{}, "--listen"},
      {{"--listen"}, "--listen"},
      {{"--listen", "unix:"}, "unix:NAME"},
      {{"--listen", "127.0.0.1:0"}, "--secret-file"},
      {{"--listen", address, "--secret-file", short_secret.path()}, "16 to 4096 bytes"},
      {{"--listen", address, "--secret-file", short_secret.path() + "/none"}, "--secret-file"},
      {{"--listen", address, "--colour"}, "--colour"},
      {{"--listen", address, "two\nlines"}, "lines"},
      {{"--listen", address, "--max-targets", "0"}, "--max-targets"},
      {{"--listen", address, "--max-regions", "0x10"}, "--max-regions"},
      {{"--listen", address, "--spin", "-1"}, "--spin"},
      {{"--listen", address, "--drain", "1s", "--drain", "1"}, "--drain"},
      {{"--listen", address, "--cpus", "3-1"}, "--cpus"},
  };
  // All at once, since loading libfabric can take a fifth of a second.
  std::deque<Program> programs;
  for (const auto& mistake : mistakes) programs.emplace_back(mistake.first);
  Program bad_setting({"--listen", address}, {{"FI_RDMO_LINKS", "pigeon"}});
  for (size_t i = 0; i < mistakes.size(); ++i) expect_refusal(programs[i], 2, mistakes[i].second);
  expect_refusal(bad_setting, 2, "FI_RDMO_LINKS");
}

TEST_IF(once_only(), WorkerProgram, TakesAnAddressOnlyOnceItsHolderHasEnded) {
  const Launch launch;
  Daemon first(launch);
  Program rival({"--listen", launch.listen});
  expect_refusal(rival, 1, "cannot serve");
  first.signal(SIGTERM);
  EXPECT_EQ(first.wait(), 0);
  EXPECT_EQ(first.output(), "rdmo-worker ready on " + launch.listen + "\n");
  EXPECT_EQ(first.errors(), "");
  const Daemon second(launch);
  EXPECT_TRUE(has_worker(Node(second.attaching())));
}

TEST_IF(once_only(), WorkerProgram, RunsOnTheCpusThatItIsGiven) {
  const int cpu = sched_getcpu();
  const Daemon worker({.flags = {"--cpus", "0-1023", "--cpus=" + std::to_string(cpu)}});
  cpu_set_t cpus;
  ASSERT_EQ(sched_getaffinity(worker.pid(), sizeof cpus, &cpus), 0);
  EXPECT_EQ(CPU_COUNT(&cpus), 1);
  EXPECT_TRUE(CPU_ISSET(cpu, &cpus));
}

TEST_IF(once_only(), WorkerProgram, SleepsWhenIdleAndWakesForARequest) {
  constexpr double kIdleShare = 0.05;
  Trio trio;
  const Log log(trio.target, kKiB, kFramed);
  ASSERT_EQ(trio.self.append(log.remote(), 8, 1), 0);
  EXPECT_LT(messaging::cpu_share(trio.worker.pid(), kIdleShare), kIdleShare);
  messaging::await_sleep(trio.worker.pid());
  EXPECT_EQ(trio.self.append(log.remote(), 9, 2), 0);
  EXPECT_TRUE(log.take(8, 1) && log.take(9, 2));
}

}  // namespace
}  // namespace rdmo::test::worker
