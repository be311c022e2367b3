// SPDX-License-Identifier: BSD-2-Clause
// What a completion queue reports, and when.
#include <cstring>

#include "messaging/transfer.hpp"

namespace rdmo::test::messaging {
namespace {

constexpr uint8_t kCanary = 0xc5;

TEST(Completions, EachFormatWritesItsOwnFieldsAndNoMore) {
  const std::map<fi_cq_format, size_t> entry_bytes{{FI_CQ_FORMAT_CONTEXT, sizeof(fi_cq_entry)},
                                                   {FI_CQ_FORMAT_MSG, sizeof(fi_cq_msg_entry)},
                                                   {FI_CQ_FORMAT_DATA, sizeof(fi_cq_data_entry)},
                                                   {FI_CQ_FORMAT_TAGGED, sizeof(fi_cq_tagged_entry)}};
  Node sender;
  for (const auto& [format, size] : entry_bytes) {
    Node receiver(sender, {.cq_format = format, .counters = true});
    const fi_addr_t to = sender.insert(receiver.address());
    Buffers in;
    Buffer out(kTinyBytes, 1);
    for (uint64_t i = 0; i < 3; ++i) {
      post_trecv(receiver, in.emplace_back(64), {.tag = 10 + i});
      post_tsend(sender, to, out, {.tag = 10 + i, .flags = FI_REMOTE_CQ_DATA, .data = ~i});
    }
    sender.tx_ok(3);
    wait_until([&] { return fi_cntr_read(receiver.rx_counter) == 3; });

    Bytes entries(4 * sizeof(fi_cq_tagged_entry), kCanary);
    ASSERT_EQ(fi_cq_read(receiver.rx_cq, entries.data(), 2), 2);
    EXPECT_TRUE(all_bytes(&entries[2 * size], entries.size() - 2 * size, kCanary));
    ASSERT_EQ(fi_cq_read(receiver.rx_cq, &entries[2 * size], 2), 1);
    EXPECT_TRUE(all_bytes(&entries[3 * size], entries.size() - 3 * size, kCanary));
    for (uint64_t i = 0; i < 3; ++i) {
      fi_cq_tagged_entry actual{};
      std::memcpy(&actual, &entries[i * size], size);
      // `buf` means something only in a multi-receive buffer.
      const fi_cq_tagged_entry expected{
          &in[i], FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA, kTinyBytes, actual.buf, ~i, 10 + i};
      EXPECT_TRUE(same_bytes(&actual, &expected, size)) << "format " << format << ", entry " << i;
    }
  }
}

TEST(Completions, EachSendCallReportsWhatItDid) {
  Duo duo;
  fid_ep* ep = duo.sender.ep;
  Buffer out(duo.sender.info->tx_attr->inject_size, 1);
  void* data = out.data();
  const size_t len = out.size();
  constexpr uint64_t kData = 0xfedc'ba98'7654'3210;
  const auto expect = [&](uint64_t flags, bool completes, const std::function<ssize_t()>& call) {
    Buffer in(len);
    POST((flags & FI_MSG) != 0
             ? fi_recv(duo.receiver.ep, in.data(), len, nullptr, FI_ADDR_UNSPEC, &in)
             : fi_trecv(duo.receiver.ep, in.data(), len, nullptr, FI_ADDR_UNSPEC, 2, 0, &in));
    post(call);
    const Completion entry = duo.receiver.rx_ok();
    EXPECT_EQ(entry.flags, flags | FI_RECV);
    EXPECT_TRUE((flags & FI_REMOTE_CQ_DATA) == 0 || entry.data == kData);
    EXPECT_TRUE(in.holds(len, 1));
    if (completes) {
      const Completion sent = duo.sender.tx_ok();
      EXPECT_EQ(sent.op_context, &out);
      EXPECT_EQ(sent.flags, (flags & (FI_MSG | FI_TAGGED)) | FI_SEND);
    }
    EXPECT_FALSE(poll_cq(duo.sender.tx_cq));
  };
  constexpr uint64_t kMsgData = FI_MSG | FI_REMOTE_CQ_DATA;
  constexpr uint64_t kTaggedData = FI_TAGGED | FI_REMOTE_CQ_DATA;
  expect(FI_MSG, false, [&] { return fi_inject(ep, data, len, duo.to); });
  expect(FI_MSG, true, [&] { return fi_send(ep, data, len, nullptr, duo.to, &out); });
  expect(kMsgData, false, [&] { return fi_injectdata(ep, data, len, kData, duo.to); });
  expect(kMsgData, true, [&] { return fi_senddata(ep, data, len, nullptr, kData, duo.to, &out); });
  expect(FI_TAGGED, false, [&] { return fi_tinject(ep, data, len, duo.to, 2); });
  expect(FI_TAGGED, true, [&] { return fi_tsend(ep, data, len, nullptr, duo.to, 2, &out); });
  expect(kTaggedData, false, [&] { return fi_tinjectdata(ep, data, len, kData, duo.to, 2); });
  expect(kTaggedData, true, [&] { return fi_tsenddata(ep, data, len, nullptr, kData, duo.to, 2, &out); });
}

TEST(Completions, SelectiveReportsOnlyRequestsAndFailures) {
  Duo duo({.selective = true});
  for (const size_t size : kProtocolSizes) {
    Buffer silent_out(size, 1);
    Buffer silent_in(size);
    POST(fi_recv(duo.receiver.ep, silent_in.data(), size, nullptr, FI_ADDR_UNSPEC, &silent_in));
    POST(fi_send(duo.sender.ep, silent_out.data(), size, nullptr, duo.to, &silent_out));
    Buffer short_in(1);
    post_recv(duo.receiver, short_in);
    post_send(duo.sender, duo.to, silent_out, {.flags = FI_FENCE});
    Buffer loud_out(size, 2);
    Buffer loud_in(size);
    post_recv(duo.receiver, loud_in, {.flags = FI_COMPLETION});
    post_send(duo.sender, duo.to, loud_out, {.flags = FI_COMPLETION | FI_FENCE});

    const auto entries = collect(duo.receiver.rx_cq, 2);
    EXPECT_EQ(entries.at(&short_in).err, FI_ETRUNC);
    EXPECT_EQ(entries.at(&loud_in).err, 0);
    EXPECT_EQ(duo.sender.tx_ok().op_context, &loud_out);
    EXPECT_TRUE(silent_in.holds(size, 1));
  }
  duo.settle();
  EXPECT_FALSE(poll_cq(duo.sender.tx_cq));
}

TEST(Completions, DefaultFlagsApplyOnlyToCallsWithoutFlags) {
  Duo duo({.hints = [](fi_info& hints) { hints.tx_attr->op_flags = hints.rx_attr->op_flags = FI_COMPLETION; },
           .selective = true});
  Buffer out(8, 1);
  Buffer silent(8);
  Buffer loud(8);
  post_recv(duo.receiver, silent);
  post_send(duo.sender, duo.to, out);
  POST(fi_recv(duo.receiver.ep, loud.data(), 8, nullptr, FI_ADDR_UNSPEC, &loud));
  POST(fi_send(duo.sender.ep, out.data(), 8, nullptr, duo.to, &loud));
  EXPECT_EQ(duo.receiver.rx_ok().op_context, &loud);
  EXPECT_EQ(duo.sender.tx_ok().op_context, &loud);
  EXPECT_TRUE(silent.holds(8, 1));

  uint64_t flags = FI_TRANSMIT;
  ASSERT_EQ(fi_control(&duo.sender.ep->fid, FI_GETOPSFLAG, &flags), 0);
  EXPECT_NE(flags & FI_COMPLETION, 0U);
  flags = FI_TRANSMIT;
  ASSERT_EQ(fi_control(&duo.sender.ep->fid, FI_SETOPSFLAG, &flags), 0);
  POST(fi_send(duo.sender.ep, out.data(), 8, nullptr, duo.to, &silent));
  duo.settle();
  EXPECT_FALSE(poll_cq(duo.sender.tx_cq));
}

TEST(Completions, LevelsBelowMatchNeedNoReceive) {
  Duo duo;
  for (const uint64_t level : {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE}) {
    Buffer out(kEagerBytes, level);
    post_send(duo.sender, duo.to, out, {.flags = level});
    duo.sender.tx_ok();
    std::memset(out.data(), 0, out.size());
    Buffer in(kEagerBytes);
    post_recv(duo.receiver, in);
    duo.receiver.rx_ok();
    EXPECT_TRUE(in.holds(kEagerBytes, level));
  }
}

TEST(Completions, DeliveryMeansThatTheDataIsInPlace) {
  Duo duo;
  duo.deliver();
  for (const size_t size : kProtocolSizes) {
    Buffer out(size, 1);
    Buffer in(size);
    post_recv(duo.receiver, in);
    duo.receiver.paused = true;
    post_send(duo.sender, duo.to, out, {.flags = FI_DELIVERY_COMPLETE});
    progress_for(kChance);
    EXPECT_FALSE(poll_cq(duo.sender.tx_cq)) << size;
    duo.receiver.paused = false;
    duo.sender.tx_ok();
    EXPECT_TRUE(in.holds(size, 1));
    duo.receiver.rx_ok();
  }
}

TEST(Completions, MatchCompleteWaitsForTheReceive) {
  Duo duo;
  Buffers out;
  for (const size_t size : kProtocolSizes)
    post_tsend(duo.sender, duo.to, out.emplace_back(size, 1), {.tag = size, .flags = FI_MATCH_COMPLETE});
  duo.settle();
  progress_for(kChance);
  for (; !out.empty(); out.pop_back()) {
    EXPECT_FALSE(poll_cq(duo.sender.tx_cq));
    Buffer in(out.back().size());
    post_trecv(duo.receiver, in, {.tag = in.size()});
    EXPECT_EQ(duo.sender.tx_ok().op_context, &out.back());
    duo.receiver.rx_ok();
  }
}

TEST(Completions, AnInjectedBufferIsFreeWhenTheCallReturns) {
  const size_t count = scaled(500, 100);
  Duo duo;
  Buffer out(duo.sender.info->tx_attr->inject_size);
  for (size_t i = 0; i < count; ++i) {
    fill_pattern(out.data(), out.size(), i);
    post_send(duo.sender, duo.to, out, {.flags = FI_INJECT | (i % 4 == 0 ? FI_MORE : 0)});
  }
  std::memset(out.data(), 0, out.size());
  duo.sender.tx_ok(count);
  for (size_t i = 0; i < count; ++i) {
    Buffer in(out.size());
    post_recv(duo.receiver, in);
    duo.receiver.rx_ok();
    ASSERT_TRUE(in.holds(out.size(), i)) << "message " << i;
  }
}

TEST(Completions, ATinyQueueDropsNothing) {
  const size_t count = scaled(1000, 100);
  const auto is_too_short = [](size_t i) { return i % 7 == 3; };
  Duo duo({.cq_size = 1, .counters = true});
  Buffers in;
  Buffers out;
  for (size_t i = 0; i < count; ++i) {
    post_recv(duo.receiver, in.emplace_back(is_too_short(i) ? 4 : 8));
    post_send(duo.sender, duo.to, out.emplace_back(8, i));
  }
  fid_cntr* received = duo.receiver.rx_counter;
  wait_until([&] { return fi_cntr_read(received) + fi_cntr_readerr(received) == count; });
  const auto sends = collect(duo.sender.tx_cq, count);
  const auto receives = collect(duo.receiver.rx_cq, count);
  for (size_t i = 0; i < count; ++i) {
    ASSERT_EQ(sends.at(&out[i]).err, 0);
    ASSERT_EQ(receives.at(&in[i]).err, is_too_short(i) ? FI_ETRUNC : 0);
  }
  EXPECT_FALSE(poll_cq(duo.receiver.rx_cq));
}

TEST(Completions, AFullTransmitQueuePushesBack) {
  Duo duo;
  const size_t depth = duo.sender.info->tx_attr->size;
  Buffer out(0);
  // No progress, so no connection, and nothing can complete.
  for (size_t i = 0; i < depth; ++i)
    ASSERT_EQ(try_tsend(duo.sender.ep, duo.to, out, {.flags = FI_MATCH_COMPLETE}), 0) << "send " << i;
  EXPECT_EQ(try_tsend(duo.sender.ep, duo.to, out), -FI_EAGAIN);
  Buffer in(0);
  post_trecv(duo.receiver, in);
  duo.sender.tx_ok();
  EXPECT_EQ(try_tsend(duo.sender.ep, duo.to, out), 0);
}

// An error entry as libfabric 1.20 and later lay it out, and what follows it in the caller's memory.
struct GrownErrorEntry {
  std::array<uint8_t, 80> up_to_1_19;
  fi_addr_t src_addr;
  std::array<uint8_t, 16> beyond;
};

TEST(Completions, AnErrorEntryIsNoLargerThanTheCallersVersionKnows) {
  for (const uint32_t version : {FI_VERSION(1, 5), FI_VERSION(1, 19), FI_VERSION(1, 20), FI_VERSION(2, 0)}) {
    if (version > fi_version()) continue;
    Node node({.api_version = version});
    Buffer in(8);
    post_recv(node, in);
    check(fi_cancel(&node.ep->fid, &in));
    ASSERT_EQ(TRY_POST(fi_cq_read(node.rx_cq, in.data(), 1)), -FI_EAVAIL);

    GrownErrorEntry grown{};
    grown.beyond.fill(kCanary);
    const fi_addr_t preset = version < FI_VERSION(1, 20) ? 0x1234 : FI_ADDR_NOTAVAIL;
    grown.src_addr = preset;
    auto* entry = reinterpret_cast<fi_cq_err_entry*>(&grown);
    // Not fi_cq_readerr, which writes the newer field itself in newer headers.
    ASSERT_EQ(node.rx_cq->ops->readerr(node.rx_cq, entry, 0), 1);
    EXPECT_EQ(entry->err, FI_ECANCELED);
    EXPECT_EQ(grown.src_addr, preset);
    EXPECT_TRUE(all_bytes(grown.beyond.data(), grown.beyond.size(), kCanary));
    EXPECT_EQ(node.rx_cq->ops->readerr(node.rx_cq, entry, 0), -FI_EAGAIN);
  }
}

TEST(Completions, ErrorDataStaysWithinTheCallersBuffer) {
  Duo duo;
  const Region region(duo.receiver, 8);
  for (const size_t room : {1, 4, 64, 1024}) {
    const uint64_t word = 0;
    POST(fi_write(duo.sender.ep, &word, 8, nullptr, duo.to, 0, region.remote().key + 1, nullptr));
    fi_cq_tagged_entry success{};
    ASSERT_EQ(TRY_POST(fi_cq_read(duo.sender.tx_cq, &success, 1)), -FI_EAVAIL);
    Bytes data(room + 64, kCanary);
    fi_cq_err_entry entry{};
    entry.err_data = data.data();
    entry.err_data_size = room;
    ASSERT_EQ(fi_cq_readerr(duo.sender.tx_cq, &entry, 0), 1);
    EXPECT_EQ(entry.err, FI_EACCES);
    EXPECT_LE(entry.err_data_size, room);
    EXPECT_TRUE(all_bytes(&data[room], 64, kCanary));

    std::string text(16, 'x');
    EXPECT_NE(fi_cq_strerror(duo.sender.tx_cq, entry.prov_errno, entry.err_data, text.data(), 8), nullptr);
    EXPECT_LT(text.find('\0'), 8U);
    EXPECT_EQ(text.substr(8), "xxxxxxxx");
  }
}

TEST(Completions, EndpointsShareAQueueACounterAndAnAddressVector) {
  constexpr size_t kEndpoints = 3;
  Node owner({.caps = kDirectedCaps, .enable = false});
  owner.paused = true;
  const auto cq = open_cq(owner.domain);
  const auto counter = open_counter(owner.domain);
  const auto av = open_av(owner.domain);
  std::array<Owned<fid_ep>, kEndpoints> endpoints;
  for (auto& ep : endpoints) {
    ep = open_bare_endpoint(owner.domain, owner.info.get());
    check(fi_ep_bind(ep.get(), &cq->fid, FI_TRANSMIT | FI_RECV));
    check(fi_ep_bind(ep.get(), &counter->fid, FI_SEND | FI_RECV));
    check(fi_ep_bind(ep.get(), &av->fid, 0));
    check(fi_enable(ep.get()));
    ASSERT_EQ(fi_av_insert(av.get(), name_of(ep.get()).bytes.data(), 1, nullptr, 0, nullptr), 1);
  }
  // Each sends to the next, around a ring that shrinks as they close.
  for (size_t ring = kEndpoints; ring > 1; endpoints[--ring].reset()) {
    const uint64_t counted = fi_cntr_read(counter.get());
    Buffers in;
    Buffers out;
    for (size_t i = 0; i < ring; ++i) {
      check(try_recv(endpoints[i].get(), in.emplace_back(kRendezvousBytes)));
      check(try_send(endpoints[i].get(), (i + 1) % ring, out.emplace_back(kRendezvousBytes, i)));
    }
    const auto entries = collect(cq.get(), 2 * ring);
    for (size_t i = 0; i < ring; ++i) {
      EXPECT_EQ(entries.at(&out[i]).err, 0);
      EXPECT_EQ(entries.at(&in[(i + 1) % ring]).source, i);
      EXPECT_TRUE(in[(i + 1) % ring].holds(kRendezvousBytes, i));
    }
    EXPECT_EQ(fi_cntr_read(counter.get()), counted + 2 * ring);
  }
}

}  // namespace
}  // namespace rdmo::test::messaging
