// SPDX-License-Identifier: BSD-2-Clause
// What programs ask beyond the usual: old versions, late counters, bare signals, raw keys and socket
// addresses.
#include <netinet/in.h>

#include "messaging/transfer.hpp"
#include "worker/ways.hpp"

namespace rdmo::test::runtimes {
namespace {

using messaging::Buffer;
using messaging::Duo;
using messaging::open_counter;
using messaging::query;
using worker::once_only;

// What libfabric 1.17's header lacks, or newer ones warn about.
constexpr int kBasicMode = 1;
constexpr int kScalableMode = 2;
constexpr uint32_t kSockaddrIp = 17;
constexpr int kSharedMemoryPermitted = 11;

Info offer_for_mode(int mode, uint32_t version) {
  return query(make_hints({.hints = [mode](fi_info& hints) { hints.domain_attr->mr_mode = mode; }}).get(),
               version);
}

TEST_IF(once_only(), Asks, VersionsBeforeOneFiveGetTheModesOfTheirTime) {
  for (const uint32_t version : {FI_VERSION(0, 0), FI_VERSION(1, 0), FI_VERSION(1, 4)}) {
    for (const auto& [asked, given] :
         {std::pair{0, kScalableMode}, {kScalableMode, kScalableMode}, {kBasicMode, kBasicMode}}) {
      const Info offer = offer_for_mode(asked, version);
      ASSERT_NE(offer, nullptr);
      EXPECT_EQ(offer->domain_attr->mr_mode, given);
    }
    EXPECT_EQ(offer_for_mode(FI_MR_VIRT_ADDR, version), nullptr);
  }
}

TEST_IF(once_only(), Asks, VersionsBeforeOneFiveHaveShorterStructs) {
  Duo duo({}, {.api_version = FI_VERSION(1, 4)});
  Buffer in(4);
  const iovec memory{in.data(), in.size()};
  fi_mr_attr attr{};
  attr.mr_iov = &memory;
  attr.iov_count = 1;
  attr.access = FI_RECV;
  attr.auth_key_size = SIZE_MAX;  // Whatever follows such a program's struct.
  fid_mr* mr = nullptr;
  check(fi_mr_regattr(duo.receiver.domain, &attr, 0, &mr));
  const Owned<fid_mr> owned(mr);

  Buffer out(8, 1);
  messaging::post_recv(duo.receiver, in);
  messaging::post_send(duo.sender, duo.to, out);
  fi_cq_err_entry entry{};
  entry.err_data_size = 12345;
  wait_until([&] { return fi_cq_readerr(duo.receiver.rx_cq, &entry, 0) == 1; });
  EXPECT_EQ(entry.err, FI_ETRUNC);
  EXPECT_EQ(entry.err_data_size, 12345U);
}

TEST_IF(once_only(), Asks, TheOldModesTakeNoOtherBit) {
  for (const int mode : {kBasicMode | FI_MR_LOCAL, kBasicMode | FI_MR_VIRT_ADDR, kScalableMode | FI_MR_LOCAL,
                         kBasicMode | kScalableMode})
    EXPECT_EQ(offer_for_mode(mode, FI_VERSION(1, 17)), nullptr) << mode;
}

TEST_IF(once_only(), Asks, TheProtocolHasANumberThatHintsMayName) {
  const uint32_t protocol = query(make_hints().get())->ep_attr->protocol;
  EXPECT_EQ(protocol, FI_PROTO_RDMO);
  EXPECT_TRUE(protocol != FI_PROTO_UNSPEC && (protocol & 1U << 31) == 0);
  Duo duo({.hints = [](fi_info& hints) { hints.ep_attr->protocol = FI_PROTO_RDMO; }});
  duo.deliver();
}

void count_after_enabling(fi_threading threading, fi_wait_obj wait) {
  Node target;
  const Region region(target, 8);
  Node first({.hints = [=](fi_info& hints) { hints.domain_attr->threading = threading; }});
  const auto writes = open_counter(first.domain, wait);
  const auto reads = open_counter(first.domain, wait);
  const auto messages = open_counter(first.domain, wait);
  Node self(first, {});
  Caller caller(self, self.insert(target.address()));
  Bytes word = pattern(8, 1);
  const auto write = [&] {
    return fi_inject_write(self.ep, word.data(), 8, caller.peer, 0, region.remote().key);
  };
  for (int i = 0; i < 3; ++i) POST(write());
  ASSERT_EQ(caller.flush(), 0);

  check(fi_ep_bind(self.ep, &writes->fid, FI_WRITE));
  check(fi_ep_bind(self.ep, &reads->fid, FI_READ));
  check(fi_ep_bind(self.ep, &messages->fid, FI_SEND | FI_RECV));
  EXPECT_EQ(fi_ep_bind(self.ep, &reads->fid, FI_WRITE), -FI_EINVAL);
  EXPECT_EQ(fi_ep_bind(self.ep, &reads->fid, FI_REMOTE_WRITE), -FI_EOPBADSTATE);
  self.paused = true;  // The counters alone drive it.
  for (int i = 0; i < 5; ++i) POST(write());
  wait_until([&] { return fi_cntr_read(writes.get()) >= 5; });
  POST(fi_read(self.ep, word.data(), 8, nullptr, caller.peer, 0, region.remote().key, nullptr));
  wait_until([&] { return fi_cntr_read(reads.get()) >= 1; });
  self.paused = false;
  self.tx_ok();
  messaging::deliver(self, self.insert(self.address()), self);
  EXPECT_EQ(fi_cntr_read(writes.get()), 5U);
  EXPECT_EQ(fi_cntr_read(reads.get()), 1U);
  EXPECT_EQ(fi_cntr_wait(messages.get(), 2, 0), 0);
  EXPECT_EQ(fi_close(&writes->fid), -FI_EBUSY);
}

TEST(Asks, ACounterThatIsBoundAfterEnablingCountsFromThenOn) {
  count_after_enabling(FI_THREAD_DOMAIN, FI_WAIT_NONE);
  count_after_enabling(FI_THREAD_SAFE, FI_WAIT_UNSPEC);
}

void signal_without_a_region(Node& target, Initiator& self) {
  const auto expect_notice = [&](uint64_t data) {
    const Completion notice = target.rx_ok();
    EXPECT_EQ(notice.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
    EXPECT_EQ(notice.data, data);
    EXPECT_EQ(notice.len, 0U);
  };
  const Region unwritable(target, 8, FI_REMOTE_READ);
  for (const uint64_t key : {uint64_t{0}, unwritable.remote().key}) {
    POST(fi_writedata(self.ep, nullptr, 0, nullptr, 11, self.peer, 0, key, nullptr));
    self.tx_ok();
    expect_notice(11);
    POST(fi_inject_writedata(self.ep, nullptr, 0, 12, self.peer, 4096, key));
    expect_notice(12);
  }
  EXPECT_EQ(self.run(Verb::kWrite, {}, {}, {.flags = FI_COMPLETION | FI_REMOTE_CQ_DATA, .cq_data = 13}), 0);
  expect_notice(13);
  EXPECT_EQ(self.run(Verb::kWrite, {}, {{{0, 0}, 0}}), FI_EACCES)
      << "without CQ data it is a test of the key";
  EXPECT_EQ(
      self.run(Verb::kWrite, pattern(1, 1), {{{0, 0}, 1}}, {.flags = FI_COMPLETION | FI_REMOTE_CQ_DATA}),
      FI_EACCES);
  EXPECT_EQ(self.run(Verb::kWrite, pattern(1, 1), {{unwritable.remote(), 1}}), FI_EACCES);
  Bytes in(8);
  EXPECT_EQ(self.run(Verb::kRead, in, {{unwritable.remote(), 8}}), 0);
  EXPECT_FALSE(poll_cq(target.rx_cq));
}

TEST(Asks, AnEmptyWriteWithCqDataNeedsNoRegion) {
  Rig rig;
  signal_without_a_region(rig.target, rig.self);
}

TEST_IF(once_only() || worker::has_two_rdma_devices(), WorkerAsks, AnEmptyWriteWithCqDataNeedsNoRegion) {
  worker::for_each_way([](worker::Trio& trio) { signal_without_a_region(trio.target, trio.self); });
}

TEST_IF(once_only(), Asks, ARawKeyIsMappedToOneThatWorks) {
  for (const int mode : {0, FI_MR_VIRT_ADDR | FI_MR_PROV_KEY}) {
    Rig rig({.hints = [mode](fi_info& hints) { hints.domain_attr->mr_mode = mode; }});
    const Region region(rig.target, 8);
    Remote remote{1, 1};
    Bytes raw(16);
    size_t size = 0;
    EXPECT_EQ(fi_mr_raw_attr(region.mr(), &remote.addr, nullptr, &size, 0), -FI_ETOOSMALL);
    EXPECT_EQ(size, rig.target.info->domain_attr->mr_key_size);
    size = raw.size();
    EXPECT_EQ(fi_mr_raw_attr(region.mr(), &remote.addr, raw.data(), &size, FI_MORE), -FI_EBADFLAGS);
    check(fi_mr_raw_attr(region.mr(), &remote.addr, raw.data(), &size, 0));
    EXPECT_EQ(fi_mr_map_raw(rig.self.domain, remote.addr, raw.data(), size - 1, &remote.key, 0), -FI_EINVAL);
    check(fi_mr_map_raw(rig.self.domain, remote.addr, raw.data(), size, &remote.key, 0));
    EXPECT_EQ(rig.self.run(Verb::kWrite, pattern(8, 1), {{remote, 8}}), 0);
    EXPECT_TRUE(has_pattern(region.data(), 8, 1));
    check(fi_mr_unmap_key(rig.self.domain, remote.key));
  }
}

TEST_IF(once_only(), Asks, AReceiveMayNameACompletionLevel) {
  Duo duo({}, {.hints = [](fi_info& hints) { hints.rx_attr->op_flags = FI_TRANSMIT_COMPLETE; }});
  duo.deliver();
  for (const uint64_t level : {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE}) {
    Buffer out(64, level);
    Buffer in(64);
    Buffer tagged_in(64);
    messaging::post_recv(duo.receiver, in, {.flags = level});
    messaging::post_trecv(duo.receiver, tagged_in, {.flags = level});
    messaging::post_send(duo.sender, duo.to, out);
    messaging::post_tsend(duo.sender, duo.to, out);
    duo.sender.tx_ok(2);
    EXPECT_EQ(duo.receiver.rx_ok(2).flags, FI_RECV | FI_TAGGED);
    EXPECT_TRUE(in.holds(64, level));
    EXPECT_TRUE(tagged_in.holds(64, level));
  }
}

int permit_shared_memory(Node& node, bool permitted, size_t length = sizeof(bool)) {
  return fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, kSharedMemoryPermitted, &permitted, length);
}

TEST_IF(once_only(), Asks, EitherEndMayForbidSharedMemory) {
  const Options both{.settings = {{"FI_RDMO_LINKS", "shm,tcp"}}, .stats = true, .enable = false};
  for (const auto& [by_sender, by_receiver] : {std::pair{true, true}, {false, true}, {true, false}}) {
    Duo duo(both);
    check(permit_shared_memory(duo.sender, false));
    check(permit_shared_memory(duo.sender, by_sender));
    check(permit_shared_memory(duo.receiver, by_receiver));
    check(fi_enable(duo.sender.ep));
    check(fi_enable(duo.receiver.ep));
    EXPECT_EQ(permit_shared_memory(duo.sender, false), -FI_EOPBADSTATE);
    duo.introduce();
    duo.deliver();
    EXPECT_EQ(duo.receiver.close_for_stats().at("received"), 1U);
    const Stats stats = duo.sender.close_for_stats();
    EXPECT_EQ(stats.at("shm"), by_sender && by_receiver ? 1U : 0U);
    EXPECT_EQ(stats.at("shm") + stats.at("tcp"), 1U);
  }
  Node alone({.settings = {{"FI_RDMO_LINKS", "shm"}}, .enable = false});
  EXPECT_EQ(permit_shared_memory(alone, false), -FI_EOPNOTSUPP);
  EXPECT_EQ(permit_shared_memory(alone, true, 0), -FI_EINVAL);
}

Options in_format(uint32_t format) {
  return {.hints = [format](fi_info& hints) { hints.addr_format = format; }};
}

std::string text_of(Node& node, const void* address) {
  std::array<char, 256> text{};
  size_t length = text.size();
  const char* written = fi_av_straddr(node.av, address, text.data(), &length);
  return written != nullptr ? written : "";
}

// The text of the destination that fi_getinfo finds for a node, or nothing.
std::string destination_of(Node& node, uint32_t format, const std::string& text,
                           const char* service = nullptr) {
  fi_info* found = nullptr;
  if (fi_getinfo(FI_VERSION(1, 17), text.c_str(), service, 0, make_hints(in_format(format)).get(), &found) !=
      0)
    return "";
  return text_of(node, Info(found)->dest_addr);
}

TEST_IF(on_link("shm") || on_link("tcp"), Asks, TheTextOfAnAddressIsANodeInEveryFormat) {
  for (const uint32_t format :
       std::array<uint32_t, 4>{FI_FORMAT_UNSPEC, FI_SOCKADDR, FI_SOCKADDR_IN, kSockaddrIp}) {
    Duo duo(in_format(format));
    const std::string text = text_of(duo.receiver, duo.receiver.address().bytes.data());
    EXPECT_EQ(destination_of(duo.sender, format, text), text);
    EXPECT_EQ(destination_of(duo.sender, format, text, "7"), "");
    fi_addr_t to = FI_ADDR_NOTAVAIL;
    ASSERT_EQ(fi_av_insertsvc(duo.sender.av, text.c_str(), nullptr, &to, 0, nullptr), 1) << text;
    messaging::deliver(duo.sender, to, duo.receiver);
  }
}

TEST_IF(once_only(), Asks, SockaddrIpTakesBothFamiliesAndNoMalformedText) {
  Node node(in_format(kSockaddrIp));
  EXPECT_EQ(node.info->addr_format, kSockaddrIp);
  EXPECT_EQ(node.address().size, sizeof(sockaddr_in));
  const auto inserted = [&](const char* text) {
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    sockaddr_in6 address{};
    size_t length = sizeof address;
    if (fi_av_insertsvc(node.av, text, nullptr, &index, 0, nullptr) != 1) return std::string();
    check(fi_av_lookup(node.av, index, &address, &length));
    return text_of(node, &address);
  };
  for (const char* text : {"fi_sockaddr_in6://[::1]:7471", "fi_sockaddr_in://127.0.0.1:7471"})
    EXPECT_EQ(inserted(text), text);
  for (const char* text :
       {"fi_sockaddr_in://", "fi_sockaddr_in://127.0.0.1",
        "fi_sockaddr_in://127.0.0.1:", "fi_sockaddr_in://:7", "fi_sockaddr_in://127.0.0.1:65536",
        "fi_sockaddr_in://127.0.0.1:-1", "fi_sockaddr_in://[::1]:7", "fi_sockaddr_in6://::1:7",
        "fi_sockaddr_in6://[:7", "fi_sockaddr_in://localhost:7", "fi_sockaddr_ib://127.0.0.1:7"})
    EXPECT_EQ(inserted(text), "") << text;
  EXPECT_EQ(destination_of(node, FI_SOCKADDR_IN, "fi_sockaddr_in6://[::1]:7471"), "");
}

}  // namespace
}  // namespace rdmo::test::runtimes
