// SPDX-License-Identifier: BSD-2-Clause
// The choices between the stream and CMA, and between ways to copy a segment, on made-up times.
#include "proto/transfer/copy_choice.hpp"

#include <gtest/gtest.h>

#include <numeric>
#include <vector>

#include "proto/core/copier.hpp"

namespace rdmo::test {
namespace {

// Nanoseconds for a KiB.
struct CopyCosts {
  int stream;
  int cold_cma;
  int warm_cma;  // Of a buffer that was last read by CMA too.
};

// Sends 1 GiB from 32 buffers in turn that cannot be probed, and returns the share that went by CMA.
double share_of_cma(CopyChoice& choice, CopyCosts costs, bool preempted = true) {
  constexpr size_t kTransferKiB = 128;
  constexpr size_t kTransfers = 8192;
  std::array<bool, 32> cached{};
  size_t by_cma = 0;
  for (size_t i = 0; i < kTransfers; ++i) {
    EXPECT_FALSE(choice.wants_probe(0));
    const CopyMethod method = choice.method();
    const bool cma = method == CopyMethod::kCma;
    const bool warm = std::exchange(cached[i % cached.size()], cma);
    if (cma) choice.on_source(1 + i % cached.size());
    const int cost = !cma ? costs.stream : warm ? costs.warm_cma : costs.cold_cma;
    // Now and then a copy is preempted.
    choice.on_copied(method, kTransferKiB * kKiB,
                     Instant(kTransferKiB * cost * (preempted && i % 23 == 0 ? 100 : 1)));
    by_cma += cma ? 1 : 0;
  }
  return static_cast<double>(by_cma) / kTransfers;
}

constexpr CopyCosts kNearCpus{.stream = 55, .cold_cma = 150, .warm_cma = 100};
constexpr CopyCosts kFarCpus{.stream = 200, .cold_cma = 300, .warm_cma = 100};
constexpr CopyCosts kFarCpusAndFreshData{.stream = 200, .cold_cma = 300, .warm_cma = 300};

TEST(CopyChoice, SpendsLittleOnTheSlowerMethod) {
  CopyChoice near;
  CopyChoice far;
  CopyChoice fresh;
  EXPECT_LT(share_of_cma(near, kNearCpus), 0.03);
  EXPECT_GT(share_of_cma(far, kFarCpus), 0.95);
  EXPECT_LT(share_of_cma(fresh, kFarCpusAndFreshData), 0.03);
}

// Sends 256 MiB from one buffer, in transfers that can be probed, and returns how many went by CMA.
size_t large_transfers_by_cma(CopyCosts costs) {
  constexpr size_t kTransferKiB = 8192;
  constexpr size_t kSegmentKiB = 32;
  CopyChoice choice;
  size_t reads = 0;
  size_t by_cma = 0;
  const auto read_cost = [&] { return reads++ == 0 ? costs.cold_cma : costs.warm_cma; };
  for (int i = 0; i < 32; ++i) {
    if (choice.wants_probe(1)) choice.on_probed(static_cast<float>(read_cost()) / kKiB);
    if (choice.method() == CopyMethod::kCma) {
      if (by_cma++ == 0) reads = 0;  // The probes have brought in only a little.
      choice.on_source(1);
      choice.on_copied(CopyMethod::kCma, kTransferKiB * kKiB, Instant(kTransferKiB * read_cost()));
      continue;
    }
    for (size_t at = 0; at < kTransferKiB; at += kSegmentKiB)
      choice.on_copied(CopyMethod::kStream, kSegmentKiB * kKiB, Instant(kSegmentKiB * costs.stream));
  }
  return by_cma;
}

TEST(CopyChoice, TriesCmaOnWholeTransfersOnlyIfAProbeShowsThatItCouldWin) {
  EXPECT_EQ(large_transfers_by_cma(kNearCpus), 0U);
  EXPECT_EQ(large_transfers_by_cma(kFarCpusAndFreshData), 0U);
  EXPECT_GE(large_transfers_by_cma(kFarCpus), 24U);
}

TEST(CopyChoice, SettlesATieByWhetherTheDataChanges) {
  CopyChoice unchanged;
  CopyChoice fresh;
  EXPECT_GT(share_of_cma(unchanged, {.stream = 100, .cold_cma = 200, .warm_cma = 100}, false), 0.95);
  EXPECT_LT(share_of_cma(fresh, {.stream = 100, .cold_cma = 100, .warm_cma = 100}, false), 0.03);
}

TEST(CopyChoice, FollowsAChangeOfCpusOrOfData) {
  CopyChoice choice;
  (void)share_of_cma(choice, kNearCpus);
  EXPECT_GT(share_of_cma(choice, kFarCpus), 0.9);
  EXPECT_LT(share_of_cma(choice, kFarCpusAndFreshData), 0.1);
}

TEST(CopyChoice, FindsInTheEndThatTheOtherMethodHasImproved) {
  CopyChoice choice;
  (void)share_of_cma(choice, kFarCpus);
  for (int i = 0; i < 3; ++i) (void)share_of_cma(choice, kNearCpus);
  EXPECT_LT(share_of_cma(choice, kNearCpus), 0.03);
}

// Of 200 periods, how many go by the string instruction.
int periods_by_string(InstructionChoice& choice, uint32_t vectors_cost, uint32_t string_cost) {
  int count = 0;
  for (int i = 0; i < 200; ++i) {
    const bool by_string = choice.instructions() == CopyInstructions::kString;
    count += by_string ? 1 : 0;
    choice.on_period(by_string ? string_cost : vectors_cost);
  }
  return count;
}

TEST(InstructionChoice, SpendsLittleOnTheSlowerWayAndFollowsAChange) {
  InstructionChoice choice;
  EXPECT_LE(periods_by_string(choice, 50, 100), 3);
  EXPECT_GE(periods_by_string(choice, 200, 120), 195);
  (void)periods_by_string(choice, 50, 100);
  EXPECT_LE(periods_by_string(choice, 50, 100), 3);
}

TEST(CopyBytes, CopiesExactlyItsLengthAroundEachChangeOfMethod) {
  std::vector<uint16_t> from(17 * kKiB);
  std::iota(from.begin(), from.end(), 1);
  for (const size_t around : {kVectorCopyBytes, 2 * kVectorCopyBytes, 32 * kKiB}) {
    for (const size_t length : {around - 1, around, around + 1}) {
      std::vector<std::byte> to(length + 2, std::byte{0xee});
      copy_bytes(&to[1], from.data(), length);
      EXPECT_EQ(std::memcmp(&to[1], from.data(), length), 0) << length;
      EXPECT_EQ(to.front(), std::byte{0xee}) << length;
      EXPECT_EQ(to.back(), std::byte{0xee}) << length;
    }
  }
}

}  // namespace
}  // namespace rdmo::test
