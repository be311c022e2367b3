// SPDX-License-Identifier: BSD-2-Clause
// The parts of the device back ends that the API cannot reach: the cache's rules, and the calls to old
// drivers.
#include <gtest/gtest.h>
#include <rdma/fi_errno.h>

#include <numeric>

#include "device/cuda_queue.hpp"
#include "device/mapping_cache.hpp"
#include "device/override.hpp"
#include "os/error.hpp"

namespace rdmo::device {
namespace {

using cuda::Result;

struct PlainMemory final : cuda::GpuMemory {
  explicit PlainMemory(uint64_t address = 0) : GpuMemory(nullptr, nullptr, address, 0) {}
};

class MappingCacheTest : public testing::Test {
 protected:
  static DeviceHandle handle(uint64_t exporter, uint64_t allocation, uint64_t address) {
    return {exporter, allocation, address, 100};
  }

  // Each mapping's address is its allocation's number.
  MappingCache::Mapping open(const DeviceHandle& handle) {
    events_.push_back(static_cast<int>(handle.allocation));
    return {new PlainMemory(handle.allocation), [this](const Memory* memory) {
              events_.push_back(-static_cast<int>(memory->address()));
              delete memory;
            }};
  }

  bool gets(const DeviceHandle& handle) { return cache_.get(handle) != nullptr; }
  // Since the last call: an allocation's number for its opening, and the negative for its closing.
  std::vector<int> events() { return std::exchange(events_, {}); }

  std::vector<int> events_;
  MappingCache cache_{2, [this](const DeviceHandle& handle) { return open(handle); }};
};

TEST_F(MappingCacheTest, ClosesTheLeastRecentlyUsedBeforeItOpensAnother) {
  for (const uint64_t allocation : {1, 2, 1, 3, 1})
    EXPECT_TRUE(gets(handle(7, allocation, 100 * allocation)));
  EXPECT_EQ(events(), (std::vector{1, 2, -2, 3}));
}

TEST_F(MappingCacheTest, AMappingInUseOutlivesItsRevocationAndIsNotOpenedTwice) {
  auto held = cache_.get(handle(7, 1, 0));
  EXPECT_TRUE(gets(handle(8, 2, 0)));
  cache_.drop_all(7);
  EXPECT_EQ(cache_.get(handle(7, 1, 0)), held);
  cache_.drop(7, 1);
  EXPECT_EQ(events(), (std::vector{1, 2}));
  held.reset();
  EXPECT_EQ(events(), (std::vector{-1}));
}

TEST_F(MappingCacheTest, AReusedAddressWaitsForTheOldMappingToClose) {
  auto held = cache_.get(handle(7, 1, 1000));
  EXPECT_FALSE(gets(handle(7, 2, 1099)));
  held.reset();
  EXPECT_TRUE(gets(handle(7, 2, 1099)));
  EXPECT_TRUE(gets(handle(7, 3, 1000)));
  EXPECT_EQ(events(), (std::vector{1, -1, 2, -2, 3}));
}

TEST_F(MappingCacheTest, OnlyTheWholeHandleFindsAMapping) {
  const auto held = cache_.get(handle(7, 1, 0));
  DeviceHandle other = handle(7, 1, 0);
  other.opaque[0] = std::byte{1};
  EXPECT_FALSE(gets(other));
  other = handle(7, 1, 0);
  ++other.bytes;
  EXPECT_FALSE(gets(other));
}

// A driver without batches, which copies host memory at once.
struct OldDriver {
  static cuda::Driver table() {
    const auto succeed = [](auto...) { return Result::kSuccess; };
    const auto create = [](auto* object, unsigned) {
      store(object, &copies);
      return Result::kSuccess;
    };
    cuda::Driver driver{};
    driver.push_context = succeed;
    driver.pop_context = succeed;
    driver.create_stream = create;
    driver.create_event = create;
    driver.record_event = succeed;
    driver.await_event = succeed;
    driver.destroy_event = succeed;
    driver.destroy_stream = succeed;
    driver.copy = [](uint64_t to, uint64_t from, size_t bytes, cuda::Stream) {
      ++copies;
      std::memcpy(pointer_at(to), pointer_at(from), bytes);
      return Result::kSuccess;
    };
    driver.copy_strided = [](const cuda::StridedCopy* copy, cuda::Stream) {
      if (refuses_strides) return Result::kNotSupported;
      ++copies;
      for (size_t row = 0; row < copy->rows; ++row) {
        std::memcpy(pointer_at(copy->to.address + row * copy->to.pitch),
                    pointer_at(copy->from.address + row * copy->from.pitch), copy->row_bytes);
      }
      return Result::kSuccess;
    };
    return driver;
  }

