// SPDX-License-Identifier: BSD-2-Clause
// What one who listens on a port, or reads a connection, gets to see. docs/formats.md has the offsets.
#include <sodium.h>

#include "faults/tap.hpp"
#include "messaging/host.hpp"
#include "messaging/transfer.hpp"
#include "one_sided/log.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::faults {
namespace {

constexpr size_t kTargetPortAt = 20;
constexpr size_t kWorkerPortAt = 38;
constexpr size_t kSecretAt = 40;

// A tap is on the loopback interface, whatever link is under test.
Options tappable(Options options = {}) {
  options.settings.insert(options.settings.begin(), {{"FI_RDMO_LINKS", "tcp"}, {"FI_RDMO_IFACE", "lo"}});
  return options;
}

uint16_t port_in(const Address& address, size_t at) {
  return static_cast<uint16_t>(address.bytes.at(at) | address.bytes.at(at + 1) << 8);
}

Address with_port(Address address, size_t at, uint16_t port) {
  std::memcpy(&address.bytes.at(at), &port, sizeof port);
  return address;
}

Bytes secret_in(const Address& address) { return {&address.bytes[kSecretAt], &address.bytes[address.size]}; }

Bytes blake2b(size_t length, const Bytes& message, const Bytes& key) {
  Bytes digest(length);
  if (sodium_init() < 0) fail("libsodium does not start");
  crypto_generichash(digest.data(), length, message.data(), message.size(), key.data(), key.size());
  return digest;
}

Bytes worker_secret_of(const Address& address) {
  return blake2b(16, {'w', 'o', 'r', 'k', 'e', 'r'}, secret_in(address));
}

TEST_IF(on_link("tcp") && !with_worker(), Secrets, AStrangerOnADeadPeersPortLearnsNoneAndIsSentNoData) {
  Peer peer([](Channel& parent) {
    Node node(tappable());
    parent.send(node.address());
    parent.sleep_until_ready();
  });
  const auto dead = peer.receive<Address>();
  peer.kill();
  const Tap stranger = Tap::mirror_on(port_in(dead, kTargetPortAt));
  Initiator self(dead, tappable());
  messaging::Buffer message(64, 1);
  messaging::post_send(self, self.peer, message);
  EXPECT_EQ(self.finish(), FI_ECONNREFUSED);
  EXPECT_GT(stranger.bytes(), 0U);
  EXPECT_FALSE(stranger.saw(secret_in(dead)));
  EXPECT_FALSE(stranger.saw(secret_in(self.address())));
  EXPECT_FALSE(stranger.saw(pattern(64, 1)));
}

TEST_IF(on_link("tcp") && !with_worker(), Secrets, NoneCrossesBetweenPeers) {
  for (const bool named : {false, true}) {
    const ScopedSettings on_loopback(tappable().settings);
    const messaging::Service service;
    Node target(named ? service.serving() : Options());
    const Tap tap = Tap::in_front_of(port_in(target.address(), kTargetPortAt));
    const Log log(target, kKiB, kFramed);
    Initiator self(with_port(target.address(), kTargetPortAt, tap.port()));
    ASSERT_EQ(self.append(log.remote(), 64, 1), 0);
    EXPECT_TRUE(tap.saw(pattern(64, 1)));
    EXPECT_FALSE(tap.saw(secret_in(self.address())));
    EXPECT_FALSE(!named && tap.saw(secret_in(target.address())));
  }
}

TEST_IF(on_link("tcp") && !with_worker(), Secrets, NoneCrossesToOrFromAWorker) {
  const worker::MemoryFile file("the secret of a worker");
  const worker::Daemon daemon(
      {.settings = tappable().settings, .listen = "127.0.0.1:0", .secret_file = file.path()});
  const std::string ready = daemon.output();
  const Tap control = Tap::in_front_of(static_cast<uint16_t>(std::stoi(ready.substr(ready.rfind(':') + 1))));
  Node target(
      daemon.attaching({.caps = Options().caps | FI_SOURCE,
                        .settings = {{"FI_RDMO_WORKER", "127.0.0.1:" + std::to_string(control.port())}}}));
  const Log log(target, kKiB, kFramed);
  const Address name = target.address();
  const Tap messages = Tap::in_front_of(port_in(name, kTargetPortAt));
  const Tap requests = Tap::in_front_of(port_in(name, kWorkerPortAt));
  Initiator self(with_port(with_port(name, kTargetPortAt, messages.port()), kWorkerPortAt, requests.port()),
                 tappable());
  const fi_addr_t initiator = target.insert(self.address());

  const Bytes record = pattern(64, 1);
  ASSERT_EQ(self.run(Verb::kAppend, record, {{log.remote(), record.size()}},
                     {.flags = FI_COMPLETION | FI_REMOTE_CQ_DATA, .cq_data = 7}),
            0);
  EXPECT_EQ(target.rx_ok().source, initiator);
  messaging::deliver(self, self.peer, target);
  EXPECT_TRUE(requests.saw(record) && control.saw(record));
  for (const Tap* tap : {&control, &messages, &requests}) {
    EXPECT_GT(tap->bytes(), 0U);
    for (const Bytes& secret : {secret_in(name), worker_secret_of(name), secret_in(self.address())})
      EXPECT_FALSE(tap->saw(secret));
  }
}

}  // namespace
}  // namespace rdmo::test::faults
