// SPDX-License-Identifier: BSD-2-Clause
// A worker on the host reaches device regions by their handles, and otherwise through the target.
#include "device/rig.hpp"
#include "messaging/host.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::device {
namespace {

worker::Launch with_driver(const char* lacks = "") {
  return {.settings = {{"FI_RDMO_HMEM", "cuda"}, {"RDMO_TEST_CUDA_LACKS", lacks}}};
}

DEVICE_TEST(on_shm_or_tcp(), DeviceWorker, LandsAScatterWhileTheTargetIsStopped) {
  const worker::Daemon daemon(with_driver());
  const Scatter scatter;
  Peer target([&](Channel& parent) {
    Side self(parent, with_hmem(daemon.attaching()));
    Buffer pool(self, Kind::kDevice, Scatter::kPoolBytes);
    Buffer word(self, Kind::kDevice, 8);
    parent.send(std::array{pool.remote(), word.remote()});
    parent.await();
    EXPECT_TRUE(scatter.has_landed(pool.contents(), 2));
    EXPECT_EQ(word.contents()[0], 2);
  });
  Side self(target, with_hmem());
  const auto [pool, word] = target.receive<std::array<Remote, 2>>();
  Buffer first(self, Kind::kHost, 8);
  post_read(self, self.peer, first, word);
  self.tx_ok();
  target.stop();
  const fi_rdmo_signal signal{word.addr, word.key, 1, FI_SUM};
  uint64_t seed = 0;
  for (const Kind kind : {Kind::kHost, Kind::kDevice}) {
    Buffer ours(self, kind, Scatter::kSourceBytes);
    const fi_rdmo_pages pages = scatter.between(ours.fill(++seed), pool);
    const Counts before = Counts::now();
    POST(fi_rdmo_write_pages(self.ep, &pages, self.peer, &signal, nullptr));
    self.tx_ok();
    const Counts made = Counts::now().since(before);
    EXPECT_LE(made.copy_calls, Scatter::kPages / 6);
    if (kind == Kind::kDevice && on_link("shm")) {
      EXPECT_EQ(made.on_device, Scatter::kPages);
      EXPECT_EQ(made.staged(), 2U) << "the signal's word, out and back";
    }
    ours.fill(0);
    POST(fi_rdmo_read_pages(self.ep, &pages, self.peer, nullptr));
    self.tx_ok();
    EXPECT_TRUE(ours.holds(seed));
  }
  target.resume();
  target.notify();
  target.join();
}

DEVICE_TEST(between_neighbours(), DeviceWorker, RelaysWhatItCannotMap) {
  const std::array cases{
      std::pair{worker::Launch{}, Kind::kDevice}, std::pair{with_driver("ipc-open"), Kind::kDevice},
      std::pair{with_driver("device"), Kind::kDevice}, std::pair{with_driver(), Kind::kSegmented}};
  for (const auto& [launch, kind] : cases) {
    const messaging::LogCapture warnings(FI_LOG_WARN);
    worker::Daemon daemon(launch);
    Ends ends(with_hmem(), with_hmem(daemon.attaching({.settings = {{"RDMO_TEST_CUDA_LACKS", ""}}})));
    for (const size_t bytes : {kSmall, kLarge}) {
      Buffer ours(ends.self, Kind::kDevice, bytes);
      Buffer theirs(ends.target, kind, bytes);
      ends.write(ours, theirs);
      ends.read(ours, theirs);
    }
    EXPECT_GE(daemon.counts().at("relay_bytes"), 2 * kLarge);
    EXPECT_TRUE(warnings.mentions(kind == Kind::kDevice ? "FI_RDMO_HMEM" : "IPC handle"));
  }
}

DEVICE_TEST(between_neighbours(), DeviceWorker, DropsAMappingWithItsRegionOrItsTarget) {
  const worker::Daemon daemon(with_driver());
  Peer target([&](Channel& parent) {
    Side self(parent, with_hmem(daemon.attaching()));
    std::array regions{Buffer(self, Kind::kDevice, kSmall), Buffer(self, Kind::kDevice, kSmall)};
    parent.send(std::array{regions[0].remote(), regions[1].remote()});
    parent.await();
    EXPECT_EQ(gpu::board().mappings, 2U);
    regions[0].close();
    EXPECT_EQ(gpu::board().mappings, 1U) << "the program may free the memory now";
    parent.send(!testing::Test::HasFailure());
    parent.await();
  });
  Side self(target, with_hmem());
  Buffer ours(self, Kind::kHost, kSmall);
  for (const Remote& region : target.receive<std::array<Remote, 2>>())
    post_write(self, self.peer, ours, region);
  self.tx_ok(2);
  target.notify();
  EXPECT_TRUE(target.receive<bool>());
  target.kill();
  wait_until([] { return gpu::board().mappings == 0; });
}

DEVICE_TEST(between_neighbours(), DeviceWorker, ReportsAFailedCopyAndGoesOn) {
  for (const worker::Launch& launch : {with_driver(), worker::Launch{}}) {
    const worker::Daemon daemon(launch);
    Ends ends(with_hmem(), with_hmem(daemon.attaching()));
    for (const size_t bytes : {kSmall, kLarge}) {
      Buffer ours(ends.self, Kind::kHost, bytes);
      Buffer theirs(ends.target, Kind::kDevice, bytes);
      for (const auto start : {post_write, post_read}) {
        gpu::board().copy_end.times = 1;
        start(ends.self, ends.peer, ours, theirs.remote(), Where::current());
        EXPECT_EQ(ends.self.wait_tx().err, FI_EIO) << bytes;
        ends.write(ours, theirs);
      }
    }
    EXPECT_TRUE(worker::has_worker(ends.target));
  }
}

DEVICE_TEST(between_neighbours(), DeviceWorker, BlamesAFailedCopyOnItsTargetsDeath) {
  const worker::Daemon daemon(with_driver());
  Peer target([&](Channel& parent) {
    Side self(parent, with_hmem(daemon.attaching()));
    const Buffer region(self, Kind::kDevice, kSmall);
    parent.send(region.remote());
    parent.await();
  });
  Side self(target, with_hmem());
  Buffer ours(self, Kind::kHost, kSmall);
  const auto region = target.receive<Remote>();
  cuda::Board& board = gpu::board();
  const uint64_t calls = board.copy_calls;
  board.holds_copies = true;
  board.copy_end.times = 1;
  post_write(self, self.peer, ours, region);
  wait_until([&] { return board.copy_calls != calls; });
  target.kill();
  board.holds_copies = false;
  EXPECT_EQ(self.wait_tx().err, FI_ECONNRESET);
}

}  // namespace
}  // namespace rdmo::test::device
