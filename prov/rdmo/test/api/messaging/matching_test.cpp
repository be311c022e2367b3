// SPDX-License-Identifier: BSD-2-Clause
// Which receive gets which message.
#include "messaging/transfer.hpp"

namespace rdmo::test::messaging {
namespace {

TEST(Matching, EveryBitOfTheTagCountsUnlessIgnored) {
  Duo duo;
  Buffers in;
  for (unsigned bit = 0; bit < 64; ++bit) post_trecv(duo.receiver, in.emplace_back(8), {.tag = 1ULL << bit});
  Buffer masked(8);
  post_trecv(duo.receiver, masked, {.tag = 0xab'ff, .ignore = 0xff});

  Buffer out(8, 1);
  post_tsend(duo.sender, duo.to, out, {.tag = 0xac'ff});
  post_tsend(duo.sender, duo.to, out, {.tag = 0xab'12});
  const Completion entry = duo.receiver.rx_ok();
  EXPECT_EQ(entry.op_context, &masked);
  EXPECT_EQ(entry.tag, 0xab'12U);

  for (unsigned bit = 64; bit-- > 0;) post_tsend(duo.sender, duo.to, out, {.tag = 1ULL << bit});
  const auto entries = collect(duo.receiver.rx_cq, 64);
  for (unsigned bit = 0; bit < 64; ++bit) EXPECT_EQ(entries.at(&in[bit]).tag, 1ULL << bit);
}

TEST(Matching, TaggedAndUntaggedMessagesNeverMeet) {
  Duo duo;
  Buffer plain_out(8, 1);
  Buffer tagged_out(8, 2);
  Buffer plain_in(8);
  Buffer tagged_in(8);
  post_trecv(duo.receiver, tagged_in, {.ignore = kAnyTag});
  post_send(duo.sender, duo.to, plain_out);
  post_tsend(duo.sender, duo.to, tagged_out);
  EXPECT_EQ(duo.receiver.rx_ok().flags, FI_TAGGED | FI_RECV);
  EXPECT_TRUE(tagged_in.holds(8, 2));

  post_recv(duo.receiver, plain_in);
  EXPECT_EQ(duo.receiver.rx_ok().flags, FI_MSG | FI_RECV);
  EXPECT_TRUE(plain_in.holds(8, 1));

  post_recv(duo.receiver, plain_in);
  post_tsend(duo.sender, duo.to, tagged_out);
  duo.settle();
}

TEST(Matching, TheOldestReceiveWinsWhateverItsShape) {
  Duo duo({.caps = kDirectedCaps});
  const std::array shapes{How{.tag = 5}, How{.ignore = kAnyTag}, How{.tag = 5, .source = duo.from},
                          How{.tag = 4, .ignore = 1}, How{.ignore = kAnyTag, .source = duo.from}};
  Buffers in;
  Buffers out;
  for (size_t i = 0; i < 40; ++i)
    post_trecv(duo.receiver, in.emplace_back(8), shapes[mix(i) % shapes.size()]);
  for (size_t i = 0; i < 40; ++i) post_tsend(duo.sender, duo.to, out.emplace_back(8, i), {.tag = 5});
  duo.receiver.rx_ok(40);
  for (size_t i = 0; i < 40; ++i) EXPECT_TRUE(in[i].holds(8, i)) << "receive " << i;
}

TEST(Matching, ASmallMessageNeverOvertakesALargeOne) {
  constexpr size_t kCount = 3 * kProtocolSizes.size();
  const auto size_of = [](size_t i) { return kProtocolSizes[(kCount - 1 - i) % kProtocolSizes.size()]; };
  Duo duo;
  for (const bool unexpected : {false, true}) {
    Buffers in;
    Buffers out;
    const auto receive_all = [&] {
      for (size_t i = 0; i < kCount; ++i) post_recv(duo.receiver, in.emplace_back(kRendezvousBytes));
    };
    if (!unexpected) receive_all();
    for (size_t i = 0; i < kCount; ++i) post_send(duo.sender, duo.to, out.emplace_back(size_of(i), i));
    if (unexpected) {
      duo.settle();
      receive_all();
    }
    const auto entries = collect(duo.receiver.rx_cq, kCount);
    duo.sender.tx_ok(kCount);
    for (size_t i = 0; i < kCount; ++i) {
      EXPECT_EQ(entries.at(&in[i]).len, size_of(i));
      EXPECT_TRUE(in[i].holds(size_of(i), i)) << "message " << i << ", unexpected: " << unexpected;
    }
  }
}

TEST(Matching, DeepQueuesMatchInReverse) {
  const size_t depth = scaled(4000, 200);
  Duo duo;
  std::vector<uint64_t> out(depth);
  for (size_t i = 0; i < depth; ++i) out[i] = mix(i);
  for (const bool unexpected : {false, true}) {
    std::vector<uint64_t> in(depth);
    const auto receive_all = [&] {
      for (size_t i = depth; i-- > 0;)
        POST(fi_trecv(duo.receiver.ep, &in[i], 8, nullptr, FI_ADDR_UNSPEC, i << 32, 0, nullptr));
    };
    if (!unexpected) receive_all();
    for (size_t i = 0; i < depth; ++i)
      POST(fi_tsend(duo.sender.ep, &out[i], 8, nullptr, duo.to, i << 32, &out));
    duo.sender.tx_ok(depth);
    if (unexpected) {
      duo.settle();
      receive_all();
    }
    duo.receiver.rx_ok(depth);
    EXPECT_TRUE(same_bytes(in.data(), out.data(), 8 * depth)) << "unexpected: " << unexpected;
  }
}

TEST(Matching, VectorsOnTheTwoSidesNeedNotLineUp) {
  Duo duo;
  for (const size_t size : kProtocolSizes) {
    Buffer out(size, size);
    Buffer in(size);
    // The receiver's pieces are in reverse order in memory, so that one flat copy cannot pass.
    const size_t third = size / 3;
    const std::array gather{iovec{out.data(), 1}, iovec{nullptr, 0}, iovec{out.data() + 1, size / 2},
                            iovec{out.data() + 1 + size / 2, size - 1 - size / 2}};
    const std::array scatter{iovec{in.data() + size - third, third}, iovec{in.data(), size - third}};
    POST(fi_trecvv(duo.receiver.ep, scatter.data(), nullptr, scatter.size(), FI_ADDR_UNSPEC, 1, 0, &in));
    POST(fi_tsendv(duo.sender.ep, gather.data(), nullptr, gather.size(), duo.to, 1, &out));
    EXPECT_EQ(duo.receiver.rx_ok().len, size);
    duo.sender.tx_ok();
    EXPECT_TRUE(same_bytes(scatter[0].iov_base, out.data(), third)) << size;
    EXPECT_TRUE(same_bytes(scatter[1].iov_base, out.data() + third, size - third)) << size;
  }
  POST(fi_recvv(duo.receiver.ep, nullptr, nullptr, 0, FI_ADDR_UNSPEC, nullptr));
  POST(fi_sendv(duo.sender.ep, nullptr, nullptr, 0, duo.to, nullptr));
  EXPECT_EQ(duo.receiver.rx_ok().len, 0U);
}

void expect_truncation(Duo& duo, size_t size, size_t room, bool unexpected) {
  SCOPED_TRACE(testing::Message() << size << " bytes into " << room << ", unexpected: " << unexpected);
  Buffer out(size, size);
  Buffer in(room);
  if (!unexpected) post_trecv(duo.receiver, in, {.tag = 8, .ignore = 1});
  post_tsend(duo.sender, duo.to, out, {.tag = 9, .flags = FI_REMOTE_CQ_DATA, .data = 77});
  if (unexpected) {
    duo.settle();
    post_trecv(duo.receiver, in, {.tag = 8, .ignore = 1});
  }
  const Completion entry = duo.receiver.wait_rx();
  EXPECT_EQ(entry.err, FI_ETRUNC);
  EXPECT_EQ(entry.op_context, &in);
  EXPECT_EQ(entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
  EXPECT_EQ(entry.len, room);
  EXPECT_EQ(entry.olen, size - room);
  EXPECT_EQ(entry.tag, 9U);
  EXPECT_EQ(entry.data, 77U);
  EXPECT_TRUE(in.holds(room, size));
  EXPECT_EQ(duo.sender.wait_tx().err, 0);
}

TEST(Matching, TruncationKeepsWhatFitsOnEveryProtocol) {
  Duo duo;
  for (const size_t size : kProtocolSizes) {
    for (const size_t room : {size_t{0}, size / 2, size - 1}) {
      expect_truncation(duo, size, room, false);
      expect_truncation(duo, size, room, true);
    }
  }
  duo.deliver();
}

TEST(Source, ADirectedReceiveTakesOnlyItsSender) {
  Duo duo({.caps = kDirectedCaps});
  Node other(duo.sender, {});
  const fi_addr_t from_other = duo.receiver.insert(other.address());
  const fi_addr_t other_to = other.insert(duo.receiver.address());
  Buffer first_out(8, 1);
  Buffer other_out(8, 2);
  Buffer in(8);

  post_recv(duo.receiver, in, {.source = from_other});
  post_send(duo.sender, duo.to, first_out);
  duo.settle();
  post_send(other, other_to, other_out);
  EXPECT_EQ(duo.receiver.rx_ok().source, from_other);
  EXPECT_TRUE(in.holds(8, 2));

  post_send(other, other_to, other_out);
  settle(other, other_to, duo.receiver);
  post_recv(duo.receiver, in, {.source = from_other});
  EXPECT_EQ(duo.receiver.rx_ok().source, from_other);
  post_recv(duo.receiver, in);
  EXPECT_EQ(duo.receiver.rx_ok().source, duo.from);
  EXPECT_TRUE(in.holds(8, 1));
}

TEST(Source, IsIgnoredWithoutDirectedReceives) {
  Duo duo;
  const fi_addr_t itself = duo.receiver.insert(duo.receiver.address());
  Buffer out(8, 1);
  Buffer in(8);
  post_recv(duo.receiver, in, {.source = itself});
  post_send(duo.sender, duo.to, out);
  EXPECT_EQ(duo.receiver.rx_ok().op_context, &in);
}

TEST(Source, AStrangerIsHeardAndKnownOnceInserted) {
  Node receiver({.caps = kDirectedCaps});
  Node stranger;
  const fi_addr_t to = stranger.insert(receiver.address());
  EXPECT_EQ(deliver(stranger, to, receiver).source, FI_ADDR_NOTAVAIL);

  Buffers out;
  for (const size_t size : kProtocolSizes) post_tsend(stranger, to, out.emplace_back(size, size), {.tag = 3});
  settle(stranger, to, receiver);
  receiver.insert(receiver.address());
  const fi_addr_t from = receiver.insert(stranger.address());
  for (const size_t size : kProtocolSizes) {
    Buffer in(size);
    post_trecv(receiver, in, {.tag = 3, .source = from});
    EXPECT_EQ(receiver.rx_ok().source, from);
    EXPECT_TRUE(in.holds(size, size));
  }
  stranger.tx_ok(out.size());
  deliver(receiver, from, stranger);
}

TEST(Source, SourceErrGivesAStrangersAddressToInsert) {
  Node receiver({.caps = kDirectedCaps | FI_SOURCE_ERR});
  Node stranger;
  const fi_addr_t to = stranger.insert(receiver.address());
  Buffer out(kTinyBytes, 1);
  Buffer in(kEagerBytes);
  post_trecv(receiver, in, {.tag = 6});
  post_tsend(stranger, to, out, {.tag = 6});
  stranger.tx_ok();

  fi_cq_tagged_entry success{};
  fi_addr_t source = 0;
  ASSERT_EQ(TRY_POST(fi_cq_readfrom(receiver.rx_cq, &success, 1, &source)), -FI_EAVAIL);
  Address name;
  fi_cq_err_entry entry{};
  entry.err_data = name.bytes.data();
  entry.err_data_size = name.bytes.size();
  ASSERT_EQ(fi_cq_readerr(receiver.rx_cq, &entry, 0), 1);
  EXPECT_EQ(entry.err, FI_EADDRNOTAVAIL);
  EXPECT_EQ(entry.op_context, &in);
  EXPECT_EQ(entry.len, kTinyBytes);
  EXPECT_EQ(entry.tag, 6U);
  EXPECT_EQ(entry.err_data_size, stranger.address().size);
  EXPECT_TRUE(in.holds(kTinyBytes, 1));

  const fi_addr_t from = receiver.insert(name);
  EXPECT_EQ(deliver(stranger, to, receiver).source, from);
  deliver(receiver, from, stranger);
}

Completion peek(Node& receiver, Buffer& context, How how) {
  how.flags |= FI_PEEK;
  post_trecv(receiver, context, how);
  Completion entry = receiver.wait_rx();
  EXPECT_EQ(entry.op_context, &context);
  return entry;
}

TEST(Peek, DescribesAMessageAndLeavesIt) {
  Duo duo({.caps = kDirectedCaps});
  const fi_addr_t itself = duo.receiver.insert(duo.receiver.address());
  Buffer probe(0);
  for (const size_t size : kProtocolSizes) {
    EXPECT_EQ(peek(duo.receiver, probe, {.ignore = kAnyTag}).err, FI_ENOMSG);
    Buffer out(size, size);
    post_tsend(duo.sender, duo.to, out, {.tag = 0x21, .flags = FI_REMOTE_CQ_DATA, .data = size + 1});
    duo.settle();
    EXPECT_EQ(peek(duo.receiver, probe, {.tag = 0x22}).err, FI_ENOMSG);
    EXPECT_EQ(peek(duo.receiver, probe, {.tag = 0x21, .source = itself}).err, FI_ENOMSG);
    const Completion entry = peek(duo.receiver, probe, {.tag = 0x20, .ignore = 0xf});
    EXPECT_EQ(entry.err, 0);
    EXPECT_EQ(entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
    EXPECT_EQ(entry.len, size);
    EXPECT_EQ(entry.tag, 0x21U);
    EXPECT_EQ(entry.data, size + 1);
    EXPECT_EQ(entry.source, duo.from);

    Buffer in(size);
    post_trecv(duo.receiver, in, {.tag = 0x21});
    duo.receiver.rx_ok();
    duo.sender.tx_ok();
    EXPECT_TRUE(in.holds(size, size));
  }
}

TEST(Peek, AClaimedMessageIsOnlyTheClaimants) {
  Duo duo;
  for (const size_t size : kProtocolSizes) {
    Buffer first_out(size, 1);
    Buffer second_out(size, 2);
    post_tsend(duo.sender, duo.to, first_out, {.tag = 4});
    post_tsend(duo.sender, duo.to, second_out, {.tag = 4});
    duo.settle();
    Buffer claimant(size);
    EXPECT_EQ(peek(duo.receiver, claimant, {.tag = 4, .flags = FI_CLAIM}).len, size);

    Buffer bystander(size);
    post_trecv(duo.receiver, bystander, {.tag = 4});
    duo.receiver.rx_ok();
    EXPECT_TRUE(bystander.holds(size, 2));
    EXPECT_EQ(peek(duo.receiver, bystander, {.tag = 4, .flags = FI_CLAIM}).err, FI_ENOMSG);

    post_trecv(duo.receiver, claimant, {.tag = 4, .flags = FI_CLAIM});
    EXPECT_EQ(duo.receiver.rx_ok().op_context, &claimant);
    EXPECT_TRUE(claimant.holds(size, 1));
    duo.sender.tx_ok(2);
  }
}

TEST(Peek, ADiscardedMessageIsGoneAndItsSendCompletes) {
  Duo duo;
  for (const size_t size : kProtocolSizes) {
    Buffer out(size, 1);
    for (int i = 0; i < 2; ++i) post_tsend(duo.sender, duo.to, out, {.tag = 4, .flags = FI_MATCH_COMPLETE});
    duo.settle();
    Buffer context(size);
    EXPECT_EQ(peek(duo.receiver, context, {.tag = 4, .flags = FI_DISCARD}).err, 0);
    duo.sender.tx_ok();

    EXPECT_EQ(peek(duo.receiver, context, {.tag = 4, .flags = FI_CLAIM}).err, 0);
    post_trecv(duo.receiver, context, {.tag = 4, .flags = FI_CLAIM | FI_DISCARD});
    EXPECT_EQ(duo.receiver.rx_ok().op_context, &context);
    duo.sender.tx_ok();

    EXPECT_EQ(peek(duo.receiver, context, {.tag = 4}).err, FI_ENOMSG);
    EXPECT_TRUE(context.untouched());
  }
}

TEST(Cancel, TakesOneReceiveOutOfTheQueue) {
  Duo duo;
  for (const uint64_t kind : {FI_MSG, FI_TAGGED}) {
    Buffers in;
    Buffers out;
    for (int i = 0; i < 3; ++i)
      check((kind == FI_MSG ? try_recv : try_trecv)(duo.receiver.ep, in.emplace_back(8), {}));
    EXPECT_EQ(fi_cancel(&duo.receiver.ep->fid, &in[1]), 0);
    const Completion entry = duo.receiver.wait_rx();
    EXPECT_EQ(entry.err, FI_ECANCELED);
    EXPECT_EQ(entry.op_context, &in[1]);
    EXPECT_EQ(entry.flags, kind | FI_RECV);

    for (uint64_t seed = 0; seed < 2; ++seed)
      check((kind == FI_MSG ? try_send : try_tsend)(duo.sender.ep, duo.to, out.emplace_back(8, seed), {}));
    duo.receiver.rx_ok(2);
    duo.sender.tx_ok(2);
    EXPECT_TRUE(in[0].holds(8, 0));
    EXPECT_TRUE(in[1].untouched());
    EXPECT_TRUE(in[2].holds(8, 1));
  }
}

TEST(Cancel, ComesTooLateForAMatchedReceive) {
  Duo duo;
  Buffer out(kRendezvousBytes, 1);
  Buffer in(kRendezvousBytes);
  post_tsend(duo.sender, duo.to, out);
  duo.settle();
  post_trecv(duo.receiver, in);
  fi_cancel(&duo.receiver.ep->fid, &in);
  EXPECT_EQ(duo.receiver.wait_rx().err, 0);
  EXPECT_TRUE(in.holds(kRendezvousBytes, 1));
  fi_cancel(&duo.receiver.ep->fid, &in);
  duo.settle();
}

}  // namespace
}  // namespace rdmo::test::messaging
