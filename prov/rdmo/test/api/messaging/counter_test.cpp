// SPDX-License-Identifier: BSD-2-Clause
// Counters and event queues.
#include <poll.h>

#include "messaging/host.hpp"
#include "messaging/transfer.hpp"

namespace rdmo::test::messaging {
namespace {

void await_count(fid_cntr* counter, uint64_t count, Where where = Where::current()) {
  wait_until([&] { return fi_cntr_read(counter) >= count; }, where);
  if (fi_cntr_read(counter) != count) fail("the counter went past " + std::to_string(count), where);
}

TEST(Counters, ValuesAndErrorsAreSetAndAddedApart) {
  Node node({.enable = false});
  const auto counter = open_counter(node.domain);
  EXPECT_EQ(fi_cntr_read(counter.get()), 0U);
  EXPECT_EQ(fi_cntr_set(counter.get(), 1ULL << 40), 0);
  EXPECT_EQ(fi_cntr_add(counter.get(), 2), 0);
  EXPECT_EQ(fi_cntr_readerr(counter.get()), 0U);
  EXPECT_EQ(fi_cntr_seterr(counter.get(), 7), 0);
  EXPECT_EQ(fi_cntr_adderr(counter.get(), 1), 0);
  EXPECT_EQ(fi_cntr_read(counter.get()), (1ULL << 40) + 2);
  EXPECT_EQ(fi_cntr_readerr(counter.get()), 8U);
}

TEST(Counters, CountEachMessageOnceWithoutEntries) {
  Duo duo({.selective = true, .counters = true});
  // Reading the counters has to drive all progress.
  duo.sender.paused = duo.receiver.paused = true;
  Buffers in;
  Buffers out;
  for (const size_t size : kProtocolSizes) {
    post_recv(duo.receiver, in.emplace_back(size));
    post_send(duo.sender, duo.to, out.emplace_back(size, size));
  }
  const uint64_t count = kProtocolSizes.size();
  wait_until([&] {
    return fi_cntr_read(duo.sender.tx_counter) + fi_cntr_read(duo.receiver.rx_counter) >= 2 * count;
  });
  for (const Buffer& buffer : in) EXPECT_TRUE(buffer.holds(buffer.size(), buffer.size()));

  duo.sender.paused = duo.receiver.paused = false;
  post_recv(duo.receiver, in.emplace_back(1));
  POST(fi_inject(duo.sender.ep, "ab", 2, duo.to));
  EXPECT_EQ(duo.receiver.wait_rx().err, FI_ETRUNC);
  await_count(duo.sender.tx_counter, count + 1);
  EXPECT_EQ(fi_cntr_read(duo.receiver.rx_counter), count);
  EXPECT_EQ(fi_cntr_readerr(duo.receiver.rx_counter), 1U);
  EXPECT_EQ(fi_cntr_readerr(duo.sender.tx_counter), 0U);
  EXPECT_FALSE(poll_cq(duo.sender.tx_cq));
}

TEST(Counters, EachKindOfOperationHasItsOwn) {
  const Options unbound{.caps = kUsualCaps | FI_RMA_EVENT, .enable = false};
  Duo duo(unbound);
  std::map<uint64_t, Owned<fid_cntr>> counters;
  for (const uint64_t kind : {FI_SEND, FI_READ, FI_WRITE, FI_RECV, FI_REMOTE_READ, FI_REMOTE_WRITE}) {
    Node& node = (kind & (FI_SEND | FI_READ | FI_WRITE)) != 0 ? duo.sender : duo.receiver;
    counters[kind] = open_counter(node.domain);
    check(fi_ep_bind(node.ep, &counters[kind]->fid, kind));
  }
  check(fi_enable(duo.sender.ep));
  check(fi_enable(duo.receiver.ep));
  duo.introduce();
  const Region region(duo.receiver, kRendezvousBytes);
  const RingLog log(duo.receiver, kKiB);
  const uint64_t key = region.remote().key;
  fid_ep* ep = duo.sender.ep;
  Buffer local(kRendezvousBytes);
  const uint64_t one = 1;

  duo.deliver();
  for (const size_t size : {size_t{8}, kRendezvousBytes}) {
    POST(fi_read(ep, local.data(), size, nullptr, duo.to, 0, key, nullptr));
    duo.sender.tx_ok();
    POST(fi_write(ep, local.data(), size, nullptr, duo.to, 0, key, nullptr));
    duo.sender.tx_ok();
  }
  POST(fi_inject_write(ep, &one, 8, duo.to, 0, key));
  POST(fi_atomic(ep, &one, 1, nullptr, duo.to, 8, key, FI_UINT64, FI_SUM, nullptr));
  POST(fi_rdmo_append(ep, &one, 8, nullptr, duo.to, 0, log.remote().key, nullptr));
  POST(fi_fetch_atomic(ep, nullptr, 1, nullptr, local.data(), nullptr, duo.to, 8, key, FI_UINT64,
                       FI_ATOMIC_READ, nullptr));
  duo.sender.tx_ok(3);

  for (const uint64_t kind : {FI_WRITE, FI_REMOTE_WRITE}) await_count(counters[kind].get(), 5);
  for (const uint64_t kind : {FI_READ, FI_REMOTE_READ}) await_count(counters[kind].get(), 3);
  for (const uint64_t kind : {FI_SEND, FI_RECV}) await_count(counters[kind].get(), 1);
  duo.sender.close_endpoint();
  duo.receiver.close_endpoint();
}

TEST(Counters, ARegionsCounterSeesOnlyWritesThatChangedIt) {
  Duo duo({}, {.caps = kUsualCaps | FI_RMA_EVENT});
  const auto counter = open_counter(duo.receiver.domain);
  const Region other(duo.receiver, 8);
  Buffer watched(kRendezvousBytes);
  constexpr uint64_t kKey = 5;
  fid_mr* opened = nullptr;
  check(fi_mr_reg(duo.receiver.domain, watched.data(), watched.size(), kRemoteAccess, 0, kKey, FI_RMA_EVENT,
                  &opened, nullptr));
  const Owned<fid_mr> region(opened);
  check(fi_mr_bind(opened, &counter->fid, FI_REMOTE_WRITE));
  check(fi_mr_enable(opened));
  EXPECT_EQ(fi_close(&counter->fid), -FI_EBUSY);

  fid_ep* ep = duo.sender.ep;
  Buffer out(kRendezvousBytes, 1);
  uint64_t word = 0;
  POST(fi_write(ep, out.data(), 8, nullptr, duo.to, 0, other.remote().key, nullptr));
  POST(fi_read(ep, &word, 8, nullptr, duo.to, 0, kKey, nullptr));
  duo.sender.tx_ok(2);
  POST(fi_write(ep, out.data(), 8, nullptr, duo.to, watched.size(), kKey, nullptr));
  EXPECT_EQ(duo.sender.wait_tx().err, FI_EACCES);
  EXPECT_EQ(fi_cntr_read(counter.get()), 0U);

  uint64_t writes = 0;
  for (const size_t size : kProtocolSizes) {
    POST(fi_write(ep, out.data(), size, nullptr, duo.to, 0, kKey, nullptr));
    await_count(counter.get(), ++writes);
    EXPECT_TRUE(watched.holds(size, 1));
    duo.sender.tx_ok();
  }
}

// A fabric with one event queue.
class EventQueueHolder {
 public:
  explicit EventQueueHolder(fi_wait_obj wait) {
    fid_fabric* opened = nullptr;
    check(fi_fabric(query(make_hints().get())->fabric_attr, &opened, nullptr));
    fabric.reset(opened);
    fi_eq_attr attr{};
    attr.size = 16;
    attr.flags = FI_WRITE;
    attr.wait_obj = wait;
    check(fi_eq_open(opened, &attr, &eq, nullptr));
    owner_.reset(eq);
  }

