// SPDX-License-Identifier: BSD-2-Clause
// One log that is registered in two domains of a process.
#include <latch>

#include "messaging/host.hpp"
#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test {
namespace {

constexpr uint64_t kDomainWindow = 100;

// A domain that serves the log, and an initiator whose records are its own number and their count.
void append_through_own_domain(fi_rdmo_log* log, size_t bytes, uint64_t writer, uint64_t count,
                               std::latch& start) {
  Rig rig;
  const Region region(rig.target, log, bytes, kRemoteAccess);
  EXPECT_EQ(rig.self.flush(), 0);
  start.arrive_and_wait();
  for (uint64_t sent = 0; sent < count;) {
    for (const uint64_t end = sent + kDomainWindow; sent < end; ++sent) {
      const uint64_t record = writer << 32 | sent;
      rig.self.start(Verb::kAppend, {&record, sizeof record}, {{region.remote(), sizeof record}},
                     {.flags = FI_COMPLETION | FI_INJECT});
    }
    rig.self.tx_ok(kDomainWindow);
  }
}

TEST(ThreadsInTwoDomains, LoseNoRecordOfALogThatBothServe) {
  const uint64_t count = kDomainWindow * (on_link("shm") ? scaled(3000, 50) : scaled(200, 10));
  const size_t bytes = fi_rdmo_log_size(2 * count * sizeof(uint64_t));
  const std::unique_ptr<void, void (*)(void*)> memory(std::aligned_alloc(FI_RDMO_LOG_ALIGN, bytes),
                                                      std::free);
  auto* log = static_cast<fi_rdmo_log*>(memory.get());
  check(fi_rdmo_log_init(log, bytes, 0));
  std::latch start(2);
  {
    const auto run = [&](uint64_t writer) {
      return messaging::start_thread(
          [&, writer] { append_through_own_domain(log, bytes, writer, count, start); });
    };
    note_wait();
    const std::array threads{run(0), run(1)};
  }
  ASSERT_EQ(fi_rdmo_log_tail(log), 2 * count * sizeof(uint64_t));
  std::array<uint64_t, 2> next{};
  for (const uint64_t record : std::span(reinterpret_cast<const uint64_t*>(log + 1), 2 * count))
    ASSERT_EQ(record & UINT32_MAX, next.at(record >> 32)++);
}

}  // namespace
}  // namespace rdmo::test
