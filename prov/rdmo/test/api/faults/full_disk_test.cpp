// SPDX-License-Identifier: BSD-2-Clause
// Regions in a mapped file that has no room, served by the target and by each way of a worker's.
#include <fcntl.h>
#include <sys/mman.h>

#include "faults/namespaces.hpp"
#include "one_sided/log.hpp"
#include "worker/ways.hpp"

namespace rdmo::test::faults {
namespace {

constexpr size_t kDiskBytes = 512 * kKiB;
constexpr size_t kSparseBytes = 8 * kMiB;

// A tmpfs in a child's own namespaces, which this process reaches through /proc.
class SmallDisk {
 public:
  SmallDisk() : holder_(hold), exists_(holder_.receive<bool>()) {}
  ~SmallDisk() { holder_.kill(); }

  explicit operator bool() const { return exists_; }
  // A file without a name, whose room is free again when it is closed.
  [[nodiscard]] int create() const {
    const std::string path = "/proc/" + std::to_string(holder_.pid()) + "/root/dev/shm";
    const int fd = open(path.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (fd < 0) fail("cannot make a file in " + path);
    return fd;
  }

 private:
  static void hold(Channel& parent) {
    const std::string size = "size=" + std::to_string(kDiskBytes);
    parent.send(enter_namespaces(CLONE_NEWNS) && mount("tmpfs", "/dev/shm", "tmpfs", 0, size.c_str()) == 0);
    parent.sleep_until_ready();
  }

  Peer holder_;
  bool exists_;
};

// A strict log in a sparse file, on a disk of which another file holds half.
class SparseLog {
 public:
  SparseLog(const SmallDisk& disk, Node& target) : ballast_(disk.create()) {
    const int file = disk.create();
    if (posix_fallocate(ballast_, 0, kDiskBytes / 2) != 0 || ftruncate(file, kSparseBytes) != 0)
      fail("cannot size the files");
    log_ =
        static_cast<fi_rdmo_log*>(mmap(nullptr, kSparseBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    close(file);
    check(fi_rdmo_log_init(log_, kSparseBytes, kFramed | FI_RDMO_LOG_STRICT));
    region_.emplace(target, log_, kSparseBytes, kRemoteAccess);
  }
  SparseLog(const SparseLog&) = delete;
  SparseLog& operator=(const SparseLog&) = delete;
  ~SparseLog() {
    region_.reset();
    munmap(log_, kSparseBytes);
    close(ballast_);
  }

  void free_room() const { EXPECT_EQ(ftruncate(ballast_, 0), 0); }
  [[nodiscard]] Remote remote() const { return region_->remote(); }
  [[nodiscard]] uint8_t* data() const { return region_->data(); }

  // Each is pattern(len, its number).
  [[nodiscard]] size_t records(size_t len) const {
    size_t count = 0;
    size_t found = 0;
    for (uint64_t position = 0; const void* record = fi_rdmo_log_read(log_, &position, &found); ++count)
      EXPECT_TRUE(found == len && has_pattern(record, len, count)) << "record " << count;
    return count;
  }

 private:
  int ballast_;
  fi_rdmo_log* log_;
  std::optional<Region> region_;
};

// Posts more than fits, all at once, with appends to a log on the heap in between. Returns how many fitted.
size_t overfill(Initiator& self, const SparseLog& log, const Log& other, size_t len) {
  std::vector<Bytes> records;
  for (size_t i = 0; i * len < kDiskBytes; ++i) records.push_back(pattern(len, i));
  for (Bytes& record : records) {
    self.start(Verb::kAppend, record, {{log.remote(), len}}, {.context = &record});
    self.start(Verb::kAppend, {record.data(), 8}, {{other.remote(), 8}});
  }
  std::vector<int> errors(records.size());
  for (size_t i = 0; i < 2 * records.size(); ++i) {
    const int error = self.finish();
    if (const auto* record = static_cast<const Bytes*>(self.last.op_context)) {
      errors[static_cast<size_t>(record - records.data())] = error;
    } else {
      EXPECT_EQ(error, 0) << "on the heap";
    }
  }
  const size_t fitted = (kDiskBytes / 2 - sizeof(fi_rdmo_log)) / framed_size(len);
  for (size_t i = 0; i < errors.size(); ++i)
    EXPECT_EQ(errors[i], i < fitted ? 0 : i == fitted ? FI_ENOSPC : FI_ECANCELED) << "record " << i;
  return fitted;
}

void expect_holes_to_change_nothing(Initiator& self, const SparseLog& log, Node& target) {
  const Region heap(target, kKiB);
  const Remote hole = log.remote() + kSparseBytes / 2;
  const Remote filled = log.remote() + sizeof(fi_rdmo_log);
  const Bytes before(log.data(), log.data() + kKiB);
  const std::vector<uint64_t> ones(3, 1);
  for (const Verb verb : {Verb::kWrite, Verb::kAdd}) {
    EXPECT_EQ(self.run(verb, ones, {{heap.remote(), 8}, {filled, 8}, {hole, 8}}), FI_ENOSPC);
    EXPECT_EQ(self.run(verb, {ones.data(), 8}, {{hole, 8}}), FI_ENOSPC);
  }
  EXPECT_EQ(self.run(Verb::kWrite, Bytes(kPulled), {{hole, kPulled}}), FI_ENOSPC);
  EXPECT_EQ(self.run(Verb::kRead, Bytes(8), {{hole, 8}}), FI_ENOSPC);
  EXPECT_TRUE(all_bytes(heap.data(), heap.size(), 0));
  EXPECT_TRUE(same_bytes(log.data(), before.data(), before.size()));
  *heap.as<uint64_t>() = hole.addr;
  EXPECT_EQ(self.run(Verb::kAppendPtr, Bytes(8), {{heap.remote(), 8}, {hole, kKiB}}), FI_ENOSPC);
  EXPECT_EQ(*heap.as<uint64_t>(), hole.addr);
}

void fill_the_disk(const SmallDisk& disk, Node& target, Initiator& self) {
  for (const size_t len : {size_t{3000}, kPulled}) {
    SCOPED_TRACE(len);
    const SparseLog log(disk, target);
    const Log other(target, 4 * kKiB, kFramed | FI_RDMO_LOG_STRICT);
    const size_t fitted = overfill(self, log, other, len);
    EXPECT_EQ(log.records(len), fitted);
    // A large record that did not fit may have left room.
    if (len < kPulled) expect_holes_to_change_nothing(self, log, target);
    log.free_room();
    EXPECT_EQ(self.flush(), 0);
    EXPECT_EQ(self.append(log.remote(), len, fitted), 0);
    EXPECT_EQ(log.records(len), fitted + 1);
  }
}

TEST(FullDisk, FailsTheRequestsThatHaveNoRoomAndNoOthers) {
  const SmallDisk disk;
  if (!disk) GTEST_SKIP() << "this user cannot make namespaces";
  Rig rig;
  fill_the_disk(disk, rig.target, rig.self);
}

TEST(WorkerFullDisk, FailsTheRequestsThatHaveNoRoomAndNoOthers) {
  const SmallDisk disk;
  if (!disk) GTEST_SKIP() << "this user cannot make namespaces";
  worker::for_each_way([&](worker::Trio& trio) { fill_the_disk(disk, trio.target, trio.self); });
}

TEST(WorkerFullDisk, AWriteInSlicesThatHasNoRoomChangesNothing) {
  const SmallDisk disk;
  if (!disk) GTEST_SKIP() << "this user cannot make namespaces";
  const ScopedSettings staging(Settings{{"FI_RDMO_STAGING_LIMIT", "1M"}});
  worker::for_each_way([&](worker::Trio& trio) {
    const SparseLog file(disk, trio.target);
    constexpr size_t kAt = 4 * kKiB;
    constexpr size_t kFits = kDiskBytes / 4 + 1;
    EXPECT_EQ(trio.self.run(Verb::kWrite, pattern(kFits, 1), {{file.remote() + kAt, kFits}}), 0);
    EXPECT_EQ(trio.self.run(Verb::kWrite, pattern(kDiskBytes, 2), {{file.remote() + kAt, kDiskBytes}}),
              FI_ENOSPC);
    EXPECT_TRUE(has_pattern(file.data() + kAt, kFits, 1));
    const Region heap(trio.target, kFits);
    EXPECT_EQ(trio.self.run(Verb::kWrite, pattern(kFits, 3), {{heap.remote(), kFits}}), 0);
    EXPECT_TRUE(has_pattern(heap.data(), kFits, 3));
  });
}

}  // namespace
}  // namespace rdmo::test::faults