  void write(uint64_t data) const {
    const fi_eq_entry entry{&eq->fid, nullptr, data};
    EXPECT_EQ(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof entry, 0), static_cast<ssize_t>(sizeof entry));
  }

  Owned<fid_fabric> fabric;
  fid_eq* eq = nullptr;

 private:
  Owned<fid_eq> owner_;
};

TEST(EventQueue, GivesBackWhatWasWrittenInOrder) {
  const EventQueueHolder holder(FI_WAIT_NONE);
  uint32_t event = ~0U;
  fi_eq_entry entry{};
  fi_eq_err_entry error{};
  EXPECT_EQ(fi_eq_read(holder.eq, &event, &entry, sizeof entry, 0), -FI_EAGAIN);
  EXPECT_EQ(fi_eq_readerr(holder.eq, &error, 0), -FI_EAGAIN);
  for (uint64_t i = 0; i < 10; ++i) holder.write(i);
  for (uint64_t i = 0; i < 10; ++i) {
    for (const uint64_t flags : {FI_PEEK, 0ULL}) {
      ASSERT_EQ(fi_eq_read(holder.eq, &event, &entry, sizeof entry, flags),
                static_cast<ssize_t>(sizeof entry));
      EXPECT_EQ(event, FI_NOTIFY);
      EXPECT_EQ(entry.data, i);
    }
  }
  EXPECT_EQ(fi_eq_read(holder.eq, &event, &entry, sizeof entry, 0), -FI_EAGAIN);
}

TEST(EventQueue, AWriteWakesAReaderAndTheDescriptor) {
  const EventQueueHolder holder(FI_WAIT_FD);
  uint32_t event = 0;
  fi_eq_entry entry{};
  EXPECT_EQ(fi_eq_sread(holder.eq, &event, &entry, sizeof entry, 1, 0), -FI_EAGAIN);
  Sleeper reader([&] { EXPECT_GT(fi_eq_sread(holder.eq, &event, &entry, sizeof entry, -1, 0), 0); });
  holder.write(41);
  reader.join();
  EXPECT_EQ(entry.data, 41U);

  pollfd readable{-1, POLLIN, 0};
  fid* object = &holder.eq->fid;
  ASSERT_EQ(fi_control(object, FI_GETWAIT, &readable.fd), 0);
  EXPECT_EQ(fi_trywait(holder.fabric.get(), &object, 1), 0);
  EXPECT_EQ(poll(&readable, 1, 0), 0);
  holder.write(42);
  EXPECT_EQ(poll(&readable, 1, 0), 1);
  EXPECT_EQ(fi_trywait(holder.fabric.get(), &object, 1), -FI_EAGAIN);
}

TEST(EventQueue, CanBeBoundToADomainAndAnEndpoint) {
  Node node({.enable = false});
  fi_eq_attr attr{};
  fid_eq* opened = nullptr;
  check(fi_eq_open(node.fabric, &attr, &opened, nullptr));
  const Owned<fid_eq> eq(opened);
  EXPECT_EQ(fi_ep_bind(node.ep, &eq->fid, 0), 0);
  check(fi_enable(node.ep));
  deliver(node, node.insert(node.address()), node);
  node.close_endpoint();

  fid_domain* domain = nullptr;
  check(fi_domain(node.fabric, node.info.get(), &domain, nullptr));
  const Owned<fid_domain> owner(domain);
  EXPECT_EQ(fi_domain_bind(domain, &eq->fid, 0), 0);
}

}  // namespace
}  // namespace rdmo::test::messaging
