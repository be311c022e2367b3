// SPDX-License-Identifier: BSD-2-Clause
// FI_COMMIT_COMPLETE, and what a log in a file promises.
#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <thread>

#include "logs/log_file.hpp"
#include "logs/storage.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::logs {
namespace {

constexpr uint64_t kCommit = FI_COMPLETION | FI_COMMIT_COMPLETE;

// Lets each sync end only when the test says so. A worker's syncs are not this process's.
class SlowStorage {
 public:
  SlowStorage() = default;
  ~SlowStorage() { state_->allowed = INT_MAX; }

  void await_begun(int count) const {
    wait_until([&] { return state_->begun >= count; });
  }
  [[nodiscard]] int begun() const { return state_->begun; }
  void allow(int count) const { state_->allowed = count; }

 private:
  struct State {
    std::atomic<int> begun = 0;
    std::atomic<int> allowed = 0;
  };

  std::shared_ptr<State> state_ = std::make_shared<State>();
  SyncHook hook_{[state = state_] {
    for (const int number = ++state->begun; state->allowed < number;)
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    return 0;
  }};
};

int commit(Initiator& self) {
  POST(fi_rdmo_commit(self.ep, self.peer, nullptr));
  return self.finish();
}

TEST(Durability, ALogKeepsItsRecordsEpochAndClosingThroughItsFile) {
  const Directory directory;
  Rig rig(durable());
  {
    const LogFile log(rig.target, directory / "log", kMiB);
    RemoteLog remote(rig.self, log.remote());
    ASSERT_EQ(remote.claim(7), 0);
    ASSERT_EQ(remote.append({7, 0}, kPulled, 1, FI_COMMIT_COMPLETE), 0);
    ASSERT_EQ(remote.append({7, kAnyTail}, 10, 2), 0);
    Fetched fetched(kMiB);
    ASSERT_EQ(remote.fetch(fetched, kAtHead, 0, FI_RDMO_FETCH_DURABLE), 0);
    EXPECT_EQ(std::tuple(fetched->count, fetched->log.durable), std::tuple(1U, checked_size(kPulled)));
    const Mark first = fetched->end;
    remote.start_fetch(fetched, first, -1, FI_RDMO_FETCH_DURABLE);
    EXPECT_TRUE(rig.self.quiet());
    Initiator other(rig.target.address(), durable());
    ASSERT_EQ(commit(other), 0);
    ASSERT_EQ(rig.self.finish(), 0);
    EXPECT_TRUE(is_record(fetched.records().at(0), 10, 2));

    ASSERT_EQ(remote.truncate(7, first), 0);
    ASSERT_EQ(remote.append({7, first.position}, 3, 3), 0);
    EXPECT_TRUE(all_bytes(reinterpret_cast<uint8_t*>(log.get() + 1) + log.get()->tail, 64, 0));
    ASSERT_EQ(remote.close(7), 0);
    EXPECT_EQ(remote.state.durable, remote.state.tail);
  }
  const LogFile log(rig.target, directory / "log");
  RemoteLog remote(rig.self, log.remote());
  EXPECT_EQ(remote.claim(7), FI_RDMO_EEPOCH);
  EXPECT_EQ(remote.append({7, kAnyTail}, 1, 0), FI_RDMO_ECLOSED);
  const std::vector records = records_in(log.get());
  ASSERT_EQ(records.size(), 2U);
  EXPECT_TRUE(is_record(records[1], 3, 3));
}

TEST(Durability, ARingInAFileTakesAppendsLapAfterLapWithoutAnyCommit) {
  const Directory directory;
  Rig rig(durable());
  const LogFile log(rig.target, directory / "ring", 512, FI_RDMO_LOG_RING);
  for (uint64_t i = 0; i < 12; ++i) {
    ASSERT_EQ(rig.self.append(log.remote(), 100, i), 0);
    const std::vector records = records_in(log.get());
    ASSERT_TRUE(is_record(records.at(0), 100, i));
    ASSERT_EQ(fi_rdmo_log_release_to(log.get(), records[0].end), 0);
  }
}

TEST_IF(!with_worker(), Durability, CommitsShareASyncThatBeganAfterThemWhileOtherRequestsFlow) {
  const Directory directory;
  Rig rig(durable());
  const LogFile log(rig.target, directory / "log", kMiB);
  RemoteLog remote(rig.self, log.remote());
  const Bytes record = pattern(64, 1);
  const SlowStorage storage;
  remote.start_append({0, kAnyTail}, record, FI_COMMIT_COMPLETE);
  storage.await_begun(1);
  for (int i = 0; i < 30; ++i) remote.start_append({0, kAnyTail}, record, FI_COMMIT_COMPLETE);
  ASSERT_EQ(remote.append({0, kAnyTail}, 64, 1), 0);
  ASSERT_EQ(remote.query(), 0);
  EXPECT_EQ(std::tuple(remote.state.tail, remote.state.durable), std::tuple(32 * checked_size(64), 0U));
  EXPECT_TRUE(rig.self.quiet());

  storage.allow(1);
  rig.self.tx_ok();
  EXPECT_TRUE(rig.self.quiet());
  EXPECT_EQ(log.get()->durable, checked_size(64));
  storage.allow(2);
  rig.self.tx_ok(30);
  EXPECT_EQ(storage.begun(), 2);
  EXPECT_EQ(log.get()->durable, 32 * checked_size(64));

  POST(fi_rdmo_claim(rig.self.ep, 1, nullptr, rig.self.peer, 0, log.remote().key, nullptr));
  storage.await_begun(3);
  EXPECT_TRUE(rig.self.quiet());
  storage.allow(3);
  rig.self.tx_ok();
}

// A file that the program has mapped itself.
class OwnFile {
 public:
  OwnFile(const std::string& path, int sharing = MAP_SHARED) {
    const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (descriptor < 0 || ftruncate(descriptor, kBytes) != 0) fail("cannot make " + path);
    data = static_cast<uint8_t*>(mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, sharing, descriptor, 0));
    close(descriptor);
  }
  OwnFile(const OwnFile&) = delete;
  OwnFile& operator=(const OwnFile&) = delete;
  ~OwnFile() { munmap(data, kBytes); }

