// SPDX-License-Identifier: BSD-2-Clause
// FI_RDMO_PORTS. In a sandbox, every port is free and every socket is the test's.
#include <linux/capability.h>
#include <netinet/in.h>
#include <sys/prctl.h>

#include <fstream>
#include <sstream>

#include "network/sandbox.hpp"
#include "one_sided/allocation_count.hpp"
#include "status/report.hpp"

namespace rdmo::test::network {
namespace {

using PortSet = std::set<int>;

PortSet listening_ports() {
  PortSet ports;
  for (const char* path : {"/proc/self/net/tcp", "/proc/self/net/tcp6"}) {
    std::ifstream table(path);
    for (std::string line; std::getline(table, line);) {
      std::array<std::string, 4> fields;  // Number, local address, remote address, state.
      std::istringstream(line) >> fields[0] >> fields[1] >> fields[2] >> fields[3];
      if (fields[3] == "0A") ports.insert(std::stoi(fields[1].substr(fields[1].find(':') + 1), nullptr, 16));
    }
  }
  return ports;
}

Options with_ports(const std::string& range) { return {.settings = {{"FI_RDMO_PORTS", range}}}; }

void expect_full(Options options, const std::string& range) {
  options.enable = false;
  const Node node(options);
  const messaging::LogCapture log(FI_LOG_WARN);
  EXPECT_EQ(fi_enable(node.ep), -FI_EADDRINUSE);
  EXPECT_TRUE(log.mentions("FI_RDMO_PORTS=" + range));
}

TEST_IF(runs_once(), Ports, FillTheirRangeAndThenFailByName) {
  in_sandbox([] {
    const ScopedSettings range(Settings{{"FI_RDMO_PORTS", "7000-7003"}, {"FI_RDMO_LINKS", "tcp"}});
    // The second round finds the first one's connections in TIME_WAIT.
    for (int round = 0; round < 2; ++round) {
      messaging::Duo first;
      messaging::Duo second;
      first.deliver();
      second.deliver();
      EXPECT_EQ(listening_ports(), (PortSet{7000, 7001, 7002, 7003}));
      expect_full({}, "7000-7003");
      EXPECT_EQ(port_of(Node(serving("127.0.0.1", "8000"))), 8000);
      first.receiver.close_endpoint();
    }
  });
}

TEST_IF(runs_once(), Ports, GoToOneProcessEachWhenManyStartAtOnce) {
  in_sandbox([] {
    const ScopedSettings range(Settings{{"FI_RDMO_PORTS", "7000-7007"}});
    std::deque<Peer> ranks;
    for (int i = 0; i < 8; ++i) {
      ranks.emplace_back([](Channel& parent) {
        const Node node({.enable = false});
        parent.sleep_until_ready();
        parent.await();
        check(fi_enable(node.ep));
        parent.send(port_of(node));
        parent.sleep_until_ready();
        parent.await();
      });
    }
    for (Peer& rank : ranks) rank.notify();
    PortSet ports;
    for (Peer& rank : ranks) ports.insert(rank.receive<uint16_t>());
    for (Peer& rank : ranks) rank.notify();
    EXPECT_EQ(ports, (PortSet{7000, 7001, 7002, 7003, 7004, 7005, 7006, 7007}));
  });
}

TEST_IF(runs_once(), Ports, AreReadAsPeopleTypeThem) {
  in_sandbox([] {
    for (const char* range : {"7000", " 7000 ", "7000-7000", " 7000 - 7000\n"})
      EXPECT_EQ(port_of(Node(with_ports(range))), 7000) << range;
    EXPECT_EQ(port_of(Node(with_ports("65535"))), 65535);
    for (const char* range : {"7001-7000", "0-10", "0", "7000-65536", "70000", "7000-", "-7000", "7000 7001",
                              "7000,7001", "7000:7001", "1-2-3", "http", "99999999999999999999999"}) {
      const ScopedSettings bad(with_ports(range).settings);
      const messaging::LogCapture log(FI_LOG_WARN);
      fi_info* found = nullptr;
      EXPECT_NE(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, make_hints().get(), &found), 0) << range;
      fi_freeinfo(found);
      EXPECT_TRUE(log.mentions("FI_RDMO_PORTS is \"" + std::string(range) + "\"; it takes"));
    }
  });
}

TEST_IF(runs_once(), Ports, OfSocketAddressesKeepToTheRangeWhereNothingListens) {
  in_sandbox([] {
    const Options options{.hints = [](fi_info& hints) { hints.addr_format = FI_SOCKADDR_IN; },
                          .settings = {{"FI_RDMO_PORTS", "7000"}, {"FI_RDMO_LINKS", "shm"}}};
    const Node node(options);
    sockaddr_in name{};
    std::memcpy(&name, node.address().bytes.data(), sizeof name);
    EXPECT_EQ(ntohs(name.sin_port), 7000);
    expect_full(options, "7000-7000");
  });
}

TEST_IF(runs_once(), Ports, OfAWorkerOnTheHostAreItsOwnOrElseItsTargets) {
  in_sandbox([] {
    const worker::Daemon plain;
    const Node target(plain.attaching(with_ports("7000-7001")));
    EXPECT_EQ(listening_ports(), (PortSet{7000, 7001}));
    expect_full(plain.attaching(with_ports("7100")), "7100-7100");

    const worker::Daemon confined({.settings = with_ports("7200").settings});
    const Node other(confined.attaching(with_ports("7300")));
    EXPECT_TRUE(listening_ports().contains(7200));
    expect_full(confined.attaching(with_ports("7400")), "7200-7200");
  });
}

// The worker's own, its proxy's, the target's, and that of the target's connection to the worker.
TEST_IF(runs_once(), Ports, OfAWorkerOnANetworkAndOfItsTargetLieInTheRange) {
  in_sandbox([] {
    const worker::MemoryFile secret("a secret that is long enough");
    const worker::Daemon daemon({.settings = with_ports("7000-7003").settings,
                                 .listen = "127.0.0.1:0",
                                 .secret_file = secret.path()});
    const Node target(daemon.attaching());
    EXPECT_EQ(listening_ports(), (PortSet{7000, 7001, 7002, 7003}));
  });
}

// rdmo-info has no runtime for a sanitized plugin.
bool checks_apply() { return runs_once() && !under_sanitizer(); }

// What rdmo-info prints, and whether it finds rdmo usable.
std::string checks_with(const Settings& settings, bool usable) {
  worker::Program info({}, settings, status::info_path());
  EXPECT_EQ(info.wait(), usable ? 0 : 1) << info.output();
  return info.output();
}

TEST_IF(checks_apply(), Ports, GetTheirOwnCuresFromRdmoInfo) {
  in_sandbox([] {
    const auto expect_cure = [](const Settings& settings, const char* cure) {
      const std::string text = checks_with(settings, false);
      EXPECT_NE(text.find(cure), std::string::npos) << text;
      for (const char* wrong : {"set FI_RDMO_IFACE", "mend the link", "secret file"})
        EXPECT_EQ(text.find(wrong), std::string::npos) << text;
    };
    const Settings one = with_ports("7000").settings;
    EXPECT_EQ(checks_with(one, true).find("failed"), std::string::npos);
    const worker::Daemon daemon;
    expect_cure(daemon.attaching(with_ports("7000")).settings, "widen FI_RDMO_PORTS");
    const Node holder(with_ports("7000"));
    expect_cure(one, "widen FI_RDMO_PORTS");
    check(prctl(PR_CAPBSET_DROP, CAP_NET_BIND_SERVICE));
    expect_cure(with_ports("80-90").settings, "ports that this user may bind");
  });
}

TEST_IF(checks_apply(), Ports, OnAnInterfaceWithoutACarrierGetAWarning) {
  in_sandbox([] {
    add_interface("live", {"10.1.0.1/24"});
    ip("link add name dead type veth peer name unplugged\naddress add 10.2.0.1/24 dev dead\nlink set dead "
       "up");
    const std::string warning = "the interface dead has no carrier";
    EXPECT_EQ(checks_with({{"FI_RDMO_IFACE", "live"}}, true).find("carrier,"), std::string::npos);
    EXPECT_NE(checks_with({{"FI_RDMO_IFACE", "dead"}}, true).find(warning), std::string::npos);
    const messaging::LogCapture log(FI_LOG_WARN);
    const Node node({.settings = {{"FI_RDMO_IFACE", "dead"}}});
    EXPECT_TRUE(log.mentions(warning));
  });
}

// Each socket takes the lowest descriptor that is free, so their numbers tell their order.
TEST_IF(runs_once(), Ports, OfAServiceOpenAfterItsSharedMemory) {
  in_sandbox([] {
    const Node service(serving("127.0.0.1", "7000"));
    std::map<int, int> families;
    for (const int fd : messaging::open_descriptors()) {
      int value = 0;
      socklen_t size = sizeof value;
      if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &value, &size) == 0 && value != 0)
        check(getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &families[fd], &size));
    }
    ASSERT_EQ(families.size(), 2U);
    EXPECT_EQ(families.begin()->second, AF_UNIX);
    EXPECT_EQ(families.rbegin()->second, AF_INET);
  });
}

TEST_IF(on_link("ucx") && !on_nic(), Ports, OfUcxsOwnTcpLieInTheRange) {
  const auto own_ports = [] {
    PortSet ports;
    for (const int fd : messaging::open_descriptors()) {
      sockaddr_in6 name{};  // Either family has its port in one place.
      socklen_t length = sizeof name;
      int listens = 0;
      socklen_t size = sizeof listens;
      if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) == 0 && listens != 0 &&
          getsockname(fd, reinterpret_cast<sockaddr*>(&name), &length) == 0 && name.sin6_family != AF_UNIX)
        ports.insert(ntohs(name.sin6_port));
    }
    return ports;
  };
  messaging::Duo duo(with_ports("20000-20999"));
  duo.deliver();
  const PortSet ports = own_ports();
  ASSERT_GE(ports.size(), 4U);
  EXPECT_GE(*ports.begin(), 20000);
  EXPECT_LE(*ports.rbegin(), 20999);
}

}  // namespace
}  // namespace rdmo::test::network
