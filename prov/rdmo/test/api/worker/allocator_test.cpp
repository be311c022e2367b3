// SPDX-License-Identifier: BSD-2-Clause
// FI_RDMO_MEM_OPS.
#include <sys/mman.h>
#include <unistd.h>

#include "worker/daemon.hpp"
#include "worker/memory.hpp"

namespace rdmo::test::worker {
namespace {

bool is_mapped(void* page) { return msync(page, 1, MS_ASYNC) == 0; }

TEST_IF(once_only(), WorkerAllocator, GivesZeroedPagesThatAChildDoesNotInherit) {
  const Node node;
  const fi_rdmo_mem_ops& ops = memory_ops(node);
  EXPECT_EQ(ops.size, sizeof ops);
  for (const size_t bytes : {size_t{1}, kPulled}) {
    void* memory = nullptr;
    ASSERT_EQ(ops.alloc(bytes, &memory), 0);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(memory) % sysconf(_SC_PAGESIZE), 0U);
    EXPECT_TRUE(all_bytes(memory, bytes, 0));
    fill_pattern(memory, bytes, 1);
    EXPECT_TRUE(is_mapped(memory));
    Peer([&](Channel& /*parent*/) { EXPECT_FALSE(is_mapped(memory)); }).join();
    EXPECT_EQ(ops.free(memory), 0);
    EXPECT_EQ(ops.free(memory), -FI_EINVAL);
  }
}

TEST_IF(once_only(), WorkerAllocator, RefusesWrongCalls) {
  const Node node({.enable = false});
  void* result = nullptr;
  EXPECT_EQ(fi_open_ops(&node.domain->fid, "other ops", 0, &result, nullptr), -FI_ENOSYS);
  EXPECT_EQ(fi_open_ops(&node.domain->fid, FI_RDMO_MEM_OPS, 1, &result, nullptr), -FI_EBADFLAGS);
  const fi_rdmo_mem_ops& ops = memory_ops(node);
  EXPECT_EQ(ops.alloc(0, &result), -FI_EINVAL);
  EXPECT_EQ(ops.alloc(8, nullptr), -FI_EINVAL);
  EXPECT_EQ(ops.alloc(SIZE_MAX, &result), -FI_ENOMEM);
  EXPECT_EQ(ops.free(static_cast<void*>(&result)), -FI_EINVAL);
  EXPECT_EQ(ops.free(nullptr), 0);
}

TEST_IF(once_only(), WorkerAllocator, APartOfAnAllocationIsMappedAndKeepsItsBounds) {
  constexpr size_t kStart = 5 * kKiB + 3;
  Trio trio;
  const Memory whole(trio.target, Kind::kAllocated, 16 * kKiB);
  const Region part(trio.target, whole->data() + kStart, kKiB, kRemoteAccess);
  const Bytes data = pattern(kKiB, 1);
  EXPECT_EQ(trio.self.run(Verb::kWrite, data, {{part.remote(), kKiB}}), 0);
  EXPECT_EQ(trio.self.run(Verb::kWrite, data, {{part.remote() + 1, kKiB}}), FI_EACCES);
  Bytes expected(whole->size());
  fill_pattern(&expected[kStart], kKiB, 1);
  EXPECT_TRUE(same_bytes(whole->data(), expected.data(), expected.size()));
  const Stats counts = trio.worker.counts();
  EXPECT_EQ(counts.at("cma_bytes") + counts.at("relay_bytes"), 0U);
}

}  // namespace
}  // namespace rdmo::test::worker
