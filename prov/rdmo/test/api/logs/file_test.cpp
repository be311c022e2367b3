// SPDX-License-Identifier: BSD-2-Clause
// fi_rdmo_log_open and fi_rdmo_log_close, on sound files and on others.
#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>

#include "faults/namespaces.hpp"
#include "logs/disk.hpp"
#include "logs/log_file.hpp"
#include "logs/storage.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::logs {
namespace {

constexpr size_t kHeaderBytes = sizeof(fi_rdmo_log);

// Returns the error number, and closes what it has opened.
int try_open(const std::string& path, size_t capacity = 0, uint32_t flags = 0) {
  fi_rdmo_log_file file{};
  const int error = fi_rdmo_log_open(path.c_str(), capacity, flags, &file);
  if (file.log != nullptr) check(fi_rdmo_log_close(&file));
  return -error;
}

Bytes with_word(Bytes content, size_t offset, uint64_t word) {
  std::memcpy(&content[offset], &word, sizeof word);
  return content;
}

// A file's content while it is open and all is durable, and after it has been closed.
struct Stored {
  Bytes open;
  Bytes closed;
  std::vector<fi_rdmo_record> records;  // Without their data.
};

// A ring's records lie on both sides of the wrap.
Stored stored_log(const Directory& directory, uint32_t flags) {
  const std::string path = directory / ("made" + std::to_string(flags));
  Rig rig(durable());
  LogFile log(rig.target, path, 264, flags);
  RemoteLog remote(rig.self, log.remote());
  EXPECT_EQ(remote.claim(3), 0);
  for (int i = 0; i < ((flags & FI_RDMO_LOG_RING) != 0 ? 2 : 0); ++i) {
    EXPECT_EQ(remote.append({3, kAnyTail}, 64, 9), 0);
    EXPECT_EQ(remote.release(records_in(log.get()).at(0).end), 0);
  }
  for (const size_t len : {13, 0, 21})
    EXPECT_EQ(remote.append({3, kAnyTail}, len, len, FI_COMMIT_COMPLETE), 0);
  Stored stored{content_of(path), {}, records_in(log.get())};
  EXPECT_EQ(log.close(), 0);
  stored.closed = content_of(path);
  return stored;
}

void expect_flips_to_be_found(const std::string& path, Bytes content, const fi_rdmo_record& record) {
  const uint64_t capacity = content.size() - kHeaderBytes;
  const uint64_t frame = record.end.position - checked_size(record.len);
  for (uint64_t at = record.position; at < record.end.position; ++at) {
    // Nothing is kept between a skip mark and the wrap.
    if (at >= record.position + 8 && at < frame) continue;
    for (unsigned bit = 0; bit < 8; ++bit) {
      content[kHeaderBytes + at % capacity] ^= 1U << bit;
      write_file(path, content);
      fi_rdmo_log_file file{};
      const int error = fi_rdmo_log_open(path.c_str(), 0, 0, &file);
      if (error != -FI_RDMO_EDAMAGED || file.end != record.position || content_of(path) != content)
        fail("bit " + std::to_string(bit) + " at " + std::to_string(at) + " gave " + std::to_string(error));
      content[kHeaderBytes + at % capacity] ^= 1U << bit;
    }
  }
}

TEST_IF(worker::once_only(), LogFiles, EveryFlippedBitInADurableRecordIsFoundAndLeftAsItIs) {
  const Directory directory;
  const Stored ring = stored_log(directory, kCheckedRing);
  const Stored plain = stored_log(directory, kChecked);
  ASSERT_GT(ring.records.at(2).end.position - ring.records[2].position, checked_size(21));
  for (size_t i = 0; i < 3; ++i) {
    expect_flips_to_be_found(directory / "log", ring.open, ring.records[i]);
    expect_flips_to_be_found(directory / "log", plain.closed, plain.records.at(i));
  }
}

TEST_IF(worker::once_only(), LogFiles, WhatIsNoSoundLogGetsItsOwnErrorAndStaysAsItIs) {
  const Directory directory;
  const Stored stored = stored_log(directory, kChecked);
  const Bytes& sound = stored.closed;
  const std::vector<std::pair<Bytes, int>> cases{
      {{}, FI_EINVAL},
      {pattern(4 * kKiB, 1), FI_EINVAL},
      {Bytes(4 * kKiB), FI_EINVAL},
      {{sound.begin(), sound.begin() + 100}, FI_EINVAL},
      {{sound.begin(), sound.end() - 1}, FI_EINVAL},
      {with_word(sound, offsetof(fi_rdmo_log, format), 3), FI_ENOSYS},
      {with_word(sound, offsetof(fi_rdmo_log, capacity), 256), FI_EINVAL},
      {with_word(sound, offsetof(fi_rdmo_log, tail), 272), FI_EINVAL},
      {with_word(sound, offsetof(fi_rdmo_log, storage), 3), FI_EINVAL},
      // The head lies within a record.
      {with_word(with_word(stored.open, offsetof(fi_rdmo_log, durable), 0), offsetof(fi_rdmo_log, head), 24),
       FI_EINVAL}};
  for (int number = 0; const auto& [content, error] : cases) {
    const std::string path = directory / std::to_string(++number);
    write_file(path, content);
    EXPECT_EQ(try_open(path, kKiB), error) << path;
    EXPECT_EQ(try_open(path, 0, FI_RDMO_LOG_READ_ONLY), error) << path;
    EXPECT_EQ(content_of(path), content) << path;
  }
  ASSERT_EQ(mkfifo((directory / "pipe").c_str(), 0600), 0);
  EXPECT_EQ(try_open(directory / "pipe", kKiB), FI_EINVAL);
  EXPECT_EQ(try_open(directory / ".", kKiB), EISDIR);

  const std::string absent = directory / "absent";
  EXPECT_EQ(try_open(absent), ENOENT);
  EXPECT_EQ(try_open(absent, kKiB, FI_RDMO_LOG_READ_ONLY), ENOENT);
  EXPECT_EQ(try_open(absent + "/log", kKiB), ENOENT);
  EXPECT_EQ(try_open(absent, 63), FI_EINVAL);
  EXPECT_EQ(try_open(absent, SIZE_MAX), FI_EINVAL);
  EXPECT_EQ(try_open(absent, kKiB, FI_RDMO_LOG_WAIT), FI_EINVAL);
  EXPECT_EQ(try_open(absent, kKiB, 32), FI_EINVAL);
  EXPECT_FALSE(std::filesystem::exists(absent));
}

TEST_IF(worker::once_only(), LogFiles, ADamagedTailDropsNoDurableRecord) {
  const Directory directory;
  const Stored stored = stored_log(directory, kChecked);
  const SyncHook at_once([] { return 0; });
  for (const Bytes& content : {stored.open, stored.closed}) {
    write_file(directory / "log", with_word(content, offsetof(fi_rdmo_log, tail), 8));
    EXPECT_EQ(try_open(directory / "log"), 0);
    EXPECT_EQ(content_of(directory / "log"), stored.closed);
  }
}

TEST_IF(worker::once_only(), LogFiles, HaveOneOwnerAndAnyNumberOfReaders) {
  const Directory directory;
  const std::string path = directory / "log";
  Peer other([&](Channel& parent) {
    parent.await();
    parent.send(try_open(path, kKiB));
    parent.await();
    fi_rdmo_log_file file{};
    parent.send(fi_rdmo_log_open(path.c_str(), 0, 0, &file));
    parent.sleep_until_ready();
  });
  Rig rig(durable());
  LogFile log(rig.target, path, kKiB);
  ASSERT_EQ(rig.self.append(log.remote(), 10, 1), 0);
  const Bytes before = content_of(path);
  EXPECT_EQ(try_open(path), FI_EBUSY);
  fi_rdmo_log_file reader{};
  ASSERT_EQ(fi_rdmo_log_open(path.c_str(), 0, FI_RDMO_LOG_READ_ONLY, &reader), 0);
  EXPECT_EQ(content_of(path), before);
  ASSERT_EQ(rig.self.append(log.remote(), 20, 2), 0);
  EXPECT_TRUE(is_record(records_in(reader.log).at(1), 20, 2));
  EXPECT_EQ(fi_rdmo_log_close(&reader), 0);
  EXPECT_EQ(fi_rdmo_log_close(&reader), -FI_EINVAL);
  // Closing those two has not cost the owner its lock.
  other.notify();
  EXPECT_EQ(other.receive<int>(), FI_EBUSY);

  ASSERT_EQ(log.close(), 0);
  other.notify();
  ASSERT_EQ(other.receive<int>(), 0);
  EXPECT_EQ(try_open(path), FI_EBUSY);
  other.kill();
  EXPECT_EQ(records_in(LogFile(rig.target, path).get()).size(), 2U);
}

TEST_IF(worker::once_only(), LogFiles, AReaderFindsTheRecordsBeforeDamageOrATornEndAndChangesNothing) {
  const Directory directory;
  const std::string path = directory / "log";
  const Stored stored = stored_log(directory, kChecked);
  const fi_rdmo_record& last = stored.records.at(2);
  const Bytes damaged = with_word(stored.open, kHeaderBytes + last.position + 8, 0);
  const Bytes torn = with_word(damaged, offsetof(fi_rdmo_log, durable), last.position);
  for (const Bytes* content : {&damaged, &torn}) {
    write_file(path, *content);
    fi_rdmo_log_file file{};
    EXPECT_EQ(fi_rdmo_log_open(path.c_str(), 0, FI_RDMO_LOG_READ_ONLY, &file),
              content == &torn ? 0 : -FI_RDMO_EDAMAGED);
    EXPECT_EQ(std::tuple(file.end, file.torn),
              std::tuple(last.position, content == &torn ? checked_size(21) : 0));
    Mark mark = kAtHead;
    fi_rdmo_record record{};
    ASSERT_EQ(fi_rdmo_log_next(file.log, &mark, &record), 1);
    EXPECT_TRUE(is_record(record, 13, 13));
    EXPECT_EQ(fi_rdmo_log_close(&file), 0);
    EXPECT_EQ(content_of(path), *content);
  }
}

// The kernel takes the pages of a failed sync for clean, so zeros that a recovery finds may be in memory
// only.
TEST_IF(worker::once_only(), LogFiles, ARecoveryThatFailsLeavesTheNextOneToRewriteItsPages) {
  const Directory directory;
  const std::string path = directory / "log";
  const Stored stored = stored_log(directory, kChecked);
  write_file(path, stored.open);
  {
    const SyncHook third_fails([syncs = std::make_shared<int>()] { return ++*syncs == 3 ? EIO : 0; });
    EXPECT_EQ(try_open(path), FI_EIO);
  }
  EXPECT_EQ(content_of(path), with_word(stored.open, offsetof(fi_rdmo_log, storage), 2));
  EXPECT_EQ(try_open(path), 0);
  EXPECT_EQ(content_of(path), stored.closed);
}

TEST_IF(worker::once_only(), LogFiles, WhatWasTruncatedInMemoryDoesNotReachStorage) {
  const Directory directory;
  const Stored stored = stored_log(directory, kChecked);
  Rig rig(durable());
  const Region memory(rig.target, stored.closed.size());
  std::ranges::copy(stored.closed, memory.data());
  const Mark first = stored.records.at(0).end;
  ASSERT_EQ(RemoteLog(rig.self, memory.remote()).truncate(3, first), 0);
  write_file(directory / "log", {memory.data(), memory.data() + memory.size()});
  const LogFile log(rig.target, directory / "log");
  EXPECT_EQ(records_in(log.get()).size(), 1U);
  EXPECT_TRUE(all_bytes(reinterpret_cast<uint8_t*>(log.get() + 1) + first.position,
                        log.get()->capacity - first.position, 0));
}

TEST_IF(worker::once_only(), LogFiles, AClaimWipesTheRecordsThatADeadExecutorHasNotPublished) {
  const Directory directory;
  Rig rig(durable());
  const LogFile log(rig.target, directory / "log", kKiB);
  RemoteLog remote(rig.self, log.remote());
  for (uint64_t seed = 0; seed < 3; ++seed) ASSERT_EQ(remote.append({0, kAnyTail}, 100, seed), 0);
  __atomic_store_n(&log.get()->tail, checked_size(100), __ATOMIC_RELEASE);
  ASSERT_EQ(remote.claim(1), 0);
  ASSERT_EQ(remote.append({1, checked_size(100)}, 0, 0), 0);
  EXPECT_TRUE(is_record(records_in(log.get()).at(0), 100, 0));
  EXPECT_TRUE(all_bytes(reinterpret_cast<uint8_t*>(log.get() + 1) + log.get()->tail, 300, 0));
}

void use_a_log_in_memory(const std::string& path) {
  Rig rig(durable());
  for (uint64_t epoch = 1; epoch <= 2; ++epoch) {
    fi_rdmo_log_file file{};
    check(fi_rdmo_log_open(path.c_str(), 0, 0, &file));
    EXPECT_EQ(file.mr_flags, 0U);
    Region region(rig.target, file.log, file.bytes, kRemoteAccess);
    RemoteLog remote(rig.self, region.remote());
    EXPECT_EQ(remote.claim(epoch), 0);
    EXPECT_EQ(std::tuple(remote.state.tail, remote.state.durable),
              std::tuple((epoch - 1) * checked_size(kPulled), 0U));
    EXPECT_EQ(remote.append({epoch, kAnyTail}, 8, 1, FI_COMMIT_COMPLETE), FI_EOPNOTSUPP);
    EXPECT_EQ(remote.append({epoch, kAnyTail}, kPulled, 1), 0);
    region.close();
    EXPECT_EQ(fi_rdmo_log_close(&file), 0);
  }
}

// It runs in a child, on a tmpfs of its own.
void fill_a_small_disk() {
  rlimit usual{};
  EXPECT_EQ(try_open("/dev/shm/log", kMiB), FI_ENOSPC);
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit small{64 * kKiB, usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  const int over_limit = try_open("/dev/shm/log", 64 * kKiB);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
  EXPECT_EQ(over_limit, EFBIG);
  EXPECT_TRUE(std::filesystem::is_empty("/dev/shm"));

  ASSERT_EQ(try_open("/dev/shm/log", 256 * kKiB), 0);
  Bytes header = content_of("/dev/shm/log");
  header.resize(kHeaderBytes);
  write_file("/dev/shm/sparse", header);
  std::filesystem::resize_file("/dev/shm/sparse", fi_rdmo_log_size(256 * kKiB));
  EXPECT_EQ(try_open("/dev/shm/sparse"), FI_ENOSPC);
  EXPECT_EQ(content_of("/dev/shm/sparse"), content_of("/dev/shm/log"));

  // The log's blocks are its own, however full the disk is.
  write_file("/dev/shm/ballast", Bytes(std::filesystem::space("/dev/shm").free));
  use_a_log_in_memory("/dev/shm/log");
}

TEST_IF(worker::once_only() && !with_worker(), LogFiles, AFullDiskRefusesANewLogAndTmpfsMakesNothingDurable) {
  Peer child([](Channel& parent) {
    const bool has_disk =
        faults::enter_namespaces(CLONE_NEWNS) && mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=400k") == 0;
    parent.send(has_disk);
    if (has_disk) fill_a_small_disk();
  });
  if (!child.receive<bool>()) GTEST_SKIP() << "this user cannot make namespaces";
}

}  // namespace
}  // namespace rdmo::test::logs
