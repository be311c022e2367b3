// SPDX-License-Identifier: BSD-2-Clause
// Namespaces, and limits on descriptors, file size, address space and locked memory.
#include <linux/capability.h>
#include <malloc.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "faults/gauges.hpp"
#include "faults/namespaces.hpp"
#include "faults/traffic.hpp"
#include "messaging/host.hpp"
#include "messaging/transfer.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::faults {
namespace {

using messaging::Duo;
using messaging::LogCapture;

// The error of a message, which is 0 if it was delivered.
int try_to_deliver(Duo& duo) {
  messaging::Buffer out(8, 1);
  messaging::post_tsend(duo.sender, duo.to, out, {.flags = FI_DELIVERY_COMPLETE});
  return duo.sender.wait_tx().err;
}

// A sanitizer needs descriptors for its own checks.
TEST_IF(counts_bytes(), FewDescriptors, FailOpeningByNameAndLeakNone) {
  const std::set<int> before = messaging::open_descriptors();
  bool opened = false;
  for (size_t free = 0; !opened; ++free) {
    SCOPED_TRACE(std::to_string(free) + " are free");
    const LogCapture log(FI_LOG_WARN);
    try {
      const DescriptorHog hog(free);
      const Node node({.wait = FI_WAIT_FD, .counters = true});
      opened = true;
    } catch (const std::runtime_error& refusal) {
      ASSERT_TRUE(log.mentions("ulimit -n")) << refusal.what();
    }
    ASSERT_EQ(messaging::open_descriptors(), before);
  }
}

// One process is both ends, so the dial or the accept runs out at each of its steps.
TEST_IF(counts_bytes(), FewDescriptors, FailAConnectionByNameUntilThereAreMore) {
  int error = FI_EMFILE;
  for (size_t free = 0; error != 0; ++free) {
    SCOPED_TRACE(std::to_string(free) + " are free");
    Duo duo;
    const LogCapture log(FI_LOG_WARN);
    {
      const DescriptorHog hog(free);
      error = try_to_deliver(duo);
    }
    if (error == 0) continue;
    EXPECT_TRUE(error == FI_EMFILE || error == FI_ECONNREFUSED) << fi_strerror(error);
    ASSERT_TRUE(log.mentions("ulimit -n"));
    EXPECT_EQ(try_to_deliver(duo), 0);
  }
}

// Running out is no sign that the worker has gone, so it must not wait for the target to take over.
TEST_IF(counts_bytes() && !with_worker(), FewDescriptors, FailARequestToAWorkerAtOnce) {
  worker::Trio trio;
  const Region word(trio.target, 8);
  messaging::deliver(trio.self, trio.self.peer, trio.target);
  {
    const DescriptorHog hog(0);
    EXPECT_EQ(trio.self.run(Verb::kWrite, pattern(8, 1), {{word.remote(), 8}}), FI_EMFILE);
  }
  EXPECT_EQ(trio.self.run(Verb::kWrite, pattern(8, 1), {{word.remote(), 8}}), 0);
}

// In a child, since a failure could not be printed, and SIGXFSZ would end the process.
TEST_IF(on_link("shm"), Limits, OnFileSizeIsNamedOrAnotherLinkIsTaken) {
  Peer([](Channel& /*parent*/) {
    Duo local({.settings = {{"FI_RDMO_LINKS", "shm"}}});
    Duo either({.settings = {{"FI_RDMO_LINKS", "shm,tcp"}}});
    const LogCapture log(FI_LOG_WARN);
    std::signal(SIGXFSZ, SIG_DFL);
    std::array<int, 2> errors{};
    {
      const ScopedLimit limit(RLIMIT_FSIZE, 4 * kKiB);
      errors = {try_to_deliver(local), try_to_deliver(either)};
    }
    EXPECT_EQ(errors, (std::array{FI_ENOMEM, 0}));
    EXPECT_TRUE(log.mentions("ulimit -f"));
    EXPECT_EQ(try_to_deliver(local), 0);
  }).join();
}

TEST_IF(counts_bytes() && !with_worker(), Limits, OnAddressSpaceFailOnlyWhatDoesNotFit) {
  Peer([](Channel& /*parent*/) {
    // More than malloc ever keeps in reserve.
    constexpr size_t kStaged = 256 * kMiB;
    Duo duo;
    duo.deliver();
    Duo unmappable({.settings = {{"FI_RDMO_LINKS", "shm"}}});
    const Region operands(duo.sender, kStaged);
    const Region words(duo.receiver, kStaged);
    malloc_trim(0);  // Or a later free could make room.
    const ScopedLimit limit(RLIMIT_AS, mapped_bytes() + 384 * kKiB);
    POST(fi_atomic(duo.sender.ep, operands.data(), kStaged, nullptr, duo.to, 0, words.remote().key, FI_UINT8,
                   FI_SUM, nullptr));
    EXPECT_EQ(duo.sender.wait_tx().err, FI_ENOMEM);
    duo.deliver();
    if (!on_link("shm")) return;
    const LogCapture log(FI_LOG_WARN);
    EXPECT_EQ(try_to_deliver(unmappable), FI_ENOMEM);
    EXPECT_TRUE(log.mentions("ulimit -v"));
  }).join();
}

void lose_lockable_memory() {
  const rlimit none{};
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> capabilities{};
  if (syscall(SYS_capget, &header, capabilities.data()) != 0) fail("capget failed");
  capabilities[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
  if (setrlimit(RLIMIT_MEMLOCK, &none) != 0 || syscall(SYS_capset, &header, capabilities.data()) != 0)
    fail("cannot give up locked memory");
}

// Waits for the peer to have finished too.
void exchange_with_peer(Channel& channel, const Options& options = {}) {
  Party self(channel, options);
  self.traffic.exchange(self.host);
  channel.notify();
  wait_until([&] {
    self.host.drain();
    return channel.ready();
  });
  channel.await();
}

TEST(Limits, OnLockedMemoryLeaveALinkThatNeedsNone) {
  const Options options{.settings = {{"FI_RDMO_LINKS", on_nic() ? link_name() + ",tcp" : link_name()}}};
  Peer peer([&](Channel& parent) {
    lose_lockable_memory();
    const LogCapture log(FI_LOG_WARN);
    exchange_with_peer(parent, options);
    if (on_link("verbs")) {
      EXPECT_TRUE(log.mentions("ulimit -l"));
    }
  });
  exchange_with_peer(peer, options);
}

// Only a child is in the new pid namespace.
void run_as_first_process(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    EXPECT_EQ(getpid(), 1);
    return body();
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_IF(!on_nic(), Namespaces, OfItsOwnPidsAndUsersWithAFullDevShmHinderNothing) {
  Peer contained([](Channel& parent) {
    const bool entered = enter_namespaces(CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC);
    parent.send(entered);
    if (!entered) return;
    EXPECT_FALSE(std::ofstream("/dev/shm/full"));
    run_as_first_process([&] { exchange_with_peer(parent); });
  });
  if (!contained.receive<bool>()) GTEST_SKIP() << "this user cannot make namespaces";
  exchange_with_peer(contained);
}

TEST_IF(on_link("shm") && !with_worker(), Namespaces, WithNoNetworkLeaveNeighboursReachableAndOthersRefused) {
  const Options options{.settings = {{"FI_RDMO_LINKS", "shm,tcp"}, {"FI_RDMO_IFACE", ""}}};
  Peer contained([&](Channel& parent) {
    const bool entered = enter_namespaces(CLONE_NEWNET);
    parent.send(entered);
    if (!entered) return;
    Couple(options).exchange();
    Duo duo(options);
    duo.to = duo.sender.insert(parent.receive<Address>());
    EXPECT_EQ(try_to_deliver(duo), FI_ECONNREFUSED);
  });
  if (!contained.receive<bool>()) GTEST_SKIP() << "this user cannot make namespaces";
  const Node outside({.settings = {{"FI_RDMO_LINKS", "shm,tcp"}}});
  contained.send(outside.address());
  contained.join();
}

}  // namespace
}  // namespace rdmo::test::faults
