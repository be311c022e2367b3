// SPDX-License-Identifier: BSD-2-Clause
// What is posted without FI_MORE leaves, although its sender computes instead of making progress.
#include "messaging/transfer.hpp"

namespace rdmo::test::start {
namespace {

using namespace messaging;

// A connected pair, whose sender makes progress only when it reads its queue.
class Bursts : public Duo {
 public:
  Bursts() {
    deliver();
    sender.paused = true;
  }

  // Posts two sends, the first with `flags`.
  void post_two(uint64_t flags = 0) {
    for (int i = 0; i < 2; ++i) post_recv(receiver, in_);
    check(try_send(sender.ep, to, out_, {.flags = flags}));
    check(try_send(sender.ep, to, out_));
  }
  void poll_at_once() {
    sender.tx_ok(2);
    receiver.rx_ok(2);
  }
  // It returns only if both sends have left.
  void compute_until_both_arrive() {
    receiver.rx_ok(2);
    progress_for(2ms);
    sender.tx_ok(2);
  }
  void compute_briefly() {
    progress_for(2ms);
    poll_at_once();
  }

 private:
  Buffer out_{kTinyBytes, 1};
  Buffer in_{kTinyBytes};
};

TEST(PostedSends, LeaveWhileTheirSenderComputes) {
  Bursts bursts;
  for (const uint64_t flags :
       {uint64_t{0}, uint64_t{FI_MORE}, uint64_t{0}, uint64_t{0}, uint64_t{0}, uint64_t{0}}) {
    bursts.post_two(flags);
    bursts.compute_until_both_arrive();
  }
}

TEST(PostedSends, LeaveAgainOnceASenderHasStoppedPollingAtOnce) {
  Bursts bursts;
  for (int i = 0; i < 50; ++i) {
    bursts.post_two();
    bursts.poll_at_once();
  }
  bursts.post_two();
  bursts.compute_briefly();
  bursts.post_two();
  bursts.compute_until_both_arrive();
}

TEST(PostedSends, TheFirstLeavesEvenAfterLongBursts) {
  Bursts bursts;
  for (int i = 0; i < 50; ++i) {
    for (int pair = 0; pair < 8; ++pair) bursts.post_two();
    bursts.sender.tx_ok(16);
    bursts.receiver.rx_ok(16);
  }
  bursts.post_two();
  bursts.receiver.rx_ok();
}

}  // namespace
}  // namespace rdmo::test::start
