// SPDX-License-Identifier: BSD-2-Clause
// The provider is a guest of the driver: it loads it only if asked, and disturbs none of the program's work.
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "device/rig.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::device {
namespace {

bool has_mapped_a_driver(pid_t pid) {
  std::ostringstream maps;
  maps << std::ifstream("/proc/" + std::to_string(pid) + "/maps").rdbuf();
  EXPECT_NE(maps.str().find("libc.so"), std::string::npos);
  return maps.str().find("libcuda.so") != std::string::npos;
}

int result_of_asking(const Options& options) {
  const ScopedSettings in_force(options.settings);
  fi_info* found = nullptr;
  const int result = fi_getinfo(options.api_version, nullptr, nullptr, 0, make_hints(options).get(), &found);
  fi_freeinfo(found);
  return result;
}

// The loader reads its path once, so this test starts itself again with the stand-in on it.
TEST_IF(between_neighbours(), DeviceDriver, IsLoadedOnlyForFiHmem) {
  if (std::getenv("RDMO_TEST_CUDA_BOARD") == nullptr) {
    return with_stand_in([] {
      worker::Program again({"--gtest_filter=DeviceDriver.IsLoadedOnlyForFiHmem"}, {}, "/proc/self/exe");
      EXPECT_EQ(again.wait(), 0) << again.output();
      EXPECT_NE(gpu::board().calls, 0U);
    });
  }
  const Settings allowed{{"FI_RDMO_HMEM", "cuda"}};
  const worker::Daemon daemon({.settings = allowed});
  Ends ends({.settings = allowed}, daemon.attaching());
  for (const size_t bytes : {kSmall, kLarge}) {
    Buffer ours(ends.self, Kind::kHost, bytes);
    Buffer theirs(ends.target, Kind::kHost, bytes);
    ends.send(ours, theirs);
    ends.write(ours, theirs);
  }
  EXPECT_EQ(result_of_asking({.caps = 0, .settings = allowed}), 0);
  EXPECT_EQ(result_of_asking(with_hmem({}, "")), -FI_ENODATA);
  EXPECT_EQ(result_of_asking(with_hmem({}, "override")), 0);
  EXPECT_FALSE(has_mapped_a_driver(getpid()));
  EXPECT_FALSE(has_mapped_a_driver(daemon.pid()));
  EXPECT_EQ(result_of_asking(with_hmem()), 0);
  EXPECT_TRUE(has_mapped_a_driver(getpid()));
}

DEVICE_TEST(between_neighbours(), DeviceDriver, WithoutADeviceMakesNoOffer) {
  const ScopedSettings driver(Settings{{"RDMO_TEST_CUDA_LACKS", "device"}});
  EXPECT_EQ(result_of_asking(with_hmem()), -FI_ENODATA);
  EXPECT_EQ(result_of_asking({}), 0);
}

// Each kernel waits for the last byte of what is to come, and holds the default stream until then.
DEVICE_TEST(on_shm_or_tcp(), DeviceDriver, CopiesBesideAKernelThatWaitsForTheData) {
  constexpr std::array kSizes{kSmall, kLarge};
  run_pair(
      with_hmem(),
      [&](Side& self) {
        for (const size_t bytes : kSizes) {
          Buffer into(self, Kind::kDevice, bytes);
          const gpu::InContext inside;
          gpu::control().launch_waiting_kernel(reinterpret_cast<uint64_t>(into.address() + bytes - 1));
          receive_pattern(self, into, 1);
        }
        Buffer flag(self, Kind::kDevice, 1);
        const gpu::InContext inside;
        gpu::control().launch_waiting_kernel(reinterpret_cast<uint64_t>(flag.address()));
        self.barrier();
        self.close_endpoint();
        flag.fill(1);
      },
      [&](Side& self) {
        for (const size_t bytes : kSizes) {
          Buffer from(self, Kind::kDevice, bytes);
          send_pattern(self, from, 1);
        }
        self.barrier();
      });
}

DEVICE_TEST(between_neighbours(), DeviceDriver, LeavesTheCallersContextCurrent) {
  const auto current = [] {
    void* context = nullptr;
    gpu::call("cuCtxGetCurrent", &context);
    return context;
  };
  Ends ends;
  EXPECT_EQ(gpu::board().context_references, 0U)
      << "a context takes memory on a device that may not be the program's";
  Buffer from(ends.self, Kind::kDevice, kSmall);
  Buffer into(ends.target, Kind::kDevice, kSmall);
  ends.send(from, into);
  EXPECT_EQ(current(), nullptr);
  const gpu::InContext other_device(1);
  void* const before = current();
  ends.write(from, into);
  EXPECT_EQ(current(), before);
}

DEVICE_TEST(on_shm_or_tcp(), DeviceDriver, ServesAProgressThread) {
  Ends ends(
      with_hmem(),
      with_hmem({.hints = [](fi_info& hints) { hints.domain_attr->data_progress = FI_PROGRESS_AUTO; }}));
  ends.target.paused = true;
  for (const size_t bytes : {kSmall, kLarge}) {
    Buffer ours(ends.self, Kind::kDevice, bytes);
    Buffer theirs(ends.target, Kind::kDevice, bytes);
    ends.write(ours, theirs);
    ends.read(ours, theirs);
  }
}

// A Peer would start the driver afresh.
DEVICE_TEST(between_neighbours(), DeviceDriver, IsNotOfferedToAForkedChild) {
  Ends ends;
  Buffer from(ends.self, Kind::kDevice, kLarge);
  Buffer into(ends.target, Kind::kDevice, kLarge);
  ends.send(from, into);
  const pid_t child = fork();
  if (child == 0) _exit(result_of_asking(with_hmem()) == -FI_ENODATA && result_of_asking({}) == 0 ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  ends.send(from, into);
}

}  // namespace
}  // namespace rdmo::test::device
