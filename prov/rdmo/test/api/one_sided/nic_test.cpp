// SPDX-License-Identifier: BSD-2-Clause
// What only a link with one-sided RDMA can do, or can get wrong.
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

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
