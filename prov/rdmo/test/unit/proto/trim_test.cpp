// SPDX-License-Identifier: BSD-2-Clause
// Pools, tables and completion rings keep the memory that their load needs, and no more.
#include <gtest/gtest.h>

#include <set>

#include "base/flat_map.hpp"
#include "base/pool.hpp"
#include "completion/ring.hpp"

namespace rdmo::test {
namespace {

constexpr size_t kTrimBurst = 40'000;

TEST(Trim, APoolKeepsWhatASteadyLoadUsesAndWhatIsAlive) {
  Pool<size_t> pool;
  std::vector<size_t*> objects(kTrimBurst);
  std::set<size_t*> first_slots;
  for (int period = 0; period < 3; ++period) {
    for (size_t i = 0; i < objects.size(); ++i) objects[i] = &pool.make(i);
    const std::set slots(objects.begin(), objects.end());
    if (period == 0) first_slots = slots;
    EXPECT_EQ(slots.size(), objects.size());
    EXPECT_TRUE(slots == first_slots);
    for (size_t* object : std::span(objects).first(objects.size() - (period == 2 ? 1 : 0)))
      pool.destroy(*object);
    pool.trim();
  }
  pool.trim();
  EXPECT_FALSE(pool.may_trim());
  EXPECT_EQ(*objects.back(), kTrimBurst - 1);
  pool.destroy(*objects.back());
  pool.trim();
  EXPECT_TRUE(pool.may_trim());
  pool.trim();
  EXPECT_FALSE(pool.may_trim());
}

TEST(Trim, ATableShrinksOnlyAfterAPeriodWithoutItsLoad) {
  FlatMap<uint64_t, int> table;
  int value = 0;
  for (int period = 0; period < 3; ++period) {
    for (uint64_t key = 0; key < kTrimBurst; ++key) table.set(key, &value);
    for (uint64_t key = 10; key < kTrimBurst; ++key) table.erase(key);
    table.trim();
    EXPECT_TRUE(table.may_trim());
  }
  table.trim();
  EXPECT_FALSE(table.may_trim());
  for (uint64_t key = 0; key < 20; ++key) EXPECT_EQ(table.find(key), key < 10 ? &value : nullptr);
}

TEST(Trim, ARingShrinksAroundItsEntriesAndReservations) {
  constexpr size_t kReserved = 3000;
  Waiter waiter(Threading::kSerial, false);
  CompletionRing ring(waiter);
  for (size_t i = 0; i < kReserved; ++i) ring.reserve();
  uint64_t pushed = 0;
  for (int period = 0; period < 3; ++period) {
    for (size_t i = 0; i < kTrimBurst; ++i) ring.push().entry.data = pushed++;
    while (ring.size() > 10) ring.pop();
    ring.trim();
    EXPECT_TRUE(ring.may_trim());
  }
  ring.trim();
  EXPECT_FALSE(ring.may_trim());
  for (size_t i = 0; i < kReserved; ++i) {
    ring.release();
    ASSERT_TRUE(ring.has_room());
    ring.push().entry.data = pushed++;
  }
  for (; ring.size() != 0; ring.pop()) ASSERT_EQ(ring.front().entry.data, pushed - ring.size());
}

}  // namespace
}  // namespace rdmo::test
