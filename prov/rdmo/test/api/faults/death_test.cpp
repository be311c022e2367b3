// SPDX-License-Identifier: BSD-2-Clause
// A peer that dies at any instruction of mixed traffic. RDMO_TEST_KILLS sets the rounds.
#include <sys/wait.h>

#include <csignal>

#include "faults/gauges.hpp"
#include "faults/traffic.hpp"
#include "messaging/host.hpp"
#include "messaging/transfer.hpp"

namespace rdmo::test::faults {
namespace {

// Keeps one or two rounds outstanding.
void keep_busy(Traffic& traffic, Host& host) {
  traffic.collect();
  host.drain();
  if (traffic.receives() <= kTrafficSizes.size()) traffic.start_receives();
  if (traffic.transmits() <= kTrafficSizes.size()) traffic.start_transmits();
}

// The kernel's timer interrupts it, so no place in its code is more likely than another.
void stop_self_after(long microseconds) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGSTOP;
  const itimerspec when{{}, {0, 1000 * microseconds}};
  timer_t timer{};
  if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 || timer_settime(timer, 0, &when, nullptr) != 0)
    fail("cannot set a timer");
}

bool has_stopped(const Peer& peer) {
  siginfo_t event{};
  return waitid(P_PID, peer.pid(), &event, WSTOPPED | WNOHANG | WNOWAIT) == 0 && event.si_pid != 0;
}

// In the other rounds it may die before, or while, it connects.
bool connects_first(size_t round) { return round % 4 != 3; }

void be_a_victim(Channel& parent, size_t round) {
  parent.sleep_until_ready();
  Party self(parent);
  if (connects_first(round)) self.traffic.exchange(self.host);
  wait_until([&] {
    self.host.drain();
    return parent.ready();
  });
  stop_self_after(1 + static_cast<long>(mix(round) % (connects_first(round) ? 8000 : 2000)));
  wait_until([&] {
    keep_busy(self.traffic, self.host);
    return false;
  });
}

// What a dead peer sent stays until it is received.
void discard_unexpected(Node& node) {
  messaging::Buffer none(0);
  for (int error = 0; error != FI_ENOMSG;) {
    messaging::post_trecv(node, none, {.ignore = messaging::kAnyTag, .flags = FI_PEEK | FI_DISCARD});
    Completion entry = node.wait_rx();
    while (entry.op_context != &none) entry = node.wait_rx();
    error = entry.err;
  }
}

void outlive(Node& self, Host& host, Peer& victim, size_t round) {
  fi_addr_t peer = self.meet(victim);
  victim.send(host.site());
  Traffic traffic(self, peer, victim.receive<Site>());
  if (connects_first(round)) {
    traffic.source = peer;
    traffic.exchange(host);
  }
  victim.notify();
  wait_until([&] {
    keep_busy(traffic, host);
    return has_stopped(victim);
  });
  victim.kill();
  const auto death = std::chrono::steady_clock::now();
  traffic.start_transmits();
  traffic.start_receives();
  if (!connects_first(round)) traffic.cancel_receives();
  traffic.settle(host);
  // Far more than it takes, and less than any time-out.
  if (!on_nic()) {
    EXPECT_LT(std::chrono::steady_clock::now() - death, std::chrono::seconds(20));
  }
  EXPECT_FALSE(traffic.errors.empty());
  for (const auto& [error, count] : traffic.errors) {
    const bool by_worker = with_worker() && error == FI_EREMOTEIO;
    const bool cancelled = !connects_first(round) && error == FI_ECANCELED;
    EXPECT_TRUE(error == FI_ECONNRESET || error == FI_ECONNREFUSED || by_worker || cancelled)
        << fi_strerror(error);
  }
  // An inject has no completion to fail in.
  wait_until([&] {
    const ssize_t result = fi_tinject(self.ep, nullptr, 0, peer, 0);
    return result != 0 && result != -FI_EAGAIN;
  });
  discard_unexpected(self);
  check(fi_av_remove(self.av, &peer, 1, 0));
}

TEST(Death, AtAnyInstructionEndsEveryOperationOnceAndFreesWhatThePeerHeld) {
  const char* setting = std::getenv("RDMO_TEST_KILLS");
  const size_t rounds = setting != nullptr ? std::strtoul(setting, nullptr, 10) : scaled(8, 1);
  ASSERT_GT(rounds, 0U) << "RDMO_TEST_KILLS must be a positive number";
  std::deque<Peer> victims;
  for (size_t round = 0; round < rounds; ++round)
    victims.emplace_back([round](Channel& parent) { be_a_victim(parent, round); });
  Couple survivors({.caps = messaging::kDirectedCaps});
  for (Traffic& each : survivors.traffic) each.source = 0;
  survivors.exchange();
  const size_t descriptors = messaging::open_descriptors().size();
  const size_t heap = heap_bytes();
  for (size_t round = 0; round < rounds; ++round) {
    SCOPED_TRACE("round " + std::to_string(round));
    outlive(survivors.nodes[0], survivors.hosts[0], victims[round], round);
    if (on_own_link()) wait_until([&] { return messaging::open_descriptors().size() <= descriptors; });
  }
  survivors.exchange();
  // Pools keep what they have grown to, but each victim had about this much under way.
  if (counts_bytes()) {
    EXPECT_LE(once_settled(heap_bytes, heap + kMiB), heap + kMiB);
  }
}

}  // namespace
}  // namespace rdmo::test::faults
