// SPDX-License-Identifier: BSD-2-Clause
// Clients that know only a service's host and port, while its process is stopped and its worker runs.
#include <csignal>

#include "messaging/host.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::worker {
namespace {

Options with_key_in(const MemoryFile& file) { return {.settings = {{"FI_RDMO_AUTH_KEY_FILE", file.path()}}}; }

// Serves a word, and when it is told to, takes a message.
Peer start_service(const Options& options) {
  return Peer([&](Channel& parent) {
    Node node(options);
    const Region word(node, 8);
    parent.send(word.remote());
    parent.sleep_until_ready();
    parent.await();
    uint64_t message = 0;
    POST(fi_recv(node.ep, &message, sizeof message, nullptr, FI_ADDR_UNSPEC, nullptr));
    node.rx_ok();
    EXPECT_EQ(*word.as<uint64_t>(), message);
    parent.barrier();
  });
}

struct ServiceClient : Node, Caller {
  ServiceClient(const messaging::Service& service, const Options& options)
      : Node(options), Caller(*this, service.insert_into(*this)) {}

  int add_one(Remote word) { return run(Verb::kAdd, std::vector<uint64_t>{1}, {{word, 8}}); }
  void finish_service(Peer& server, uint64_t sum) {
    POST(fi_send(ep, &sum, sizeof sum, nullptr, peer, nullptr));
    server.notify();
    tx_ok();
    server.barrier();
  }
};

TEST(WorkerReferral, AStoppedServicesWorkerServesNewClientsThatHaveItsKey) {
  Daemon worker;
  const messaging::Service service;
  const MemoryFile key("sesame");
  const MemoryFile other_key("barley");
  Peer server = start_service(service.serving(worker.attaching(with_key_in(key))));
  const auto word = server.receive<Remote>();
  server.stop();
  EXPECT_EQ(ServiceClient(service, {}).add_one(word), FI_ECONNREFUSED);
  EXPECT_EQ(ServiceClient(service, with_key_in(other_key)).add_one(word), FI_ECONNREFUSED);
  ServiceClient client(service, with_key_in(key));
  for (int i = 0; i < 2; ++i) EXPECT_EQ(client.add_one(word), 0);
  EXPECT_EQ(worker.counts().at("requests"), 2U);
  // The client's call to the service itself has waited.
  server.resume();
  client.finish_service(server, 2);
}

TEST_IF(!on_link("verbs"), WorkerReferral, ANewWorkerAnswersForTheServiceToo) {
  const Launch launch;
  std::optional<Daemon> worker(launch);
  const messaging::Service service;
  Peer server = start_service(service.serving(worker->attaching()));
  const auto word = server.receive<Remote>();
  ServiceClient early(service, {});
  EXPECT_EQ(early.add_one(word), 0);
  worker->signal(SIGTERM);
  EXPECT_EQ(worker->wait(), 0);
  worker.emplace(launch);
  wait_until([&] { return worker->counts().at("endpoints") == 1; });
  server.stop();
  ServiceClient late(service, {});
  EXPECT_EQ(late.add_one(word), 0);
  EXPECT_EQ(early.add_one(word), 0);
  server.resume();
  early.finish_service(server, 3);
}

TEST_IF(!on_link("verbs"), WorkerReferral, AKilledServiceCanStartAgainOnItsPort) {
  Daemon worker;
  const messaging::Service service;
  for (int round = 0; round < 3; ++round) {
    Peer server = start_service(service.serving(worker.attaching()));
    const auto word = server.receive<Remote>();
    server.stop();
    EXPECT_EQ(ServiceClient(service, {}).add_one(word), 0);
    server.kill();
  }
}

}  // namespace
}  // namespace rdmo::test::worker
