// SPDX-License-Identifier: BSD-2-Clause
// A worker holds no more than its staging limit allows, however large the requests are.
#include <fstream>

#include "faults/gauges.hpp"
#include "one_sided/log.hpp"
#include "worker/ways.hpp"

namespace rdmo::test::bounds {
namespace {

const Settings kSmallStaging{{"FI_RDMO_STAGING_LIMIT", "4M"}};

size_t peak_bytes(pid_t process) {
  std::ifstream status("/proc/" + std::to_string(process) + "/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  size_t kib = 0;
  if (!(status >> kib)) fail("the worker's peak size is unknown");
  return kib * kKiB;
}

// Besides the staging, shm's bulk areas count as the worker's.
void expect_growth_below(const worker::Trio& trio, size_t before, size_t bytes) {
  if (faults::counts_bytes()) {
    EXPECT_LT(peak_bytes(trio.worker.pid()), before + bytes);
  }
}

TEST(WorkerBound, ALargeWriteAndReadGoInSlicesAndAreToldOnce) {
  const ScopedSettings staging(kSmallStaging);
  const size_t bytes = (faults::counts_bytes() ? scaled(32, 3) : 3) * kMiB + 5;
  const Bytes data = pattern(bytes, 1);
  worker::for_each_way(
      [&](worker::Trio& trio) {
        const Region first(trio.target, kMiB + 3);
        const Region second(trio.target, bytes - first.size());
        const Pieces pieces{
            {first.remote(), first.size()}, {first.remote(), 0}, {second.remote(), second.size()}};
        const size_t before = peak_bytes(trio.worker.pid());
        ASSERT_EQ(trio.self.run(Verb::kWrite, data, pieces,
                                {.flags = FI_COMPLETION | FI_REMOTE_CQ_DATA, .cq_data = 7}),
                  0);
        EXPECT_TRUE(same_bytes(first.data(), data.data(), first.size()));
        EXPECT_TRUE(same_bytes(second.data(), &data[first.size()], second.size()));
        Bytes read(bytes);
        ASSERT_EQ(trio.self.run(Verb::kRead, read, pieces), 0);
        EXPECT_TRUE(same_bytes(read.data(), data.data(), bytes));
        expect_growth_below(trio, before, 16 * kMiB);

        const Completion notice = trio.target.rx_ok();
        EXPECT_EQ(notice.data, 7U);
        EXPECT_EQ(notice.len, bytes);
        EXPECT_FALSE(poll_cq(trio.target.rx_cq));
        wait_until([&] { return fi_cntr_read(trio.target.remote_counter) >= 2; });
        EXPECT_EQ(fi_cntr_read(trio.target.remote_counter), 2U);
      },
      {.caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT, .counters = true});
}

TEST_IF(worker::has_two_rdma_devices() && on_link("verbs"), WorkerBound, OnANicLargeRequestsTakeUnder16MiB) {
  const char* asked = std::getenv("RDMO_TEST_MIB");
  Bytes data((asked != nullptr ? std::stoul(asked) : 18) * kMiB, 7);
  worker::for_each_way([&](worker::Trio& trio) {
    const Region region(trio.target, data.size());
    const Log log(trio.target, data.size(), 0);
    const size_t before = peak_bytes(trio.worker.pid());
    ASSERT_EQ(trio.self.run(Verb::kWrite, data, {{region.remote(), data.size()}}), 0);
    region.data()[data.size() - 1] = 8;
    ASSERT_EQ(trio.self.run(Verb::kRead, data, {{region.remote(), data.size()}}), 0);
    EXPECT_TRUE(data.front() == 7 && data.back() == 8 && same_bytes(region.data(), data.data(), data.size()));
    ASSERT_EQ(trio.self.run(Verb::kAppend, data, {{log.remote(), data.size()}}), 0);
    EXPECT_TRUE(log.tail() == data.size() &&
                same_bytes(log.data() + sizeof(fi_rdmo_log), data.data(), data.size()));
    const size_t growth = peak_bytes(trio.worker.pid()) - before;
    std::printf("the worker's peak has grown by %zu KiB\n", growth / kKiB);
    EXPECT_LT(growth, 16 * kMiB);
  });
}

TEST_IF(worker::has_two_rdma_devices() && on_link("verbs"), WorkerBound, LargeReadsAndWritesGoFromNicToNic) {
  worker::for_each_way(
      [&](worker::Trio& trio) {
        Region region(trio.target, kPulled);
        const Pieces all{{region.remote(), kPulled}};
        Bytes read(kPulled);
        const auto passes_worker = [&] {
          const uint64_t before = trio.worker.counts().at("rdma_bytes");
          EXPECT_EQ(trio.self.run(Verb::kRead, read, all), 0);
          return trio.worker.counts().at("rdma_bytes") == before;
        };
        wait_until(passes_worker);
        trio.target.paused = true;
        const uint64_t before = trio.worker.counts().at("rdma_bytes");
        ASSERT_EQ(trio.self.run(Verb::kWrite, pattern(kPulled, 1), all,
                                {.flags = FI_COMPLETION | FI_REMOTE_CQ_DATA, .cq_data = 7}),
                  0);
        EXPECT_LT(trio.worker.counts().at("rdma_bytes"), before + kPulled);
        EXPECT_TRUE(passes_worker() && has_pattern(read.data(), kPulled, 1));
        trio.target.paused = false;
        const Completion notice = trio.target.rx_ok();
        EXPECT_TRUE(notice.data == 7 && notice.len == kPulled);

        trio.self.paused = true;
        region.close();
        trio.self.paused = false;
        trio.target.paused = true;
        EXPECT_EQ(trio.self.run(Verb::kRead, read, all), FI_EACCES);
        trio.target.paused = false;
      },
      {.caps = FI_RMA | FI_ATOMIC});
}

TEST_IF(faults::counts_bytes(), WorkerBound, ARecordOverTheLimitIsHeldOnce) {
  constexpr size_t kRecordBytes = 16 * kMiB + 1;
  worker::Trio trio({}, {.settings = kSmallStaging});
  const Log log(trio.target, kRecordBytes + kKiB, kFramed);
  ASSERT_EQ(trio.self.flush(), 0);
  const size_t before = peak_bytes(trio.worker.pid());
  ASSERT_EQ(trio.self.append(log.remote(), kRecordBytes, 1), 0);
  EXPECT_TRUE(log.take(kRecordBytes, 1));
  expect_growth_below(trio, before, kRecordBytes + 8 * kMiB);
}

TEST_IF(faults::on_own_link(), WorkerBound, AReaderThatTakesNothingHoldsUpNoOther) {
  for (const size_t bytes : {512 * kKiB, 8 * kMiB}) {
    const size_t reads = 24 * kMiB / bytes;
    worker::Trio trio({}, {.settings = kSmallStaging});
    const Region region(trio.target, bytes);
    fill_pattern(region.data(), bytes, 1);
    Initiator busy(trio.target.address());
    ASSERT_EQ(busy.flush(), 0);
    Bytes unread(bytes);
    for (size_t i = 0; i < reads; ++i) busy.start(Verb::kRead, unread, {{region.remote(), bytes}});
    (void)fi_cq_read(busy.tx_cq, nullptr, 0);
    busy.paused = true;
    progress_for(kQuietTime);
    Bytes read(bytes);
    EXPECT_EQ(trio.self.run(Verb::kRead, read, {{region.remote(), bytes}}), 0);
    EXPECT_TRUE(has_pattern(read.data(), bytes, 1));
    busy.paused = false;
    busy.tx_ok(reads);
    EXPECT_TRUE(has_pattern(unread.data(), bytes, 1));
  }
}

TEST_IF(faults::on_own_link(), WorkerBound, ClosingTheRegionOrTheInitiatorEndsARequestBetweenSlices) {
  constexpr size_t kBytes = 32 * kMiB;
  Bytes buffer(kBytes);
  worker::Trio trio({}, {.settings = {kSmallStaging[0], {"FI_RDMO_CMA", "no"}}});
  for (const Verb verb : {Verb::kRead, Verb::kWrite}) {
    Region region(trio.target, kBytes);
    std::optional<Initiator> leaving(trio.target.address());
    ASSERT_EQ(leaving->flush(), 0);
    ASSERT_EQ(trio.self.flush(), 0);
    const uint64_t relayed = trio.worker.counts().at("relay_bytes");
    leaving->start(verb, buffer, {{region.remote(), kBytes}});
    trio.self.start(verb, buffer, {{region.remote(), kBytes}});
    // The worker relays, so it gets no further than this process lets it.
    for (int i = 0; i < 3; ++i) progress();
    wait_until([&] { return trio.worker.counts().at("relay_bytes") != relayed; });
    leaving.reset();
    region.close();
    const int error = trio.self.finish();
    EXPECT_TRUE(error == FI_EACCES || error == 0) << error;
  }
  const Region region(trio.target, 2 * kMiB);
  EXPECT_EQ(trio.self.run(Verb::kRead, {buffer.data(), region.size()}, {{region.remote(), region.size()}}),
            0);
}

}  // namespace
}  // namespace rdmo::test::bounds
