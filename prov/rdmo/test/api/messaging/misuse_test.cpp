// SPDX-License-Identifier: BSD-2-Clause
// Wrong calls get the error of the man pages, and leave everything working.
#include <rdma/fi_collective.h>

#include "messaging/transfer.hpp"

namespace rdmo::test::messaging {
namespace {

// No version of libfabric gives this bit a meaning in these calls.
constexpr uint64_t kUnknownFlag = 1ULL << 38;

// Makes each kind of transmit call once.
void expect_all_transmits(fid_ep* ep, fi_addr_t to, ssize_t error) {
  Buffer buffer(8, 1);
  void* data = buffer.data();
  const std::map<std::string, ssize_t> results{
      {"send", fi_send(ep, data, 8, nullptr, to, nullptr)},
      {"sendmsg", try_send(ep, to, buffer)},
      {"inject", fi_inject(ep, data, 8, to)},
      {"tsend", fi_tsend(ep, data, 8, nullptr, to, 1, nullptr)},
      {"tinject", fi_tinject(ep, data, 8, to, 1)},
      {"write", fi_write(ep, data, 8, nullptr, to, 0, 1, nullptr)},
      {"inject_write", fi_inject_write(ep, data, 8, to, 0, 1)},
      {"read", fi_read(ep, data, 8, nullptr, to, 0, 1, nullptr)},
      {"atomic", fi_atomic(ep, data, 1, nullptr, to, 0, 1, FI_UINT64, FI_SUM, nullptr)},
      {"append", fi_rdmo_append(ep, data, 8, nullptr, to, 0, 1, nullptr)},
      {"flush", fi_rdmo_flush(ep, to, nullptr)}};
  for (const auto& [call, result] : results) EXPECT_EQ(result, error) << call << " to " << to;
}

TEST(Misuse, AnEndpointIsUsedOnlyAfterItIsEnabledAndBoundOnlyBefore) {
  Duo duo({.enable = false}, {});
  Buffer in(8);
  duo.to = duo.sender.insert(duo.receiver.address());
  expect_all_transmits(duo.sender.ep, duo.to, -FI_EOPBADSTATE);
  EXPECT_EQ(try_recv(duo.sender.ep, in), -FI_EOPBADSTATE);
  EXPECT_EQ(try_trecv(duo.sender.ep, in), -FI_EOPBADSTATE);
  check(fi_enable(duo.sender.ep));
  const auto cq = open_cq(duo.sender.domain);
  EXPECT_EQ(fi_ep_bind(duo.sender.ep, &cq->fid, FI_SEND), -FI_EOPBADSTATE);
  duo.deliver();
}

TEST(Misuse, EnablingNamesTheBindingThatIsMissing) {
  Node node({.enable = false});
  const auto without_av = open_bare_endpoint(node.domain, node.info.get());
  check(fi_ep_bind(without_av.get(), &node.tx_cq->fid, FI_TRANSMIT | FI_RECV));
  EXPECT_EQ(fi_enable(without_av.get()), -FI_ENOAV);

  const auto ep = open_bare_endpoint(node.domain, node.info.get());
  check(fi_ep_bind(ep.get(), &node.av->fid, 0));
  EXPECT_EQ(fi_enable(ep.get()), -FI_ENOCQ);
  check(fi_ep_bind(ep.get(), &node.tx_cq->fid, FI_TRANSMIT));
  EXPECT_EQ(fi_enable(ep.get()), 0);
  EXPECT_EQ(fi_recv(ep.get(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr), -FI_ENOCQ);
}

TEST(Misuse, WrongBindingsAreRefused) {
  Node foreign({.counters = true, .enable = false});
  Node node({.counters = true, .enable = false});
  const auto cq = open_cq(node.domain);
  const auto av = open_av(node.domain);
  const auto counter = open_counter(node.domain);
  EXPECT_EQ(fi_ep_bind(node.ep, &cq->fid, FI_TRANSMIT), -FI_EINVAL);
  EXPECT_EQ(fi_ep_bind(node.ep, &av->fid, 0), -FI_EINVAL);
  EXPECT_EQ(fi_ep_bind(node.ep, &counter->fid, FI_RECV), -FI_EINVAL);

  const auto bare = open_bare_endpoint(node.domain, node.info.get());
  EXPECT_EQ(fi_ep_bind(bare.get(), &cq->fid, FI_TRANSMIT | kUnknownFlag), -FI_EBADFLAGS);
  EXPECT_EQ(fi_ep_bind(bare.get(), &counter->fid, kUnknownFlag), -FI_EBADFLAGS);
  EXPECT_EQ(fi_ep_bind(bare.get(), &node.fabric->fid, 0), -FI_EINVAL);
  EXPECT_EQ(fi_ep_bind(bare.get(), &foreign.tx_cq->fid, FI_TRANSMIT), -FI_EDOMAIN);
  EXPECT_EQ(fi_ep_bind(bare.get(), &foreign.tx_counter->fid, FI_SEND), -FI_EDOMAIN);
  EXPECT_EQ(fi_ep_bind(bare.get(), &foreign.av->fid, 0), -FI_EDOMAIN);
}

TEST(Misuse, AnObjectInUseDoesNotClose) {
  Duo duo({.counters = true});
  const Node& node = duo.sender;
  for (fid* object : {&node.fabric->fid, &node.domain->fid, &node.av->fid, &node.tx_cq->fid, &node.rx_cq->fid,
                      &node.tx_counter->fid})
    EXPECT_EQ(fi_close(object), -FI_EBUSY) << "class " << object->fclass;
  duo.deliver();

  fid_domain* opened = nullptr;
  check(fi_domain(node.fabric, node.info.get(), &opened, nullptr));
  const Owned<fid_domain> domain(opened);
  const auto expect_busy = [&](const auto& /*child*/) { EXPECT_EQ(fi_close(&domain->fid), -FI_EBUSY); };
  expect_busy(open_cq(opened));
  expect_busy(open_counter(opened));
  expect_busy(open_av(opened));
  expect_busy(open_bare_endpoint(opened, node.info.get()));
  uint64_t word = 0;
  fid_mr* mr = nullptr;
  check(fi_mr_reg(opened, &word, sizeof word, FI_REMOTE_READ, 0, 1, 0, &mr, nullptr));
  expect_busy(Owned<fid_mr>(mr));
}

TEST(Misuse, AnAddressThatWasNeverInsertedIsInvalid) {
  Duo duo({.caps = kDirectedCaps});
  Buffer in(64);
  for (fi_addr_t never : {duo.to + 1, fi_addr_t{1} << 32, FI_ADDR_NOTAVAIL - 1, FI_ADDR_NOTAVAIL}) {
    expect_all_transmits(duo.sender.ep, never, -FI_EINVAL);
    size_t size = in.size();
    EXPECT_EQ(fi_av_lookup(duo.sender.av, never, in.data(), &size), -FI_EINVAL);
    EXPECT_EQ(fi_av_remove(duo.sender.av, &never, 1, 0), -FI_EINVAL);
    if (never == FI_ADDR_UNSPEC) continue;
    EXPECT_EQ(try_recv(duo.receiver.ep, in, {.source = never}), -FI_EINVAL);
    EXPECT_EQ(try_trecv(duo.receiver.ep, in, {.source = never}), -FI_EINVAL);
  }
  duo.deliver();
}

TEST(Misuse, SizesAndCountsPastTheLimitsAreRefused) {
  Duo duo;
  fid_ep* ep = duo.sender.ep;
  const fi_info& info = *duo.sender.info;
  Buffer big(info.tx_attr->inject_size + 1, 1);
  EXPECT_EQ(fi_inject(ep, big.data(), big.size(), duo.to), -FI_EMSGSIZE);
  EXPECT_EQ(fi_tinject(ep, big.data(), big.size(), duo.to, 1), -FI_EMSGSIZE);
  EXPECT_EQ(try_send(ep, duo.to, big, {.flags = FI_INJECT}), -FI_EMSGSIZE);
  EXPECT_EQ(fi_send(ep, big.data(), info.ep_attr->max_msg_size + 1, nullptr, duo.to, nullptr), -FI_EMSGSIZE);
  const std::array wrapping{iovec{big.data(), SIZE_MAX}, iovec{big.data(), 2}};
  EXPECT_EQ(fi_tsendv(ep, wrapping.data(), nullptr, 2, duo.to, 1, nullptr), -FI_EMSGSIZE);

  const std::vector many(info.tx_attr->iov_limit + info.rx_attr->iov_limit + info.domain_attr->mr_iov_limit,
                         iovec{big.data(), 1});
  EXPECT_EQ(fi_sendv(ep, many.data(), nullptr, info.tx_attr->iov_limit + 1, duo.to, nullptr), -FI_EINVAL);
  EXPECT_EQ(fi_recvv(ep, many.data(), nullptr, info.rx_attr->iov_limit + 1, FI_ADDR_UNSPEC, nullptr),
            -FI_EINVAL);
  fid_mr* mr = nullptr;
  EXPECT_EQ(fi_mr_regv(duo.sender.domain, many.data(), info.domain_attr->mr_iov_limit + 1, FI_SEND, 0, 1, 0,
                       &mr, nullptr),
            -FI_EINVAL);
  duo.deliver();
}

TEST(Misuse, UnknownFlagsAreRefused) {
  Duo duo({.caps = kUsualCaps | FI_MULTI_RECV});
  Node& node = duo.sender;
  Buffer buffer(8, 1);
  for (const uint64_t flags : {kUnknownFlag, uint64_t{FI_MULTICAST}, uint64_t{FI_TRIGGER}}) {
    EXPECT_EQ(try_send(node.ep, duo.to, buffer, {.flags = flags}), -FI_EBADFLAGS);
    EXPECT_EQ(try_tsend(node.ep, duo.to, buffer, {.flags = flags}), -FI_EBADFLAGS);
    EXPECT_EQ(try_recv(node.ep, buffer, {.flags = flags}), -FI_EBADFLAGS);
    EXPECT_EQ(try_trecv(node.ep, buffer, {.flags = flags}), -FI_EBADFLAGS);
  }
  EXPECT_EQ(try_send(node.ep, duo.to, buffer, {.flags = FI_COMMIT_COMPLETE}), -FI_EBADFLAGS);
  EXPECT_EQ(try_trecv(node.ep, buffer, {.flags = FI_DISCARD}), -FI_EBADFLAGS);
  EXPECT_EQ(try_trecv(node.ep, buffer, {.flags = FI_CLAIM}), -FI_EINVAL) << "nothing was claimed";

  fid_mr* mr = nullptr;
  EXPECT_EQ(fi_mr_reg(node.domain, buffer.data(), 8, FI_SEND, 0, 1, kUnknownFlag, &mr, nullptr),
            -FI_EBADFLAGS);
  EXPECT_EQ(fi_av_insert(node.av, node.address().bytes.data(), 1, nullptr, kUnknownFlag, nullptr),
            -FI_EBADFLAGS);
  fi_cq_attr attr{};
  attr.flags = kUnknownFlag;
  fid_cq* cq = nullptr;
  EXPECT_EQ(fi_cq_open(node.domain, &attr, &cq, nullptr), -FI_EBADFLAGS);
  duo.deliver();
}

TEST(Misuse, ADirectionThatWasNotAskedForNeedsNoQueueAndIsRefused) {
  Node owner;
  const fi_addr_t anyone = owner.insert(owner.address());
  Buffer buffer(8, 1);
  for (const uint64_t direction : {FI_SEND, FI_RECV}) {
    const Info info = query(make_hints({.caps = FI_MSG | direction}).get());
    const auto ep = open_bare_endpoint(owner.domain, info.get());
    check(fi_ep_bind(ep.get(), &owner.av->fid, 0));
    check(fi_ep_bind(ep.get(), &owner.tx_cq->fid, direction));
    ASSERT_EQ(fi_enable(ep.get()), 0);
    EXPECT_EQ(direction == FI_SEND ? try_recv(ep.get(), buffer) : try_send(ep.get(), anyone, buffer),
              -FI_ENOCQ);
  }
}

TEST(Misuse, WaitingNeedsAWaitObject) {
  const Node node({.counters = true});
  fi_cq_tagged_entry entry{};
  int fd = -1;
  fid* object = &node.rx_cq->fid;
  EXPECT_EQ(fi_cq_sread(node.rx_cq, &entry, 1, nullptr, -1), -FI_EINVAL);
  EXPECT_EQ(fi_cntr_wait(node.rx_counter, 1, 1), -FI_ETIMEDOUT);  // It polls, as fi_multi_mr expects.
  EXPECT_EQ(fi_control(object, FI_GETWAIT, &fd), -FI_ENODATA);
  EXPECT_EQ(fi_trywait(node.fabric, &object, 1), -FI_EINVAL);
}

TEST(Misuse, UnknownOptionsAndAttributesAreRefused) {
  const Node node({.enable = false});
  size_t value = 0;
  size_t size = sizeof value;
  EXPECT_EQ(fi_getopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_BUFFERED_LIMIT, &value, &size), -FI_ENOPROTOOPT);
  EXPECT_EQ(fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, 9999, &value, size), -FI_ENOPROTOOPT);
  EXPECT_EQ(fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, 1), -FI_EINVAL);
  size = 1;
  EXPECT_EQ(fi_getopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &size), -FI_ETOOSMALL);

  fi_cq_attr cq_attr{};
  fid_cq* cq = nullptr;
  cq_attr.format = static_cast<fi_cq_format>(FI_CQ_FORMAT_TAGGED + 3);
  EXPECT_EQ(fi_cq_open(node.domain, &cq_attr, &cq, nullptr), -FI_EINVAL);

  // An edited answer of fi_getinfo is checked again.
  const Info edited(fi_dupinfo(node.info.get()));
  edited->caps |= FI_HMEM;
  fid_ep* ep = nullptr;
  EXPECT_EQ(fi_endpoint(node.domain, edited.get(), &ep, nullptr), -FI_EINVAL);
}