  static inline size_t copies = 0;
  static inline bool refuses_strides = false;
};

// Scatters pages of 4 bytes to `places`, and checks all of the destination.
void expect_scatter(CopyQueue& queue, const Memory& memory, std::span<uint32_t> pool,
                    const std::vector<uint32_t>& places) {
  std::vector<uint32_t> pages(places.size());
  std::iota(pages.begin(), pages.end(), 1);
  std::ranges::fill(pool, 0);
  std::vector<uint32_t> expected(pool.size());
  std::vector<Copy> batch;
  for (size_t i = 0; i < places.size(); ++i) {
    batch.push_back({{&memory, address_of(&pool[places[i]])}, Place::on_host(&pages[i]), sizeof(uint32_t)});
    expected[places[i]] = pages[i];
  }
  EXPECT_TRUE(queue.wait(queue.start(batch)));
  EXPECT_TRUE(std::ranges::equal(pool, expected));
}

TEST(CudaQueue, WithoutBatchesJoinsAdjacentAndEvenlySpacedCopies) {
  const cuda::Driver driver = OldDriver::table();
  const auto queue = cuda::open_stream_queue(nullptr, driver, 0);
  const PlainMemory memory;
  std::array<uint32_t, 32> pool{};
  const auto calls_for = [&](const std::vector<uint32_t>& places) {
    OldDriver::copies = 0;
    expect_scatter(*queue, memory, pool, places);
    return OldDriver::copies;
  };
  OldDriver::refuses_strides = false;
  EXPECT_EQ(calls_for({3, 4, 5, 6}), 1U);
  EXPECT_EQ(calls_for({0, 1, 8, 9, 16, 17}), 1U);
  EXPECT_EQ(calls_for({1, 4, 7, 9, 11, 13}), 2U);
  EXPECT_EQ(calls_for({9, 6, 3}), 3U);
  OldDriver::refuses_strides = true;
  EXPECT_EQ(calls_for({1, 4, 7}), 3U);
}

// Its device is host memory.
struct HostFunctions {
  static ssize_t move(const iovec* pieces, size_t count, std::byte* host, bool writes) {
    ++calls;
    size_t done = 0;
    for (const iovec& piece : std::span(pieces, count)) {
      std::memcpy(writes ? piece.iov_base : host + done, writes ? host + done : piece.iov_base,
                  piece.iov_len);
      done += piece.iov_len;
    }
    return static_cast<ssize_t>(done) - shortfall;
  }
  static ssize_t read(void* to, size_t, fi_hmem_iface, uint64_t, const iovec* pieces, size_t count,
                      uint64_t) {
    return move(pieces, count, static_cast<std::byte*>(to), false);
  }
  static ssize_t write(fi_hmem_iface, uint64_t, const iovec* pieces, size_t count, uint64_t, const void* from,
                       size_t) {
    return move(pieces, count, static_cast<std::byte*>(const_cast<void*>(from)), true);
  }

  static inline size_t calls = 0;
  static inline ssize_t shortfall = 0;
};

TEST(OverrideBackend, ScattersInOneCallAndKnowsWhatIsRegistered) {
  const fi_hmem_override_ops functions{sizeof functions, HostFunctions::read, HostFunctions::write};
  const auto backend = std::make_shared<OverrideBackend>(nullptr);
  const auto queue = backend->open_queue(kKiB);
  std::array<uint32_t, 32> pool{};
  const iovec whole{pool.data(), sizeof pool};
  fi_mr_attr attributes{};
  attributes.mr_iov = &whole;
  attributes.iface = FI_HMEM_ROCR;
  EXPECT_THROW(backend->adopt(attributes, 0), Error);
  backend->set_functions(&functions);
  EXPECT_EQ(backend->adopt(attributes, FI_HMEM_HOST_ALLOC), nullptr);
  auto memory = backend->adopt(attributes, 0);
  EXPECT_THROW(backend->set_functions(&functions), Error);

  HostFunctions::calls = 0;
  HostFunctions::shortfall = 0;
  expect_scatter(*queue, *memory, pool, {9, 2, 30, 3});
  EXPECT_EQ(HostFunctions::calls, 1U);
  const Place start{memory.get(), memory->address()};
  const Copy within{start, start + 9 * sizeof(uint32_t), sizeof(uint32_t)};
  EXPECT_TRUE(queue->wait(queue->start({&within, 1})));
  EXPECT_EQ(pool[0], 1U);
  HostFunctions::shortfall = 1;
  EXPECT_FALSE(queue->wait(queue->start({&within, 1})));

  EXPECT_TRUE(backend->is_on_device(&pool.back()));
  EXPECT_FALSE(backend->is_on_device(pool.data() + pool.size()));
  memory.reset();
  EXPECT_FALSE(backend->is_on_device(pool.data()));
}

}  // namespace
}  // namespace rdmo::device
