// SPDX-License-Identifier: BSD-2-Clause
// A first contact succeeds however seldom either side makes progress.
#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "faults/gauges.hpp"
#include "faults/impostor.hpp"
#include "faults/namespaces.hpp"
#include "messaging/host.hpp"
#include "messaging/transfer.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::start {
namespace {

using namespace messaging;

constexpr rlim_t kServerFiles = 128;

// Endpoints of one domain, which make progress only when they are told to.
class Clients {
 public:
  Clients(size_t count, const Address& server, const Options& options = {}) : first_(options) {
    while (nodes.size() < count) {
      Node& node = nodes.emplace_back(first_, options);
      node.paused = true;
      node.insert(server);
    }
  }

  void post_sends() {
    for (Node& node : nodes) check(try_send(node.ep, 0, out_, {.flags = FI_DELIVERY_COMPLETE}));
  }
  void resume() {
    for (Node& node : nodes) node.paused = false;
  }
  // Waits for an operation of each.
  size_t count_ending_with(int error) {
    resume();
    return static_cast<size_t>(
        std::ranges::count(nodes, error, [](Node& node) { return node.wait_tx().err; }));
  }

 private:
  Buffer out_{8, 1};
  Node first_;

 public:
  std::deque<Node> nodes;
};

size_t descriptors_of(pid_t process) { return faults::descriptor_names(process).size(); }

// Returns once the process has accepted that many more callers, or has had the chance to.
void await_accepts(pid_t process, size_t before, size_t callers) {
  wait_until([&] { return descriptors_of(process) >= before + std::min<size_t>(callers, kServerFiles / 2); });
  progress_for(5 * kChance);
}

// Has this process's TCP listener drop all packets, or take them again. A connect then takes until its first
// retransmission, as it takes time on a network: the caller's preamble has to wait for its next progress.
void set_listener_deaf(bool deaf) {
  const int least_ttl = deaf ? 255 : 0;
  for (const int fd : open_descriptors()) {
    int listens = 0;
    socklen_t length = sizeof listens;
    if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &length) == 0 && listens != 0)
      setsockopt(fd, IPPROTO_IP, IP_MINTTL, &least_ttl, sizeof least_ttl);
  }
}

TEST_IF(faults::on_own_link() && !with_worker(), ComputingClients, StayWhileTheServerHasDescriptors) {
  constexpr size_t kClients = 90;
  Peer server([](Channel& parent) {
    const faults::ScopedLimit files(RLIMIT_NOFILE, kServerFiles);
    Node self;
    const LogCapture log(FI_LOG_WARN);
    set_listener_deaf(true);
    parent.send(self.address());
    parent.await();
    set_listener_deaf(false);
    parent.await();
    EXPECT_EQ(log.text(), "");
  });
  Clients clients(kClients, server.receive<Address>());
  const size_t before = descriptors_of(server.pid());
  clients.post_sends();
  server.notify();
  await_accepts(server.pid(), before, kClients);
  EXPECT_EQ(clients.count_ending_with(0), kClients);
  server.notify();
}

TEST_IF(faults::on_own_link() && !with_worker(), ComputingClients, StayWhileAWorkerHasDescriptors) {
  constexpr size_t kClients = 80;
  worker::Daemon daemon;
  const rlimit files{kServerFiles, kServerFiles};
  ASSERT_EQ(prlimit(daemon.pid(), RLIMIT_NOFILE, &files, nullptr), 0);
  Node target(daemon.attaching());
  const Region word(target, 8);
  target.paused = true;
  Clients clients(kClients, target.address());
  const size_t before = descriptors_of(daemon.pid());
  const uint64_t value = 1;
  for (Node& node : clients.nodes)
    check(fi_write(node.ep, &value, sizeof value, nullptr, 0, 0, word.remote().key, nullptr));
  await_accepts(daemon.pid(), before, kClients);
  ASSERT_GE(descriptors_of(daemon.pid()), before + kClients);
  EXPECT_EQ(clients.count_ending_with(0), kClients);
}

TEST_IF(!with_worker(), ComputingClients, ThatStrangersHavePushedOutDialAgain) {
  Peer server([](Channel& parent) {
    const faults::ScopedLimit files(RLIMIT_NOFILE, kServerFiles);
    Side self(parent);
    receive_one(self);  // The first connection sets up verbs or UCX.
    parent.await();
  });
  Node early;
  early.meet(server);
  send_one(early, 0);
  Address address;
  address.size = address.bytes.size();
  check(fi_av_lookup(early.av, 0, address.bytes.data(), &address.size));
  const faults::Door door = faults::Door::of(server.pid(), address);
  Clients client(1, address);
  client.post_sends();
  std::deque<faults::Impostor> strangers;
  while (strangers.size() < kServerFiles) strangers.emplace_back(door);
  wait_until([&] { return strangers.front().was_dropped(); });
  EXPECT_EQ(client.count_ending_with(0), 1U);
  server.notify();
}

