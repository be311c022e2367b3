// SPDX-License-Identifier: BSD-2-Clause
// What loading UCX, or not loading it, means for a process.
#include <fstream>

#include "messaging/host.hpp"
#include "messaging/transfer.hpp"

namespace rdmo::test::messaging {
namespace {

bool has_mapped(const std::string& name) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(name) != std::string::npos) return true;
  }
  return false;
}

TEST(Ucx, IsLoadedOnlyWhenTheLinksNameIt) {
  // Some builds of libfabric have a provider of their own on UCX.
  const bool there_before = has_mapped("/libucs.so");
  Duo().deliver();
  EXPECT_EQ(has_mapped("/librdmo-ucx.so"), on_link("ucx"));
  EXPECT_EQ(has_mapped("/libucs.so"), on_link("ucx") || there_before);
}

TEST_IF(on_link("ucx"), Ucx, IsRefusedToAChildThatWasForkedWhileItWasInUse) {
  Duo duo;
  duo.deliver();
  Peer([](Channel& /*parent*/) {
    const LogCapture warnings(FI_LOG_WARN);
    const Node node({.enable = false});
    EXPECT_EQ(fi_enable(node.ep), -FI_EOPNOTSUPP);
    EXPECT_TRUE(warnings.mentions("forked"));
  }).join();
  duo.deliver();
}

// Over TCP, UCX needs the sender's help.
TEST_IF(on_link("ucx") && std::getenv("RDMO_TEST_PEER_IFACE") != nullptr, Ucx,
        ReadsALargeMessageWhileItsSenderIsStopped) {
  Peer sender([](Channel& channel) {
    Side self(channel);
    Buffer out(kRendezvousBytes, 1);
    post_tsend(self, self.peer, out);
    self.tx_ok();
  });
  Side self(sender);
  Buffer in(kRendezvousBytes);
  wait_until([&] {
    post_trecv(self, in, {.flags = FI_PEEK | FI_CLAIM});
    return self.wait_rx().err == 0;
  });
  sender.stop();
  post_trecv(self, in, {.flags = FI_CLAIM});
  self.rx_ok();
  EXPECT_TRUE(in.holds(kRendezvousBytes, 1));
  sender.resume();
  sender.join();
}

// The list of devices has one that looks like an RDMA device, as it would on a host that has one.
TEST_IF(on_link("ucx") && !on_nic(), Ucx, GetsNothingOverTcpHoweverThatWasChosen) {
  for (const char* transports : {"tcp,self", "^ib,sm,self"}) {
    const ScopedSettings settings(
        {{"UCX_TLS", transports}, {"UCX_NET_DEVICES", "lo,absent:1"}, {"UCX_LOG_LEVEL", "error"}});
    Peer sender([](Channel& channel) {
      Side self(channel);
      Buffer out(kRendezvousBytes, 1);
      post_tsend(self, self.peer, out);
      self.tx_ok();
    });
    Side self(sender, {.stats = true});
    Buffer in(kRendezvousBytes);
    post_trecv(self, in);
    self.rx_ok();
    EXPECT_TRUE(in.holds(kRendezvousBytes, 1));
    sender.join();
    EXPECT_EQ(self.close_for_stats().at("rdma_bytes"), 0U) << transports;
  }
}

// The verbs link would copy a smaller one.
constexpr size_t kPinnedBytes = kMiB + 4 * kKiB;

// Sends its registered buffer to each of two peers, and has it back from each.
void exchange_with_both(Channel& by_ucx, Channel& by_verbs) {
  Node hub({.settings = {{"FI_RDMO_LINKS", "ucx,verbs,tcp"}}, .stats = true});
  const Region buffer(hub, kPinnedBytes);
  for (Channel* channel : {&by_ucx, &by_verbs}) {
    const fi_addr_t peer = hub.meet(*channel);
    fill_pattern(buffer.data(), buffer.size(), 1);
    POST(fi_send(hub.ep, buffer.data(), buffer.size(), buffer.desc(), peer, nullptr));
    hub.tx_ok();
    POST(fi_recv(hub.ep, buffer.data(), buffer.size(), buffer.desc(), peer, nullptr));
    hub.rx_ok();
    EXPECT_TRUE(has_pattern(buffer.data(), buffer.size(), 2));
    channel->barrier();
  }
  const Stats stats = hub.close_for_stats();
  EXPECT_TRUE(stats.at("ucx") > 0 && stats.at("verbs") > 0);
  EXPECT_EQ(stats.at("rdma_bytes"), 2 * kPinnedBytes);
}

void answer_hub(Channel& hub, const char* link) {
  Side self(hub, {.settings = {{"FI_RDMO_LINKS", link}}, .stats = true});
  Bytes data(kPinnedBytes);
  POST(fi_recv(self.ep, data.data(), data.size(), nullptr, self.peer, nullptr));
  self.rx_ok();
  EXPECT_TRUE(has_pattern(data.data(), data.size(), 1));
  data = pattern(data.size(), 2);
  POST(fi_send(self.ep, data.data(), data.size(), nullptr, self.peer, nullptr));
  self.tx_ok();
  self.barrier();
  EXPECT_EQ(self.close_for_stats().at("rdma_bytes"), kPinnedBytes) << link;
}

TEST_IF(on_link("verbs") && std::getenv("RDMO_TEST_PEER_IFACE") != nullptr, Ucx,
        AndVerbsEachPinABufferForThemselves) {
  // On Soft-RoCE, UCX's check of a datagram's destination drops every one.
  const ScopedSettings settings({{"UCX_TLS", "rc_v,ud_v"}, {"UCX_UD_VERBS_ETH_DGID_CHECK", "n"}});
  // UCX is never unloaded, so it stays out of this process.
  Peer([iface = std::string(std::getenv("FI_RDMO_IFACE"))](Channel& /*parent*/) {
    unsetenv("UCX_NET_DEVICES");
    Peer by_ucx([](Channel& hub) { answer_hub(hub, "ucx"); });
    Peer by_verbs([](Channel& hub) { answer_hub(hub, "verbs"); });
    const ScopedSettings here({{"FI_RDMO_IFACE", iface}});
    exchange_with_both(by_ucx, by_verbs);
  }).join();
}

}  // namespace
}  // namespace rdmo::test::messaging
