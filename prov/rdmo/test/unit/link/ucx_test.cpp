// The UCX link on the real library: over loopback, or between FI_RDMO_IFACE and RDMO_TEST_PEER_IFACE.
#include <linux/if_ether.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

#include <filesystem>
#include <set>

#include "emulated_rdma.hpp"
#include "harness.hpp"
#include "link/ucx/link.hpp"
#include "link/ucx/loader.hpp"
#include "os/error.hpp"

namespace rdmo::test {
namespace {

struct UcxJob final : RdmaJob {
  UcxJob(Kind what, MutableBytes memory, const std::byte* remote, uint64_t key) {
    kind = what;
    local = memory;
    remote_address = address_of(remote);
    remote_key = key;
  }
  void on_end(End how) override {
    EXPECT_FALSE(end.has_value());
    end = how;
  }
  std::optional<End> end;
};

class UcxTest : public testing::Test {
 protected:
  using Kind = RdmaJob::Kind;
  using End = RdmaJob::End;

  static constexpr unsigned kBothWays = kPinLocalWrite | kPinRemoteRead | kPinRemoteWrite | kPinTrusted;

  static bool has_nics() { return secure_getenv("RDMO_TEST_PEER_IFACE") != nullptr; }

  static void open(Host& host, const char* variable, UcxCalls& calls) {
    const char* named = has_nics() ? secure_getenv(variable) : nullptr;
    const std::string iface = named != nullptr ? named : "lo";
    host.address.target = local_address(iface, AF_INET);
    // A sanitized build has the module beside this program.
    const auto here = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    host.settings.iface = iface;
    auto context = ucx::load_context(host.settings, host.address.target, {here, here / "../../.libs"});
    auto port = std::make_shared<tcp::SharedListener>(host.poller, bound_to(host.address.target),
                                                      host.settings.timeout);
    host.link = std::make_unique<ucx::UcxLink>(host.context(), std::move(port),
                                               std::make_shared<EmulatedRdma>(std::move(context), calls));
  }

  void SetUp() override {
    open(a_, "FI_RDMO_IFACE", a_calls_);
    open(b_, "RDMO_TEST_PEER_IFACE", b_calls_);
  }

  void until(const std::function<bool()>& done) { run_until({&a_, &b_}, done); }

  void pass(Side& from, Side& to) {
    const size_t before = to.frames.size();
    until([&] { return from.send(pattern(8, before)).has_value(); });
    until([&] { return to.frames.size() > before; });
  }

  // With a frame each way, as in a handshake.
  Ends greeted() {
    const Ends ends = connect(a_, b_);
    pass(ends.near, ends.far);
    pass(ends.far, ends.near);
    return ends;
  }

  uint64_t share(const Ends& ends, const Pin& pin) {
    const uint64_t key = ends.far.channel->share(pin);
    pass(ends.far, ends.near);
    return key;
  }

  End run(const Ends& ends, UcxJob job) {
    ends.near.channel->start(job);
    // A NIC needs no help from its host.
    run_until({&a_, has_nics() ? &a_ : &b_}, [&] { return job.end.has_value(); });
    return job.end.value_or(End::kRefused);
  }

