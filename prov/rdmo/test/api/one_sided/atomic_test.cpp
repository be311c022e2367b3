// SPDX-License-Identifier: BSD-2-Clause
// Standard atomics: results against a model, order, and atomicity.
#include <thread>

#include "one_sided/atomic_model.hpp"
#include "one_sided/caller.hpp"
#include "one_sided/stream.hpp"

namespace rdmo::test {
namespace {

enum class Form { kPlain, kFetch, kCompare };

bool form_has(Form form, fi_op op) {
  if (form == Form::kCompare) return op >= FI_CSWAP;
  return op < FI_CSWAP && (form == Form::kFetch || op != FI_ATOMIC_READ);
}

int ask_valid(fid_ep* ep, Form form, fi_datatype type, fi_op op, size_t* count) {
  if (form == Form::kPlain) return fi_atomicvalid(ep, type, op, count);
  return form == Form::kFetch ? fi_fetch_atomicvalid(ep, type, op, count)
                              : fi_compare_atomicvalid(ep, type, op, count);
}

// Element i of the three arrays is the i-th combination of the samples.
struct Operands {
  explicit Operands(const AtomicType& type) {
    const std::vector<AtomicValue> samples = type.samples();
    for (const AtomicValue& in_target : samples) {
      for (const AtomicValue& in_source : samples) {
        for (const AtomicValue& in_compare : samples) {
          type.append(target, in_target);
          type.append(source, in_source);
          type.append(compare, in_compare);
        }
      }
    }
  }

