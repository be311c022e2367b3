// SPDX-License-Identifier: BSD-2-Clause
// The memory that a burst took goes back when it is over.
#include <malloc.h>

#include <fstream>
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

size_t private_resident_bytes() {
  size_t mapped = 0;
  size_t resident = 0;
  size_t shared = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> shared;
  return (resident - shared) * static_cast<size_t>(sysconf(_SC_PAGESIZE));
}

TEST_IF(faults::counts_bytes() && !small_scale() && !with_worker(), Burst,
        OfUnexpectedMessagesLeavesNoPagesInTheHeap) {
  constexpr size_t kMessages = 4000;
  Rig rig;
  Bytes data(8 * kKiB);
  malloc_trim(0);  // Earlier tests have left free pages.
  const size_t bound = private_resident_bytes() + 8 * kMiB;
  for (size_t i = 0; i < kMessages; ++i)
    POST(fi_send(rig.self.ep, data.data(), data.size(), nullptr, rig.self.peer, nullptr));
  rig.self.tx_ok(kMessages);
  wait_until([&] { return private_resident_bytes() > bound + 16 * kMiB; });
  // A program allocates meanwhile, above the burst.
  const Bytes above(64 * kKiB);
  for (size_t i = 0; i < kMessages; ++i)
    POST(fi_recv(rig.target.ep, data.data(), data.size(), nullptr, FI_ADDR_UNSPEC, nullptr));
  rig.target.rx_ok(kMessages);
  EXPECT_LE(faults::once_settled(private_resident_bytes, bound), bound);
}

}  // namespace
}  // namespace rdmo::test::bounds
