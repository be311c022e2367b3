// SPDX-License-Identifier: BSD-2-Clause
// What only a link with one-sided RDMA can do, or can get wrong.
#include <fcntl.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <list>

#include "messaging/transfer.hpp"
#include "one_sided/caller.hpp"

namespace rdmo::test {
namespace {

void write_and_read_back(Caller& caller, Remote at, size_t len, uint64_t seed) {
  Bytes back(len);
  EXPECT_EQ(caller.run(Verb::kWrite, pattern(len, seed), {{at, len}}), 0);
  EXPECT_EQ(caller.run(Verb::kRead, back, {{at, len}}), 0);
  EXPECT_TRUE(has_pattern(back.data(), len, seed));
}

TEST_IF(on_link("verbs"), Nic, WritesAndReadsWhileTheTargetIsStopped) {
  Peer target([](Channel& parent) {
    Side self(parent);
    const Region region(self, kPulled);
    parent.send(region.remote());
    parent.await();
    EXPECT_TRUE(has_pattern(region.data(), kPulled, 2));
  });
  Side self(target, {.stats = true});
  Caller caller(self);
  const auto region = target.receive<Remote>();
  ASSERT_EQ(caller.run(Verb::kWrite, Bytes(8), {{region, 8}}), 0);
  target.stop();
  write_and_read_back(caller, region, 8, 1);
  write_and_read_back(caller, region, kPulled, 2);
  target.resume();
  target.notify();
  target.join();
  EXPECT_GE(self.close_for_stats().at("direct"), 4U);
}

TEST_IF(on_link("verbs"), Nic, ScattersAndGathersLargePiecesWithoutTheTarget) {
  constexpr size_t kPiece = 16 * kKiB;
  Rig rig({.stats = true}, {});
  const Region one(rig.target, 4 * kPiece);
  const Region other(rig.target, kPiece);
  const Pieces pieces{{one.remote() + 2 * kPiece, kPiece}, {other.remote(), kPiece}, {one.remote(), kPiece}};
  ASSERT_EQ(rig.self.run(Verb::kWrite, Bytes(3 * kPiece), pieces), 0);
  rig.target.paused = true;
  const Bytes data = pattern(3 * kPiece, 1);
  Bytes back(data.size());
  EXPECT_EQ(rig.self.run(Verb::kWrite, data, pieces), 0);
  EXPECT_EQ(rig.self.run(Verb::kRead, back, pieces), 0);
  EXPECT_TRUE(back == data && std::equal(&data[kPiece], &data[2 * kPiece], other.data()));
  rig.target.paused = false;
  EXPECT_EQ(rig.self.close_for_stats().at("direct"), 3U);
}

size_t pinned_bytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  size_t kib = 0;
  while (status >> word && word != "VmPin:") continue;
  status >> kib;
  return kib * kKiB;
}

TEST_IF(on_link("verbs") && !with_worker(), Nic, ALargeRegionIsPinnedWhenRegisteredAndOnceForItsDomain) {
  constexpr size_t kBytes = 16 * kMiB;
  Rig rig;
  Node second(rig.target, {});
  Initiator caller(second.address());
  {
    const Region small(rig.target, kPulled);
    write_and_read_back(rig.self, small.remote(), kPulled, 1);
    write_and_read_back(caller, small.remote(), kPulled, 1);
  }
  const size_t before = pinned_bytes();
  {
    const Region region(rig.target, kBytes);
    EXPECT_GE(pinned_bytes(), before + kBytes);
    write_and_read_back(rig.self, region.remote(), kPulled, 1);
    write_and_read_back(caller, region.remote(), kPulled, 2);
    EXPECT_LT(pinned_bytes(), before + kBytes + kMiB);
  }
  EXPECT_LT(pinned_bytes(), before + kMiB);
}

TEST_IF(on_link("verbs") && !with_worker(), Nic, AMappedFileIsPinnedWhenRegisteredUnlessItHasHoles) {
  constexpr size_t kBytes = 2 * kMiB;
  const Node node;
  // A memfd would count as memory, since it lies on no file system that can fill.
  const int file = open("/dev/shm", O_TMPFILE | O_RDWR, 0600);
  ASSERT_EQ(ftruncate(file, kBytes), 0);
  void* pool = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  ASSERT_NE(pool, MAP_FAILED);
  for (const size_t filled : {kBytes / 2, kBytes}) {
    std::memset(pool, 1, filled);
    const size_t before = pinned_bytes();
    fid_mr* mr = nullptr;
    ASSERT_EQ(fi_mr_reg(node.domain, pool, kBytes, FI_REMOTE_WRITE, 0, 1, 0, &mr, nullptr), 0);
    EXPECT_EQ(pinned_bytes() - before, filled == kBytes ? kBytes : 0);
    EXPECT_EQ(fi_close(&mr->fid), 0);
  }
  munmap(pool, kBytes);
  close(file);
}

TEST_IF(on_link("verbs"), Nic, ReadsARegisteredMessageWithoutItsSenderAndWithoutPinningIt) {
  messaging::Duo duo({.stats = true});
  const Region out(duo.sender, 4 * kPulled);
  const Region in(duo.receiver, kPulled);
  for (uint64_t seed = 0; seed < 3; ++seed) {
    fill_pattern(out.data() + kPulled, kPulled, seed);
    POST(fi_recv(duo.receiver.ep, in.data(), kPulled, in.desc(), FI_ADDR_UNSPEC, nullptr));
    POST(fi_send(duo.sender.ep, out.data() + kPulled, kPulled, out.desc(), duo.to, nullptr));
    // The first one sets up the pairs, and is copied.
    duo.sender.paused = seed != 0;
    duo.receiver.rx_ok();
    duo.sender.paused = false;
    duo.sender.tx_ok();
    EXPECT_TRUE(has_pattern(in.data(), kPulled, seed));
  }
  EXPECT_EQ(duo.receiver.close_for_stats().at("rdma_bytes"), 2 * kPulled);
}

constexpr const char* kSoftRoce = "/sys/class/infiniband/rxe0/ports/1/hw_counters/";

TEST_IF(on_link("verbs") && std::filesystem::exists(kSoftRoce), Nic, ManySendersCauseNoRnrNak) {
  constexpr size_t kProcesses = 2;
  const char* asked = std::getenv("RDMO_TEST_SENDERS");
  const size_t endpoints = (asked != nullptr ? std::stoul(asked) : 6) / kProcesses;
  constexpr size_t kEach = 100;
  const auto naks = [] {
    size_t count = SIZE_MAX;
    std::ifstream(std::string(kSoftRoce) + "send_rnr_err") >> count;
    return count;
  };
  std::list<Peer> crowds;
  for (size_t i = 0; i < kProcesses; ++i) {
    crowds.emplace_back([&](Channel& parent) {
      const auto hub = parent.receive<Address>();
      std::list<Initiator> senders;
      for (size_t n = 0; n < endpoints; ++n) {
        Initiator& sender = senders.emplace_back(hub);
        messaging::send_one(sender, sender.peer);
      }
      parent.barrier();
      messaging::Buffer out(8, 1);
      for (size_t n = 0; n < kEach; ++n) {
        for (Initiator& sender : senders) messaging::post_send(sender, sender.peer, out);
      }
      for (Initiator& sender : senders) sender.tx_ok(kEach);
      parent.barrier();
    });
  }
  const size_t before = naks();
  ASSERT_NE(before, SIZE_MAX);
  Node self;
  for (Peer& crowd : crowds) crowd.send(self.address());
  for (size_t i = 0; i < kProcesses * endpoints; ++i) messaging::receive_one(self);
  messaging::Buffers in;
  for (size_t i = 0; i < kProcesses * endpoints * kEach; ++i) messaging::post_recv(self, in.emplace_back(8));
  for (Peer& crowd : crowds) crowd.barrier();
  self.rx_ok(in.size());
  for (Peer& crowd : crowds) crowd.barrier();
  EXPECT_EQ(naks(), before);
}

// So that the locked-memory limit binds root too. It has to come first, since the kernel refuses an open
// device to a process whose credentials have changed.
void drop_capabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  if (syscall(SYS_capset, &header, none.data()) != 0) fail("cannot drop capabilities");
}

void forbid_pinning() {
  const rlimit limit{64 * kKiB, 64 * kKiB};
  if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0) fail("cannot limit locked memory");
}

TEST_IF(on_link("verbs"), Nic, ARegionTooLargeToPinWorksThroughTheExecutor) {
  Peer target([](Channel& parent) {
    drop_capabilities();
    Side self(parent);
    parent.await();
    forbid_pinning();
    const Region region(self, 4 * kMiB);
    parent.send(region.remote());
    parent.await();
    EXPECT_TRUE(has_pattern(region.data(), 8, 1));
    EXPECT_TRUE(has_pattern(region.data() + kMiB, kPulled, 2));
  });
  Side self(target, {.stats = true});
  Caller caller(self);
  ASSERT_EQ(caller.flush(), 0);
  target.notify();
  const auto region = target.receive<Remote>();
  write_and_read_back(caller, region, 8, 1);
  write_and_read_back(caller, region + kMiB, kPulled, 2);
  target.notify();
  target.join();
  EXPECT_EQ(self.close_for_stats().at("direct"), 0U);
}

}  // namespace
}  // namespace rdmo::test
