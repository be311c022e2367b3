// SPDX-License-Identifier: BSD-2-Clause
// Address vectors, and endpoints on a node and service.
#include <netinet/in.h>

#include <cstring>

#include "messaging/host.hpp"
#include "messaging/transfer.hpp"

namespace rdmo::test::messaging {
namespace {

Address look_up(Node& node, fi_addr_t inserted) {
  Address address;
  address.size = address.bytes.size();
  check(fi_av_lookup(node.av, inserted, address.bytes.data(), &address.size));
  return address;
}

std::string text_of(Node& node, const Address& address) {
  std::array<char, 256> text{};
  size_t size = text.size();
  return fi_av_straddr(node.av, address.bytes.data(), text.data(), &size);
}

Bytes bytes_in(const Address& address) {
  return {address.bytes.begin(), address.bytes.begin() + address.size};
}

TEST(Addresses, ANameIsShortAndSaysHowShort) {
  const Node node;
  size_t size = 0;
  EXPECT_EQ(fi_getname(&node.ep->fid, nullptr, &size), -FI_ETOOSMALL);
  EXPECT_EQ(size, node.address().size);
  EXPECT_LE(size, 56U);

  Bytes part(16, 0xaa);
  size = 8;
  EXPECT_EQ(fi_getname(&node.ep->fid, part.data(), &size), -FI_ETOOSMALL);
  EXPECT_EQ(size, node.address().size);
  EXPECT_TRUE(all_bytes(&part[8], 8, 0xaa));
}

TEST(Addresses, MapsAndTablesTakeSeveralAtOnce) {
  Node first;
  Node second(first, {});
  Bytes both = bytes_in(first.address());
  for (const uint8_t byte : bytes_in(second.address())) both.push_back(byte);
  for (const fi_av_type type : {FI_AV_MAP, FI_AV_TABLE, FI_AV_UNSPEC}) {
    Node sender(first, {.av_type = type});
    std::array<fi_addr_t, 2> inserted{};
    ASSERT_EQ(fi_av_insert(sender.av, both.data(), 2, inserted.data(), 0, nullptr), 2);
    EXPECT_TRUE(type != FI_AV_TABLE || (inserted[0] == 0 && inserted[1] == 1));
    EXPECT_EQ(bytes_in(look_up(sender, inserted[1])), bytes_in(second.address()));
    deliver(sender, inserted[1], second);
    deliver(sender, inserted[0], first);
  }
}

TEST(Addresses, ABadOneFailsAlone) {
  Node node;
  const Bytes good = bytes_in(node.address());
  Bytes both(good.size(), 0xff);
  both.insert(both.end(), good.begin(), good.end());
  std::array<fi_addr_t, 2> inserted{};
  std::array<int, 2> errors{0, 1};
  EXPECT_EQ(fi_av_insert(node.av, both.data(), 2, inserted.data(), FI_SYNC_ERR, errors.data()), 1);
  EXPECT_EQ(inserted[0], FI_ADDR_NOTAVAIL);
  EXPECT_NE(errors[0], 0);
  EXPECT_EQ(errors[1], 0);
  deliver(node, inserted[1], node);
}

TEST(Addresses, ARemovedOneIsInvalidUntilInsertedAgain) {
  Duo duo({.caps = kDirectedCaps});
  duo.deliver();
  fi_addr_t to = duo.to;
  fi_addr_t from = duo.from;
  ASSERT_EQ(fi_av_remove(duo.sender.av, &to, 1, 0), 0);
  ASSERT_EQ(fi_av_remove(duo.receiver.av, &from, 1, 0), 0);
  Buffer buffer(64);
  size_t size = buffer.size();
  EXPECT_EQ(try_send(duo.sender.ep, to, buffer), -FI_EINVAL);
  EXPECT_EQ(fi_av_lookup(duo.sender.av, to, buffer.data(), &size), -FI_EINVAL);
  EXPECT_EQ(fi_av_remove(duo.sender.av, &to, 1, 0), -FI_EINVAL);

  // The free index goes to somebody else, and must lead there and not to the old peer.
  EXPECT_EQ(duo.sender.insert(duo.sender.address()), to);
  deliver(duo.sender, to, duo.sender);
  to = duo.sender.insert(duo.receiver.address());
  EXPECT_EQ(deliver(duo.sender, to, duo.receiver).source, FI_ADDR_NOTAVAIL);
  EXPECT_EQ(duo.receiver.insert(duo.receiver.address()), from);
  from = duo.receiver.insert(duo.sender.address());
  EXPECT_EQ(deliver(duo.sender, to, duo.receiver).source, from);
}

TEST(Addresses, LookupAndTextStayWithinASmallBuffer) {
  Node node;
  const Address address = node.address();
  std::string small(16, 'x');
  size_t size = 8;
  EXPECT_EQ(fi_av_lookup(node.av, node.insert(address), small.data(), &size), 0);
  EXPECT_EQ(size, address.size);
  EXPECT_TRUE(same_bytes(small.data(), address.bytes.data(), 8));

  const std::string whole = text_of(node, address);
  size = 8;
  EXPECT_EQ(fi_av_straddr(node.av, address.bytes.data(), small.data(), &size), small.data());
  EXPECT_EQ(size, whole.size() + 1);
  EXPECT_EQ(small, whole.substr(0, 7) + '\0' + "xxxxxxxx");
}

TEST(Addresses, TheirTextCanBeInsertedAndResolved) {
  Node sender;
  Node receiver;
  const std::string text = text_of(sender, receiver.address());
  fi_addr_t to = FI_ADDR_NOTAVAIL;
  ASSERT_EQ(fi_av_insertsvc(sender.av, text.c_str(), nullptr, &to, 0, nullptr), 1);
  deliver(sender, to, receiver);

  fi_info* found = nullptr;
  ASSERT_EQ(fi_getinfo(FI_VERSION(1, 17), text.c_str(), nullptr, 0, make_hints().get(), &found), 0);
  const Info info(found);
  ASSERT_EQ(info->dest_addrlen, receiver.address().size);
  EXPECT_TRUE(same_bytes(info->dest_addr, receiver.address().bytes.data(), info->dest_addrlen));
}

TEST(Addresses, ACopyWithTheWrongSecretIsNotAdmitted) {
  Duo duo;
  Address wrong = duo.receiver.address();
  wrong.bytes[wrong.size - 1] ^= 1;
  Buffer out(8, 1);
  Buffer in(8);
  post_recv(duo.receiver, in);
  post_send(duo.sender, duo.sender.insert(wrong), out);
  EXPECT_EQ(duo.sender.wait_tx().err, FI_ECONNREFUSED);
  duo.deliver();
  EXPECT_TRUE(in.untouched());
}

// As fabtests does it: the client knows only node and service, and its first message holds its own name.
void greet_in_band(const Service& service, const Options& options) {
  Node server(service.serving(options));
  Node client(options);
  const Info resolved = service.resolve(0, options);
  ASSERT_NE(resolved->dest_addr, nullptr);
  fi_addr_t to = FI_ADDR_NOTAVAIL;
  ASSERT_EQ(fi_av_insert(client.av, resolved->dest_addr, 1, &to, 0, nullptr), 1);

  const Address name = client.address();
  Address heard;
  POST(fi_recv(server.ep, heard.bytes.data(), heard.bytes.size(), nullptr, FI_ADDR_UNSPEC, nullptr));
  POST(fi_send(client.ep, name.bytes.data(), name.size, nullptr, to, nullptr));
  client.tx_ok();
  server.rx_ok();
  ASSERT_EQ(fi_av_insert(server.av, heard.bytes.data(), 1, nullptr, 0, nullptr), 1);
  EXPECT_EQ(deliver(server, 0, client).source, to);
  EXPECT_EQ(deliver(client, to, server).source, 0U);
}

Options with_format(uint32_t format) {
  return {.caps = kDirectedCaps, .hints = [format](fi_info& hints) { hints.addr_format = format; }};
}

TEST(Services, AClientNeedsOnlyTheNodeAndTheService) { greet_in_band(Service(), {.caps = kDirectedCaps}); }

TEST(Services, WorkWithSocketAddresses) {
  const Service service;
  for (const uint32_t format : {FI_SOCKADDR, FI_SOCKADDR_IN}) greet_in_band(service, with_format(format));

  Node server(service.serving(with_format(FI_SOCKADDR_IN)));
  Node client(with_format(FI_SOCKADDR_IN));
  EXPECT_EQ(client.info->addr_format, FI_SOCKADDR_IN);
  EXPECT_EQ(bytes_in(server.address()), bytes_in(service.socket_address()));
  const fi_addr_t to = client.insert(service.socket_address());
  EXPECT_EQ(bytes_in(look_up(client, to)), bytes_in(service.socket_address()));
  EXPECT_EQ(text_of(client, server.address()),
            std::string("fi_sockaddr_in://") + service.node() + ":" + service.port());
  deliver(client, to, server);
}

// The loopback interface has no RDMA device.
TEST_IF(!on_link("verbs") && has_ipv6_loopback(), Services, WorkOverIpv6) {
  const ScopedSettings loopback(Settings{{"FI_RDMO_IFACE", "lo"}});
  const Service service(AF_INET6);
  greet_in_band(service, {.caps = kDirectedCaps});
  greet_in_band(service, with_format(FI_SOCKADDR_IN6));
}

TEST(Services, SetnameMovesAnEndpointBeforeItIsEnabled) {
  const Service service;
  const Info source = service.resolve(FI_SOURCE);
  Node server({.enable = false});
  EXPECT_EQ(fi_setname(&server.ep->fid, source->src_addr, source->src_addrlen - 1), -FI_EINVAL);
  ASSERT_EQ(fi_setname(&server.ep->fid, source->src_addr, source->src_addrlen), 0);
  EXPECT_TRUE(same_bytes(server.address().bytes.data(), source->src_addr, source->src_addrlen));
  check(fi_enable(server.ep));
  EXPECT_EQ(fi_setname(&server.ep->fid, source->src_addr, source->src_addrlen), -FI_EOPBADSTATE);
  Node client;
  deliver(client, service.insert_into(client), server);
}

TEST(Services, OneHasOneEndpointAtATime) {
  const Service service;
  Node first(service.serving());
  fid_ep* opened = nullptr;
  int result = fi_endpoint(first.domain, first.info.get(), &opened, nullptr);
  const Owned<fid_ep> second(opened);
  if (result == 0) {
    check(fi_ep_bind(opened, &first.av->fid, 0));
    check(fi_ep_bind(opened, &first.tx_cq->fid, FI_TRANSMIT | FI_RECV));
    result = fi_enable(opened);
  }
  EXPECT_EQ(result, -FI_EADDRINUSE);
  Node client;
  deliver(client, service.insert_into(client), first);
}

// Nothing is sent, so nobody is contacted.
TEST(Services, InsertsymCountsServicesWithinNodes) {
  Node node(with_format(FI_SOCKADDR_IN));
  std::array<fi_addr_t, 4> inserted{};
  ASSERT_EQ(fi_av_insertsym(node.av, "127.0.0.1", 2, "5000", 2, inserted.data(), 0, nullptr), 4);
  for (uint32_t i = 0; i < inserted.size(); ++i) {
    sockaddr_in address{};
    std::memcpy(&address, look_up(node, inserted[i]).bytes.data(), sizeof address);
    EXPECT_EQ(ntohl(address.sin_addr.s_addr), INADDR_LOOPBACK + i / 2);
    EXPECT_EQ(ntohs(address.sin_port), 5000 + i % 2);
  }
}

TEST(Services, ThoseThatCannotExistAreRefused) {
  fi_info* found = nullptr;
  const Info hints = make_hints();
  EXPECT_EQ(fi_getinfo(FI_VERSION(1, 17), "no address", "1", FI_NUMERICHOST, hints.get(), &found),
            -FI_ENODATA);
  Node node({.enable = false});
  for (const char* service : {"65536", "-1", "1 2"}) {
    EXPECT_EQ(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", service, 0, hints.get(), &found), -FI_ENODATA);
    fi_addr_t inserted = 0;
    EXPECT_LE(fi_av_insertsvc(node.av, "127.0.0.1", service, &inserted, 0, nullptr), 0) << service;
    EXPECT_EQ(inserted, FI_ADDR_NOTAVAIL);
  }
}

}  // namespace
}  // namespace rdmo::test::messaging