  static constexpr size_t kBytes = 256 * kKiB;
  uint8_t* data;
};

TEST(Durability, WritesAndAtomicsCommitInAFileOfTheProgramsOwn) {
  const Directory directory;
  Options committing = durable();
  committing.hints = [](fi_info& hints) { hints.tx_attr->op_flags = FI_COMMIT_COMPLETE; };
  Rig rig(committing);
  const OwnFile file(directory / "table");
  Owned<fid_mr> mr;
  check(register_memory(rig.target, file.data + 104, OwnFile::kBytes - 104, FI_RMA_PMEM, mr));
  const Remote at{0, fi_mr_key(mr.get())};
  std::atomic<int> syncs = 0;
  const SyncHook hook([&] { return ++syncs, 0; });
  const Bytes data = pattern(kPulled, 1);
  EXPECT_EQ(rig.self.run(Verb::kWrite, data, {{at + 8, kPulled}}, {.flags = kCommit}), 0);
  EXPECT_TRUE(has_pattern(file.data + 112, kPulled, 1));
  const std::vector<uint64_t> five{5};
  std::array<uint64_t, 1> old{9};
  EXPECT_EQ(rig.self.run(Verb::kAdd, five, {{at, 8}}, {.flags = kCommit, .fetched = old}), 0);
  EXPECT_EQ(old[0], 0U);
  for (int i = 0; i < 2; ++i) {
    POST(fi_write(rig.self.ep, data.data(), 8, nullptr, rig.self.peer, at.addr, at.key, nullptr));
    EXPECT_EQ(rig.self.finish(), 0);
  }
  EXPECT_EQ(syncs, with_worker() ? 0 : 4);
}

