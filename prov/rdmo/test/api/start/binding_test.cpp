// SPDX-License-Identifier: BSD-2-Clause
// A named service has its port and its shared-memory name together, for its rivals and for its clients.
#include <sys/socket.h>
#include <unistd.h>

#include "messaging/host.hpp"
#include "messaging/transfer.hpp"

namespace rdmo::test::start {
namespace {

using namespace messaging;

Options by_links(const char* links) { return {.settings = {{"FI_RDMO_LINKS", links}}}; }

TEST_IF(on_link("shm"), ServiceBinding, AdmitsOneOwnerWhateverTheLinks) {
  for (const char* first : {"shm", "tcp", "shm,tcp"}) {
    for (const char* second : {"shm", "tcp", "shm,tcp"}) {
      const Service service;
      const Node owner(service.serving(by_links(first)));
      Options options = service.serving(by_links(second));
      options.enable = false;
      const Node rival(options);
      EXPECT_EQ(fi_enable(rival.ep), -FI_EADDRINUSE) << first << " and then " << second;
    }
  }
}

// Listens on the service's port with a full queue, so that the kernel repeats a dial's SYN after a second.
class FullPort {
 public:
  explicit FullPort(const Service& service) {
    const auto* address = reinterpret_cast<const sockaddr*>(service.socket_address().bytes.data());
    const auto length = static_cast<socklen_t>(service.socket_address().size);
    const int on = 1;
    check(setsockopt(listener_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on));
    check(bind(listener_, address, length));
    check(listen(listener_, 0));
    check(connect(caller_, address, length));
  }
  FullPort(const FullPort&) = delete;
  FullPort& operator=(const FullPort&) = delete;
  ~FullPort() {
    close(caller_);
    close(listener_);
  }

 private:
  int listener_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  int caller_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

TEST_IF(on_link("shm") && !with_worker(), ServiceBinding, ANeighbourThatDialsAsItStartsGetsSharedMemory) {
  const Service service;
  Options options = by_links("shm,tcp");
  options.stats = true;
  Node client(options);
  const fi_addr_t to = service.insert_into(client);
  const uint64_t sent = 7;
  {
    const FullPort port(service);
    POST(fi_send(client.ep, &sent, sizeof sent, nullptr, to, nullptr));
  }
  Node server(service.serving(by_links("shm,tcp")));
  uint64_t received = 0;
  POST(fi_recv(server.ep, &received, sizeof received, nullptr, FI_ADDR_UNSPEC, nullptr));
  server.rx_ok();
  client.tx_ok();
  EXPECT_EQ(received, sent);
  EXPECT_EQ(client.close_for_stats().at("shm"), 1U);
}

}  // namespace
}  // namespace rdmo::test::start
