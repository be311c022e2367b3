// SPDX-License-Identifier: BSD-2-Clause
// Copies between two processes' devices, and the mappings that they take.
#include <deque>
#include <iostream>

#include "device/rig.hpp"

namespace rdmo::test::device {
namespace {

// Two barriers around it give the counts of one step, on both sides together.
Counts counted(Side& self, const std::function<void()>& step) {
  const Counts before = Counts::now();
  self.barrier();
  step();
  self.barrier();
  const Counts made = Counts::now().since(before);
  self.barrier();
  return made;
}

void idle_through(Side& self, int steps) {
  for (int i = 0; i < steps; ++i) counted(self, [] {});
}

void expect_one_copy(const Counts& made, const char* what) {
  EXPECT_EQ(made.on_device, 1U) << what;
  EXPECT_EQ(made.staged(), 0U) << what;
}

DEVICE_TEST(between_neighbours(), DeviceNeighbours, MakeOneCopyAndStageNothing) {
  constexpr std::array kSizes{8 * kKiB + 1, kLarge, kHuge};
  run_pair(
      with_hmem(),
      [&](Side& self) {
        for (const size_t bytes : kSizes) {
          SCOPED_TRACE(bytes);
          Buffer ours(self, Kind::kDevice, bytes);
          const auto theirs = self.channel.receive<Remote>();
          expect_one_copy(counted(self, [&] { send_pattern(self, ours, 1); }), "a message");
          const Counts write = counted(self, [&] {
            post_write(self, self.peer, ours.fill(2), theirs);
            self.tx_ok();
          });
          expect_one_copy(write, "a write");
          EXPECT_EQ(write.opens, 0U) << "the message's mapping serves again";
          const Counts read = counted(self, [&] {
            post_read(self, self.peer, ours.fill(3), theirs);
            self.tx_ok();
          });
          expect_one_copy(read, "a read");
          EXPECT_TRUE(ours.holds(2));
        }
      },
      [&](Side& self) {
        for (const size_t bytes : kSizes) {
          Buffer ours(self, Kind::kDevice, bytes);
          self.channel.send(ours.remote());
          counted(self, [&] { receive_pattern(self, ours, 1); });
          idle_through(self, 2);
        }
      });
}

// Returns the counts of the second scatter and gather, which find their streams and mappings open.
std::array<Counts, 2> scatter_and_gather() {
  std::array<Counts, 2> made{};
  const Scatter scatter;
  run_pair(
      with_hmem(),
      [&](Side& self) {
        Buffer ours(self, Kind::kDevice, Scatter::kSourceBytes);
        const fi_rdmo_pages pages = scatter.between(ours, self.channel.receive<Remote>());
        for (const uint64_t seed : {1, 2}) {
          ours.fill(seed);
          made[0] = counted(self, [&] {
            POST(fi_rdmo_write_pages(self.ep, &pages, self.peer, nullptr, nullptr));
            self.tx_ok();
          });
          ours.fill(0);
          made[1] = counted(self, [&] {
            POST(fi_rdmo_read_pages(self.ep, &pages, self.peer, nullptr));
            self.tx_ok();
          });
          EXPECT_TRUE(ours.holds(seed));
        }
      },
      [&](Side& self) {
        Buffer pool(self, Kind::kDevice, Scatter::kPoolBytes);
        self.channel.send(pool.remote());
        idle_through(self, 4);
        EXPECT_TRUE(scatter.has_landed(pool.contents(), 2));
      });
  return made;
}

DEVICE_TEST(between_neighbours(), DeviceNeighbours, ScatterAThousandPagesInOneBatch) {
  for (const Counts& made : scatter_and_gather()) {
    std::cout << "1024 pages: " << made.calls << " driver calls, " << made.copy_calls << " of them copies\n";
    EXPECT_EQ(made.copy_calls, 1U);
    EXPECT_LE(made.calls, 16U);
    EXPECT_EQ(made.on_device, Scatter::kPages);
    EXPECT_EQ(made.staged(), 0U);
  }
}

// Both sides stage, a batch for every half MiB or so.
DEVICE_TEST(on_shm_or_tcp(), DeviceNeighbours, ScatterInAFewBatchesWithoutHandles) {
  const ScopedSettings driver(Settings{{"RDMO_TEST_CUDA_LACKS", "ipc"}});
  for (const Counts& made : scatter_and_gather()) {
    std::cout << "1024 pages: " << made.calls << " driver calls, " << made.copy_calls << " of them copies\n";
    EXPECT_LE(made.copy_calls, Scatter::kPages / 6);
    EXPECT_EQ(made.on_device, 0U);
  }
}

DEVICE_TEST(between_neighbours(), DeviceNeighbours, ScatterOnOlderDrivers) {
  for (const char* lacks : {"batch-v2", "batch"}) {
    Peer([&](Channel&) {
      const ScopedSettings driver(Settings{{"RDMO_TEST_CUDA_LACKS", lacks}});
      const uint64_t calls = scatter_and_gather()[0].copy_calls;
      EXPECT_EQ(calls == 1, std::string_view(lacks) == "batch-v2") << calls;
    }).join();
  }
}

// A message each way, and a write and a read of the child's.
void exchange(Kind kind, const Options& parent = with_hmem(), const Options& child = with_hmem(),
              int device = 0) {
  run_pair(
      parent, child,
      [&](Side& self) {
        Buffer ours(self, kind, kLarge, device);
        receive_pattern(self, ours, 1);
        send_pattern(self, ours, 2);
        self.channel.send(ours.fill(3).remote());
        self.channel.await();
        EXPECT_TRUE(ours.holds(4));
      },
      [&](Side& self) {
        Buffer ours(self, kind, kLarge);
        send_pattern(self, ours, 1);
        receive_pattern(self, ours, 2);
        const auto theirs = self.channel.receive<Remote>();
        post_read(self, self.peer, ours, theirs);
        self.tx_ok();
        EXPECT_TRUE(ours.holds(3));
        post_write(self, self.peer, ours.fill(4), theirs);
        self.tx_ok();
        self.channel.notify();
      });
}

DEVICE_TEST(between_neighbours(), DeviceNeighbours, StageMemoryThatHasNoHandle) {
  for (const Kind kind : {Kind::kPooled, Kind::kSegmented, Kind::kManaged, Kind::kPinned}) {
    SCOPED_TRACE(int(kind));
    exchange(kind);
  }
  EXPECT_EQ(Counts::now().on_device + Counts::now().opens + Counts::now().refused_opens, 0U);
}

DEVICE_TEST(between_neighbours(), DeviceNeighbours, StageIfAnExportOrAnOpenFails) {
  cuda::Board& board = gpu::board();
  for (cuda::Fault* fault : {&board.ipc_export, &board.ipc_open}) {
    fault->times = 100;
    exchange(Kind::kDevice);
    EXPECT_LT(fault->times.exchange(0), 100U);
  }
  EXPECT_EQ(board.on_device, 0U);
  exchange(Kind::kDevice);
  EXPECT_EQ(board.on_device, 4U);
}

DEVICE_TEST(between_neighbours(), DeviceNeighbours, MayNumberTheirDevicesDifferently) {
  struct Case {
    const char* ours;
    int device;
    const char* theirs;
    const char* lacks;
    bool is_mapped;
  };
  for (const Case& each :
       {Case{"0,1", 1, "1,0", "peer-access", true}, Case{"0,1", 0, "1,0", "", true},
        Case{"0,1", 0, "1,0", "peer-access", false}, Case{"0", 0, "1", "peer-access", false}}) {
    const Counts before = Counts::now();
    Peer([&](Channel&) {
      const ScopedSettings driver(Settings{{"RDMO_TEST_CUDA_LACKS", each.lacks}});
      exchange(Kind::kDevice, with_hmem({.settings = {{"CUDA_VISIBLE_DEVICES", each.ours}}}),
               with_hmem({.settings = {{"CUDA_VISIBLE_DEVICES", each.theirs}}}), each.device);
    }).join();
    EXPECT_EQ(Counts::now().since(before).on_device, each.is_mapped ? 4U : 0U)
        << "device " << each.device << " of " << each.ours << " and the first of " << each.theirs;
  }
}

DEVICE_TEST(between_neighbours(), DeviceNeighbours, InOneProcessOpenNoHandle) {
  Ends ends;
  Buffer from(ends.self, Kind::kDevice, kLarge);
  Buffer into(ends.target, Kind::kDevice, kLarge);
  ends.send(from, into);
  expect_one_copy(Counts::now(), "a message");
  EXPECT_EQ(Counts::now().opens + Counts::now().refused_opens, 0U);
}

DEVICE_TEST(between_neighbours(), DeviceMappings, FollowAnAddressToItsNewMemory) {
  constexpr size_t kRounds = 20;
  const auto bytes_in = [](size_t round) { return (3 + round % 4) * 64 * kKiB; };
  run_pair(
      with_hmem(),
      [&](Side& self) {
        for (size_t round = 0; round < kRounds; ++round) {
          Buffer into(self, Kind::kDevice, bytes_in(round));
          receive_pattern(self, into, round);
        }
      },
      [&](Side& self) {
        uintptr_t first = 0;
        for (size_t round = 0; round < kRounds; ++round) {
          Buffer from(self, Kind::kDevice, bytes_in(round));
          if (round == 0) first = reinterpret_cast<uintptr_t>(from.address());
          EXPECT_EQ(reinterpret_cast<uintptr_t>(from.address()) / (64 * kKiB), first / (64 * kKiB));
          send_pattern(self, from, round);
        }
      });
  EXPECT_EQ(Counts::now().on_device, kRounds);
  EXPECT_EQ(Counts::now().refused_opens, 0U);
}

DEVICE_TEST(between_neighbours(), DeviceMappings, AreBounded) {
  constexpr size_t kCached = 1024;
  constexpr size_t kAllocations = kCached + 30;
  run_pair(
      with_hmem(),
      [&](Side& self) {
        Buffer into(self, Kind::kDevice, kKiB);
        self.channel.send(into.remote());
        self.channel.await();
        EXPECT_TRUE(into.holds(0));
      },
      [&](Side& self) {
        const auto into = self.channel.receive<Remote>();
        std::deque<Buffer> sources;
        for (size_t i = 0; i < kAllocations; ++i)
          post_write(self, self.peer, sources.emplace_back(self, Kind::kDevice, kKiB).fill(i), into);
        self.tx_ok(kAllocations);
        EXPECT_EQ(gpu::board().mappings, kCached);
        post_write(self, self.peer, sources[0], into);
        self.tx_ok();
        EXPECT_EQ(Counts::now().on_device, kAllocations + 1);
        self.channel.notify();
      });
}

// The child's memory is mapped here, once as a message's source and once as a read's.
void expect_revocation(const std::function<void(Side&, Buffer&)>& end_in_child, bool kills) {
  Peer child([&](Channel& parent) {
    Side self(parent, with_hmem());
    std::array ours{Buffer(self, Kind::kDevice, kLarge), Buffer(self, Kind::kDevice, kLarge)};
    send_pattern(self, ours[0], 1);
    parent.send(ours[1].remote());
    parent.await();
    for (Buffer& buffer : ours) end_in_child(self, buffer);
    parent.sleep_until_ready();
  });
  Side self(child, with_hmem());
  Buffer into(self, Kind::kDevice, kLarge);
  receive_pattern(self, into, 1);
  post_read(self, self.peer, into, child.receive<Remote>());
  self.tx_ok();
  EXPECT_EQ(gpu::board().mappings, 2U);
  kills ? child.kill() : child.notify();
  wait_until([] { return gpu::board().mappings == 0; });
  if (!kills) child.notify();
}

// The exporter makes no progress after its fi_close.
DEVICE_TEST(between_neighbours(), DeviceMappings, EndWithTheirRegion) {
  expect_revocation([](Side&, Buffer& buffer) { buffer.close(); }, false);
}

DEVICE_TEST(between_neighbours(), DeviceMappings, EndWithTheExportersEndpoint) {
  expect_revocation([](Side& self, Buffer&) { self.close_endpoint(); }, false);
}

DEVICE_TEST(between_neighbours(), DeviceMappings, EndWhenTheExporterIsKilled) {
  expect_revocation([](Side&, Buffer&) {}, true);
}

DEVICE_TEST(between_neighbours(), DeviceMappings, EndWithTheImportersEndpointAsDoesAllElse) {
  run_pair(
      with_hmem(),
      [](Side& self) {
        Buffer into(self, Kind::kDevice, kLarge);
        receive_pattern(self, into, 1);
        self.barrier();
        EXPECT_EQ(gpu::board().mappings, 1U);
        self.close_endpoint();
        EXPECT_EQ(gpu::board().mappings, 0U);
        self.barrier();
      },
      [](Side& self) {
        Buffer from(self, Kind::kDevice, kLarge);
        send_pattern(self, from, 1);
        self.barrier();
        self.barrier();
      });
  EXPECT_EQ(gpu::board().streams + gpu::board().events + gpu::board().pinned_bytes, 0U);
}

}  // namespace
}  // namespace rdmo::test::device
