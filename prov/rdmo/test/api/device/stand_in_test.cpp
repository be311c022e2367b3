// SPDX-License-Identifier: BSD-2-Clause
// The stand-in punishes the mistakes that the other tests count on it to show.
#include <sys/uio.h>
#include <unistd.h>

#include "../../cuda/types.hpp"
#include "device/rig.hpp"

namespace rdmo::test::device {
namespace {

DEVICE_TEST(between_neighbours(), DeviceStandIn, HidesItsMemoryAndCopiesLate) {
  Bytes contents(kPage);
  const std::shared_ptr<void> device = gpu::alias(contents.data(), kPage);
  const iovec ours{contents.data(), 1};
  const iovec unreachable{device.get(), 1};
  EXPECT_EQ(process_vm_readv(getpid(), &ours, 1, &unreachable, 1, 0), -1);
  void* stream = nullptr;
  EXPECT_EQ(gpu::try_call("cuStreamCreate", &stream, cuda::kNonBlocking), cuda::kInvalidContext);

  const gpu::InContext inside;
  void* pinned = nullptr;
  gpu::call("cuStreamCreate", &stream, cuda::kNonBlocking);
  gpu::call("cuMemHostAlloc", &pinned, kPage, 0U);
  gpu::control().launch_waiting_kernel(reinterpret_cast<uint64_t>(device.get()));
  gpu::call("cuMemcpyAsync", device.get(), pinned, kPage, nullptr);
  for (int i = 0; i < 10; ++i) EXPECT_EQ(gpu::try_call("cuStreamQuery", nullptr), cuda::kNotReady);

  gpu::call("cuMemcpyAsync", device.get(), pinned, kPage, stream);
  fill_pattern(pinned, kPage, 1);
  EXPECT_EQ(gpu::try_call("cuStreamQuery", stream), cuda::kNotReady);
  EXPECT_TRUE(all_bytes(contents.data(), kPage, 0));
  gpu::call("cuStreamSynchronize", stream);
  EXPECT_TRUE(has_pattern(contents.data(), kPage, 1));
  gpu::call("cuStreamSynchronize", nullptr);
}

DEVICE_TEST(between_neighbours(), DeviceStandIn, RefusesItsOwnHandleAndOneBesideAStaleMapping) {
  void* address = nullptr;
  const auto open = [&](const cuda::IpcHandle& handle) {
    return gpu::try_call("cuIpcOpenMemHandle_v2", &address, handle, cuda::kLazyPeerAccess);
  };
  Peer exporter([&](Channel& parent) {
    const gpu::InContext inside;
    for (int round = 0; round < 2; ++round) {
      cuda::IpcHandle handle{};
      gpu::call("cuMemAlloc_v2", &address, kPage);
      gpu::call("cuIpcGetMemHandle", &handle, address);
      EXPECT_EQ(open(handle), cuda::kInvalidContext);
      parent.send(handle);
      parent.await();
      gpu::call("cuMemFree_v2", address);
    }
  });
  const gpu::InContext inside;
  EXPECT_EQ(open(exporter.receive<cuda::IpcHandle>()), 0);
  exporter.notify();
  const auto second = exporter.receive<cuda::IpcHandle>();
  EXPECT_EQ(open(second), cuda::kAlreadyMapped);
  gpu::call("cuIpcCloseMemHandle", address);
  EXPECT_EQ(open(second), 0);
  EXPECT_EQ(gpu::board().mappings, 1U);
  exporter.notify();
}

}  // namespace
}  // namespace rdmo::test::device
