// SPDX-License-Identifier: BSD-2-Clause
// Buffers that take many messages.
#include "messaging/transfer.hpp"

namespace rdmo::test::messaging {
namespace {

constexpr size_t kLeastRoom = 100;

// Its receiver releases a buffer once less than kLeastRoom is left.
struct PackingDuo : Duo {
  explicit PackingDuo(bool selective = false)
      : Duo({}, {.caps = kUsualCaps | FI_MULTI_RECV, .selective = selective, .enable = false}) {
    check(fi_setopt(&receiver.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &kLeastRoom, sizeof(size_t)));
    check(fi_enable(receiver.ep));
    introduce();
  }

  // The messages in `buffer`, by address, up to its release. That may have an entry of its own.
  std::map<const void*, Completion> read_until_released(const Buffer& buffer) {
    std::map<const void*, Completion> messages;
    for (bool released = false; !released;) {
      const Completion entry = receiver.rx_ok();
      EXPECT_EQ(entry.op_context, &buffer);
      if ((entry.flags & FI_RECV) != 0) messages.emplace(entry.buf, entry);
      released = (entry.flags & FI_MULTI_RECV) != 0;
    }
    return messages;
  }
};

TEST(MultiReceive, FillsOneBufferAfterAnother) {
  constexpr size_t kEach = 96;
  constexpr size_t kPerBuffer = 4;
  PackingDuo duo;
  size_t least = 0;
  size_t option_size = sizeof least;
  EXPECT_EQ(fi_getopt(&duo.receiver.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, &option_size),
            0);
  EXPECT_EQ(least, kLeastRoom);

  for (const bool unexpected : {false, true}) {
    Buffers in;
    Buffers out;
    const auto post_buffers = [&] {
      // One more message would fit in each, but the room for it is under the minimum.
      for (int i = 0; i < 2; ++i)
        post_recv(duo.receiver, in.emplace_back((kPerBuffer + 1) * kEach), {.flags = FI_MULTI_RECV});
    };
    if (!unexpected) post_buffers();
    for (size_t i = 0; i < 2 * kPerBuffer; ++i) post_send(duo.sender, duo.to, out.emplace_back(kEach, i));
    if (unexpected) {
      duo.settle();
      post_buffers();
    }
    uint64_t seed = 0;
    for (Buffer& buffer : in) {
      const auto messages = duo.read_until_released(buffer);
      ASSERT_EQ(messages.size(), kPerBuffer);
      for (size_t i = 0; i < kPerBuffer; ++i) {
        EXPECT_EQ(messages.at(buffer.data() + i * kEach).len, kEach);
        EXPECT_TRUE(has_pattern(buffer.data() + i * kEach, kEach, seed++));
      }
    }
    duo.sender.tx_ok(out.size());
  }
}

TEST(MultiReceive, IsReleasedOnlyAfterItsSlowestMessage) {
  PackingDuo duo;
  const std::array sizes{kRendezvousBytes, kSegmentedBytes, kEagerBytes, size_t{128}};
  Buffer in(sizes[0] + sizes[1] + sizes[2] + sizes[3]);
  Buffers out;
  post_recv(duo.receiver, in, {.flags = FI_MULTI_RECV});
  for (const size_t size : sizes) post_send(duo.sender, duo.to, out.emplace_back(size, size));
  const auto messages = duo.read_until_released(in);
  ASSERT_EQ(messages.size(), sizes.size());
  const uint8_t* at = in.data();
  for (const size_t size : sizes) {
    EXPECT_EQ(messages.at(at).len, size);
    EXPECT_TRUE(has_pattern(at, size, size));
    at += size;
  }
}

TEST(MultiReceive, ItsReleaseIsReportedUnderSelectiveCompletion) {
  PackingDuo duo(true);
  Buffer in(3 * 128);
  Buffer out(128, 1);
  post_recv(duo.receiver, in, {.flags = FI_MULTI_RECV});
  for (int i = 0; i < 3; ++i) post_send(duo.sender, duo.to, out);
  EXPECT_NE(duo.receiver.rx_ok().flags & FI_MULTI_RECV, 0U);
  for (size_t i = 0; i < 3; ++i) EXPECT_TRUE(has_pattern(in.data() + i * 128, 128, 1));
  duo.settle();
}

TEST(MultiReceive, AMessageLargerThanTheBufferIsTruncatedAndReleasesIt) {
  PackingDuo duo;
  Buffer in(512);
  Buffer out(kEagerBytes, 1);
  post_recv(duo.receiver, in, {.flags = FI_MULTI_RECV});
  post_send(duo.sender, duo.to, out);
  const Completion entry = duo.receiver.wait_rx();
  EXPECT_EQ(entry.err, FI_ETRUNC);
  EXPECT_EQ(entry.buf, in.data());
  EXPECT_EQ(entry.olen, kEagerBytes - 512);
  EXPECT_TRUE(in.holds(512, 1));
  if ((entry.flags & FI_MULTI_RECV) == 0) {
    EXPECT_TRUE(duo.read_until_released(in).empty());
  }
}

TEST(MultiReceive, APartlyUsedBufferCanBeCancelled) {
  PackingDuo duo;
  Buffer in(kEagerBytes);
  Buffer out(64, 1);
  post_recv(duo.receiver, in, {.flags = FI_MULTI_RECV});
  post_send(duo.sender, duo.to, out);
  EXPECT_EQ(duo.receiver.rx_ok().flags, FI_MSG | FI_RECV);
  EXPECT_EQ(fi_cancel(&duo.receiver.ep->fid, &in), 0);
  const Completion entry = duo.receiver.wait_rx();
  EXPECT_EQ(entry.err, FI_ECANCELED);
  EXPECT_EQ(entry.op_context, &in);
  post_send(duo.sender, duo.to, out);
  duo.settle();
  EXPECT_TRUE(in.holds(64, 1));
}

}  // namespace
}  // namespace rdmo::test::messaging
