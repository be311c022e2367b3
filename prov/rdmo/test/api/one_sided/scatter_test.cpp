// SPDX-License-Identifier: BSD-2-Clause
// Scatter, gather and scatter-accumulate, against the same pieces applied to a copy.
#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test {
namespace {

constexpr size_t kMostPieces = 1024;

// Pieces in no order that overlap and lie under several keys, all in one buffer.
class Scattered {
 public:
  Scattered(Node& target, size_t longest, size_t unit) : memory(target, 3 * (16 * longest + 64)) {
    fill_pattern(memory.data(), memory.size(), 1);
    model = pattern(memory.size(), 1);
    const size_t third = memory.size() / 3;
    for (size_t i = 0; i < 3; ++i)
      regions_.emplace_back(target, memory.data() + i * third, third, kRemoteAccess);
    for (size_t i = 0; i < kMostPieces; ++i) {
      const size_t len = mix(i) % (longest / unit + 1) * unit;
      const size_t offset = mix(i + kMostPieces) % ((third - len) / unit + 1) * unit;
      pieces.push_back({regions_[i % 3].remote() + offset, len});
      offsets_.push_back(i % 3 * third + offset);
      total += len;
    }
  }

  // Calls `apply` for each piece in array order, with its place in the model and in the local buffer.
  void for_each(const std::function<void(uint8_t* in_model, size_t local_offset, size_t len)>& apply) {
    size_t local_offset = 0;
    for (size_t i = 0; i < pieces.size(); local_offset += pieces[i++].len)
      apply(&model[0] + offsets_[i], local_offset, pieces[i].len);
  }

  [[nodiscard]] testing::AssertionResult matches_model() const {
    return same_bytes(memory.data(), model.data(), model.size());
  }

  Region memory;
  Bytes model;
  Pieces pieces;
  size_t total = 0;

