// SPDX-License-Identifier: BSD-2-Clause
// Under which addresses and names a service answers.
#include "network/sandbox.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::network {
namespace {

constexpr const char* kPort = "7000";

// Returns the addresses of `uplink`.
std::vector<const char*> add_networks() {
  add_interface("docker0", {"172.17.0.1/16"});
  if (!messaging::has_ipv6_loopback()) {
    add_interface("uplink", {"198.51.100.1/24", "198.51.100.2/24"});
    return {"198.51.100.1", "198.51.100.2"};
  }
  add_interface("uplink", {"198.51.100.1/24", "198.51.100.2/24", "2001:db8::1/64"});
  return {"198.51.100.1", "198.51.100.2", "2001:db8::1"};
}

void expect_answers(Node& server, const std::vector<const char*>& nodes) {
  for (const char* node : nodes) {
    EXPECT_EQ(link_to(server, node, kPort, "shm,tcp"), "shm") << node;
    EXPECT_EQ(link_to(server, node, kPort, "tcp"), "tcp") << node;
  }
}

TEST_IF(runs_once(), ServiceAddresses, WithoutANodeAreAllOfTheHosts) {
  in_sandbox([] {
    const std::vector<const char*> uplink = add_networks();
    Node server(serving(nullptr, kPort));
    EXPECT_EQ(host_of(server), "198.51.100.1");
    expect_answers(server, uplink);
    expect_answers(server, {"127.0.0.1", "127.0.1.1", "172.17.0.1"});
    if (messaging::has_ipv6_loopback()) expect_answers(server, {"::1"});
    // The same port of another host, to which the sandbox has no route.
    EXPECT_EQ(link_to(server, "203.0.113.9", kPort, "shm,tcp"), "refused");
  });
}

TEST_IF(runs_once(), ServiceAddresses, WithoutANodeAreThoseOfTheInterfaceThatIsSet) {
  in_sandbox([] {
    const std::vector<const char*> uplink = add_networks();
    Node server(serving(nullptr, kPort, {.settings = {{"FI_RDMO_IFACE", "uplink"}}}));
    EXPECT_EQ(host_of(server), "198.51.100.1");
    expect_answers(server, uplink);
    EXPECT_EQ(link_to(server, "172.17.0.1", kPort, "shm,tcp"), "refused");
    Node other(serving(nullptr, kPort, {.settings = {{"FI_RDMO_IFACE", "docker0"}}}));
    expect_answers(other, {"172.17.0.1"});
  });
}

TEST_IF(runs_once(), ServiceAddresses, KeepToTheNodeOrTheFamilyThatIsGiven) {
  in_sandbox([] {
    add_networks();
    {
      Node server(serving("198.51.100.2", kPort));
      expect_answers(server, {"198.51.100.2"});
      EXPECT_EQ(link_to(server, "127.0.0.1", kPort, "shm,tcp"), "refused");
    }
    for (const uint32_t format : {FI_FORMAT_UNSPEC, FI_SOCKADDR}) {
      // Not by `serving`: libfabric 1.17 clears the port of a wildcard socket address in the hints.
      Node server({.hints = [&](fi_info& hints) { hints.addr_format = format; }, .enable = false});
      const Info hints = make_hints({.hints = [&](fi_info& asked) { asked.addr_format = format; }});
      fi_info* found = nullptr;
      check(fi_getinfo(FI_VERSION(1, 17), format == FI_SOCKADDR ? nullptr : "0.0.0.0", kPort, FI_SOURCE,
                       hints.get(), &found));
      const Info source(found);
      check(fi_setname(&server.ep->fid, source->src_addr, source->src_addrlen));
      check(fi_enable(server.ep));
      expect_answers(server, {"127.0.0.1", "198.51.100.2"});
      EXPECT_EQ(link_to(server, "::1", kPort, "shm,tcp"), "refused");
    }
  });
}

TEST_IF(runs_once(), ServiceAddresses, OfAHostNameOnLoopbackAreTheHosts) {
  in_sandbox([] {
    add_networks();
    for (const char* loopback : {"127.0.1.1", "127.0.0.1"}) {
      SCOPED_TRACE(loopback);
      set_names("node7", "127.0.0.1 localhost private\n" + std::string(loopback) + " node7.example node7");
      for (const char* name : {"node7", "node7.example"}) {
        Node server(serving(name, kPort, {.enable = false}));
        EXPECT_EQ(host_of(server), "198.51.100.1");
        check(fi_enable(server.ep));
        EXPECT_EQ(host_of(server), "198.51.100.1");
        expect_answers(server, {name, "198.51.100.1"});
        EXPECT_EQ(host_of(Node(serving(name, nullptr))), "198.51.100.1");
        fi_info* found = nullptr;
        check(fi_getinfo(FI_VERSION(1, 17), name, kPort, 0, make_hints().get(), &found));
        const Info client(found);
        EXPECT_EQ(host_in(client->dest_addr), "198.51.100.1");
        EXPECT_EQ(host_in(client->src_addr), "198.51.100.1");
      }
    }
    for (const char* name : {"localhost", "private", "127.0.1.1"}) {
      Node server(serving(name, kPort));
      EXPECT_TRUE(host_of(server).starts_with("127.")) << name;
      EXPECT_EQ(link_to(server, "198.51.100.1", kPort, "shm,tcp"), "refused") << name;
    }
  });
}

TEST_IF(runs_once(), ServiceAddresses, OfAWorkerThatListensOnTheHostsNameAreTheHosts) {
  in_sandbox([] {
    add_networks();
    set_names("node7", "127.0.1.1 node7");
    const worker::MemoryFile secret("a secret that is long enough");
    const worker::Daemon daemon({.listen = "node7:7470", .secret_file = secret.path()});
    EXPECT_EQ(daemon.output(), "rdmo-worker ready on 198.51.100.1:7470\n");
    EXPECT_TRUE(worker::has_worker(Node(daemon.attaching({.settings = {{"FI_RDMO_WORKER", "node7:7470"}}}))));
  });
}

// The published address goes away, as it would be out of reach for a client on another network.
TEST_IF(runs_once(), ServiceAddresses, ReachTheServicesWorkerToo) {
  in_sandbox([] {
    add_interface("uplink", {"198.51.100.1/24"});
    worker::Daemon daemon;
    Node server(daemon.attaching(serving(nullptr, kPort)));
    const Region word(server, sizeof(uint64_t));
    ip("link delete uplink");
    uint64_t count = 0;
    for (const char* link : {"shm", "tcp"}) {
      Node client({.settings = {{"FI_RDMO_LINKS", link}, {"FI_RDMO_TIMEOUT", "1"}}});
      fi_addr_t to = FI_ADDR_NOTAVAIL;
      const char* node = messaging::has_ipv6_loopback() ? "::1" : "127.0.0.1";
      ASSERT_EQ(fi_av_insertsvc(client.av, node, kPort, &to, 0, nullptr), 1);
      ++count;
      POST(fi_write(client.ep, &count, sizeof count, nullptr, to, 0, word.remote().key, nullptr));
      ASSERT_EQ(client.wait_tx().err, 0) << link;
      EXPECT_EQ(*word.as<uint64_t>(), count);
      EXPECT_EQ(daemon.counts().at("requests"), count);
    }
  });
}

}  // namespace
}  // namespace rdmo::test::network