TEST(Misuse, WhatIsNotOfferedIsNotImplemented) {
  Node node;
  fi_info* info = node.info.get();
  fid_pep* passive = nullptr;
  fid_ep* ep = nullptr;
  fid_stx* shared = nullptr;
  fid_mc* group = nullptr;
  fi_av_attr named{};
  named.name = "shared";
  fid_av* av = nullptr;
  fi_cq_attr cq_attr{};
  cq_attr.wait_obj = FI_WAIT_MUTEX_COND;
  fid_cq* cq = nullptr;
  void* ops = nullptr;
  const Address name = node.address();
  const std::map<std::string, ssize_t> results{
      {"passive_ep", fi_passive_ep(node.fabric, info, &passive, nullptr)},
      {"scalable_ep", fi_scalable_ep(node.domain, info, &ep, nullptr)},
      {"stx_context", fi_stx_context(node.domain, info->tx_attr, &shared, nullptr)},
      {"srx_context", fi_srx_context(node.domain, info->rx_attr, &ep, nullptr)},
      {"tx_context", fi_tx_context(node.ep, 0, info->tx_attr, &ep, nullptr)},
      {"rx_context", fi_rx_context(node.ep, 0, info->rx_attr, &ep, nullptr)},
      {"connect", fi_connect(node.ep, name.bytes.data(), nullptr, 0)},
      {"accept", fi_accept(node.ep, nullptr, 0)},
      {"shutdown", fi_shutdown(node.ep, 0)},
      {"join", fi_join(node.ep, name.bytes.data(), 0, &group, nullptr)},
      {"gather", fi_gather(node.ep, nullptr, 0, nullptr, nullptr, nullptr, 0, 0, FI_UINT8, 0, nullptr)},
      {"a named address vector", fi_av_open(node.domain, &named, &av, nullptr)},
      {"FI_WAIT_MUTEX_COND", fi_cq_open(node.domain, &cq_attr, &cq, nullptr)},
      {"open_ops", fi_open_ops(&node.domain->fid, "no such ops", 0, &ops, nullptr)}};
  for (const auto& [call, result] : results) EXPECT_EQ(result, -FI_ENOSYS) << call;
  deliver(node, node.insert(name), node);
}

}  // namespace
}  // namespace rdmo::test::messaging
