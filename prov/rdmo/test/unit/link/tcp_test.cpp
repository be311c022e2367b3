// The TCP link on loopback, against itself and against a bare socket that cuts the stream where it likes.
#include <netinet/in.h>
#include <sys/socket.h>

#include "harness.hpp"
#include "link/tcp/link.hpp"
#include "link/tcp/socket.hpp"
#include "os/error.hpp"

namespace rdmo::test {
namespace {

struct TcpHost final : Host {
  explicit TcpHost(const char* ip = "127.0.0.1", uint16_t number = 0,
                   std::chrono::seconds timeout = std::chrono::seconds(60),
                   size_t pending_limit = kMaxStrangers) {
    settings.timeout = timeout;
    address.target = resolve(ip, nullptr, AF_UNSPEC, true);
    address.target.port = number;
    auto shared = std::make_shared<tcp::SharedListener>(poller, bound_to(address.target), settings.timeout,
                                                        pending_limit);
    port = shared.get();
    link = std::make_unique<tcp::TcpLink>(context(), std::move(shared));
  }
  tcp::SharedListener* port;
};

void append(Blob& stream, Bytes bytes) { stream.insert(stream.end(), bytes.begin(), bytes.end()); }

void append_record(Blob& stream, const Blob& frame, const Blob& body = {}) {
  append(stream, bytes_of(tcp::RecordHeader{uint32_t(frame.size()), uint32_t(body.size())}));
  append(stream, frame);
  stream.resize(stream.size() + round_up(frame.size(), 8) - frame.size());
  append(stream, body);
}

// To its peer, the socket's host has then vanished.
void drop_all_packets(const Fd& socket) {
  constexpr int kLeastTtl = 255;  // They come with 64. A socket filter would need privileges.
  if (setsockopt(socket.get(), IPPROTO_IP, IP_MINTTL, &kLeastTtl, sizeof kLeastTtl) != 0)
    throw_errno("setsockopt");
}

class BareSocket {
 public:
  explicit BareSocket(Host& host)
      : host_(host), socket_(tcp::connect_socket(host.address.target, host.settings.timeout)) {
    tcp::tune_socket(socket_, host.settings.timeout);
  }

  void write(Bytes bytes) {
    run_until({&host_}, [&] {
      bytes = bytes.subspan(size_t(std::max<ssize_t>(tcp::send_some(socket_, bytes), 0)));
      return bytes.empty();
    });
    host_.progress();
  }
  [[nodiscard]] bool is_open() const { return tcp::discard_input(socket_); }
  void await_close() {
    run_until({&host_}, [&] { return !is_open(); });
  }

 private:
  Host& host_;
  Fd socket_;
};

class Tcp : public testing::Test {
 protected:
  // Sends the largest frames until one does not leave. Returns how many were committed.
  static size_t fill(const Side& side) {
    size_t count = 1;
    while (side.send(pattern(kMaxFrameBytes, count - 1)).value()) ++count;
    return count;
  }

  static void expect_filling(const Side& side, size_t count) {
    ASSERT_GE(side.frames.size(), count);
    for (size_t i = 0; i < count; ++i) ASSERT_TRUE(same(side.frames[i], pattern(kMaxFrameBytes, i))) << i;
  }

