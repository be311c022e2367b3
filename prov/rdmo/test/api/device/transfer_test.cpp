// SPDX-License-Identifier: BSD-2-Clause
// Data to and from device memory arrives whole, and before whatever announces it.
#include <cstring>
#include <deque>
#include <set>

#include "device/rig.hpp"
#include "one_sided/log.hpp"
#include "worker/memory.hpp"

namespace rdmo::test::device {
namespace {

constexpr std::array kPlacements{std::pair{Kind::kDevice, Kind::kDevice},
                                 std::pair{Kind::kDevice, Kind::kHost},
                                 std::pair{Kind::kHost, Kind::kDevice}};

uint64_t word_in(Buffer& buffer, size_t index = 0) {
  uint64_t word = 0;
  std::memcpy(&word, buffer.contents() + index * sizeof word, sizeof word);
  return word;
}

DEVICE_TEST(on_shm_or_tcp(), DeviceTransfer, GoesEachWayAtEachSize) {
  Ends ends(with_hmem({.hints = [](fi_info& hints) { hints.domain_attr->mr_mode = FI_MR_VIRT_ADDR; }}));
  for (const size_t bytes :
       {size_t{1}, size_t{512}, size_t{513}, 8 * kKiB, 8 * kKiB + 1, 40 * kKiB, kLarge, kHuge}) {
    for (const auto& [ours, theirs] : kPlacements) {
      SCOPED_TRACE(testing::Message() << bytes << " bytes, kinds " << int(ours) << " and " << int(theirs));
      Buffer local(ends.self, ours, bytes);
      Buffer remote(ends.target, theirs, bytes);
      ends.send(local, remote);
      ends.write(local, remote);
      ends.read(local, remote);
    }
  }
  EXPECT_EQ(gpu::board().pageable_copies, 0U);
}

// A neighbour that has such memory mapped copies with the CPU.
DEVICE_TEST(between_neighbours(), DeviceTransfer, StaysOffTheMappingOfAllocatorMemory) {
  Ends ends;
  const worker::Memory mapped(ends.target, worker::Kind::kAllocated, kLarge);
  for (const size_t bytes : {size_t{8}, kSmall, kLarge}) {
    for (const Kind kind : {Kind::kHost, Kind::kHost, Kind::kDevice}) {
      Buffer from(ends.self, kind, bytes);
      Buffer back(ends.self, kind, bytes);
      post_write(ends.self, ends.peer, from.fill(++ends.seed), mapped->remote());
      ends.self.tx_ok();
      post_read(ends.self, ends.peer, back, mapped->remote());
      ends.self.tx_ok();
      EXPECT_TRUE(back.holds(ends.seed)) << bytes;
    }
  }
}

// Buffers that alternate between the host and two devices, and hold consecutive parts of one pattern.
class MixedList {
 public:
  MixedList(Node& node, std::initializer_list<size_t> sizes, bool starts_on_host) {
    for (const size_t bytes : sizes) {
      const size_t index = buffers_.size();
      const Kind kind = (index % 2 == 0) == starts_on_host ? Kind::kHost : Kind::kDevice;
      const Buffer& buffer = buffers_.emplace_back(node, kind, bytes, static_cast<int>(index / 2 % 2));
      list.push_back({buffer.address(), bytes});
      descriptors.push_back(buffer.desc());
      pieces.push_back({buffer.remote().addr, bytes, buffer.remote().key});
      bytes_ += bytes;
    }
  }

  void fill(uint64_t seed) {
    const Bytes whole = pattern(bytes_, seed);
    size_t at = 0;
    for (Buffer& buffer : buffers_)
      std::memcpy(buffer.contents(), &whole[std::exchange(at, at + buffer.size())], buffer.size());
  }

  testing::AssertionResult holds(uint64_t seed) {
    Bytes whole;
    for (Buffer& buffer : buffers_)
      whole.insert(whole.end(), buffer.contents(), buffer.contents() + buffer.size());
    return has_pattern(whole.data(), bytes_, seed);
  }

  std::vector<iovec> list;
  std::vector<void*> descriptors;
  std::vector<fi_rma_iov> pieces;

