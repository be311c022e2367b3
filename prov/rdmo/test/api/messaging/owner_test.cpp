// SPDX-License-Identifier: BSD-2-Clause
// FI_PEER and FI_AV_USER_ID: rdmo under another provider, such as lnx.
#include "messaging/owner.hpp"

namespace rdmo::test::messaging {
namespace {

constexpr fi_addr_t kSendersId = 0x1234'5678'9abc;

// An owner, and a plain endpoint that has its address as 0.
class UnderOwner : public testing::TestWithParam<fi_threading> {
 protected:
  UnderOwner() { sender.insert(name_of(owner.ep.get())); }

  void send(Buffer& buffer, bool tagged, const How& how = {}) {
    post([&] { return owner.drive(), (tagged ? try_tsend : try_send)(sender.ep, 0, buffer, how); });
  }
  Completion sent() {
    std::optional<Completion> entry;
    wait_until([&] { return owner.drive(), (entry = poll_cq(sender.tx_cq)).has_value(); });
    return entry.value_or(Completion{});
  }

  Node sender;
  Buffers buffers;  // The owner registers them until it ends.
  Owner owner{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(Threading, UnderOwner, testing::Values(FI_THREAD_SAFE, FI_THREAD_DOMAIN));

TEST_P(UnderOwner, FillsTheOwnersBuffersAndWritesToItsQueue) {
  const fi_addr_t index = owner.insert(sender.address(), kSendersId);
  uint64_t seed = 0;
  for (const size_t size : kProtocolSizes) {
    for (const int way : {0, 1, 2, 3}) {
      const bool tagged = (way & 1) != 0;
      const bool unexpected = (way & 2) != 0;
      const uint64_t tag = tagged ? seed + 100 : 0;
      Buffer out(size, ++seed);
      Buffer& in = buffers.emplace_back(size + 1);
      if (!unexpected) owner.receive(in, tagged, {.tag = tag, .source = kSendersId});
      send(out, tagged, {.tag = tag, .flags = FI_REMOTE_CQ_DATA, .data = seed});
      if (unexpected) {
        owner.await_unexpected(1);
        EXPECT_EQ(owner.unexpected.front().length(), size);
        EXPECT_EQ(owner.unexpected.front().cq_data(), OwnerEntry::has_cq_data() ? seed : 0);
        EXPECT_EQ(owner.receive(in, tagged, {.tag = tag, .source = kSendersId}), 0);
      }
      const Completion entry = owner.next();
      EXPECT_EQ(sent().err, 0);
      EXPECT_EQ(std::tuple(entry.err, entry.op_context, entry.len), std::tuple(0, &in, size));
      EXPECT_EQ(std::tuple(entry.tag, entry.data, entry.source), std::tuple(tag, seed, kSendersId));
      EXPECT_EQ(entry.flags, FI_RECV | FI_REMOTE_CQ_DATA | (tagged ? FI_TAGGED : FI_MSG));
      EXPECT_TRUE(in.holds(size, seed));
      EXPECT_TRUE(owner.lent.empty());
    }
  }
  Buffer out(kTinyBytes, 1);
  Buffer& in = buffers.emplace_back(kTinyBytes - 4);
  owner.receive(in, false);
  send(out, false);
  const Completion entry = owner.next();
  EXPECT_EQ(std::tuple(entry.err, entry.olen), std::tuple(FI_ETRUNC, size_t{4}));
  EXPECT_EQ(owner.counted, (std::array<size_t, 2>{seed, 1}));
  check(try_send(owner.ep.get(), index, out));
  EXPECT_EQ(owner.next().op_context, &out);
}

TEST_P(UnderOwner, DiscardsInSilence) {
  for (const size_t size : kProtocolSizes) {
    Buffer out(size, 1);
    send(out, true, {.flags = FI_MATCH_COMPLETE});
    owner.await_unexpected(1);
    EXPECT_EQ(owner.discard_oldest(), 0);
    EXPECT_EQ(sent().err, 0);
  }
  EXPECT_TRUE(owner.completions.empty());
  EXPECT_EQ(owner.counted, (std::array<size_t, 2>{}));
}

TEST_P(UnderOwner, TellsTheSourceOnceItIsInserted) {
  if (fi_version() < FI_VERSION(1, 19)) GTEST_SKIP() << "needs foreach_unspec_addr";
  Buffer out(kTinyBytes, 1);
  send(out, true);
  owner.await_unexpected(1);
  EXPECT_EQ(owner.unexpected.front().source(), FI_ADDR_UNSPEC);
  owner.insert(sender.address(), kSendersId);
  EXPECT_EQ(owner.unexpected.front().source(), kSendersId);
}

TEST_P(UnderOwner, KeepsWhatTheOwnerRefusesAndItsOrder) {
  constexpr size_t kMessages = 40;
  const fi_addr_t index = owner.insert(sender.address(), kSendersId);
  Buffers out;
  owner.refuses = true;
  for (uint64_t i = 0; i < kMessages; ++i) {
    owner.receive(buffers.emplace_back(kTinyBytes), true);
    send(out.emplace_back(kTinyBytes, i), true, {.flags = FI_TRANSMIT_COMPLETE});
    EXPECT_EQ(sent().err, 0);
    check(try_send(owner.ep.get(), index, out.back()));
    if (i == kMessages - 5) owner.refuses = false;
  }
  std::array<size_t, 2> seen{};
  for (size_t i = 0; i < 2 * kMessages; ++i) {
    const Completion entry = owner.next();
    const bool is_receive = (entry.flags & FI_RECV) != 0;
    EXPECT_EQ(entry.op_context, &(is_receive ? buffers : out)[seen[is_receive ? 1 : 0]++]);
  }
  for (uint64_t i = 0; i < kMessages; ++i) EXPECT_TRUE(buffers[i].holds(kTinyBytes, i));
}

TEST_P(UnderOwner, LeavesTheOwnerItsEntriesWhenItCloses) {
  Buffer small(kTinyBytes, 1);
  Buffer large(kRendezvousBytes, 2);
  send(small, true);
  send(large, true);
  owner.await_unexpected(2);
  owner.ep.reset();
  EXPECT_EQ(owner.receive(buffers.emplace_back(kTinyBytes), true), -FI_ENOENT);
  EXPECT_EQ(owner.discard_oldest(), 0);
  EXPECT_TRUE(buffers.back().untouched());
}

TEST(Owner, IsRefusedWhereItCannotBeServed) {
  EXPECT_EQ(query(nullptr)->caps & (FI_PEER | FI_AV_USER_ID), 0U);
  const Info automatic = make_hints(Owner::options());
  automatic->domain_attr->data_progress = FI_PROGRESS_AUTO;
  EXPECT_EQ(query(automatic.get()), nullptr);

  Owner owner(FI_THREAD_SAFE);
  // What lnx can take.
  const fi_info& info = *owner.base.info;
  EXPECT_EQ(std::tuple(info.ep_attr->protocol_version, info.rx_attr->size, info.tx_attr->rma_iov_limit),
            std::tuple(1U, size_t{1024}, size_t{4}));
  fi_cq_tagged_entry entry{};
  fi_cq_err_entry error{};
  Buffer in(8);
  EXPECT_EQ(fi_cq_read(owner.cq.get(), &entry, 1), -FI_ENOSYS);
  EXPECT_EQ(fi_cq_readerr(owner.cq.get(), &error, 0), -FI_ENOSYS);
  EXPECT_EQ(fi_cntr_set(owner.counter.get(), 1), -FI_ENOSYS);
  EXPECT_EQ(try_recv(owner.srx.get(), in), -FI_ENOSYS);
  EXPECT_EQ(try_trecv(owner.ep.get(), in), -FI_ENOSYS);
  // Its queues are its own.
  check(fi_ep_bind(owner.base.ep, &owner.srx->fid, 0));
  EXPECT_EQ(fi_enable(owner.base.ep), -FI_ENOCQ);
  owner.base.close_endpoint();

  fi_rx_attr rx_attr{};
  fi_cq_attr cq_attr{};
  rx_attr.op_flags = cq_attr.flags = FI_PEER;
  fid_ep* srx = nullptr;
  fid_cq* cq = nullptr;
  EXPECT_EQ(fi_cq_open(owner.base.domain, &cq_attr, &cq, nullptr), -FI_EINVAL);
  EXPECT_EQ(fi_srx_context(owner.base.domain, &rx_attr, &srx, nullptr), -FI_EINVAL);
  for (const int change : {-8, 8}) {
    std::vector<uintptr_t> table = Owner::receive_table();
    table.push_back(table.back());
    table.front() += change;
    Owner::Context other{.table = table.data()};
    PeerContext context{.object = &other};
    EXPECT_EQ(fi_srx_context(owner.base.domain, &rx_attr, &srx, &context), -FI_EINVAL);
  }
}

// fi_av_set_user_id, which the headers of libfabric 1.17 lack.
int set_user_id(fid_av* av, fi_addr_t index, fi_addr_t id, uint64_t flags = 0) {
  constexpr size_t kSlot = 10;
  using Call = int (*)(fid_av*, fi_addr_t, fi_addr_t, uint64_t);
  if (av->ops->size <= kSlot * sizeof(Call)) return -FI_ENOSYS;
  return reinterpret_cast<const Call*>(av->ops)[kSlot](av, index, id, flags);
}

TEST(UserId, TakesTheIndexesPlaceInCompletions) {
  Duo duo({.caps = kDirectedCaps});
  const Address name = duo.sender.address();
  check(fi_av_remove(duo.receiver.av, &duo.from, 1, 0));
  fi_addr_t index = kSendersId;
  EXPECT_EQ(fi_av_insert(duo.receiver.av, name.bytes.data(), 1, nullptr, FI_AV_USER_ID, nullptr), -FI_EINVAL);
  EXPECT_EQ(fi_av_insert(duo.receiver.av, name.bytes.data(), 1, &index, FI_AV_USER_ID, nullptr), 1);
  EXPECT_EQ(index, duo.from);
  EXPECT_EQ(duo.deliver().source, kSendersId);
  const Region region(duo.receiver, 8);
  POST(fi_inject_writedata(duo.sender.ep, "12345678", 8, 9, duo.to, region.remote().addr,
                           region.remote().key));
  EXPECT_EQ(duo.receiver.rx_ok().source, kSendersId);
  EXPECT_EQ(set_user_id(duo.receiver.av, index, 1), -FI_EINVAL);
  check(fi_av_remove(duo.receiver.av, &index, 1, 0));
  const fi_addr_t again = duo.receiver.insert(name);
  EXPECT_EQ(duo.deliver().source, again);
}

TEST(UserId, IsSetAfterwardsInAVectorThatWasOpenedForIt) {
  Node sender;
  Node base({.caps = kDirectedCaps | FI_AV_USER_ID, .enable = false});
  fi_av_attr attr{};
  attr.flags = FI_AV_USER_ID;
  fid_av* av = nullptr;
  EXPECT_EQ(fi_av_open(sender.domain, &attr, &av, nullptr), -FI_EBADFLAGS);
  check(fi_av_open(base.domain, &attr, &av, nullptr));
  const Owned<fid_av> owned(av);
  const Owned<fid_ep> ep = open_bare_endpoint(base.domain, base.info.get());
  check(fi_ep_bind(ep.get(), &av->fid, 0));
  check(fi_ep_bind(ep.get(), &base.rx_cq->fid, FI_TRANSMIT | FI_RECV));
  check(fi_enable(ep.get()));
  const fi_addr_t to = sender.insert(name_of(ep.get()));
  const auto source = [&] {
    Buffer in(0);
    check(try_recv(ep.get(), in));
    post([&] { return fi_cq_read(base.rx_cq, nullptr, 0), fi_inject(sender.ep, nullptr, 0, to); });
    return base.rx_ok().source;
  };
  const Address name = sender.address();
  fi_addr_t index = 0;
  EXPECT_EQ(fi_av_insert(av, name.bytes.data(), 1, &index, FI_AV_USER_ID, nullptr), -FI_EINVAL);
  EXPECT_EQ(fi_av_insert(av, name.bytes.data(), 1, &index, 0, nullptr), 1);
  EXPECT_EQ(source(), FI_ADDR_NOTAVAIL);
  EXPECT_EQ(set_user_id(av, index + 1, kSendersId), -FI_EINVAL);
  EXPECT_EQ(set_user_id(av, index, kSendersId, 1), -FI_EBADFLAGS);
  EXPECT_EQ(set_user_id(av, index, kSendersId), 0);
  EXPECT_EQ(source(), kSendersId);
}

}  // namespace
}  // namespace rdmo::test::messaging
