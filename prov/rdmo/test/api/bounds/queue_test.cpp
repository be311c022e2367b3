// SPDX-License-Identifier: BSD-2-Clause
// Remote CQ data cannot grow a completion queue without a bound.
#include <numeric>

#include "faults/gauges.hpp"
#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test::bounds {
namespace {

constexpr size_t kQueueLimit = 65536;
// What an initiator may have outstanding, its small requests besides, and what a worker's notice board holds.
constexpr size_t kMostPastLimit = 4096 + 126 + 1024 + 1;

// Appends records that have their number as their content and their CQ data, and asks for no completions.
class Numberer {
 public:
  Numberer(Initiator& self, const Log& log, size_t count) : self_(self), log_(log.remote()), numbers_(count) {
    std::iota(numbers_.begin(), numbers_.end(), 0);
    EXPECT_EQ(self.flush(), 0);
  }

  // Posts until that is refused, and makes progress.
  void post_more() {
    for (; posted_ != numbers_.size(); ++posted_) {
      const fi_ioc local{&numbers_[posted_], sizeof(uint64_t)};
      const fi_rma_ioc remote{log_.addr, sizeof(uint64_t), log_.key};
      const fi_msg_atomic message{&local,  nullptr, 1,        self_.peer,
                                  &remote, 1,       FI_UINT8, static_cast<fi_op>(FI_RDMO_OP_APPEND),
                                  nullptr, posted_};
      const ssize_t result = fi_atomicmsg(self_.ep, &message, FI_REMOTE_CQ_DATA);
      if (result == -FI_EAGAIN) break;
      check(result);
    }
    (void)fi_cq_read(self_.tx_cq, nullptr, 0);
  }

  // Fills the target's queue, which nobody reads, until the initiator is held back. Returns how many it has
  // posted.
  size_t fill_queue(size_t limit) {
    wait_until([&] {
      post_more();
      return posted_ > limit;
    });
    for (int i = 0; i < 5; ++i) {
      post_more();
      progress_for(kQuietTime / 2);
    }
    EXPECT_LE(posted_, limit + kMostPastLimit);
    return posted_;
  }

 private:
  Initiator& self_;
  const Remote log_;
  std::vector<uint64_t> numbers_;
  size_t posted_ = 0;
};

bool floods_quickly() { return faults::counts_bytes() && !small_scale(); }

// The loop is that of fi_rdmo_log(3), with the producer's turn wherever the consumer could sleep.
TEST_IF(floods_quickly(), QueueBound, TheConsumerLoopOfTheManualKeepsItsQueueShort) {
  constexpr uint64_t kRecords = 300'000;
  Rig rig({.selective = true}, {.wait = FI_WAIT_UNSPEC});
  const Log log(rig.target, kMiB, kWaitingRing);
  Numberer producer(rig.self, log, kRecords);
  const size_t before = faults::heap_bytes();
  note_wait();
  for (uint64_t number = 0; number < kRecords; ++number) {
    fi_cq_tagged_entry notice{};
    size_t len = 0;
    const void* record = nullptr;
    while ((record = fi_rdmo_log_peek(log.get(), &len)) == nullptr) {
      producer.post_more();
      ASSERT_NE(fi_cq_sread(rig.target.rx_cq, &notice, 1, nullptr, 0), -FI_EAVAIL);
    }
    ASSERT_EQ(std::memcmp(record, &number, sizeof number), 0);
    fi_rdmo_log_release(log.get(), len);
  }
  EXPECT_LT(faults::heap_bytes(), before + 14 * kMiB);
  while (poll_cq(rig.target.rx_cq)) progress();
  EXPECT_EQ(rig.self.flush(), 0);
}

TEST_IF(floods_quickly(), QueueBound, AnUnreadQueueHoldsBackOnlyThoseWhoFillIt) {
  for (const size_t asked : {size_t{0}, kQueueLimit + 20'000}) {
    Rig rig({.selective = true}, {.cq_size = asked});
    const Log log(rig.target, 4 * kMiB, kFramed);
    Numberer producer(rig.self, log, 2 * kQueueLimit);
    const uint64_t posted = producer.fill_queue(std::max(asked, kQueueLimit));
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

TEST_IF(floods_quickly() && on_link("shm"), QueueBound, EmptyMessagesReleaseAMultiReceiveBufferInTheEnd) {
  Rig rig({.selective = true}, {.caps = FI_MSG | FI_MULTI_RECV});
  Bytes buffer(kMiB);
  const iovec whole{buffer.data(), buffer.size()};
  const fi_msg receive{&whole, nullptr, 1, FI_ADDR_UNSPEC, nullptr, 0};
  POST(fi_recvmsg(rig.target.ep, &receive, FI_MULTI_RECV | FI_COMPLETION));
  constexpr size_t kMessages = kQueueLimit + 1000;
  for (size_t i = 0; i < kMessages; ++i) POST(fi_inject(rig.self.ep, nullptr, 0, rig.self.peer));
  progress_for(kQuietTime);
  size_t entries = 1;
  while ((rig.target.rx_ok().flags & FI_MULTI_RECV) == 0) ASSERT_LT(++entries, kMessages);
  POST(fi_recvmsg(rig.target.ep, &receive, FI_MULTI_RECV | FI_COMPLETION));
  rig.target.rx_ok(kMessages - entries);
}

// A worker does not apply what it holds back. TCP takes all the answers while the initiator waits for the
// close.
TEST_IF(floods_quickly() && on_link("tcp") && !with_worker(), QueueBound,
        AClosingTargetAnswersWhatItHasApplied) {
  Rig rig({.selective = true}, {});
  const Log log(rig.target, 4 * kMiB, kFramed);
  Numberer producer(rig.self, log, 2 * kQueueLimit);
  const uint64_t posted = producer.fill_queue(kQueueLimit);
  wait_until([&] { return log.tail() == posted * framed_size(8); });
  rig.target.close_endpoint();
  EXPECT_TRUE(rig.self.quiet());
}

}  // namespace
}  // namespace rdmo::test::bounds
