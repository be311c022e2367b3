// SPDX-License-Identifier: BSD-2-Clause
// Remote CQ data cannot grow a completion queue without a bound.
#include "faults/gauges.hpp"
#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test::bounds {
namespace {

constexpr size_t kQueueLimit = 65536;
// What an initiator may have outstanding, and what a worker's notice board holds.
constexpr size_t kMostPastLimit = 4096 + 1024 + 1;

// As in fi_rdmo_log(3).
const void* await_record(fid_cq* cq, fi_rdmo_log* log, size_t* len) {
  fi_cq_tagged_entry notice{};
  const void* record = nullptr;
  while ((record = fi_rdmo_log_peek(log, len)) == nullptr) {
    if (fi_cq_sread(cq, &notice, 1, nullptr, -1) == -FI_EAVAIL) return nullptr;
  }
  return record;
}

// Injects the records from `first` to `end`, each with its number as its content and its CQ data. Stops early
// once it has been refused `patience` times in a row, and returns the next number.
uint64_t append_numbers(Node& self, fi_addr_t target, Remote log, uint64_t first, uint64_t end,
                        size_t patience) {
  uint64_t number = first;
  const fi_ioc local{&number, sizeof number};
  const fi_rma_ioc remote{log.addr, sizeof number, log.key};
  fi_msg_atomic message{
      &local, nullptr, 1, target, &remote, 1, FI_UINT8, static_cast<fi_op>(FI_RDMO_OP_APPEND), nullptr, 0};
  for (size_t refusals = 0; number < end && refusals < patience;) {
    message.data = number;
    const ssize_t result = fi_atomicmsg(self.ep, &message, FI_INJECT | FI_REMOTE_CQ_DATA);
    if (result == -FI_EAGAIN) {
      ++refusals;
      progress();
      sched_yield();
    } else {
      check(result);
      refusals = 0;
      ++number;
    }
  }
  return number;
}

bool floods_quickly() { return faults::counts_bytes() && !small_scale(); }

TEST_IF(floods_quickly(), QueueBound, TheConsumerLoopOfTheManualKeepsItsQueueShort) {
  constexpr uint64_t kRecords = 400'000;
  run_pair(
      {.wait = FI_WAIT_UNSPEC}, {.selective = true},
      [](Side& self) {
        const Log log(self, kMiB, kWaitingRing);
        const size_t before = faults::heap_bytes();
        self.channel.send(log.remote());
        note_wait();
        for (uint64_t number = 0; number < kRecords; ++number) {
          size_t len = 0;
          const void* record = await_record(self.rx_cq, log.get(), &len);
          ASSERT_TRUE(record != nullptr && std::memcmp(record, &number, sizeof number) == 0);
          fi_rdmo_log_release(log.get(), len);
        }
        EXPECT_LT(faults::heap_bytes(), before + 12 * kMiB);
      },
      [](Side& self) {
        append_numbers(self, self.peer, self.channel.receive<Remote>(), 0, kRecords, SIZE_MAX);
      });
}

// Fills the target's queue, which nobody reads, until the initiator is held back. Returns how many it has
// posted.
uint64_t fill_queue(Rig& rig, const Log& log, size_t limit) {
  uint64_t posted = append_numbers(rig.self, rig.self.peer, log.remote(), 0, limit, SIZE_MAX);
  for (int i = 0; i < 2; ++i) {
    posted = append_numbers(rig.self, rig.self.peer, log.remote(), posted, 2 * limit, 100);
    progress_for(kQuietTime);
  }
  EXPECT_LE(posted, limit + kMostPastLimit);
  return posted;
}

TEST_IF(floods_quickly(), QueueBound, AnUnreadQueueHoldsBackOnlyThoseWhoFillIt) {
  for (const size_t asked : {size_t{0}, kQueueLimit + 20'000}) {
    Rig rig({.selective = true}, {.cq_size = asked});
    const Log log(rig.target, 4 * kMiB, kFramed);
    const uint64_t posted = fill_queue(rig, log, std::max(asked, kQueueLimit));
    const Log other_log(rig.target, kKiB, kFramed);
    EXPECT_EQ(Initiator(rig.target.address()).append(other_log.remote(), 8, 1), 0);

    std::array<fi_cq_tagged_entry, 256> entries{};
    uint64_t next = 0;
    wait_until([&] {
      const ssize_t count = fi_cq_read(rig.target.rx_cq, entries.data(), entries.size());
      for (ssize_t i = 0; i < count; ++i) {
        if (entries[i].data != next++) fail("CQ data is lost or out of order");
      }
      return next == posted;
    });
    EXPECT_EQ(rig.self.flush(), 0);
    EXPECT_EQ(log.tail(), posted * framed_size(8));
  }
}

// A worker does not apply what it holds back. TCP takes all the answers while the initiator waits for the
// close.
TEST_IF(floods_quickly() && on_link("tcp") && !with_worker(), QueueBound,
        AClosingTargetAnswersWhatItHasApplied) {
  Rig rig({.selective = true}, {});
  const Log log(rig.target, 4 * kMiB, kFramed);
  const uint64_t posted = fill_queue(rig, log, kQueueLimit);
  wait_until([&] { return log.tail() == posted * framed_size(8); });
  rig.target.close_endpoint();
  EXPECT_TRUE(rig.self.quiet());
}

}  // namespace
}  // namespace rdmo::test::bounds
