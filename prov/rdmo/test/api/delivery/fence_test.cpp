// SPDX-License-Identifier: BSD-2-Clause
// A request that has to follow a message does so, whichever route it takes to the message's buffer.
#include "delivery/routes.hpp"
#include "messaging/transfer.hpp"

namespace rdmo::test::worker {
namespace {

using messaging::kProtocolSizes;

constexpr uint64_t kFenced = FI_COMPLETION | FI_FENCE | FI_DELIVERY_COMPLETE;
const Options kWithFences{.caps = messaging::kUsualCaps | FI_FENCE};
const Options kWriteAfterSend{
    .hints = [](fi_info& hints) { hints.tx_attr->msg_order = FI_ORDER_SAS | FI_ORDER_WAS; }};

void check_write_after_send(Node& target, Initiator& self, Kind kind, uint64_t flags) {
  const Memory memory(target, kind, kMiB);
  open_shortcuts(self, memory);
  for (const size_t bytes : kProtocolSizes) {
    const Bytes old = pattern(bytes, 1);
    const Bytes fresh = pattern(16, bytes);
    const size_t end = bytes - fresh.size();
    POST(fi_recv(target.ep, memory->data(), bytes, nullptr, FI_ADDR_UNSPEC, nullptr));
    messaging::settle(self, self.peer, target);
    target.paused = true;
    POST(fi_send(self.ep, old.data(), bytes, nullptr, self.peer, nullptr));
    self.start(Verb::kWrite, fresh, {{memory->remote() + end, fresh.size()}}, {.flags = flags});
    progress_for(kQuietTime);
    target.paused = false;
    self.tx_ok(2);
    target.rx_ok();
    EXPECT_TRUE(has_pattern(memory->data() + end, fresh.size(), bytes)) << bytes << " bytes";
  }
}

TEST(FenceAfterSend, HoldsByMappingAndByNic) {
  for (const Options& options : {kWithFences, Options{}}) {
    Rig rig(options);
    for (const Kind kind : {Kind::kAllocated, Kind::kHeap})
      check_write_after_send(rig.target, rig.self, kind, kFenced);
  }
}

TEST(FenceAfterSend, HoldsThroughAWorker) {
  Trio trio(kWithFences);
  for (const Kind kind : {Kind::kAllocated, Kind::kHeap})
    check_write_after_send(trio.target, trio.self, kind, kFenced);
}

TEST(FenceAfterSend, IsNotNeededUnderWriteAfterSend) {
  Rig rig(kWriteAfterSend);
  check_write_after_send(rig.target, rig.self, Kind::kAllocated, FI_COMPLETION);
  Trio trio(kWriteAfterSend);
  check_write_after_send(trio.target, trio.self, Kind::kAllocated, FI_COMPLETION);
}

// The target may compute from the moment that it has the message.
void check_no_further_progress(Node& target, Initiator& self) {
  const Memory memory(target, Kind::kAllocated, kKiB);
  open_shortcuts(self, memory);
  messaging::deliver(self, self.peer, target);
  target.paused = true;
  const Bytes data = pattern(8, 1);
  EXPECT_EQ(self.run(Verb::kWrite, data, {{memory->remote(), 8}}, {.flags = kFenced}), 0);
  EXPECT_TRUE(has_pattern(memory->data(), 8, 1));
  target.paused = false;
}

TEST_IF(on_link("shm") || on_link("verbs"), FenceAfterSend, NeedsNoProgressOfATargetThatHasTheMessage) {
  Rig rig(kWithFences);
  check_no_further_progress(rig.target, rig.self);
}

TEST(FenceAfterSend, NeedsNoProgressOfAWorkersTargetThatHasTheMessage) {
  Trio trio(kWithFences);
  check_no_further_progress(trio.target, trio.self);
}

}  // namespace
}  // namespace rdmo::test::worker
