// SPDX-License-Identifier: BSD-2-Clause
// Regions of several buffers, at the target and through a worker.
#include "messaging/transfer.hpp"
#include "one_sided/log.hpp"
#include "worker/memory.hpp"
#include "worker/ways.hpp"

namespace rdmo::test::runtimes {
namespace {

constexpr uint64_t kSpreadKey = 0x5b'0000'0001;
constexpr uint8_t kGapByte = 0xc7;

// A region whose buffers lie in falling order, with gaps between them.
class Spread {
 public:
  Spread(Node& node, const std::vector<size_t>& lengths, uint64_t access = kRemoteAccess) {
    size_t room = kGap;
    for (const size_t length : lengths) room += rounded(length) + kGap;
    arena_.assign(room + kGap, kGapByte);
    uint8_t* at =
        arena_.data() + arena_.size() - reinterpret_cast<uintptr_t>(arena_.data() + arena_.size()) % kGap;
    for (const size_t length : lengths) {
      at -= rounded(length) + kGap;
      buffers.push_back({at, length});
      std::memset(at, 0, length);
      size += length;
    }
    fid_mr* opened = nullptr;
    check(
        fi_mr_regv(node.domain, buffers.data(), buffers.size(), access, 0, kSpreadKey, 0, &opened, nullptr));
    mr.reset(opened);
    const bool by_address = (node.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0;
    remote = {by_address ? reinterpret_cast<uintptr_t>(buffers.front().iov_base) : 0, fi_mr_key(opened)};
  }

  // Does it hold these bytes, with the gaps unchanged?
  [[nodiscard]] testing::AssertionResult holds(const Bytes& expected) const {
    Bytes image(arena_.size(), kGapByte);
    const uint8_t* next = expected.data();
    for (const iovec& buffer : buffers) {
      std::copy_n(next, buffer.iov_len,
                  image.begin() + (static_cast<uint8_t*>(buffer.iov_base) - arena_.data()));
      next += buffer.iov_len;
    }
    return same_bytes(arena_.data(), image.data(), image.size());
  }

 private:
  static constexpr size_t kGap = 64;
  static size_t rounded(size_t length) { return (length + kGap - 1) / kGap * kGap; }

  Bytes arena_;

 public:
  std::vector<iovec> buffers;
  size_t size = 0;
  Remote remote;
  Owned<fid_mr> mr;
};

Options with_region_buffers(size_t count) {
  return {.hints = [count](fi_info& hints) { hints.domain_attr->mr_iov_limit = count; }};
}

// Ranges within a buffer, up to its end, from its start, and over one or all of the borders.
void read_and_write_across(Node& target, Initiator& self) {
  const Spread spread(target, {40, 0, kPulled, 2 * kPulled});
  Bytes expected(spread.size);
  const std::vector<std::pair<size_t, size_t>> ranges{{0, 8},
                                                      {32, 8},
                                                      {40, 8},
                                                      {39, 2},
                                                      {8, 200},
                                                      {kPulled, 4000},
                                                      {40 + kPulled, kPulled},
                                                      {50, 2 * kPulled},
                                                      {0, spread.size},
                                                      {spread.size - 1, 1},
                                                      {spread.size, 0}};
  uint64_t seed = 0;
  for (const auto& [offset, length] : ranges) {
    SCOPED_TRACE(testing::Message() << length << " bytes at " << offset);
    const Bytes out = pattern(length, ++seed);
    std::ranges::copy(out, expected.begin() + static_cast<ptrdiff_t>(offset));
    ASSERT_EQ(self.run(Verb::kWrite, out, {{spread.remote + offset, length}}), 0);
    ASSERT_TRUE(spread.holds(expected));
    Bytes in(length);
    ASSERT_EQ(self.run(Verb::kRead, in, {{spread.remote + offset, length}}), 0);
    ASSERT_EQ(in, out);
  }
  const Bytes out = pattern(48, 99);
  const auto piece = [&](size_t offset) { return Piece{spread.remote + offset, 16}; };
  EXPECT_EQ(self.run(Verb::kWrite, out, {piece(32), piece(kPulled + 32), piece(spread.size - 15)}),
            FI_EACCES);
  EXPECT_NE(self.last.text.find("piece 2"), std::string::npos) << self.last.text;
  EXPECT_TRUE(spread.holds(expected));
  ASSERT_EQ(self.run(Verb::kWrite, out, {piece(32), piece(kPulled + 32), piece(0)}), 0);
  std::copy_n(out.begin(), 16, expected.begin() + 32);
  std::copy_n(out.begin() + 16, 16, expected.begin() + kPulled + 32);
  std::copy_n(out.begin() + 32, 16, expected.begin());
  EXPECT_TRUE(spread.holds(expected));
}

void add_across(Node& target, Initiator& self) {
  const Spread spread(target, {16, 20, 28});
  const std::vector<uint64_t> operands{1, 2, 3, 4};
  std::vector<uint64_t> old(4, 9);
  for (int round = 0; round < 2; ++round)
    ASSERT_EQ(self.run(Verb::kAdd, operands, {{spread.remote, 32}}, {.fetched = old}), 0);
  EXPECT_EQ(old, operands);
  EXPECT_EQ(self.run(Verb::kAdd, operands, {{spread.remote + 8, 32}}), FI_EINVAL) << "half a word in each";
  Bytes expected(spread.size);
  for (size_t i = 0; i < operands.size(); ++i) expected[8 * i] = static_cast<uint8_t>(2 * operands[i]);
  EXPECT_TRUE(spread.holds(expected));
}

void append_and_signal_in_later_buffers(Node& target, Initiator& self) {
  const Spread spread(target, {64, 1024, 64});
  auto* log = static_cast<fi_rdmo_log*>(spread.buffers[1].iov_base);
  check(fi_rdmo_log_init(log, 1024, 0));
  const fi_rdmo_signal signal{
      .addr = spread.remote.addr + 64 + 1024, .key = spread.remote.key, .value = 7, .op = FI_SUM};
  const Bytes record = pattern(24, 1);
  ASSERT_EQ(self.append(spread.remote + 64, 8, 2), 0);
  ASSERT_EQ(self.run(Verb::kAppendByWrite, record, {{spread.remote + 64, 24}}, {.signal = &signal}), 0);
  EXPECT_EQ(fi_rdmo_log_tail(log), 32U);
  EXPECT_EQ(*static_cast<uint64_t*>(spread.buffers[2].iov_base), 7U);

  // The word at the start of the first buffer points into a window at the end of the last.
  auto& word = *static_cast<uint64_t*>(spread.buffers[0].iov_base);
  const Remote window = spread.remote + (spread.size - 32);
  word = window.addr;
  ASSERT_EQ(self.run(Verb::kAppendPtr, record, {{spread.remote, 24}, {window, 32}}), 0);
  EXPECT_EQ(word, window.addr + 24);
  EXPECT_TRUE(has_pattern(static_cast<uint8_t*>(spread.buffers[2].iov_base) + 32, 24, 1));
  word = spread.remote.addr + 56;
  EXPECT_EQ(self.run(Verb::kAppendPtr, record, {{spread.remote, 24}}), FI_EACCES) << "a record over a border";
}

void count_refresh_and_close(Node& target, Initiator& self) {
  const auto counter = messaging::open_counter(target.domain);
  Spread spread(target, {16, 16, 16});
  check(fi_mr_bind(spread.mr.get(), &counter->fid, FI_REMOTE_WRITE));
  const Bytes out = pattern(48, 1);
  ASSERT_EQ(self.run(Verb::kWrite, out, {{spread.remote, 48}}), 0);
  check(fi_mr_refresh(spread.mr.get(), spread.buffers.data(), spread.buffers.size(), 0));
  ASSERT_EQ(self.run(Verb::kWrite, {&out[32], 16}, {{spread.remote + 32, 16}}), 0);
  wait_until([&] { return fi_cntr_read(counter.get()) >= 2; });
  EXPECT_EQ(fi_cntr_read(counter.get()), 2U);
  spread.mr.reset();
  for (const size_t offset : {0, 32})
    EXPECT_EQ(self.run(Verb::kWrite, pattern(16, 2), {{spread.remote + offset, 16}}), FI_EACCES);
  EXPECT_TRUE(spread.holds(out));
}

void use_regions_of_several_buffers(Node& target, Initiator& self) {
  read_and_write_across(target, self);
  add_across(target, self);
  append_and_signal_in_later_buffers(target, self);
  count_refresh_and_close(target, self);
}

TEST(RegionBuffers, FollowEachOtherInAddressesOfEitherKind) {
  for (const int mode : {0, FI_MR_VIRT_ADDR | FI_MR_PROV_KEY}) {
    Rig rig({}, {.hints = [mode](fi_info& hints) { hints.domain_attr->mr_mode = mode; }});
    use_regions_of_several_buffers(rig.target, rig.self);
  }
}

TEST_IF(worker::once_only() || worker::has_two_rdma_devices(), WorkerRegionBuffers, AreServedByEveryWay) {
  worker::for_each_way([](worker::Trio& trio) { use_regions_of_several_buffers(trio.target, trio.self); });
}

// Allocator memory is mapped by neighbours and by a worker, unlike the heap between it.
void write_over_both_kinds_of_memory(Node& target, Initiator& self) {
  const worker::Memory mapped(target, worker::Kind::kAllocated, 128);
  Bytes heap(64);
  const std::array<iovec, 3> buffers{{{mapped->data() + 64, 64}, {heap.data(), 64}, {mapped->data(), 64}}};
  fid_mr* opened = nullptr;
  check(fi_mr_regv(target.domain, buffers.data(), 3, kRemoteAccess, 0, kSpreadKey, 0, &opened, nullptr));
  const Owned<fid_mr> mr(opened);
  for (uint64_t seed = 0; seed < 3; ++seed) {
    const Bytes out = pattern(192, seed);
    ASSERT_EQ(self.run(Verb::kWrite, out, {{{0, kSpreadKey}, 192}}), 0);
    for (size_t i = 0; i < buffers.size(); ++i)
      EXPECT_TRUE(same_bytes(buffers[i].iov_base, &out[64 * i], 64));
  }
}

TEST(RegionBuffers, MayBeOfBothKindsOfMemory) {
  Rig rig;
  write_over_both_kinds_of_memory(rig.target, rig.self);
}

TEST_IF(worker::once_only(), WorkerRegionBuffers, MayBeOfBothKindsOfMemoryAndAreLentWholeOrNotAtAll) {
  worker::Trio trio({}, {.flags = {"--max-regions", "4"}});
  {
    const Spread two(trio.target, {8, 8});
    fid_mr* refused = nullptr;
    const std::vector<iovec> three(3, two.buffers.front());
    EXPECT_EQ(fi_mr_regv(trio.target.domain, three.data(), 3, kRemoteAccess, 0, 1, 0, &refused, nullptr),
              -FI_ENOSPC);
    EXPECT_EQ(trio.self.run(Verb::kWrite, pattern(8, 1), {{{0, 1}, 8}}), FI_EACCES);
  }
  write_over_both_kinds_of_memory(trio.target, trio.self);
}

TEST(RegionBuffers, ServeAsTheDescriptorOfEach) {
  messaging::Duo duo;
  const size_t bytes = messaging::kRendezvousBytes;
  const Spread out(duo.sender, {64, bytes}, FI_SEND);
  const Spread in(duo.receiver, {64, bytes}, FI_RECV);
  fill_pattern(out.buffers[1].iov_base, bytes, 1);
  POST(fi_recv(duo.receiver.ep, in.buffers[1].iov_base, bytes, fi_mr_desc(in.mr.get()), FI_ADDR_UNSPEC,
               nullptr));
  POST(fi_send(duo.sender.ep, out.buffers[1].iov_base, bytes, fi_mr_desc(out.mr.get()), duo.to, nullptr));
  duo.sender.tx_ok();
  duo.receiver.rx_ok();
  EXPECT_TRUE(has_pattern(in.buffers[1].iov_base, bytes, 1));
}

TEST_IF(worker::once_only(), RegionBuffers, AreAsManyAsTheHintsAskAndEachCutCountsAsAPiece) {
  EXPECT_EQ(messaging::query(make_hints().get())->domain_attr->mr_iov_limit, 4U);
  EXPECT_EQ(messaging::query(make_hints(with_region_buffers(257)).get()), nullptr);
  Rig rig({}, with_region_buffers(256));
  const Spread spread(rig.target, std::vector<size_t>(256, 8));
  const Bytes out = pattern(4 * spread.size + 1, 1);
  Pieces pieces(4, {spread.remote, spread.size});
  pieces.push_back({spread.remote, 1});
  EXPECT_EQ(rig.self.run(Verb::kWrite, out, pieces), FI_EMSGSIZE);
  EXPECT_TRUE(spread.holds(Bytes(spread.size)));
  pieces.pop_back();
  EXPECT_EQ(rig.self.run(Verb::kWrite, {out.data(), 4 * spread.size}, pieces), 0);
  EXPECT_TRUE(spread.holds({out.end() - 1 - static_cast<ptrdiff_t>(spread.size), out.end() - 1}));
}

TEST_IF(worker::once_only(), RegionBuffers, AllowNoChainAndAppendsAloneOnlyInTheFirst) {
  Rig rig;
  const Spread spread(rig.target, {1024, 1024}, FI_RDMO_APPEND);
  for (const iovec& buffer : spread.buffers)
    check(fi_rdmo_log_init(static_cast<fi_rdmo_log*>(buffer.iov_base), buffer.iov_len, 0));
  EXPECT_EQ(rig.self.append(spread.remote, 8, 1), 0);
  EXPECT_EQ(rig.self.append(spread.remote + 1024, 8, 1), FI_EACCES);
  fid_mr* refused = nullptr;
  EXPECT_EQ(fi_mr_regv(rig.target.domain, spread.buffers.data(), 2, kRemoteAccess | FI_RDMO_CHAIN, 0, 1, 0,
                       &refused, nullptr),
            -FI_EOPNOTSUPP);
  const std::array<iovec, 2> wrapping{{{nullptr, SIZE_MAX}, {nullptr, 2}}};
  EXPECT_EQ(fi_mr_regv(rig.target.domain, wrapping.data(), 2, kRemoteAccess, 0, 1, 0, &refused, nullptr),
            -FI_EINVAL);
}

}  // namespace
}  // namespace rdmo::test::runtimes