TEST(Durability, WhatCannotBeMadeDurableIsRefused) {
  const Directory directory;
  Rig rig(durable());
  Owned<fid_mr> mr;
  const Log heap(rig.target, kKiB, kChecked);
  const OwnFile copied(directory / "private", MAP_PRIVATE);
  const OwnFile deleted(directory / "deleted");
  unlink((directory / "deleted").c_str());
  const worker::MemoryFile memory;
  const OwnFile in_memory(memory.path());
  for (uint8_t* data : {heap.data(), copied.data, deleted.data, in_memory.data})
    EXPECT_EQ(register_memory(rig.target, data, kKiB, FI_RMA_PMEM, mr), -FI_EOPNOTSUPP);

  const Bytes word(8, 1);
  const Snapshot before(heap);
  EXPECT_EQ(RemoteLog(rig.self, heap.remote()).append({0, kAnyTail}, 8, 0, FI_COMMIT_COMPLETE),
            FI_EOPNOTSUPP);
  EXPECT_EQ(rig.self.run(Verb::kWrite, word, {{heap.remote() + 512, 8}}, {.flags = kCommit}), FI_EOPNOTSUPP);
  EXPECT_EQ(commit(rig.self), FI_EOPNOTSUPP);
  EXPECT_TRUE(before.unchanged());

  const LogFile log(rig.target, directory / "log", kKiB);
  check(register_memory(rig.target, log.get(), log.file().bytes, 0, mr));
  RemoteLog forgetful(rig.self, {0, fi_mr_key(mr.get())});
  EXPECT_EQ(forgetful.claim(1), FI_EOPNOTSUPP);
  EXPECT_EQ(forgetful.append({0, kAnyTail}, 8, 0), FI_EOPNOTSUPP);
  mr.reset();

  Initiator plain(rig.target.address());
  EXPECT_EQ(plain.run(Verb::kWrite, word, {{log.remote() + 512, 8}}, {.flags = kCommit}), FI_EBADFLAGS);
  EXPECT_EQ(register_memory(plain, log.get(), log.file().bytes, FI_RMA_PMEM, mr), -FI_EBADFLAGS);
}

TEST_IF(!with_worker(), Durability, AFailedSyncStaysAnErrorUntilTheFileIsRecovered) {
  const Directory directory;
  Rig rig(durable());
  {
    LogFile log(rig.target, directory / "log", kKiB);
    RemoteLog remote(rig.self, log.remote());
    ASSERT_EQ(remote.append({0, kAnyTail}, 8, 1, FI_COMMIT_COMPLETE), 0);
    {
      const SyncHook failing([] { return EIO; });
      EXPECT_EQ(remote.append({0, kAnyTail}, 8, 2, FI_COMMIT_COMPLETE), FI_EIO);
    }
    EXPECT_EQ(remote.append({0, kAnyTail}, 8, 3, FI_COMMIT_COMPLETE), FI_EIO);
    EXPECT_EQ(remote.append({0, kAnyTail}, 8, 3), FI_EIO);
    EXPECT_EQ(remote.claim(1), FI_EIO);
    EXPECT_EQ(commit(rig.self), FI_EIO);
    ASSERT_EQ(remote.query(), 0);
    EXPECT_EQ(remote.state.durable, checked_size(8));
    EXPECT_EQ(log.close(), -FI_EIO);
  }
  const LogFile log(rig.target, directory / "log");
  EXPECT_EQ(RemoteLog(rig.self, log.remote()).append({0, 2 * checked_size(8)}, 8, 3, FI_COMMIT_COMPLETE), 0);
}

TEST_IF(!with_worker(), Durability, ClosingARegionFailsTheCommitsThatWaitForIt) {
  const Directory directory;
  Rig rig(durable());
  const OwnFile file(directory / "table");
  Owned<fid_mr> mr;
  check(register_memory(rig.target, file.data, OwnFile::kBytes, FI_RMA_PMEM, mr));
  const SlowStorage storage;
  const Bytes word(8);
  rig.self.start(Verb::kWrite, word, {{{0, fi_mr_key(mr.get())}, 8}}, {.flags = kCommit});
  storage.await_begun(1);
  mr.reset();
  EXPECT_EQ(rig.self.finish(), FI_EACCES);
}

}  // namespace
}  // namespace rdmo::test::logs
