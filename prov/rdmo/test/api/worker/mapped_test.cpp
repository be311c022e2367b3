// SPDX-License-Identifier: BSD-2-Clause
// Allocated memory that a neighbour maps. A paused target shows what needs none of its progress.
#include "one_sided/caller.hpp"
#include "worker/memory.hpp"

namespace rdmo::test::worker {
namespace {

bool neighbours_map() { return on_link("shm") && !with_worker(); }

// The first request brings the offer.
void introduce(Rig& rig, Remote region) {
  const Bytes zero(1);
  ASSERT_EQ(rig.self.run(Verb::kWrite, zero, {{region, 1}}), 0);
}

TEST_IF(neighbours_map(), MappedMemory, TakesWritesReadsScattersAndAtomicsWithoutTheTarget) {
  Rig rig;
  const Memory memory(rig.target, Kind::kAllocated, kMiB);
  const Remote at = memory->remote();
  introduce(rig, at);
  rig.target.paused = true;

  const Bytes data = pattern(kPulled, 1);
  EXPECT_EQ(rig.self.run(Verb::kWrite, data, {{at + 3, data.size()}}), 0);
  EXPECT_TRUE(has_pattern(memory->data() + 3, data.size(), 1));
  const Pieces pieces{{at + 600 * kKiB, 5}, {at + 300 * kKiB, data.size() - 5}};
  EXPECT_EQ(rig.self.run(Verb::kWrite, data, pieces), 0);
  EXPECT_TRUE(same_bytes(memory->data() + 300 * kKiB, &data[5], data.size() - 5));
  const Bytes gathered(data.size());
  EXPECT_EQ(rig.self.run(Verb::kRead, gathered, pieces), 0);
  EXPECT_EQ(gathered, data);

  const std::vector<uint64_t> amounts{5, 7};
  std::array<uint64_t, 2> old{9, 9};
  EXPECT_EQ(rig.self.run(Verb::kAdd, amounts, {{at + 900 * kKiB, 8}, {at + 900 * kKiB, 8}}, {.fetched = old}),
            0);
  EXPECT_EQ(old, (std::array<uint64_t, 2>{0, 5}));
  const uint64_t expected = 12;
  const uint64_t desired = 40;
  POST(fi_compare_atomic(rig.self.ep, &desired, 1, nullptr, &expected, nullptr, old.data(), nullptr,
                         rig.self.peer, at.addr + 900 * kKiB, at.key, FI_UINT64, FI_CSWAP, nullptr));
  rig.self.tx_ok();
  EXPECT_EQ(old[0], 12U);
  EXPECT_EQ(*memory->as<uint64_t>(900 * kKiB), 40U);
}

TEST_IF(neighbours_map(), MappedMemory, KeepsItsRegionsBoundsAndRights) {
  Rig rig;
  const Memory whole(rig.target, Kind::kAllocated, 16 * kKiB);
  const Region part(rig.target, whole->data() + 5000, 100, FI_REMOTE_WRITE);
  const Region readable(rig.target, whole->data(), 100, FI_REMOTE_READ);
  const Bytes data = pattern(100, 1);
  const Bytes read(100);
  introduce(rig, part.remote());
  EXPECT_EQ(rig.self.run(Verb::kRead, read, {{readable.remote(), 100}}), 0);

  EXPECT_EQ(rig.self.run(Verb::kWrite, data, {{part.remote() + 1, 100}}), FI_EACCES);
  EXPECT_EQ(rig.self.run(Verb::kWrite, data, {{part.remote(), 50}, {part.remote() + ~uint64_t{9}, 50}}),
            FI_EACCES);
  EXPECT_EQ(rig.self.run(Verb::kRead, read, {{part.remote(), 100}}), FI_EACCES);
  EXPECT_EQ(rig.self.run(Verb::kWrite, data, {{readable.remote(), 100}}), FI_EACCES);
  EXPECT_TRUE(all_bytes(whole->data(), whole->size(), 0));
  rig.target.paused = true;
  EXPECT_EQ(rig.self.run(Verb::kWrite, data, {{part.remote(), 100}}), 0);
  EXPECT_TRUE(has_pattern(part.data(), 100, 1));
}

TEST_IF(neighbours_map(), MappedMemory, TheShortCallChecksAsMuch) {
  Rig rig;
  const Memory whole(rig.target, Kind::kAllocated, kKiB);
  Region part(rig.target, whole->data(), 100, kRemoteAccess);
  const Region readable(rig.target, whole->data(), 100, FI_REMOTE_READ);
  const Bytes data = pattern(8, 1);
  const auto write = [&](Remote at) {
    POST(fi_write(rig.self.ep, data.data(), 8, nullptr, rig.self.peer, at.addr, at.key, nullptr));
    return rig.self.finish();
  };
  const Bytes read(8);
  for (int i = 0; i < 2; ++i) EXPECT_EQ(rig.self.run(Verb::kRead, read, {{readable.remote(), 8}}), 0);
  EXPECT_EQ(write(readable.remote() + 50), FI_EACCES);
  EXPECT_EQ(write(part.remote()), 0);
  rig.target.paused = true;
  EXPECT_EQ(write(part.remote() + 8), 0);
  EXPECT_EQ(write(part.remote() + 16), 0);
  rig.target.paused = false;
  EXPECT_EQ(write(part.remote() + 93), FI_EACCES);
  part.close();
  EXPECT_EQ(write(part.remote() + 24), FI_EACCES);
  EXPECT_TRUE(has_pattern(whole->data() + 16, 8, 1));
  EXPECT_TRUE(all_bytes(whole->data() + 24, 200, 0));
}

TEST_IF(neighbours_map(), MappedMemory, IsLeftAloneOnceClosedEvenByAnInitiatorThatHasNotHeard) {
  Rig rig;
  const Memory whole(rig.target, Kind::kAllocated, kKiB);
  Region closing(rig.target, whole->data(), kKiB, kRemoteAccess);
  introduce(rig, closing.remote());
  introduce(rig, whole->remote());
  closing.close();
  const Bytes data = pattern(8, 1);
  EXPECT_EQ(rig.self.run(Verb::kWrite, data, {{closing.remote(), 8}}), FI_EACCES);
  EXPECT_TRUE(all_bytes(whole->data(), kKiB, 0));
  rig.target.paused = true;
  EXPECT_EQ(rig.self.run(Verb::kWrite, data, {{whole->remote(), 8}}), 0);

  rig.target.close_endpoint();
  EXPECT_NE(rig.self.run(Verb::kWrite, data, {{whole->remote() + 8, 8}}), 0);
  EXPECT_TRUE(all_bytes(whole->data() + 8, 8, 0));
}

TEST_IF(neighbours_map(), MappedMemory, DoesNotOvertakeARequestOrEscapeACounterOrANotification) {
  Rig rig;
  const Memory memory(rig.target, Kind::kAllocated, kKiB);
  introduce(rig, memory->remote());
  const Bytes first = pattern(8, 1);
  const Bytes second = pattern(8, 2);
  rig.target.paused = true;
  rig.self.start(Verb::kWrite, first, {{memory->remote(), 8}},
                 {.flags = FI_COMPLETION | FI_REMOTE_CQ_DATA, .cq_data = 7});
  rig.self.start(Verb::kWrite, second, {{memory->remote(), 8}});
  EXPECT_TRUE(rig.self.quiet());
  rig.target.paused = false;
  rig.self.tx_ok(2);
  EXPECT_EQ(rig.target.rx_ok().data, 7U);
  EXPECT_TRUE(has_pattern(memory->data(), 8, 2));

  fi_cntr_attr attributes{};
  fid_cntr* opened = nullptr;
  check(fi_cntr_open(rig.target.domain, &attributes, &opened, nullptr));
  const Owned<fid_cntr> counter(opened);
  const Region counted(rig.target, memory->data(), 8, kRemoteAccess);
  introduce(rig, counted.remote());
  check(fi_mr_bind(counted.mr(), &counter->fid, FI_REMOTE_WRITE));
  for (int i = 0; i < 3; ++i) EXPECT_EQ(rig.self.run(Verb::kWrite, first, {{counted.remote(), 8}}), 0);
  EXPECT_EQ(fi_cntr_read(counter.get()), 3U);
}

}  // namespace
}  // namespace rdmo::test::worker
