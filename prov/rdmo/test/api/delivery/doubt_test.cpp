// SPDX-License-Identifier: BSD-2-Clause
// When completed sends may have been lost with a connection, their sender hears of it before the stream goes
// on.
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "faults/namespaces.hpp"
#include "messaging/host.hpp"
#include "messaging/transfer.hpp"

namespace rdmo::test::messaging {
namespace {

// The error of a send that asks for no acknowledgement.
int send_error(Node& sender, fi_addr_t to, uint64_t seed) {
  Buffer out(8, seed);
  post_send(sender, to, out);
  return sender.wait_tx().err;
}

void expect_message(Node& receiver, uint64_t seed) {
  Buffer in(8);
  post_recv(receiver, in);
  receiver.rx_ok();
  EXPECT_TRUE(in.holds(8, seed));
}

void set_loopback(bool up) {
  const int control = socket(AF_INET, SOCK_DGRAM, 0);
  ifreq request{.ifr_ifrn = {"lo"}, .ifr_ifru = {}};
  request.ifr_flags = up ? IFF_UP : 0;
  ASSERT_EQ(ioctl(control, SIOCSIFFLAGS, &request), 0);
  close(control);
}

void check_partition() {
  set_loopback(true);
  Duo duo({.settings = {{"FI_RDMO_TIMEOUT", "1"}, {"FI_RDMO_IFACE", "lo"}}});
  duo.deliver();
  progress_for(kChance);
  const size_t connected = open_descriptors().size();
  set_loopback(false);
  ASSERT_EQ(send_error(duo.sender, duo.to, 1), 0);
  wait_until([&] { return open_descriptors().size() == connected - 2; });
  set_loopback(true);
  EXPECT_EQ(send_error(duo.sender, duo.to, 2), FI_ETIMEDOUT);
  EXPECT_EQ(send_error(duo.sender, duo.to, 3), 0);
  expect_message(duo.receiver, 3);
}

void check_close_in_partition() {
  set_loopback(true);
  Duo duo({.settings = {{"FI_RDMO_TIMEOUT", "1"}, {"FI_RDMO_IFACE", "lo"}}});
  duo.deliver();
  progress_for(kChance);
  set_loopback(false);
  ASSERT_EQ(send_error(duo.sender, duo.to, 1), 0);
  EXPECT_EQ(duo.sender.try_close_endpoint(), -FI_ETIMEDOUT);
}

void run_with_own_network(void (*body)()) {
  Peer contained([&](Channel& parent) {
    const bool entered = faults::enter_namespaces(CLONE_NEWNET);
    parent.send(entered);
    if (entered) body();
  });
  if (!contained.receive<bool>()) GTEST_SKIP() << "this user cannot make namespaces";
}

TEST_IF(on_link("tcp"), Doubt, APartitionThatSwallowedASendFailsTheNext) {
  run_with_own_network(check_partition);
}

TEST_IF(on_link("tcp") || (on_link("ucx") && !on_nic()), Doubt, APartitionThatSwallowedASendFailsTheClose) {
  run_with_own_network(check_close_in_partition);
}

// The service's second process would take a later message for the lost one.
int error_after_restart(bool reads_all, bool injects) {
  const Service service;
  Node sender;
  const fi_addr_t to = service.insert_into(sender);
  {
    Node first(service.serving());
    deliver(sender, to, first);
    first.paused = !reads_all;
    EXPECT_EQ(send_error(sender, to, 1), 0);
    if (reads_all) expect_message(first, 1);
  }
  progress_for(10 * kChance);
  Node second(service.serving());
  Buffer out(8, 2);
  const int error = injects ? -static_cast<int>(TRY_POST(fi_inject(sender.ep, out.data(), 8, to)))
                            : send_error(sender, to, 2);
  if (error == 0) expect_message(second, 2);
  deliver(sender, to, second);
  return error;
}

TEST(Doubt, AReceiverThatClosedWithASendUnreadFailsTheNext) {
  EXPECT_EQ(error_after_restart(false, false), FI_ECONNRESET);
  EXPECT_EQ(error_after_restart(false, true), FI_ECONNRESET);
}

TEST(Doubt, AReceiverThatHadEverythingLeavesNone) { EXPECT_EQ(error_after_restart(true, false), 0); }

TEST(Doubt, AReceiverThatWasKilledWithASendUnreadFailsTheNext) {
  const Service service;
  Peer first([&](Channel& parent) {
    Node self(service.serving());
    parent.notify();
    receive_one(self);
    parent.barrier();
    parent.await();
  });
  Node sender;
  const fi_addr_t to = service.insert_into(sender);
  first.await();
  send_one(sender, to);
  first.barrier();
  first.stop();
  EXPECT_EQ(send_error(sender, to, 1), 0);
  progress_for(10 * kChance);  // The receiver's kernel or NIC acknowledges it.
  first.kill();
  progress_for(10 * kChance);
  Node second(service.serving());
  EXPECT_EQ(send_error(sender, to, 2), FI_ECONNRESET);
  deliver(sender, to, second);
}

}  // namespace
}  // namespace rdmo::test::messaging
