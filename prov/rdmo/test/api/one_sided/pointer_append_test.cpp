// SPDX-License-Identifier: BSD-2-Clause
// Append through a word that holds the next address to fill.
#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test {
namespace {

TEST(PointerAppend, FillsTheWordsRegionAndFetchesTheOldWord) {
  Rig rig;
  const Region region(rig.target, kMiB);
  uint64_t& word = *region.as<uint64_t>(16);
  word = region.remote().addr + 27;
  for (const size_t len : {size_t{5}, size_t{0}, kPulled, 32 * kKiB}) {
    const uint64_t before = word;
    uint64_t fetched = 0;
    ASSERT_EQ(rig.self.run(Verb::kAppendPtr, pattern(len, len), {{region.remote() + 16, len}},
                           {.fetched = {&fetched, 1}}),
              0);
    EXPECT_EQ(fetched, before);
    EXPECT_EQ(word, before + len);
    EXPECT_TRUE(has_pattern(region.data() + (before - region.remote().addr), len, len));
  }
}

TEST(PointerAppend, StaysInsideItsWindow) {
  Rig rig;
  const Region pointer(rig.target, 8);
  const Region data(rig.target, 256, FI_REMOTE_WRITE);
  uint64_t& word = *pointer.as<uint64_t>();
  const auto append_at = [&](size_t offset, size_t len) {
    word = data.remote().addr + offset;
    const int error =
        rig.self.run(Verb::kAppendPtr, pattern(len, 1), {{pointer.remote(), len}, {data.remote() + 64, 128}});
    EXPECT_EQ(word, data.remote().addr + offset + (error == 0 ? len : 0));
    return error;
  };
  EXPECT_EQ(append_at(63, 1), FI_EACCES);
  EXPECT_EQ(append_at(193, 1), FI_EACCES);
  EXPECT_EQ(append_at(192, 1), FI_ENOSPC);
  EXPECT_EQ(append_at(100, 93), FI_ENOSPC);
  EXPECT_TRUE(all_bytes(data.data(), data.size(), 0));
  EXPECT_EQ(append_at(64, 128), 0);
  EXPECT_TRUE(all_bytes(data.data(), 64, 0));
  EXPECT_TRUE(has_pattern(data.data() + 64, 128, 1));
  EXPECT_TRUE(all_bytes(data.data() + 192, 64, 0));
}

TEST(PointerAppend, TakesAtMostTwoPieces) {
  Rig rig;
  const Region region(rig.target, 256);
  *region.as<uint64_t>() = region.remote().addr + 8;
  const Snapshot before(region);
  EXPECT_EQ(rig.self.run(Verb::kAppendPtr, pattern(8, 1),
                         {{region.remote(), 8}, {region.remote(), 256}, {region.remote(), 0}}),
            FI_EINVAL);
  EXPECT_TRUE(before.unchanged());
}

TEST(PointerAppend, APulledOneIsNotPassedByAnAtomicOnItsWord) {
  constexpr uint64_t kGap = 1000;
  Rig rig;
  const Region region(rig.target, kMiB);
  *region.as<uint64_t>() = region.remote().addr + 8;
  const Bytes record = pattern(kPulled, 1);
  uint64_t fetched = 0;
  ASSERT_EQ(rig.self.flush(), 0);
  rig.target.paused = true;
  rig.self.start(Verb::kAppendPtr, record, {{region.remote(), kPulled}});
  rig.self.start(Verb::kAdd, {&kGap, sizeof kGap}, {{region.remote(), sizeof kGap}},
                 {.fetched = {&fetched, 1}});
  rig.target.paused = false;
  rig.self.tx_ok(2);
  EXPECT_EQ(fetched, region.remote().addr + 8 + kPulled);
  EXPECT_TRUE(has_pattern(region.data() + 8, kPulled, 1));
}

uint64_t load_word(const Region& region) { return __atomic_load_n(region.as<uint64_t>(), __ATOMIC_ACQUIRE); }

// The scenario of DOCA's RDMO sample. The target learns of each step by polling its memory.
void doca_target(Side& self) {
  const Region buffer(self, 128 * kKiB);
  const uint64_t base = buffer.remote().addr;
  *buffer.as<uint64_t>() = base + 8;
  self.channel.send(buffer.remote());
  wait_until([&] { return load_word(buffer) == base + 16; });
  EXPECT_TRUE(all_bytes(buffer.data() + 8, 8, 0x33));
  EXPECT_TRUE(all_bytes(buffer.data() + 16, buffer.size() - 16, 0));
  std::memset(buffer.data(), 0, buffer.size());
  self.barrier();
  wait_until([&] { return static_cast<bool>(has_pattern(buffer.data(), 128, 2)); });
  self.barrier();
  EXPECT_TRUE(all_bytes(buffer.data() + 128, buffer.size() - 128, 0));
}

void doca_initiator(Side& self) {
  Caller caller(self);
  const auto buffer = self.channel.receive<Remote>();
  const Bytes record(8, 0x33);
  POST(fi_inject_atomic(self.ep, record.data(), 8, self.peer, buffer.addr, buffer.key, FI_UINT8,
                        FI_RDMO_OP_APPEND_PTR));
  EXPECT_EQ(caller.run(Verb::kFlush, {}, {}, {.flags = FI_FENCE, .context = &caller}), 0);
  EXPECT_EQ(caller.last.op_context, &caller);
  self.barrier();
  Pieces pieces;
  for (size_t i = 0; i < 16; ++i) pieces.push_back({buffer + 8 * i, 8});
  EXPECT_EQ(caller.run(Verb::kWrite, pattern(128, 2), pieces), 0);
  EXPECT_EQ(caller.flush(), 0);
  self.barrier();
}

TEST(DocaSample, PassesWithOffsets) { run_pair(doca_target, doca_initiator); }

TEST(DocaSample, PassesWithVirtualAddresses) {
  const Options options{.hints = [](fi_info& hints) { hints.domain_attr->mr_mode = FI_MR_BASIC; }};
  run_pair(
      options,
      [](Side& self) {
        ASSERT_NE(Region(self, 8).remote().addr, 0U);
        doca_target(self);
      },
      doca_initiator);
}

}  // namespace
}  // namespace rdmo::test
