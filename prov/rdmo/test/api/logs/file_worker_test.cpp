// SPDX-License-Identifier: BSD-2-Clause
// Logs in files while workers and services stop, end and come back. A worker takes a quarter of a second
// to start, so each serves several cases.
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include <csignal>
#include <filesystem>

#include "logs/disk.hpp"
#include "logs/log_file.hpp"
#include "messaging/host.hpp"
#include "one_sided/syscall_filter.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::logs {
namespace {

// A process that owns a log, and serves it until it is killed.
class Owner : public Peer {
 public:
  Owner(const Options& options, const std::string& path)
      : Peer([&](Channel& parent) {
          Node node(durable(options));
          const LogFile file(node, path, 64 * kKiB);
          parent.send(node.address());
          parent.send(file.remote());
          parent.await();
        }),
        address(receive<Address>()),
        log(receive<Remote>()) {}
  ~Owner() { kill(); }

  const Address address;
  const Remote log;
};

// A client that knows only the service's name.
struct NamedClient : Node, Caller {
  explicit NamedClient(const messaging::Service& service)
      : Node(durable()), Caller(*this, service.insert_into(*this)) {}
};

int commit_all(auto& self) {
  const ssize_t posted = TRY_POST(fi_rdmo_commit(self.ep, self.peer, nullptr));
  return posted != 0 ? static_cast<int>(-posted) : self.finish();
}

void drain(worker::Daemon& daemon) {
  daemon.signal(SIGTERM);
  EXPECT_EQ(daemon.wait(), 0) << daemon.errors();
}

void hold_while_the_owner_is_stopped(const worker::Daemon& daemon) {
  const Directory directory;
  Owner owner(daemon.attaching(), directory / "log");
  owner.stop();
  Initiator self(owner.address, durable());
  RemoteLog remote(self, owner.log);
  ASSERT_EQ(remote.claim(1), 0);
  ASSERT_EQ(remote.append({1, 0}, 10, 1), 0);
  ASSERT_EQ(remote.append({1, kAnyTail}, 20 * kKiB, 2, FI_COMMIT_COMPLETE), 0);
  ASSERT_EQ(remote.truncate(1, {checked_size(10), 0}), 0);
  ASSERT_EQ(remote.append({1, checked_size(10)}, 30, 3), 0);
  ASSERT_EQ(commit_all(self), 0);
  Fetched fetched;
  ASSERT_EQ(remote.fetch(fetched, kAtHead, 0, FI_RDMO_FETCH_DURABLE), 0);
  EXPECT_TRUE(is_record(fetched.records().at(1), 30, 3));
  const Bytes content = content_of(directory / "log");
  EXPECT_TRUE(all_bytes(&content[sizeof(fi_rdmo_log) + fetched->log.tail], 20 * kKiB, 0));
}

void open_behind_a_killed_owner(const worker::Daemon& daemon) {
  const Directory directory;
  const std::string path = directory / "log";
  {
    const Owner owner(daemon.attaching(), path);
    Initiator self(owner.address);
    ASSERT_EQ(self.append(owner.log, 10, 1), 0);
    daemon.stop();
  }
  fi_rdmo_log_file file{};
  int error = 1;
  messaging::Sleeper successor([&] { error = fi_rdmo_log_open(path.c_str(), 0, 0, &file); });
  progress_for(2 * kQuietTime);
  EXPECT_FALSE(successor.finished());
  daemon.resume();
  successor.join();
  ASSERT_EQ(error, 0);
  EXPECT_TRUE(is_record(records_in(file.log).at(0), 10, 1));
  EXPECT_EQ(fi_rdmo_log_close(&file), 0);
}

// The worker asks the kernel for a page before it touches one. It stops asking for one that is used often.
void shrink_a_file(worker::Daemon& daemon) {
  const Directory directory;
  Node other(daemon.attaching());
  const Log others(other, kKiB, kChecked);
  Initiator others_client(other.address());
  other.paused = true;
  Owner owner(daemon.attaching(), directory / "log");
  Initiator self(owner.address, durable());
  owner.stop();
  for (int i = 0; i < 100; ++i) ASSERT_EQ(self.append(owner.log, 8, 1), 0);
  std::filesystem::resize_file(directory / "log", 0);
  RemoteLog(self, owner.log).start_append({0, kAnyTail}, {}, FI_COMMIT_COMPLETE);
  wait_until([&] { return daemon.counts().at("endpoints") == 1; });
  owner.kill();
  EXPECT_NE(self.finish(), 0);
  EXPECT_EQ(others_client.append(others.remote(), 8, 2), 0);
  EXPECT_NE(daemon.errors().find("has shrunk"), std::string::npos);
}

TEST_IF(worker::once_only(), WorkerFiles, StayLockedAfterAKillAndCostOnlyTheirTargetIfTheyShrink) {
  worker::Daemon daemon;
  open_behind_a_killed_owner(daemon);
  shrink_a_file(daemon);
}

// A worker whose every msync fails, until it is told to drain.
Peer start_failing_worker(const worker::Launch& launch) {
  return Peer([&](Channel& parent) {
    filter_syscalls({SYS_msync}, SECCOMP_RET_ERRNO | EIO, SECCOMP_RET_ALLOW);
    worker::Daemon daemon(launch);
    parent.barrier();
    parent.await();
    drain(daemon);
  });
}

// A disk that is failing refuses a sync first, and a page later. Blank memory must not take its writes.
void lose_a_file_after_a_failed_sync(const worker::Launch& launch) {
  const Directory directory;
  Owner owner({.settings = {{"FI_RDMO_WORKER", launch.listen}}}, directory / "log");
  Initiator self(owner.address, durable());
  owner.stop();
  const Bytes word(8, 1);
  const Pieces place{{owner.log + 8 * kKiB, 8}};
  EXPECT_EQ(self.run(Verb::kWrite, word, place, {.flags = FI_COMPLETION | FI_COMMIT_COMPLETE}), FI_EIO);
  for (int i = 0; i < 200; ++i) ASSERT_EQ(self.run(Verb::kWrite, word, place), 0);
  std::filesystem::resize_file(directory / "log", 0);
  // Once the worker has dropped it, a write fails or waits for the target.
  for (int written = 0;; ++written) {
    ASSERT_LT(written, 100);
    self.start(Verb::kWrite, word, place);
    std::optional<Completion> entry;
    for (int look = 0; look < 10 && !(entry = poll_cq(self.tx_cq)); ++look) progress_for(kQuietTime / 4);
    if (!entry || entry->err != 0) break;
  }
  owner.kill();
}

TEST_IF(worker::once_only(), WorkerFiles, AFailedSyncStaysAnErrorAtTheTargetAndAtTheNextWorker) {
  const Directory directory;
  const worker::Launch launch;
  Peer failing = start_failing_worker(launch);
  failing.barrier();
  lose_a_file_after_a_failed_sync(launch);
  Node target(durable({.settings = {{"FI_RDMO_WORKER", launch.listen}, {"FI_RDMO_WORKER_REQUIRED", "yes"}}}));
  Initiator self(target.address(), durable());
  LogFile log(target, directory / "log", kKiB);
  RemoteLog remote(self, log.remote());
  EXPECT_EQ(remote.append({0, 0}, 8, 1, FI_COMMIT_COMPLETE), FI_EIO);
  const auto expect_errors = [&] {
    const Bytes before = content_of(directory / "log");
    EXPECT_EQ(commit_all(self), FI_EIO);
    EXPECT_EQ(remote.append({0, kAnyTail}, 8, 2), FI_EIO);
    EXPECT_EQ(remote.claim(1), FI_EIO);
    EXPECT_EQ(content_of(directory / "log"), before);
  };
  expect_errors();
  failing.notify();
  failing.join();
  expect_errors();
  const worker::Daemon next(launch);
  wait_until([&] { return worker::has_worker(target); });
  target.paused = true;
  expect_errors();
  target.paused = false;

  EXPECT_EQ(log.close(), -FI_EIO);
  const LogFile recovered(target, directory / "log");
  EXPECT_EQ(RemoteLog(self, recovered.remote()).append({0, checked_size(8)}, 8, 2, FI_COMMIT_COMPLETE), 0);
}

TEST_IF(worker::once_only(), WorkerFiles, AnUpgradeWaitsForNoFetchAndIsNoRestartOfTheService) {
  const Directory directory;
  const messaging::Service service;
  const worker::Launch launch{.flags = {"--drain", "600"}};
  std::optional<worker::Daemon> daemon(launch);
  Node target(durable(service.serving(daemon->attaching())));
  const LogFile log(target, directory / "log", kKiB);
  Initiator self(target.address());
  NamedClient committer(service);
  EXPECT_EQ(commit_all(committer), 0);
  RemoteLog remote(self, log.remote());
  Fetched fetched;
  const auto wait_through = [&](const std::function<void()>& change) {
    remote.start_fetch(fetched, kAtHead, -1);
    ASSERT_EQ(remote.query(), 0);
    change();
    EXPECT_EQ(self.finish(), 0);
    EXPECT_EQ(fetched->count, 0U);
    EXPECT_EQ(commit_all(committer), 0);
  };
  wait_through([&] { drain(*daemon); });
  wait_through([&] {
    daemon.emplace(launch);
    wait_until([&] { return worker::has_worker(target); });
  });
  remote.start_fetch(fetched, kAtHead, -1);
  EXPECT_TRUE(self.quiet());
  EXPECT_EQ(Initiator(target.address()).append(log.remote(), 8, 1), 0);
  EXPECT_EQ(self.finish(), 0);
  EXPECT_EQ(fetched->count, 1U);
}

TEST_IF(on_link("tcp"), WorkerFiles, AreRefusedWithAWorkerOnANetwork) {
  const Directory directory;
  const worker::MemoryFile secret("a secret of a distant worker");
  worker::Trio trio(
      durable(), {.listen = std::string(messaging::Service().node()) + ":0", .secret_file = secret.path()});
  fi_rdmo_log_file file{};
  ASSERT_EQ(fi_rdmo_log_open((directory / "log").c_str(), kKiB, 0, &file), 0);
  Owned<fid_mr> mr;
  EXPECT_EQ(register_memory(trio.target, file.log, file.bytes, file.mr_flags, mr), -FI_EOPNOTSUPP);
  EXPECT_EQ(trio.worker.counts().at("regions"), 0U);
  EXPECT_EQ(fi_rdmo_log_close(&file), 0);
  const Log heap(trio.target, kKiB, kChecked);
  EXPECT_EQ(trio.self.append(heap.remote(), 8, 1), 0);
  EXPECT_EQ(commit_all(trio.self), FI_EOPNOTSUPP);
}

// The new service is a child of a process that has an endpoint open.
bool restarts_by_fork() { return on_link("shm") || on_link("tcp"); }

// `stops` leaves the service's worker to answer for it, from the first contact on.
void commit_across_a_restart(const Options& options, bool stops) {
  const Directory directory;
  const messaging::Service service;
  std::optional<Owner> owner(std::in_place, service.serving(options), directory / "log");
  if (stops) owner->stop();
  NamedClient self(service);
  ASSERT_EQ(self.append(owner->log, 8, 1), 0);
  EXPECT_EQ(commit_all(self), 0);
  ASSERT_EQ(self.append(owner->log, 8, 2), 0);
  owner.emplace(service.serving(options), directory / "log");
  if (stops) owner->stop();
  // The error of a lost connection must not be taken for that of the restart.
  Bytes word(8);
  wait_until([&] { return self.run(Verb::kRead, word, {{owner->log, 8}}) == 0; });
  EXPECT_EQ(commit_all(self), FI_ECONNRESET);
  EXPECT_NE(self.last.text.find("restarted"), std::string::npos) << self.last.text;
  EXPECT_EQ(commit_all(self), 0);
}

TEST_IF(restarts_by_fork(), Durability, ACommitFailsOnceAfterANamedServiceHasRestarted) {
  commit_across_a_restart({}, false);
}

TEST_IF(restarts_by_fork(), WorkerFiles, AreSyncedWhileTheirOwnerIsStoppedAndACommitNoticesItsRestart) {
  const worker::Daemon daemon;
  hold_while_the_owner_is_stopped(daemon);
  for (const bool stops : {false, true}) commit_across_a_restart(daemon.attaching(), stops);
}

}  // namespace
}  // namespace rdmo::test::logs