  TcpHost a_;
  TcpHost b_;
};

TEST_F(Tcp, FramesOfEverySizeArriveInOrder) {
  const Ends ends = connect(a_, b_);
  std::vector<Blob> frames;
  for (size_t size = 1; size < kMaxFrameBytes; size += 1 + size / 8) frames.push_back(pattern(size, size));
  frames.push_back(pattern(kMaxFrameBytes, 0));
  for (const Blob& frame : frames) {
    run_until({&a_, &b_}, [&] { return ends.near.send(frame, Urgency::kBurst).has_value(); });
  }
  run_until({&a_, &b_}, [&] { return ends.far.frames.size() == frames.size(); });
  EXPECT_TRUE(ends.far.frames == frames);
}

TEST_F(Tcp, WorksOverIpv6) {
  std::optional<TcpHost> host;
  try {
    host.emplace("::1");
  } catch (const Error& error) {
    GTEST_SKIP() << "this host has no IPv6 loopback: " << error.what();
  }
  const Ends ends = connect(a_, *host);
  ends.near.send(pattern(5, 1));
  run_until({&*host}, [&] { return !ends.far.frames.empty(); });
  EXPECT_EQ(ends.far.frames[0], pattern(5, 1));
}

TEST_F(Tcp, TheStreamMayBeCutAtAnyByte) {
  Blob stream;
  append(stream, bytes_of(tcp::Preamble{}));
  append_record(stream, pattern(3, 1));
  append_record(stream, pattern(16, 2), pattern(13, 9));
  append_record(stream, pattern(21, 3));
  for (size_t step = 1; step <= stream.size(); ++step) {
    BareSocket bare(b_);
    for (size_t at = 0; at < stream.size(); at += step) {
      bare.write(Bytes(stream).subspan(at, std::min(step, stream.size() - at)));
    }
    run_until({&b_}, [&] { return b_.accepted.size() == step && b_.accepted.back().frames.size() == 3; });
    const Side& far = b_.accepted.back();
    EXPECT_EQ(far.frames, (std::vector{pattern(3, 1), pattern(16, 2), pattern(21, 3)})) << step;
    EXPECT_EQ(far.body_bytes, 13U) << step;
  }
}

TEST_F(Tcp, GarbageEndsTheChannelAfterTheFramesBeforeIt) {
  for (const tcp::RecordHeader header :
       {tcp::RecordHeader{0, 0}, {kMaxFrameBytes + 1, 0}, {UINT32_MAX, 0}, {8, tcp::kMaxBodyBytes + 1}}) {
    Blob stream;
    append(stream, bytes_of(tcp::Preamble{}));
    append_record(stream, pattern(8, 1));
    append(stream, bytes_of(header));
    BareSocket bare(b_);
    bare.write(stream);
    bare.await_close();
    EXPECT_EQ(b_.accepted.back().frames.size(), 1U);
    EXPECT_EQ(b_.accepted.back().error, EPROTO);
  }
}

TEST_F(Tcp, AWrongPreambleOrAnAbsentLinkIsTurnedAway) {
  for (const tcp::Preamble preamble : {tcp::Preamble{.magic = {'G', 'E', 'T', ' '}},
                                       {.version = 2},
                                       {.link = LinkKind::kVerbs},
                                       {.link = LinkKind{200}}}) {
    BareSocket bare(b_);
    bare.write(bytes_of(preamble));
    bare.await_close();
  }
  EXPECT_TRUE(b_.accepted.empty());

  b_.port->set_handler(LinkKind::kTcp, nullptr);
  const Side& near = a_.dial(b_);
  run_until({&a_, &b_}, [&] { return near.error != 0; });
  EXPECT_EQ(near.error, ECONNRESET);
}

TEST_F(Tcp, APortWithoutAListenerRefuses) {
  Address nobody = b_.address;
  nobody.target.port = 0;
  const Fd holder = tcp::bind_socket(nobody.target);
  const Side& near = a_.dial(nobody);
  run_until({&a_}, [&] { return near.error != 0; });
  EXPECT_EQ(near.error, ECONNREFUSED);
}

TEST_F(Tcp, APortInUseIsAnError) { EXPECT_THROW(TcpHost("127.0.0.1", b_.address.target.port), Error); }

TEST_F(Tcp, SilentSocketsAreBoundedAndKeepNobodyOut) {
  TcpHost host("127.0.0.1", 0, std::chrono::seconds(60), 4);
  std::deque<BareSocket> silent;
  for (int i = 0; i < 6; ++i) silent.emplace_back(host);
  run_until({&host}, [&] { return std::ranges::count_if(silent, &BareSocket::is_open) == 4; });
  connect(a_, host);
}

TEST_F(Tcp, ABurstOfPeersIsAdmitted) {
  constexpr size_t kPeers = 300;
  for (size_t i = 0; i < kPeers; ++i) a_.dial(b_);
  for (size_t i = 0; i < kPeers; ++i) {
    run_until({&a_}, [&] { return a_.dialled[i].send(bytes_of(i)).has_value(); });
  }
  const auto has_frame = [](const Side& side) { return side.frames.size() == 1; };
  run_until({&b_}, [&] { return std::ranges::count_if(b_.accepted, has_frame) == kPeers; });
}

TEST_F(Tcp, UrgencyDecidesWhatIsHeld) {
  const Ends ends = connect(a_, b_);
  const Blob frame = pattern(8, 1);
  EXPECT_EQ(ends.near.send(frame, Urgency::kNow), true);
  EXPECT_EQ(ends.near.send(frame, Urgency::kBurst), true);
  EXPECT_EQ(ends.near.send(frame, Urgency::kHold), false);
  EXPECT_EQ(ends.near.send(frame, Urgency::kNow), true);
  run_until({&b_}, [&] { return ends.far.frames.size() == 4; });

  EXPECT_EQ(ends.near.send(frame, Urgency::kHold), false);
  EXPECT_TRUE(ends.near.channel->unsent());
  b_.progress();
  EXPECT_EQ(ends.far.frames.size(), 4U);
  a_.link->flush();
  run_until({&b_}, [&] { return ends.far.frames.size() == 5; });

  EXPECT_EQ(ends.near.drained, 0);
  a_.progress();
  a_.progress();
  EXPECT_EQ(ends.near.drained, 1);
  EXPECT_EQ(ends.near.send(frame, Urgency::kBurst), true);
}

TEST_F(Tcp, BurstsAreHeldOnceProgressHasFollowedSomeAtOnce) {
  const Ends ends = connect(a_, b_);
  const Blob frame = pattern(8, 1);
  run_until({&a_, &b_}, [&] {
    EXPECT_EQ(ends.near.send(frame, Urgency::kBurst), true);
    return ends.near.send(frame, Urgency::kBurst) == false;
  });
}

TEST(PollingHabit, EachPauseOverHeldFramesDoublesTheRunThatIsNeeded) {
  tcp::PollingHabit habit;
  Instant time{};
  const auto bursts_until_held = [&] {
    unsigned bursts = 0;
    for (; !habit.on_later_frame(time); ++bursts) habit.on_progress(time += std::chrono::microseconds(10));
    return bursts;
  };
  EXPECT_EQ(bursts_until_held(), 4U);
  habit.on_progress(time += std::chrono::milliseconds(1));
  EXPECT_EQ(bursts_until_held(), 8U);
  // A pause within a burst counts too.
  time += std::chrono::milliseconds(1);
  EXPECT_EQ(bursts_until_held(), 16U);
}

TEST_F(Tcp, AFullSocketHoldsTheRestAndWakesASleeper) {
  const Ends ends = connect(a_, b_);
  const size_t count = fill(ends.near);
  EXPECT_EQ(ends.near.channel->reserve(1), nullptr);
  a_.link->arm();
  run_until({&b_}, [&] { return a_.is_woken(0); });
  run_until({&a_, &b_}, [&] { return ends.far.frames.size() == count && !ends.near.channel->unsent(); });
  EXPECT_EQ(ends.near.drained, 1);
  expect_filling(ends.far, count);
}

TEST_F(Tcp, AHeldFrameWakesASleeper) {
  const Ends ends = connect(a_, b_);
  a_.arm();
  ends.near.send(pattern(8, 1), Urgency::kHold);
  EXPECT_TRUE(a_.is_woken());
}

// One test, so that the time-outs run side by side.
TEST_F(Tcp, SilenceEndsAChannelButAClosedWindowDoesNot) {
  TcpHost host("127.0.0.1", 0, std::chrono::seconds(1));
  const Ends stalled = connect(host, b_);
  const auto keep_full = [&] {
    while (stalled.near.send(pattern(kMaxFrameBytes, 0))) continue;
    (void)host.is_woken(20);
  };
  keep_full();

  Address deaf = host.address;
  deaf.target.port = 0;
  const Fd listener = tcp::bind_socket(deaf.target);
  ASSERT_EQ(listen(listener.get(), 8), 0);
  std::vector<Fd> sockets;
  const auto connect_and_vanish = [&]() -> Side& {
    Side& side = host.dial(deaf);
    Fd socket;
    run_until({&host}, [&] {
      if (!socket) socket = Fd::adopt([&] { return accept(listener.get(), nullptr, nullptr); });
      return socket && side.channel->reserve(1) != nullptr && !side.channel->unsent();
    });
    drop_all_packets(sockets.emplace_back(std::move(socket)));
    return side;
  };
  const Side& idle = connect_and_vanish();
  const Side& sending = connect_and_vanish();
  sending.send(pattern(8, 1));
  drop_all_packets(listener);
  const Side& connecting = host.dial(deaf);

  run_until({&host}, [&] {
    keep_full();
    return idle.error != 0 && sending.error != 0 && connecting.error != 0;
  });
  EXPECT_EQ(idle.error, ETIMEDOUT);
  EXPECT_EQ(sending.error, ETIMEDOUT);
  EXPECT_EQ(connecting.error, EBUSY);  // Its host still answers on other ports.
  EXPECT_EQ(stalled.near.error, 0);
}

TEST_F(Tcp, WhatLeftArrivesAlthoughThePeerSendsToAClosedChannel) {
  const Ends ends = connect(a_, b_);
  ends.far.send(pattern(8, 1));
  const size_t left = fill(ends.near) - 1;
  ends.near.channel.reset();
  ends.far.send(pattern(8, 2));
  run_until({&a_, &b_}, [&] { return ends.far.error != 0; });
  EXPECT_EQ(ends.far.error, ECONNRESET);
  expect_filling(ends.far, left);
}

TEST_F(Tcp, AFailedSendStillDeliversWhatArrived) {
  const Ends ends = connect(a_, b_);
  ends.near.send(pattern(8, 1));
  run_until({}, [&] { return !ends.near.channel->unsent(); });
  ends.near.channel.reset();
  run_until({}, [&] { return ends.far.send(pattern(8, 2)) == false; });
  EXPECT_EQ(ends.far.channel->reserve(1), nullptr);
  run_until({&b_}, [&] { return ends.far.error != 0; });
  EXPECT_EQ(ends.far.frames, std::vector<Blob>{pattern(8, 1)});
  EXPECT_EQ(ends.far.error, ECONNRESET);
}

TEST_F(Tcp, BodiesGoWhereTheReceiverSays) {
  const Blob body = pattern(5 * kMiB + 3, 7);
  const std::pair<size_t, size_t> steps_and_rooms[] = {
      {SIZE_MAX, body.size()}, {1000, body.size()}, {20 * kKiB, kMiB + 1}, {1, 0}};
  for (const auto& [step, room] : steps_and_rooms) {
    const Ends ends = connect(a_, b_);
    ends.far.body.resize(room);
    ends.far.body_step = step;
    store(ends.near.channel->reserve(8), uint64_t{1});
    ends.near.channel->begin_body(8, body.size());
    Bytes rest = body;
    run_until({&a_, &b_}, [&] {
      EXPECT_EQ(ends.near.channel->reserve(1), nullptr);
      rest = rest.subspan(ends.near.channel->write_body(rest));
      return rest.empty();
    });
    run_until({&a_, &b_}, [&] { return ends.near.send(pattern(9, 2)).has_value(); });
    run_until({&a_, &b_}, [&] { return ends.far.frames.size() == 2; });
    EXPECT_EQ(ends.far.body_bytes, body.size());
    EXPECT_TRUE(same(ends.far.body, Bytes(body).first(room)));
    EXPECT_EQ(ends.far.frames[1], pattern(9, 2));
  }
}

TEST_F(Tcp, ProgressAloneFindsColdChannelsEvenWhenSparing) {
  std::vector<Ends> all;
  all.reserve(4);
  for (int i = 0; i < 4; ++i) all.push_back(connect(a_, b_));
  for (const bool others_busy : {false, true}) {
    for (const Ends& ends : all) {
      for (int i = 0; i < 2000; ++i) b_.link->progress(others_busy);
      ends.far.frames.clear();
      ends.near.send(pattern(8, 1));
      while (ends.far.frames.empty()) b_.link->progress(others_busy);
      EXPECT_EQ(ends.far.frames[0], pattern(8, 1));
    }
  }
}

}  // namespace
}  // namespace rdmo::test