  UcxCalls a_calls_;
  UcxCalls b_calls_;
  Host a_;
  Host b_;
};

TEST(UcxModule, IsNamedWhenItIsMissing) {
  try {
    ucx::load_context(Settings{}, local_address("lo", AF_INET), {"/nowhere"});
    ADD_FAILURE() << "it was loaded";
  } catch (const Error& error) {
    EXPECT_EQ(error.fi_errno(), ENODEV);
    EXPECT_NE(std::string(error.what()).find("/nowhere/librdmo-ucx.so is missing"), std::string::npos);
  }
}

TEST_F(UcxTest, PushesBackAndThenDrains) {
  const Ends ends = greeted();
  const size_t first = ends.far.frames.size();
  size_t count = 0;
  bool left = true;
  for (; const auto result = ends.near.send(pattern(kMaxFrameBytes, count)); ++count) left = *result;
  EXPECT_LE(count, ucx::kWindowBytes / kMaxFrameBytes + 1);
  EXPECT_FALSE(left);
  EXPECT_TRUE(ends.near.channel->unsent());
  const int drained = ends.near.drained;
  until([&] { return ends.far.frames.size() == first + count && ends.near.drained > drained; });
  for (size_t i = 0; i < count; ++i)
    EXPECT_TRUE(same(ends.far.frames[first + i], pattern(kMaxFrameBytes, i)));
}

TEST_F(UcxTest, AClosingSideDeliversWhatUcxHadNotSent) {
  // UCX has yet to connect, and gets no progress to do so.
  Side& near = a_.dial(b_);
  until([&] { return near.channel->reserve(1) != nullptr; });
  for (size_t i = 0; i < 3; ++i) ASSERT_TRUE(near.send(pattern(1000, i)).has_value());
  near.channel.reset();
  const Side& far = b_.accepted.front();
  run_until({&b_}, [&] { return far.error != 0; });
  EXPECT_EQ(far.error, ECONNRESET);
  ASSERT_EQ(far.frames.size(), 3U);
  for (size_t i = 0; i < 3; ++i) EXPECT_TRUE(same(far.frames[i], pattern(1000, i)));
}

TEST_F(UcxTest, OneOfTwoCrossedConnectionsClosesAlone) {
  Side& from_a = a_.dial(b_);
  Side& from_b = b_.dial(a_);
  until([&] { return !a_.accepted.empty() && !b_.accepted.empty(); });
  pass(from_a, b_.accepted.front());
  pass(from_b, a_.accepted.front());
  from_a.channel.reset();
  until([&] { return b_.accepted.front().error != 0; });
  pass(from_b, a_.accepted.front());
  pass(a_.accepted.front(), from_b);
}

TEST_F(UcxTest, ReconnectsToTheSameWorker) {
  for (int round = 0; round < 3; ++round) {
    const Ends ends = greeted();
    ends.near.channel.reset();
    until([&] { return ends.far.error != 0; });
  }
}

TEST_F(UcxTest, PinsForPeersOnlyWhatTheyWillGiveUp) {
  greeted();
  Blob memory(64);
  EXPECT_EQ(b_.link->pin(memory, kPinRemoteRead), nullptr);
  EXPECT_EQ(b_.link->pin(memory, kPinRemoteWrite | kPinLocalWrite), nullptr);
  EXPECT_EQ(b_.link->pin(memory, kBothWays | kPinRemoteAtomic), nullptr);
  EXPECT_NE(b_.link->pin(memory, kBothWays), nullptr);
}

TEST_F(UcxTest, WritesAndReadsEverySize) {
  const Ends ends = greeted();
  Blob memory(3 * kMiB);
  const auto pin = b_.link->pin(memory, kBothWays);
  const uint64_t key = share(ends, *pin);
  for (const size_t size : {size_t{1}, size_t{8}, kKiB, 32 * kKiB, 32 * kKiB + 1, memory.size() - 3}) {
    Blob out = pattern(size, size);
    Blob back(size);
    EXPECT_EQ(run(ends, {Kind::kWrite, out, &memory[3], key}), End::kDone);
    EXPECT_TRUE(same(Bytes(memory).subspan(3, size), out)) << size;
    EXPECT_EQ(run(ends, {Kind::kRead, back, &memory[3], key}), End::kDone);
    EXPECT_TRUE(same(back, out)) << size;
  }
}

TEST_F(UcxTest, WritesAndReadsALargeBufferInPlaceWithOneFlush) {
  const Ends ends = greeted();
  Blob memory(3 * kMiB);
  const auto pin = b_.link->pin(memory, kBothWays);
  const uint64_t key = share(ends, *pin);
  Blob local = pattern(memory.size(), 1);
  for (const Kind kind : {Kind::kWrite, Kind::kRead}) {
    EXPECT_EQ(run(ends, {kind, local, memory.data(), key}), End::kDone);
    const std::byte* next = local.data();
    for (const Bytes part : std::exchange(a_calls_.buffers, {}))
      EXPECT_EQ(std::exchange(next, next + part.size()), part.data());
    EXPECT_EQ(next, local.data() + local.size());
  }
  EXPECT_EQ(a_calls_.flushes, 1U);
}

TEST_F(UcxTest, CancellingALargeReadWaitsForUcxAndDeliversNoFrameMeanwhile) {
  const Ends ends = greeted();
  Blob memory = pattern(8 * kMiB, 1);
  const auto pin = b_.link->pin(memory, kBothWays);
  const uint64_t key = share(ends, *pin);
  Blob in(memory.size());
  UcxJob job(Kind::kRead, in, memory.data(), key);
  const size_t frames = ends.near.frames.size();
  ASSERT_TRUE(ends.far.send(pattern(8, 1)).has_value());
  a_calls_.on_progress = [&] { b_.progress(); };
  ends.near.channel->start(job);
  ends.near.channel->cancel(job);
  a_calls_.on_progress = nullptr;
  EXPECT_EQ(ends.near.frames.size(), frames);
  std::ranges::fill(in, std::byte{});
  until([&] { return ends.near.frames.size() > frames; });
  pass(ends.near, ends.far);
  pass(ends.far, ends.near);
  EXPECT_FALSE(job.end.has_value());
  EXPECT_TRUE(same(in, Blob(memory.size())));
}

TEST_F(UcxTest, WritesPastFramesThatThePeerHasNotRead) {
  const Ends ends = greeted();
  Blob memory(kKiB);
  const auto pin = b_.link->pin(memory, kBothWays);
  const uint64_t key = share(ends, *pin);
  // Enough to use up the credit of UCX's RC transport several times.
  for (size_t round = 0; round < 20; ++round) {
    while (ends.near.send(pattern(4 * kKiB, round))) continue;
    Blob out = pattern(memory.size(), round);
    EXPECT_EQ(run(ends, {Kind::kWrite, out, memory.data(), key}), End::kDone);
    EXPECT_TRUE(same(memory, out));
    until([&] { return ends.near.channel->reserve(1) != nullptr && !ends.near.channel->unsent(); });
  }
}

TEST_F(UcxTest, RefusesABadJobAndCarriesOn) {
  const Ends ends = greeted();
  Blob memory(256);
  auto pin = b_.link->pin(MutableBytes(memory).subspan(64, 64), kBothWays);
  const uint64_t key = share(ends, *pin);
  Blob out = pattern(8, 1);
  EXPECT_EQ(run(ends, {Kind::kWrite, out, &memory[64], key + 1}), End::kRefused);
  EXPECT_EQ(run(ends, {Kind::kWrite, out, &memory[63], key}), End::kRefused);
  EXPECT_EQ(run(ends, {Kind::kWrite, out, &memory[121], key}), End::kRefused);
  EXPECT_EQ(run(ends, {Kind::kFetchAdd, out, &memory[64], key}), End::kRefused);
  EXPECT_TRUE(same(memory, Blob(256)));
  EXPECT_EQ(run(ends, {Kind::kWrite, out, &memory[120], key}), End::kDone);
  pin.reset();
  pass(ends.far, ends.near);
  EXPECT_EQ(run(ends, {Kind::kWrite, out, &memory[64], key}), End::kRefused);
}

TEST_F(UcxTest, ACancelledReadLeavesItsBufferAloneAndHoldsFramesBack) {
  const Ends ends = greeted();
  Blob memory = pattern(32 * kKiB, 1);
  const auto pin = b_.link->pin(memory, kBothWays);
  const uint64_t key = share(ends, *pin);
  Blob in(memory.size());
  UcxJob job(Kind::kRead, in, memory.data(), key);
  ends.near.channel->start(job);
  ends.near.channel->cancel(job);
  EXPECT_EQ(ends.near.channel->reserve(1), nullptr);
  pass(ends.near, ends.far);
  EXPECT_FALSE(job.end.has_value());
  EXPECT_TRUE(same(in, Blob(memory.size())));
  EXPECT_EQ(run(ends, {Kind::kRead, in, memory.data(), key}), End::kDone);
  EXPECT_TRUE(same(in, memory));
}

TEST_F(UcxTest, ClosesWithJobsUnderWay) {
  if (!has_nics()) GTEST_SKIP() << "over TCP, UCX may abort the side that answers a closed endpoint";
  const Ends ends = greeted();
  Blob memory(kMiB);
  const auto pin = b_.link->pin(memory, kBothWays);
  const uint64_t key = share(ends, *pin);
  Blob local(kMiB);
  UcxJob read(Kind::kRead, local, memory.data(), key);
  UcxJob write(Kind::kWrite, local, memory.data(), key);
  ends.near.channel->start(read);
  ends.near.channel->start(write);
  ends.near.channel.reset();
  until([&] { return ends.far.error != 0; });
  EXPECT_FALSE(read.end || write.end);
}

TEST_F(UcxTest, CarriesTheEndpointsTrafficClass) {
  if (!has_nics()) GTEST_SKIP() << "UCX cannot mark its TCP";
  constexpr uint16_t kRocePort = 4791;
  a_.settings.dscp = b_.settings.dscp = 18;
  SetUp();
  const Ends ends = greeted();
  const Fd tap =
      Fd::open("socket", [] { return socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK, htons(ETH_P_IP)); });
  pass(ends.near, ends.far);
  std::set<int> classes;
  struct {
    iphdr ip;
    udphdr udp;
  } packet{};
  while (recv(tap.get(), &packet, sizeof packet, 0) > 0) {
    if (packet.ip.protocol == IPPROTO_UDP && packet.udp.dest == htons(kRocePort))
      classes.insert(packet.ip.tos >> 2);
  }
  EXPECT_EQ(classes, std::set{18});
}

// The receiving half of a channel, without UCX.
class UcxOrder : public testing::Test, ucx::Messages::Owner {
 protected:
  bool arrive(uint64_t number, uint64_t acknowledged = 0) {
    return messages_.receive({1, ucx::MessageKind::kFrame, number, acknowledged}, bytes_of(number));
  }

  std::vector<uint64_t> delivered_;

 private:
  void schedule() noexcept override {}
  bool deliver(ucx::MessageKind /*kind*/, Bytes payload) override {
    delivered_.push_back(load<uint64_t>(payload.data()));
    return true;
  }
  [[nodiscard]] ucx::Endpoint* endpoint() const noexcept override { return nullptr; }

  ucx::BouncePool bounce_pool_;
  ucx::Messages messages_{bounce_pool_, *this};
};

TEST_F(UcxOrder, IsRestoredAndRepeatsAreDropped) {
  for (const uint64_t number : {2, 1, 2, 0, 1, 4, 3}) EXPECT_TRUE(arrive(number));
  EXPECT_EQ(delivered_, (std::vector<uint64_t>{0, 1, 2, 3, 4}));
}

TEST_F(UcxOrder, RefusesWhatNoPeerCouldSend) {
  EXPECT_FALSE(arrive(0, 1));
  uint64_t number = 1;
  while (number < 100'000 && arrive(number)) ++number;
  EXPECT_LT(number, 100'000U);
  EXPECT_TRUE(delivered_.empty());
}

}  // namespace
}  // namespace rdmo::test