void switch_loopback(bool up) {
  const int control = socket(AF_INET, SOCK_DGRAM, 0);
  ifreq request{.ifr_ifrn = {"lo"}, .ifr_ifru = {}};
  request.ifr_flags = up ? IFF_UP : 0;
  if (ioctl(control, SIOCSIFFLAGS, &request) != 0) fail("cannot switch the loopback interface");
  close(control);
}

// Four clients send to a server that makes no progress, and whose listen queue holds two.
void overflow_listen_queue(const std::function<void(Node& server, Clients&)>& then) {
  Peer contained([&](Channel& parent) {
    const bool entered = faults::enter_namespaces(CLONE_NEWNET) &&
                         std::ofstream("/proc/sys/net/core/somaxconn") << 1 << std::flush;
    parent.send(entered);
    if (!entered) return;
    switch_loopback(true);
    const Options options{.settings = {{"FI_RDMO_TIMEOUT", "1"}, {"FI_RDMO_IFACE", "lo"}}};
    Node server(options);
    server.paused = true;
    Clients clients(4, server.address(), options);
    clients.post_sends();
    clients.resume();
    then(server, clients);
  });
  if (!contained.receive<bool>()) GTEST_SKIP() << "this user cannot make namespaces";
}

TEST_IF(!on_nic() && !with_worker() && !small_scale(), FullListenQueues, DelayFirstSendsPastTheTimeOut) {
  overflow_listen_queue([](Node& server, Clients& clients) {
    progress_for(on_link("shm") ? kChance : 1300ms);
    server.paused = false;
    EXPECT_EQ(clients.count_ending_with(0), clients.nodes.size());
  });
}

TEST_IF(on_link("tcp") && !small_scale(), FullListenQueues, DoNotHideThatTheHostHasGone) {
  overflow_listen_queue([](Node& /*server*/, Clients& clients) {
    switch_loopback(false);
    EXPECT_EQ(clients.nodes.back().wait_tx().err, FI_ETIMEDOUT);
  });
}

// Each poll of the server finds a message, and comes in a later tick of the kernel's clock. Returns how many
// it takes until each newcomer has sent.
size_t polls_for_newcomers(Duo& steady, Clients& newcomers) {
  newcomers.post_sends();
  newcomers.resume();
  size_t polls = 0;
  for (size_t sent = 0; sent < newcomers.nodes.size(); ++polls) {
    POST(fi_inject(steady.sender.ep, &polls, 1, steady.to));
    progress_for(on_nic() ? 100ms : 11ms);
    fi_cq_read(steady.receiver.tx_cq, nullptr, 0);
    for (Node& node : newcomers.nodes) {
      const std::optional<Completion> done = poll_cq(node.tx_cq);
      if (done && done->err != 0) fail(done->text);
      sent += done ? 1 : 0;
    }
  }
  return polls;
}

TEST_IF(!with_worker(), RarePolls, OfABusyServerAdmitANewClientInAFew) {
  Duo steady;
  steady.deliver();
  steady.receiver.paused = true;
  const size_t few = faults::on_own_link() ? 8 : 16;
  std::deque<Clients> waves;
  for (const size_t count : {size_t{1}, size_t{1}, faults::on_own_link() ? scaled(100, 2) : 2})
    EXPECT_LE(polls_for_newcomers(steady, waves.emplace_back(count, steady.receiver.address())), few);
  steady.receiver.close_endpoint();  // Or each client would wait for it to acknowledge a Bye.
}

TEST_IF(!on_link("shm") && !with_worker(), RarePolls, OfAServerThatNeighboursKeepBusyFindARemoteMessage) {
  Duo local({.settings = {{"FI_RDMO_LINKS", "shm"}}},
            {.settings = {{"FI_RDMO_LINKS", "shm," + link_name()}}});
  Node& server = local.receiver;
  Node remote;
  deliver(remote, remote.insert(server.address()), server);
  local.deliver();
  for (int idle = 0; idle < 2000; ++idle) fi_cq_read(server.tx_cq, nullptr, 0);
  server.paused = true;
  for (int again = 0; again < 2; ++again) {
    Buffer out(8, 1);
    Buffer in(8);
    post_trecv(server, in);
    size_t polls = 0;
    for (bool arrived = false; !arrived; ++polls) {
      POST(fi_inject(local.sender.ep, &polls, 1, local.to));
      if (polls == 1) post_tsend(remote, 0, out);
      progress_for(11ms);
      arrived = poll_cq(server.rx_cq).has_value();
    }
    EXPECT_LE(polls, 8U);
    remote.tx_ok();
    for (int idle = 0; idle < 2000; ++idle) fi_cq_read(server.tx_cq, nullptr, 0);
  }
}

}  // namespace
}  // namespace rdmo::test::start
