// SPDX-License-Identifier: BSD-2-Clause
// The memory that a burst took goes back when it is over.
#include <thread>

#include "faults/gauges.hpp"
#include "one_sided/caller.hpp"

namespace rdmo::test::bounds {
namespace {

constexpr size_t kBurst = 50'000;

// Grows the pools and the tables of both queues, the sender's operations, and the completion queues.
void send_a_burst(Rig& rig) {
  const auto receive = [&](uint64_t tag) {
    POST(fi_trecv(rig.target.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, tag, 0, nullptr));
  };
  const auto send = [&](uint64_t tag) {
    POST(fi_tsend(rig.self.ep, nullptr, 0, nullptr, rig.self.peer, tag, nullptr));
  };
  for (size_t tag = 0; tag < kBurst; ++tag) receive(tag);
  for (size_t tag = 2 * kBurst; tag-- != 0;) send(tag);
  rig.target.rx_ok(kBurst);
  for (size_t tag = kBurst; tag < 2 * kBurst; ++tag) receive(tag);
  rig.target.rx_ok(kBurst);
  rig.self.tx_ok(2 * kBurst);
}

TEST_IF(faults::counts_bytes() && !small_scale() && !with_worker(), Burst,
        GivesItsMemoryBackWhileEndpointsPollOrSleep) {
  Rig rig({}, {.wait = FI_WAIT_UNSPEC});
  ASSERT_EQ(rig.self.flush(), 0);
  // This one outlives the burst.
  POST(fi_trecv(rig.target.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, 2 * kBurst, 0, nullptr));
  const size_t bound = faults::heap_bytes() + 2 * kMiB;
  send_a_burst(rig);
  std::jthread sleeper([&] {
    fi_cq_tagged_entry entry{};
    EXPECT_EQ(fi_cq_sread(rig.target.rx_cq, &entry, 1, nullptr, -1), 1);
  });
  rig.target.paused = true;
  EXPECT_LE(faults::once_settled(faults::heap_bytes, bound), bound);
  POST(fi_tsend(rig.self.ep, nullptr, 0, nullptr, rig.self.peer, 2 * kBurst, nullptr));
  rig.self.tx_ok();
}

}  // namespace
}  // namespace rdmo::test::bounds