 private:
  std::vector<Region> regions_;
  std::vector<size_t> offsets_;
};

// Totals that a request carries, and totals that are pulled, each with and without CMA.
void for_each_scatter(size_t unit, const std::function<void(Rig&, Scattered&)>& body) {
  for (const bool cma : {true, false}) {
    if (!cma && !on_link("shm")) continue;
    Rig rig(cma ? Options{} : without_cma());
    for (const size_t longest : {size_t{8}, size_t{56}, scaled(8 * kKiB, 512)}) {
      SCOPED_TRACE(testing::Message() << "pieces of up to " << longest << " bytes, CMA " << cma);
      Scattered scattered(rig.target, longest, unit);
      body(rig, scattered);
    }
  }
}

TEST(Scatter, AppliesOverlappingPiecesInArrayOrder) {
  for_each_scatter(1, [](Rig& rig, Scattered& scattered) {
    const Bytes data = pattern(scattered.total, 2);
    ASSERT_EQ(rig.self.run(Verb::kWrite, data, scattered.pieces), 0);
    scattered.for_each(
        [&](uint8_t* at, size_t offset, size_t len) { std::memcpy(at, data.data() + offset, len); });
    EXPECT_TRUE(scattered.matches_model());
  });
}

TEST(Scatter, GathersPiecesEndToEnd) {
  for_each_scatter(1, [](Rig& rig, Scattered& scattered) {
    Bytes gathered(scattered.total);
    Bytes expected(scattered.total);
    ASSERT_EQ(rig.self.run(Verb::kRead, gathered, scattered.pieces), 0);
    scattered.for_each(
        [&](uint8_t* at, size_t offset, size_t len) { std::memcpy(expected.data() + offset, at, len); });
    EXPECT_TRUE(same_bytes(gathered.data(), expected.data(), expected.size()));
    EXPECT_TRUE(scattered.matches_model());
  });
}

void accumulate(Rig& rig, Scattered& scattered, bool fetching) {
  std::vector<uint64_t> addends(scattered.total / 8);
  fill_pattern(addends.data(), scattered.total, 3);
  std::vector<uint64_t> fetched(fetching ? addends.size() : 0);
  std::vector<uint64_t> expected(addends.size());
  ASSERT_EQ(rig.self.run(Verb::kAdd, addends, scattered.pieces, {.fetched = fetched}), 0);
  scattered.for_each([&](uint8_t* at, size_t offset, size_t len) {
    auto* words = reinterpret_cast<uint64_t*>(at);
    std::copy_n(words, len / 8, expected.data() + offset / 8);
    std::transform(words, words + len / 8, addends.data() + offset / 8, words, std::plus<>());
  });
  EXPECT_TRUE(scattered.matches_model());
  EXPECT_TRUE(same_bytes(fetched.data(), expected.data(), 8 * fetched.size()));
}

TEST(Scatter, AccumulatesEveryDuplicate) {
  for_each_scatter(8, [](Rig& rig, Scattered& scattered) {
    accumulate(rig, scattered, false);
    accumulate(rig, scattered, true);
  });
}

TEST(Scatter, ChecksEveryPieceBeforeItAppliesAny) {
  for_each_scatter(8, [](Rig& rig, Scattered& scattered) {
    Pieces& pieces = scattered.pieces;
    pieces[1021] = {wrong_key(pieces[1021].at), 8};
    size_t total = 0;
    for (const Piece& piece : pieces) total += piece.len;
    Bytes data(total, 7);
    for (const Verb verb : {Verb::kWrite, Verb::kRead, Verb::kAdd}) {
      EXPECT_EQ(rig.self.run(verb, data, pieces), FI_EACCES);
      EXPECT_NE(rig.self.last.text.find("1021"), std::string::npos) << rig.self.last.text;
      EXPECT_NE(rig.self.last.text.find("key"), std::string::npos) << rig.self.last.text;
    }
    EXPECT_TRUE(scattered.matches_model());
    EXPECT_TRUE(all_bytes(data.data(), total, 7));
  });
}

TEST(Scatter, LocalAndRemotePiecesNeedNotLineUp) {
  Rig rig;
  for (const size_t unit : {size_t{3}, 30 * kKiB + 1}) {
    const Region region(rig.target, 10 * unit);
    const Remote at = region.remote();
    const std::array<fi_rma_iov, 2> remote{
        {{at.addr + 5 * unit, 5 * unit, at.key}, {at.addr, 5 * unit, at.key}}};
    Bytes data = pattern(10 * unit, 1);
    const auto part = [&](size_t from, size_t to) {
      return iovec{data.data() + from * unit, (to - from) * unit};
    };
    const std::array<iovec, 4> local{part(8, 10), part(0, 0), part(1, 8), part(0, 1)};
    const fi_msg_rma msg{local.data(),  nullptr,       local.size(), rig.self.peer,
                         remote.data(), remote.size(), nullptr,      0};
    POST(fi_writemsg(rig.self.ep, &msg, FI_COMPLETION));
    rig.self.tx_ok();
    const std::array<size_t, 10> sources{4, 5, 6, 7, 0, 8, 9, 1, 2, 3};
    for (size_t i = 0; i < sources.size(); ++i)
      EXPECT_TRUE(same_bytes(region.data() + i * unit, &data[sources[i] * unit], unit)) << i;
    std::memset(data.data(), 0, data.size());
    POST(fi_readmsg(rig.self.ep, &msg, FI_COMPLETION));
    rig.self.tx_ok();
    EXPECT_TRUE(has_pattern(data.data(), data.size(), 1));
  }
}

// The requests fill the ring. Some piece counts put a frame just below the length that goes to the bulk area,
// where it does not fit although a longer one would.
TEST_IF(on_link("shm"), Scatter, LargeOnesOfEveryPieceCountWaitForATargetThatDoesNotPoll) {
  constexpr size_t kScatters = 40;
  constexpr size_t kSlotBytes = 34 * kKiB;
  Rig rig;
  const Region region(rig.target, kScatters * kSlotBytes);
  ASSERT_EQ(rig.self.flush(), 0);
  const Bytes noise = pattern(region.size() + kKiB, 1);
  for (size_t count = 20; count <= 160; ++count) {
    for (const bool even : {true, false}) {
      SCOPED_TRACE(testing::Message() << count << (even ? " even" : " uneven") << " pieces");
      const uint8_t* data = &noise[2 * count + (even ? 1 : 0)];
      size_t total = 0;
      rig.target.paused = true;
      for (size_t slot = 0; slot < region.size(); slot += kSlotBytes) {
        Pieces pieces;
        for (total = 0; pieces.size() < count; total += pieces.back().len)
          pieces.push_back(
              {region.remote() + slot + total, 32 * kKiB / count + 1 + (even ? 0 : pieces.size() % 3)});
        rig.self.start(Verb::kWrite, {data + slot, total}, pieces);
      }
      rig.target.paused = false;
      for (size_t i = 0; i < kScatters; ++i) ASSERT_EQ(rig.self.finish(), 0);
      for (size_t slot = 0; slot < region.size(); slot += kSlotBytes)
        ASSERT_TRUE(same_bytes(region.data() + slot, data + slot, total));
    }
  }
}

TEST(Scatter, RefusesMorePiecesThanItAdvertises) {
  Rig rig;
  const size_t limit = rig.self.info->tx_attr->rma_iov_limit;
  EXPECT_GE(limit, kMostPieces);
  const Region region(rig.target, kMiB);
  for (const Verb verb : {Verb::kWrite, Verb::kRead, Verb::kAdd, Verb::kAppend})
    EXPECT_EQ(rig.self.run(verb, Bytes(8 * (limit + 1), 1), Pieces(limit + 1, {region.remote(), 8})),
              FI_EINVAL);
  EXPECT_TRUE(all_bytes(region.data(), region.size(), 0));
}

}  // namespace
}  // namespace rdmo::test
