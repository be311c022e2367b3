// SPDX-License-Identifier: BSD-2-Clause
// A named service restarts, and its client posts before it has made any progress.
#include "messaging/host.hpp"
#include "messaging/transfer.hpp"

namespace rdmo::test::start {
namespace {

using namespace messaging;

constexpr uint64_t kServiceKey = 0x5e41;

// One life of the service. Once told to, it listens, and reports the first value that it is sent.
void live_once(Channel& parent, const Service& service, const std::string& iface) {
  parent.sleep_until_ready();
  parent.await();
  Node self(service.serving({.settings = {{"FI_RDMO_IFACE", iface}}}));
  uint64_t word = 0;
  fid_mr* mr = nullptr;
  check(fi_mr_reg(self.domain, &word, sizeof word, kRemoteAccess, 0, kServiceKey, 0, &mr, nullptr));
  const Owned<fid_mr> registered(mr);
  parent.notify();
  uint64_t value = 0;
  POST(fi_recv(self.ep, &value, sizeof value, nullptr, FI_ADDR_UNSPEC, nullptr));
  self.rx_ok();
  progress_for(2 * kChance);  // On verbs and UCX, a timer tells the client that the message was taken.
  parent.send(value + word);
  parent.await();
}

// Two lives, of which the first has had a message, and a client that then makes progress only in its calls.
struct TwoLives {
  TwoLives()
      : first([this](Channel& parent) { live_once(parent, service, iface); }),
        second([this](Channel& parent) { live_once(parent, service, iface); }) {
    first.barrier();
    send(1);
    client.tx_ok();
    client.paused = true;
    EXPECT_EQ(first.receive<uint64_t>(), 1U);
  }

  void restart(bool killed) {
    if (killed) {
      first.kill();
    } else {
      first.notify();
      first.join();
    }
    second.barrier();
  }
  void send(uint64_t value) {
    sent = value;
    POST(fi_send(client.ep, &sent, sizeof sent, nullptr, to, nullptr));
  }
  // What the second life has received first, plus what was written to it.
  uint64_t first_news() {
    client.paused = false;
    const auto value = second.receive<uint64_t>();
    second.notify();
    return value;
  }

  const Service service;
  const std::string iface = std::getenv("FI_RDMO_IFACE");
  Peer first;
  Peer second;
  Node client;
  const fi_addr_t to = service.insert_into(client);
  uint64_t sent = 0;
};

TEST(RestartedServices, GetTheNextSendOfAnIdleClient) {
  for (const bool killed : {false, true}) {
    TwoLives lives;
    lives.restart(killed);
    lives.send(2);
    lives.client.tx_ok();
    lives.send(3);
    EXPECT_EQ(lives.first_news(), 2U);
  }
}

TEST(RestartedServices, GetTheNextInjectOfAnIdleClient) {
  TwoLives lives;
  lives.restart(true);
  for (const uint64_t value : {2U, 3U}) POST(fi_inject(lives.client.ep, &value, sizeof value, lives.to));
  EXPECT_EQ(lives.first_news(), 2U);
}

TEST(RestartedServices, GetTheNextWriteOfAnIdleClient) {
  TwoLives lives;
  const auto write = [&](uint64_t value) {
    POST(fi_write(lives.client.ep, &value, sizeof value, nullptr, lives.to, 0, kServiceKey, nullptr));
    lives.client.tx_ok();
  };
  write(10);
  lives.restart(true);
  write(20);
  lives.send(2);
  EXPECT_EQ(lives.first_news(), 22U);
}

TEST(RestartedServices, GetNothingUntilTheClientHasHeardOfALostSend) {
  TwoLives lives;
  lives.first.stop();
  lives.send(2);
  lives.client.tx_ok();
  lives.restart(true);
  lives.send(3);
  EXPECT_EQ(lives.client.wait_tx().err, FI_ECONNRESET);
  lives.send(4);
  EXPECT_EQ(lives.first_news(), 4U);
}

}  // namespace
}  // namespace rdmo::test::start
