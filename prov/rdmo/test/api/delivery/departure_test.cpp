// SPDX-License-Identifier: BSD-2-Clause
// A completed send or inject arrives, although its sender closes or exits while the receiver is busy.
#include <unistd.h>

#include <list>
#include <thread>

#include "messaging/transfer.hpp"
#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test::messaging {
namespace {

struct Departure {
  size_t earlier = 0;  // Small messages, which move the point at which credit runs low.
  size_t count = 200;
  size_t bytes = 4 * kKiB;
  bool reads_first = false;  // So that an answer comes back.
  bool closes = false;
  std::chrono::milliseconds busy = 300ms;
};

void send_and_leave(Channel& parent, const Departure& plan) {
  Side self(parent);
  const auto word = parent.receive<Remote>();
  for (size_t i = 0; i <= plan.earlier; ++i) send_one(self, self.peer);
  parent.barrier();
  parent.await();
  uint64_t result = 0;
  if (plan.reads_first) POST(fi_read(self.ep, &result, 8, nullptr, self.peer, word.addr, word.key, &result));
  Buffers out;
  for (size_t i = 0; i < plan.count; ++i) {
    Buffer& buffer = out.emplace_back(plan.bytes, i);
    if (plan.bytes <= self.info->tx_attr->inject_size) {
      POST(fi_inject(self.ep, buffer.data(), plan.bytes, self.peer));
      continue;
    }
    post_send(self, self.peer, buffer);
    while (self.tx_ok().op_context != &buffer) {
    }
  }
  if (!plan.closes) _exit(0);
}

void check_departure(const Departure& plan) {
  Peer sender([&](Channel& parent) { send_and_leave(parent, plan); });
  Side self(sender);
  const Region word(self, 8);
  sender.send(word.remote());
  for (size_t i = 0; i <= plan.earlier; ++i) receive_one(self);
  Buffers in;
  for (size_t i = 0; i < plan.count; ++i) post_recv(self, in.emplace_back(plan.bytes));
  sender.barrier();
  sender.notify();
  std::this_thread::sleep_for(plan.busy);
  self.rx_ok(plan.count);
  for (size_t i = 0; i < plan.count; ++i) ASSERT_TRUE(in[i].holds(plan.bytes, i));
}

TEST_IF(on_link("tcp"), Departure, ACloseWaitsForAReceiverThatIsBusyForLong) {
  check_departure({.earlier = 4300, .closes = true, .busy = 6500ms});
}

bool exit_keeps_sends() { return on_link("tcp") || on_link("shm"); }

TEST_IF(exit_keeps_sends(), Departure, AnExitLosesNothingWhereverCreditRunsLow) {
  for (const size_t earlier : {4300, 3000, 1300, 0}) check_departure({.earlier = earlier});
}

TEST_IF(exit_keeps_sends(), Departure, AnExitLosesNothingToTheAnswerOfARequest) {
  check_departure({.earlier = 3000, .count = 170, .reads_first = true});
  check_departure({.earlier = 3000, .count = 900, .bytes = 250, .reads_first = true});
}

// The sends fill the link, which leaves no room for a Bye. Then the receiver writes to the closed endpoint.
TEST(Departure, ACloseLosesNothingToAReceiverThatSendsFirst) {
  for (const size_t count : {size_t{5}, size_t{62}, size_t{200}}) {
    Duo duo;
    duo.deliver();
    Buffers in;
    for (size_t i = 0; i < count; ++i) post_recv(duo.receiver, in.emplace_back(64));
    duo.receiver.paused = true;
    Buffer out(64, 1);
    size_t injected = 0;
    while (injected < count && fi_inject(duo.sender.ep, out.data(), out.size(), duo.to) == 0) ++injected;
    duo.sender.close_endpoint();
    for (int i = 0; i < 3; ++i) {
      (void)try_send(duo.receiver.ep, duo.from, out);
      std::this_thread::sleep_for(kChance);
    }
    duo.receiver.paused = false;
    duo.receiver.rx_ok(injected);
  }
}

TEST_IF(on_link("tcp"), Departure, ACloseThatGivesUpSaysSo) {
  Duo duo({.settings = {{"FI_RDMO_TIMEOUT", "1"}}});
  for (int i = 0; i < 3000; ++i) duo.deliver();
  duo.receiver.paused = true;
  Buffer out(kEagerBytes, 1);
  // More than the receiver's kernel takes, and too little to ask for credit.
  for (int i = 0; i < 150; ++i) {
    post_send(duo.sender, duo.to, out);
    duo.sender.tx_ok();
  }
  EXPECT_EQ(duo.sender.try_close_endpoint(), -FI_ETIMEDOUT);
}

TEST(Departure, InjectedAppendsThatWaitForRoomOutliveTheirSender) {
  constexpr size_t kRecords = 40;
  constexpr size_t kLength = 100;
  Rig rig;
  const Log log(rig.target, 512, kWaitingRing | FI_RDMO_LOG_STRICT);
  ASSERT_EQ(rig.self.append(log.remote(), kLength, 0), 0);
  for (size_t i = 1; i < kRecords; ++i) rig.self.inject_append(log.remote(), kLength, i);
  progress_for(kChance);
  rig.self.close_endpoint();
  progress_for(5 * kChance);
  for (size_t i = 0; i < kRecords; ++i) {
    wait_until([&] { return !log.drained(); });
    ASSERT_TRUE(log.take(kLength, i));
  }
}

}  // namespace
}  // namespace rdmo::test::messaging
