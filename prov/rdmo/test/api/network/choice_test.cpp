// SPDX-License-Identifier: BSD-2-Clause
// Which interface an endpoint takes by default, and which fi_getinfo lists.
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "network/sandbox.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::network {
namespace {

using Names = std::vector<std::string>;

std::string chosen_host() { return host_of(Node()); }

Names domains_in(const Info& list) {
  Names names;
  for (const fi_info* entry = list.get(); entry != nullptr; entry = entry->next)
    names.emplace_back(entry->domain_attr->name);
  return names;
}

// The entries among which Open MPI spreads its ranks.
Names like_the_first_in(const Info& list) {
  Names names;
  for (const fi_info* entry = list.get(); entry != nullptr; entry = entry->next) {
    if (entry->ep_attr->max_msg_size == list->ep_attr->max_msg_size)
      names.emplace_back(entry->domain_attr->name);
  }
  return names;
}

Options in_domain(const char* name) {
  return {.hints = [name](fi_info& hints) { hints.domain_attr->name = strdup(name); }};
}

Info list_for(const Options& options = {}) { return messaging::query(make_hints(options).get()); }

TEST_IF(runs_once(), Interfaces, DecoysLoseToAPlainOneAndThatToTheDefaultRoutes) {
  in_sandbox([] {
    add_decoys();
    add_interface("storage", {"169.254.7.7/16", "10.1.0.1/24"});
    EXPECT_EQ(chosen_host(), "10.1.0.1");
    add_interface("backup", {"10.2.0.1/24"});
    add_interface("uplink", {"198.51.100.1/24"});
    EXPECT_EQ(chosen_host(), "10.1.0.1");
    ip("route add default dev tun0 metric 5\n"
       "route add default via 10.2.0.254 metric 100\n"
       "route add default via 198.51.100.254 metric 99");
    EXPECT_EQ(chosen_host(), "198.51.100.1");
    ip("link set uplink down");
    EXPECT_EQ(chosen_host(), "10.2.0.1");
  });
}

TEST_IF(runs_once(), Interfaces, ABridgeOrAnIpv6AddressWinsWithTheDefaultRoute) {
  in_sandbox([] {
    add_decoys();
    add_interface("storage", {"10.1.0.1/24"});
    ip("route add default via 192.168.122.254");
    EXPECT_EQ(chosen_host(), "192.168.122.1");
    if (!messaging::has_ipv6_loopback()) return;
    add_interface("uplink", {"2001:db8::1/64"});
    ip("route delete default\nroute add ::/0 via 2001:db8::fe");
    EXPECT_EQ(chosen_host(), "2001:db8::1");
  });
}

TEST_IF(runs_once(), Interfaces, AnAliasOnLoopbackIsOnlyForAHostThatRoutesWithoutAnAddress) {
  in_sandbox([] {
    ip("address add 192.0.2.53/32 dev lo");
    EXPECT_EQ(chosen_host(), "127.0.0.1");
    add_interface("docker0", {"172.17.0.1/16"});
    add_interface("uplink", {});
    ip("route add default dev uplink");
    EXPECT_EQ(chosen_host(), "192.0.2.53");
  });
}

TEST_IF(runs_once(), Interfaces, OfTheFastestActiveRdmaPortWinOverTheDefaultRoutes) {
  in_sandbox([] {
    add_interface("uplink", {"198.51.100.1/24"});
    ip("route add default via 198.51.100.254");
    int subnet = 0;
    for (const char* name : {"unplugged", "roce0", "ib0", "ib1"})
      add_interface(name, {"10." + std::to_string(++subnet) + ".0.1/24"});
    add_rdma_port("unplugged", "Ethernet", 400, "1: DOWN");
    EXPECT_EQ(chosen_host(), "198.51.100.1");
    add_rdma_port("roce0", "Ethernet", 25);
    EXPECT_EQ(chosen_host(), "10.2.0.1");
    add_rdma_port("ib0", "InfiniBand", 200);
    add_rdma_port("ib1", "InfiniBand", 200);
    EXPECT_EQ(chosen_host(), "10.3.0.1");
    const Info list = list_for();
    EXPECT_EQ(domains_in(list), (Names{"rdmo", "ib0", "ib1", "roce0", "uplink", "unplugged"}));
    EXPECT_EQ(like_the_first_in(list), (Names{"rdmo", "ib1"}));
  });
}

TEST_IF(runs_once(), Interfaces, ComeBehindTheRdmaPortsWhereVerbsIsWanted) {
  in_sandbox([] {
    const ScopedSettings verbs(Settings{{"FI_RDMO_LINKS", "verbs,tcp"}});
    add_interface("uplink", {"198.51.100.1/24"});
    add_interface("roce0", {"10.1.0.1/24"});
    add_rdma_port("roce0", "Ethernet", 25);
    if (domains_in(list_for()).size() == 3) GTEST_SKIP() << "needs a build with verbs";
    for (const char* name : {"ib0", "ib1"}) add_rdma_port(name, "InfiniBand", 200);
    const Info list = list_for();
    const std::string first = list->nic->device_attr->name;
    const std::string second = first == "nic_ib0" ? "nic_ib1:1" : "nic_ib0:1";
    EXPECT_EQ(domains_in(list), (Names{"rdmo", first + ":1", second, "nic_roce0:1", "roce0", "uplink"}));
    EXPECT_EQ(like_the_first_in(list), (Names{"rdmo", second}));
    EXPECT_EQ(list->nic->link_attr->speed, 200'000'000'000U);
    EXPECT_STREQ(list->nic->link_attr->network_type, "InfiniBand");
    EXPECT_EQ(list->nic->bus_attr->attr.pci.bus_id, 0x3b);
    EXPECT_STREQ(list_for(in_domain("nic_roce0:1"))->nic->device_attr->name, "nic_roce0");
    {
      // No library knows these ports, so each is explained, and TCP takes over.
      const messaging::LogCapture log(FI_LOG_WARN);
      messaging::Duo().deliver();
      EXPECT_TRUE(log.mentions("the RDMA port nic_ib1:1 is not used: libibverbs has no driver"));
    }
    const ScopedSettings confined(Settings{{"FI_RDMO_DEVICE", "nic_ib1"}, {"FI_RDMO_IFACE", "uplink"}});
    EXPECT_EQ(domains_in(list_for()), (Names{"rdmo", "nic_ib1:1", "uplink"}));
    EXPECT_EQ(host_in(list_for()->src_addr), "198.51.100.1");
    EXPECT_EQ(list_for(in_domain("nic_ib0:1")), nullptr);
  });
}

// The classes of this process's connected TCP sockets.
std::multiset<int> socket_classes() {
  std::multiset<int> classes;
  for (int fd = 0; fd < 256; ++fd) {
    sockaddr_in peer{};
    socklen_t length = sizeof peer;
    int tos = 0;
    if (getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &length) != 0 || peer.sin_family != AF_INET)
      continue;
    length = sizeof tos;
    if (getsockopt(fd, IPPROTO_IP, IP_TOS, &tos, &length) == 0) classes.insert(tos >> 2);
  }
  return classes;
}

TEST_IF(on_link("tcp") && !with_worker(), TrafficClass, OfAnEndpointOrElseItsDomainMarksItsSockets) {
  const auto classes = [](uint32_t of_domain, uint32_t of_endpoint) {
    return Options{.hints = [=](fi_info& hints) {
      hints.domain_attr->tclass = of_domain;
      hints.tx_attr->tclass = of_endpoint;
    }};
  };
  messaging::Duo duo(classes(FI_TC_SCAVENGER, fi_tc_dscp_set(26)), classes(FI_TC_BULK_DATA, FI_TC_UNSPEC));
  duo.deliver();
  EXPECT_EQ(socket_classes(), (std::multiset{10, 26}));
  EXPECT_EQ(list_for(classes(FI_TC_UNSPEC, fi_tc_dscp_set(64))), nullptr);
}

TEST_IF(on_link("tcp") && !with_worker(), TrafficClass, OfATargetMarksItsWorkersAnswers) {
  worker::Daemon daemon;
  const Node target(
      daemon.attaching({.hints = [](fi_info& hints) { hints.tx_attr->tclass = FI_TC_LOW_LATENCY; }}));
  Initiator self(target.address());
  ASSERT_EQ(self.flush(), 0);
  const auto process = static_cast<int>(syscall(SYS_pidfd_open, daemon.pid(), 0));
  std::array<int, 64> copies{};
  for (size_t fd = 0; fd < copies.size(); ++fd)
    copies[fd] = static_cast<int>(syscall(SYS_pidfd_getfd, process, fd, 0));
  EXPECT_EQ(socket_classes(), (std::multiset{0, 18}));
  for (const int copy : copies) close(copy);
  close(process);
}

// Only the virtual machine has this interface, which leads nowhere and has the default route.
TEST_IF(std::filesystem::exists("/sys/class/net/rdmo-decoy"), Interfaces,
        OfRealRdmaPortsAreFoundAndCarryVerbs) {
  const ScopedSettings defaults(Settings{{"FI_RDMO_IFACE", ""}, {"FI_RDMO_LINKS", "verbs"}});
  const Info list = list_for();
  ASSERT_NE(list->nic, nullptr);
  EXPECT_TRUE(std::string(list->nic->device_attr->name).starts_with("rxe"));
  EXPECT_EQ(domains_in(list).back(), "rdmo-decoy");
  EXPECT_EQ(like_the_first_in(list).size(), 2U);
  messaging::Duo().deliver();
  messaging::Duo(in_domain("roce0"), in_domain("roce1")).deliver();
  messaging::Duo(in_domain("rxe1:1"), in_domain("rxe0:1")).deliver();
}

TEST_IF(runs_once(), Interfaces, AreListedBehindTheAutomaticChoiceWithTheirNics) {
  in_sandbox([] {
    add_decoys();
    add_interface("storage", {"10.1.0.1/24"});
    add_interface("uplink", {"198.51.100.1/24"});
    ip("route add default via 198.51.100.254\nlink set storage mtu 9000");
    Info list = list_for();
    ASSERT_EQ(domains_in(list), (Names{"rdmo", "uplink", "storage"}));
    EXPECT_EQ(like_the_first_in(list), Names{"rdmo"});
    EXPECT_STREQ(list->nic->device_attr->name, "uplink");
    EXPECT_STREQ(list->next->nic->link_attr->address, "198.51.100.1");

    const Info copy(fi_dupinfo(list->next->next));
    list.reset();
    EXPECT_STREQ(copy->fabric_attr->name, "rdmo");
    EXPECT_EQ(host_in(copy->src_addr), "10.1.0.1");
    EXPECT_STREQ(copy->nic->device_attr->name, "storage");
    EXPECT_STREQ(copy->nic->device_attr->driver, "veth");
    EXPECT_EQ(copy->nic->bus_attr->bus_type, FI_BUS_UNKNOWN);
    EXPECT_EQ(copy->nic->link_attr->mtu, 9000U);
    EXPECT_EQ(copy->nic->link_attr->speed, 10'000'000'000U);
    EXPECT_EQ(copy->nic->link_attr->state, FI_LINK_UP);
    EXPECT_STREQ(copy->nic->link_attr->network_type, "Ethernet");
    const std::string text = fi_tostr(copy.get(), FI_TYPE_INFO);
    EXPECT_NE(text.find("fi_tx_attr"), std::string::npos) << text;
    EXPECT_NE(text.find("mtu: 9000"), std::string::npos) << text;
    EXPECT_EQ(domains_in(messaging::query(copy.get())), Names{"storage"});

    const ScopedSettings confined(Settings{{"FI_RDMO_IFACE", "storage"}});
    EXPECT_EQ(domains_in(list_for()), (Names{"rdmo", "storage"}));
    EXPECT_EQ(list_for(in_domain("uplink")), nullptr);
  });
}

TEST_IF(runs_once(), Interfaces, AreSelectedByTheDomainsName) {
  in_sandbox([] {
    add_interface("docker0", {"172.17.0.1/16"});
    add_interface("uplink", {"198.51.100.1/24"});
    add_interface("unnumbered", {});
    const ScopedSettings network(Settings{{"FI_RDMO_LINKS", "tcp"}});
    messaging::Duo duo(in_domain("docker0"), in_domain("rdmo"));
    EXPECT_EQ(host_of(duo.sender), "172.17.0.1");
    EXPECT_EQ(host_of(duo.receiver), "198.51.100.1");
    EXPECT_EQ(domains_in(duo.receiver.info), Names{"rdmo"});
    duo.deliver();
    for (const char* name : {"unnumbered", "missing", ""})
      EXPECT_EQ(list_for(in_domain(name)), nullptr) << name;
    EXPECT_EQ(list_for(serving("198.51.100.1", "7000"))->next->next, nullptr);

    fid_domain* domain = nullptr;
    ip("link delete docker0");
    EXPECT_EQ(fi_domain(duo.sender.fabric, duo.sender.info.get(), &domain, nullptr), -FI_EINVAL);
  });
}

}  // namespace
}  // namespace rdmo::test::network