 private:
  std::deque<Buffer> buffers_;
  size_t bytes_ = 0;
};

DEVICE_TEST(on_shm_or_tcp(), DeviceTransfer, TakesListsOfHostAndDeviceBuffers) {
  Ends ends;
  for (const size_t unit : {size_t{7}, size_t{700}, 70 * kKiB}) {
    for (const bool starts_on_host : {true, false}) {
      SCOPED_TRACE(unit);
      MixedList ours(ends.self, {unit, 2 * unit, 3 * unit, 4 * unit}, starts_on_host);
      MixedList theirs(ends.target, {4 * unit + 1, unit, 2 * unit, 3 * unit - 1}, true);
      ours.fill(1);
      POST(fi_recvv(ends.target.ep, theirs.list.data(), theirs.descriptors.data(), 4, FI_ADDR_UNSPEC,
                    nullptr));
      POST(fi_sendv(ends.self.ep, ours.list.data(), ours.descriptors.data(), 4, ends.peer, nullptr));
      ends.target.rx_ok();
      EXPECT_TRUE(theirs.holds(1));
      ends.self.tx_ok();

      const fi_msg_rma both{
          ours.list.data(), ours.descriptors.data(), 4, ends.peer, theirs.pieces.data(), 4, nullptr, 0};
      ours.fill(2);
      POST(fi_writemsg(ends.self.ep, &both, FI_COMPLETION));
      ends.self.tx_ok();
      EXPECT_TRUE(theirs.holds(2));
      theirs.fill(3);
      POST(fi_readmsg(ends.self.ep, &both, FI_COMPLETION));
      ends.self.tx_ok();
      EXPECT_TRUE(ours.holds(3));
    }
  }
}

DEVICE_TEST(on_shm_or_tcp(), DeviceTransfer, OverlappingPiecesLandInOrder) {
  constexpr size_t kPieces = 16;
  Ends ends;
  for (const size_t piece : {size_t{16}, kPage, 64 * kKiB}) {
    for (const Kind kind : {Kind::kDevice, Kind::kHost}) {
      Buffer from(ends.self, kind, kPieces * piece);
      Buffer into(ends.target, Kind::kDevice, kPieces * piece);
      from.fill(1);
      Bytes expected(into.size());
      std::vector<fi_rma_iov> pieces;
      for (size_t i = 0; i < kPieces; ++i) {
        pieces.push_back({mix(i) % (2 * piece), piece, into.remote().key});
        std::memcpy(&expected[pieces.back().addr], from.contents() + i * piece, piece);
      }
      POST(fi_rdmo_scatter(ends.self.ep, from.address(), from.size(), from.desc(), ends.peer, pieces.data(),
                           kPieces, nullptr));
      ends.self.tx_ok();
      EXPECT_TRUE(same_bytes(into.contents(), expected.data(), expected.size())) << piece;
    }
  }
}

DEVICE_TEST(on_shm_or_tcp(), DeviceTransfer, DataPrecedesCqDataCountersSignalsAndTails) {
  Ends ends(with_hmem(), with_hmem({.caps = FI_MSG | FI_RMA | FI_ATOMIC | FI_RMA_EVENT, .counters = true}));
  Buffer word(ends.target, Kind::kDevice, 8);
  const Log log(ends.target, 2 * kMiB, kFramedRing);
  fid_ep* const ep = ends.self.ep;
  for (const size_t bytes : {kSmall, kLarge}) {
    Buffer from(ends.self, Kind::kDevice, bytes);
    Buffer into(ends.target, Kind::kDevice, bytes);
    const Remote at = into.remote();
    POST(
        fi_writedata(ep, from.fill(1).address(), bytes, from.desc(), 7, ends.peer, at.addr, at.key, nullptr));
    EXPECT_EQ(ends.target.rx_ok().data, 7U);
    EXPECT_TRUE(into.holds(1));
    ends.self.tx_ok();

    const uint64_t counted = fi_cntr_read(ends.target.remote_counter);
    post_write(ends.self, ends.peer, from.fill(2), at);
    wait_until([&] { return fi_cntr_read(ends.target.remote_counter) > counted; });
    EXPECT_TRUE(into.holds(2));
    ends.self.tx_ok();

    const fi_rdmo_signal signal{word.remote().addr, word.remote().key, bytes, FI_ATOMIC_WRITE};
    POST(fi_rdmo_write_signal(ep, from.fill(3).address(), bytes, from.desc(), ends.peer, at.addr, at.key,
                              &signal, nullptr));
    wait_until([&] { return word_in(word) == bytes; });
    EXPECT_TRUE(into.holds(3));
    ends.self.tx_ok();

    POST(fi_rdmo_append(ep, from.fill(4).address(), bytes, from.desc(), ends.peer, log.remote().addr,
                        log.remote().key, nullptr));
    wait_until([&] { return !log.drained(); });
    EXPECT_TRUE(log.take(bytes, 4));
    ends.self.tx_ok();
  }
}

DEVICE_TEST(on_shm_or_tcp(), DeviceTransfer, AtomicsTakeEachOperandFromEitherMemory) {
  Ends ends;
  for (unsigned places = 1; places < 16; ++places) {
    const auto kind = [&](unsigned bit) { return (places >> bit & 1) != 0 ? Kind::kDevice : Kind::kHost; };
    Buffer operand(ends.self, kind(0), 8);
    Buffer compared(ends.self, kind(1), 8);
    Buffer result(ends.self, kind(2), 8);
    Buffer word(ends.target, kind(3), 8);
    const Remote at = word.fill(1).remote();
    POST(fi_compare_atomic(ends.self.ep, operand.fill(2).address(), 1, operand.desc(),
                           compared.fill(1).address(), compared.desc(), result.address(), result.desc(),
                           ends.peer, at.addr, at.key, FI_UINT64, FI_CSWAP, nullptr));
    ends.self.tx_ok();
    EXPECT_TRUE(result.holds(1)) << places;
    POST(fi_fetch_atomic(ends.self.ep, operand.address(), 1, operand.desc(), result.address(), result.desc(),
                         ends.peer, at.addr, at.key, FI_UINT64, FI_SUM, nullptr));
    ends.self.tx_ok();
    EXPECT_TRUE(result.holds(2)) << places;
    EXPECT_EQ(word_in(word), 2 * word_in(operand)) << places;
  }
}

DEVICE_TEST(on_shm_or_tcp(), DeviceTransfer, EachOfManyInFlightEndsOnce) {
  constexpr size_t kDepth = 300;
  Ends ends;
  std::deque<Buffer> sources;
  std::deque<Buffer> sinks;
  std::set<const void*> due;
  size_t receives = 0;
  for (size_t i = 0; i < kDepth; ++i) {
    const size_t bytes = 1 + mix(i) % (i % 10 == 0 ? 2 * kLarge : 20 * kKiB);
    const auto [ours, theirs] = kPlacements[mix(i) / 7 % kPlacements.size()];
    const bool reads = i % 3 == 2;
    Buffer& from = sources.emplace_back(reads ? ends.target : ends.self, ours, bytes).fill(i);
    Buffer& into = sinks.emplace_back(reads ? ends.self : ends.target, theirs, bytes);
    due.insert(reads ? &into : &from);
  }
  for (size_t i = 0; i < kDepth; i += 3, ++receives) {
    post_send(ends.self, ends.peer, sources[i]);
    post_write(ends.self, ends.peer, sources[i + 1], sinks[i + 1].remote());
    post_read(ends.self, ends.peer, sinks[i + 2], sources[i + 2].remote());
  }
  for (size_t i = 0; i < kDepth; i += 3) post_receive(ends.target, sinks[i]);
  ends.target.rx_ok(receives);
  while (!due.empty()) ASSERT_EQ(due.erase(ends.self.tx_ok().op_context), 1U);
  for (size_t i = 0; i < kDepth; ++i) EXPECT_TRUE(sinks[i].holds(i)) << i;
  progress_for(std::chrono::milliseconds(5));
  EXPECT_FALSE(poll_cq(ends.self.tx_cq) || poll_cq(ends.target.rx_cq));
}

}  // namespace
}  // namespace rdmo::test::device