  Bytes target, source, compare;
};

void check_atomic(Rig& rig, const Region& region, const AtomicType& type, const Operands& operands, Form form,
                  fi_op op, size_t first, size_t count) {
  const size_t offset = first * type.size;
  const size_t len = count * type.size;
  const uint8_t* target = &operands.target[offset];
  const uint8_t* source = &operands.source[offset];
  const uint8_t* compare = &operands.compare[offset];
  std::memcpy(region.data(), target, len);
  std::memset(region.data() + len, 0xee, type.size);
  Bytes result(len);
  fid_ep* ep = rig.self.ep;
  const uint64_t addr = region.remote().addr;
  const uint64_t key = region.remote().key;
  const fi_addr_t peer = rig.self.peer;
  post([&] {
    if (form == Form::kPlain)
      return fi_atomic(ep, source, count, nullptr, peer, addr, key, type.id, op, nullptr);
    if (form == Form::kFetch)
      return fi_fetch_atomic(ep, op == FI_ATOMIC_READ ? nullptr : source, count, nullptr, result.data(),
                             nullptr, peer, addr, key, type.id, op, nullptr);
    return fi_compare_atomic(ep, source, count, nullptr, compare, nullptr, result.data(), nullptr, peer, addr,
                             key, type.id, op, nullptr);
  });
  EXPECT_EQ(rig.self.tx_ok().flags, FI_ATOMIC | (form == Form::kPlain ? FI_WRITE : FI_READ));
  for (size_t at = 0; at < len; at += type.size) {
    const AtomicValue before = type.load(target + at);
    const AtomicValue after = type.apply(op, before, type.load(source + at), type.load(compare + at));
    ASSERT_TRUE(type.load(region.data() + at) == after) << "element " << first + at / type.size;
    ASSERT_TRUE(form == Form::kPlain || type.load(&result[at]) == before)
        << "element " << first + at / type.size;
  }
  EXPECT_TRUE(all_bytes(region.data() + len, type.size, 0xee));
}

void check_type_and_op(Rig& rig, const Region& region, const AtomicType& type, const Operands& operands,
                       fi_op op) {
  const size_t count = operands.target.size() / type.size;
  for (const Form form : {Form::kPlain, Form::kFetch, Form::kCompare}) {
    SCOPED_TRACE(testing::Message() << "type " << type.id << ", operation " << op << ", form "
                                    << static_cast<int>(form));
    size_t most = 0;
    const bool valid = form_has(form, op) && type.has(op);
    ASSERT_EQ(ask_valid(rig.self.ep, form, type.id, op, &most), valid ? 0 : -FI_EOPNOTSUPP);
    if (!valid) continue;
    ASSERT_GE(most, count);
    check_atomic(rig, region, type, operands, form, op, 0, count);
    // One 64-bit integer is what a NIC can do by itself.
    if (type.id != FI_INT64 && type.id != FI_UINT64) continue;
    for (size_t i = 0; i < count; i += scaled(1, 31))
      check_atomic(rig, region, type, operands, form, op, i, 1);
  }
}

TEST(Atomic, EveryTypeAndOperationAgreesWithTheModel) {
  Rig rig;
  const Region region(rig.target, 8 * kKiB);
  for (const AtomicType& type : atomic_types()) {
    const Operands operands(type);
    for (int op = FI_MIN; op <= FI_MSWAP; ++op)
      check_type_and_op(rig, region, type, operands, static_cast<fi_op>(op));
  }
}

TEST(Atomic, PostingAnInvalidPairIsRefused) {
  Rig rig;
  const Region region(rig.target, 64);
  const Bytes source(64, 1);
  const auto call = [&](int type, int op) {
    return fi_atomic(rig.self.ep, source.data(), 1, nullptr, rig.self.peer, region.remote().addr,
                     region.remote().key, static_cast<fi_datatype>(type), static_cast<fi_op>(op), nullptr);
  };
  for (const auto& [type, op] : {std::pair<int, int>{FI_DOUBLE, FI_BOR},
                                 {FI_FLOAT_COMPLEX, FI_MIN},
                                 {FI_UINT8, FI_CSWAP},
                                 {FI_UINT8, FI_ATOMIC_READ},
                                 {FI_UINT64, FI_RDMO_OP_APPEND},
                                 {FI_UINT8, 483},
                                 {FI_UINT8, 40},
                                 {40, FI_SUM}})
    EXPECT_EQ(call(type, op), -FI_EOPNOTSUPP) << type << ' ' << op;
  EXPECT_EQ(rig.self.flush(), 0);
  EXPECT_TRUE(all_bytes(region.data(), 64, 0));
}

TEST(Atomic, AReadNeedsOnlyTheRightToRead) {
  Rig rig;
  const Region region(rig.target, 8, FI_REMOTE_READ);
  *region.as<uint64_t>() = 42;
  uint64_t result = 0;
  POST(fi_fetch_atomic(rig.self.ep, nullptr, 1, nullptr, &result, nullptr, rig.self.peer,
                       region.remote().addr, region.remote().key, FI_UINT64, FI_ATOMIC_READ, nullptr));
  rig.self.tx_ok();
  EXPECT_EQ(result, 42U);
}

TEST(Atomic, ALargeCompareSwapTakesItsArraysInPieces) {
  constexpr size_t kCount = 20'000;
  Rig rig;
  const Region region(rig.target, 4 * kCount);
  std::vector<uint32_t> source(kCount), compare(kCount), result(kCount);
  for (uint32_t i = 0; i < kCount; ++i) {
    region.as<uint32_t>()[i] = i;
    source[i] = ~i;
    compare[i] = i % 3 == 0 ? i : i + 1;
  }
  const auto cut = [](std::vector<uint32_t>& values, size_t at) {
    return std::array<fi_ioc, 2>{{{values.data(), at}, {&values[at], kCount - at}}};
  };
  const auto sources = cut(source, 1);
  const auto compares = cut(compare, 9000);
  auto results = cut(result, kCount - 1);
  POST(fi_compare_atomicv(rig.self.ep, sources.data(), nullptr, 2, compares.data(), nullptr, 2,
                          results.data(), nullptr, 2, rig.self.peer, region.remote().addr,
                          region.remote().key, FI_UINT32, FI_CSWAP, nullptr));
  rig.self.tx_ok();
  for (uint32_t i = 0; i < kCount; ++i) {
    ASSERT_EQ(result[i], i);
    ASSERT_EQ(region.as<uint32_t>()[i], i % 3 == 0 ? ~i : i);
  }
}

TEST(Atomic, SmallAndLargeOnesApplyInTheOrderPosted) {
  constexpr size_t kRounds = 40;
  Rig rig(without_cma());
  const std::vector<uint64_t> ones(16 * kKiB, 1);
  const Region region(rig.target, 8 * ones.size());
  const Remote last_word = region.remote() + (region.size() - 8);
  std::array<uint64_t, kRounds> fetched{};
  for (size_t i = 0; i < kRounds; ++i) {
    if (i % 8 == 1) {
      rig.self.start(Verb::kAdd, ones, {{region.remote(), region.size()}});
    } else {
      rig.self.start(Verb::kAdd, {ones.data(), 8}, {{last_word, 8}});
    }
    rig.self.start(Verb::kAdd, {ones.data(), 8}, {{last_word, 8}}, {.fetched = {&fetched[i], 1}});
  }
  rig.self.tx_ok(2 * kRounds);
  for (size_t i = 0; i < kRounds; ++i) EXPECT_EQ(fetched[i], 2 * i + 1);
}

// An array changes several elements at a time, from the first that is aligned for that.
TEST_IF(!with_worker(), Atomicity, HoldsForAnArrayAgainstTheTargetsCpu) {
  constexpr size_t kElements = 13;
  Rig rig;
  const Region region(rig.target, (kElements + 2) * sizeof(uint32_t));
  const std::span words(region.as<uint32_t>(), kElements + 2);
  const std::vector<uint32_t> ones(kElements, 1);
  const Remote second = region.remote() + sizeof(uint32_t);
  const auto remote_adds = static_cast<uint32_t>(scaled(20'000, 200));
  uint32_t own_adds = 0;
  {
    const std::jthread adder([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++own_adds) {
        for (uint32_t& word : words) ++std::atomic_ref(word);
      }
    });
    for (uint32_t i = 0; i < remote_adds; ++i) {
      POST(fi_inject_atomic(rig.self.ep, ones.data(), kElements, rig.self.peer, second.addr, second.key,
                            FI_UINT32, FI_SUM));
    }
    ASSERT_EQ(rig.self.flush(), 0);
  }
  for (size_t i = 0; i < words.size(); ++i)
    EXPECT_EQ(words[i], own_adds + (i == 0 || i > kElements ? 0 : remote_adds)) << "element " << i;
}

// Adds 1 to a 64-bit word, a double and a 128-bit word `count` times, and appends as many records.
void contend(Channel& parent, uint16_t writer, size_t count) {
  Initiator self(parent.receive<Address>());
  const auto words = parent.receive<Remote>();
  const auto log = parent.receive<Remote>();
  const std::vector<uint64_t> one{1, 0};
  const double real_one = 1;
  std::vector<uint64_t> tickets(count);
  for (size_t i = 0; i < count; ++i) {
    self.start(Verb::kAdd, {one.data(), 8}, {{words, 8}}, {.fetched = {&tickets[i], 1}});
    POST(fi_inject_atomic(self.ep, &real_one, 1, self.peer, words.addr + 8, words.key, FI_DOUBLE, FI_SUM));
    POST(fi_inject_atomic(self.ep, one.data(), 1, self.peer, words.addr + 16, words.key, FI_UINT128, FI_SUM));
  }
  self.tx_ok(count);
  write_stream(self, self.peer, log, {.writer = writer}, count);
  EXPECT_EQ(self.flush(), 0);
  parent.send_bytes(tickets.data(), 8 * count);
}

TEST(Atomicity, HoldsAcrossInitiatorsAndAcrossEndpointsOnTheirOwnThreads) {
  constexpr uint16_t kWriters = 4;
  const size_t count = scaled(10'000, 200);
  std::vector<std::unique_ptr<Peer>> writers;
  for (uint16_t i = 0; i < kWriters; ++i)
    writers.push_back(std::make_unique<Peer>([&](Channel& parent) { contend(parent, i, count); }));
  Node first;
  Node second(first, {});
  const Region words(first, 32);
  const Log log(first, kStreamRing, kWaitingRing);
  StreamReader reader(log, kWriters);
  std::vector<uint64_t> tickets(kWriters * count);
  second.paused = true;
  {
    const std::jthread driver([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::yield()) fi_cq_read(second.tx_cq, nullptr, 0);
    });
    for (size_t i = 0; i < kWriters; ++i) {
      writers[i]->send((i % 2 == 0 ? first : second).address());
      writers[i]->send(words.remote());
      writers[i]->send(log.remote());
    }
    wait_until([&] {
      reader.drain();
      return reader.total() == tickets.size();
    });
    for (size_t i = 0; i < kWriters; ++i) writers[i]->receive_bytes(&tickets[i * count], 8 * count);
  }
  std::sort(tickets.begin(), tickets.end());
  for (size_t i = 0; i < tickets.size(); ++i) ASSERT_EQ(tickets[i], i);
  EXPECT_EQ(*words.as<uint64_t>(), tickets.size());
  EXPECT_EQ(*words.as<double>(8), static_cast<double>(tickets.size()));
  EXPECT_EQ(*words.as<uint64_t>(16), tickets.size());
}

}  // namespace
}  // namespace rdmo::test
