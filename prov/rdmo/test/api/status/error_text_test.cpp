// SPDX-License-Identifier: BSD-2-Clause
// What fi_cq_strerror says of the peer, and of why it was not reached.
#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include "faults/namespaces.hpp"
#include "one_sided/log.hpp"
#include "status/report.hpp"
#include "wire/address.hpp"

namespace rdmo::test::status {
namespace {

bool dials_by_tcp() { return on_link("tcp") && !with_worker(); }

Address altered(Address address, const std::function<void(rdmo::Address&)>& alter) {
  auto fields = load<rdmo::Address>(address.bytes.data());
  alter(fields);
  store(address.bytes.data(), fields);
  return address;
}

// A port on loopback that is ours, and on which nothing listens.
class ClosedPort {
 public:
  ClosedPort() {
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    socklen_t length = sizeof address;
    check(bind(socket_, reinterpret_cast<sockaddr*>(&address), length));
    check(getsockname(socket_, reinterpret_cast<sockaddr*>(&address), &length));
    number = ntohs(address.sin_port);
  }
  ClosedPort(const ClosedPort&) = delete;
  ClosedPort& operator=(const ClosedPort&) = delete;
  ~ClosedPort() { close(socket_); }

  uint16_t number = 0;

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

void expect_refusal(const Address& peer, const std::string& text, const Options& options = {}) {
  Initiator self(peer, options);
  EXPECT_EQ(self.append({}, 8, 1), FI_ECONNREFUSED);
  EXPECT_EQ(self.last.text, text);
}

std::string name_of(const Address& peer) { return " (peer " + host_and_port(peer) + ", fi_addr 0)"; }

TEST(ErrorTexts, NameThePeerOfEachOperation) {
  Node first;
  Node second;
  Node self;
  std::array<Caller, 2> callers{Caller(self, self.insert(first.address())),
                                Caller(self, self.insert(second.address()))};
  for (Caller& caller : callers) EXPECT_EQ(caller.append({}, 8, 1), FI_EACCES);
  // A code is good without the entry's data, and after later errors.
  const std::string text =
      without_fingerprints(fi_cq_strerror(self.tx_cq, callers[0].last.prov_errno, nullptr, nullptr, 0));
  EXPECT_TRUE(text.starts_with("piece 0: the target has no region with that key (peer " +
                               host_and_port(first.address()) + ", fi_addr 0"))
      << text;
  EXPECT_NE(without_fingerprints(callers[1].last.text).find(host_and_port(second.address()) + ", fi_addr 1"),
            std::string::npos);
}

TEST(ErrorTexts, NameTheSenderOfAMessageThatIsTooLong) {
  run_pair(
      [](Side& self) {
        uint32_t half = 0;
        POST(fi_recv(self.ep, &half, sizeof half, nullptr, FI_ADDR_UNSPEC, nullptr));
        const std::string text = without_fingerprints(self.wait_rx().text);
        const std::string sender = host_and_port(self.channel.receive<Address>());
        const std::string pid = ", pid " + std::to_string(self.channel.receive<pid_t>());
        EXPECT_EQ(text, "the message is longer than the buffer (peer " + sender + ", fi_addr 0" +
                            (on_link("shm") ? pid : "") + ")");
      },
      [](Side& self) {
        const uint64_t word = 1;
        POST(fi_inject(self.ep, &word, sizeof word, self.peer));
        self.channel.send(self.address());
        self.channel.send(getpid());
      });
}

TEST_IF(on_link("shm") && !with_worker(), WorkerErrorTexts, NameEndpointsWithoutPortsAsTheirStatusDoes) {
  const ScopedSettings only_shm(Settings{{"FI_RDMO_LINKS", "shm"}});
  const worker::Daemon daemon;
  const Node target(daemon.attaching());
  Initiator self(target.address());
  EXPECT_EQ(self.append({}, 8, 1), FI_EACCES);
  const std::string named = "(" + Report(daemon.pid()).output + R"( | .endpoints[0]) as $proxy |
      .[0] as $target | .[1] as $self | ")" +
                            self.last.text + R"(" as $text | )";
  const Report report(getpid());
  for (const char* condition :
       {R"([$target, $self, $proxy | .address | select(test("#[0-9a-f]{8}$"))] | unique | length == 3)",
        "$target.worker == $proxy.address and $proxy.peers[0].address == $self.address",
        "($self.peers | map(.address)) == [$target.address, $proxy.address]",
        R"x($text | contains("(peer \($target.address), ") and endswith(" worker \($proxy.address))"))x"})
    EXPECT_TRUE(report.at(".endpoints", named + condition)) << condition << self.last.text;
}

TEST_IF(dials_by_tcp(), ErrorTexts, TellAClosedPort) {
  const Node target;
  const ClosedPort port;
  const Address peer = altered(target.address(), [&](rdmo::Address& to) { to.target.port = port.number; });
  expect_refusal(peer,
                 "the peer's port is closed: its host answers, but nothing listens there" + name_of(peer));
}

TEST_IF(dials_by_tcp(), ErrorTexts, TellARefusedHandshake) {
  const Node target;
  const Address peer = altered(target.address(), [](rdmo::Address& to) { to.secret[0] ^= 1; });
  expect_refusal(peer,
                 "the peer refused the connection: it has another auth key or other links, or has restarted" +
                     name_of(peer));
}

TEST_IF(dials_by_tcp(), ErrorTexts, TellAMissingRoute) {
  Peer isolated([](Channel& parent) {
    const bool entered = faults::enter_namespaces(CLONE_NEWNET);
    parent.send(entered);
    if (!entered) return;
    ifreq loopback{{"lo"}, {}};
    loopback.ifr_flags = IFF_UP;
    check(ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFFLAGS, &loopback));
    const Node target;
    const Address peer = altered(target.address(), [](rdmo::Address& to) {
      std::ranges::copy(std::array<uint8_t, 4>{192, 0, 2, 1}, &to.target.ip[12]);
    });
    expect_refusal(peer, "this host has no route to the peer's address" + name_of(peer));
  });
  if (!isolated.receive<bool>()) GTEST_SKIP() << "this user may not make namespaces";
}

TEST_IF(dials_by_tcp(), WorkerErrorTexts, TellAnUnreachableWorker) {
  const worker::MemoryFile secret("a secret of an unreachable worker");
  const worker::Daemon daemon(
      {.settings = {{"FI_RDMO_LINKS", "shm"}}, .listen = "127.0.0.1:0", .secret_file = secret.path()});
  const Node target(daemon.attaching({.settings = {{"FI_RDMO_LINKS", "tcp"}}}));
  Initiator self(target.address(), {.settings = {{"FI_RDMO_TIMEOUT", "1"}}});
  EXPECT_EQ(self.append({}, 8, 1), FI_ECONNREFUSED);
  EXPECT_TRUE(self.last.text.starts_with("the peer answers, but its worker is unreachable (peer " +
                                         host_and_port(target.address()) + ", fi_addr 0, worker 127.0.0.1#"))
      << self.last.text;
}

}  // namespace
}  // namespace rdmo::test::status
