// SPDX-License-Identifier: BSD-2-Clause
// A worker that copies gives the results that the target would, and makes them visible in the same order.
#include "one_sided/log.hpp"
#include "worker/memory.hpp"
#include "worker/ways.hpp"

namespace rdmo::test::worker {
namespace {

constexpr size_t kOrderPage = 4 * kKiB;

size_t order_pages() { return scaled(1000, 100); }
uint64_t order_rounds() { return scaled(20, 3); }

std::atomic_ref<uint64_t> word_at(uint8_t* at) { return std::atomic_ref(*reinterpret_cast<uint64_t*>(at)); }

// The target's CPU. It expects every page to be as new as the flag.
class FlagWatcher {
 public:
  FlagWatcher(uint8_t* flag, uint8_t* pages)
      : thread_([=, this](const std::stop_token& stop) {
          while (!stop.stop_requested()) {
            const uint64_t round = word_at(flag).load();
            if (round == seen_) continue;
            for (size_t page = order_pages(); page-- != 0;)
              early_ += word_at(pages + page * kOrderPage).load() < round ? 1 : 0;
            seen_ = round;
          }
        }) {}

  // The pages that were older than the flag, up to that round.
  size_t stale_pages(uint64_t round) {
    wait_until([&] { return seen_ == round; });
    return early_;
  }

 private:
  std::atomic<uint64_t> seen_ = 0;
  std::atomic<size_t> early_ = 0;
  std::jthread thread_;
};

// `send` changes the first word of each page, and then the flag, to the round's number.
using SendRound = std::function<void(Trio&, uint64_t round, Remote pages, Remote flag)>;

void expect_flag_to_land_last(const SendRound& send) {
  for_each_way([&](Trio& trio) {
    const Region heap(trio.target, (1 + order_pages()) * kOrderPage);
    const Memory mapped(trio.target, Kind::kAllocated, kOrderPage);
    for (const Region* flag : {&heap, mapped.operator->()}) {
      std::memset(heap.data(), 0, heap.size());
      FlagWatcher watcher(flag->data(), heap.data() + kOrderPage);
      for (uint64_t round = 1; round <= order_rounds(); ++round) {
        send(trio, round, heap.remote() + kOrderPage, flag->remote());
        ASSERT_EQ(watcher.stale_pages(round), 0U) << (flag == &heap ? "on the heap" : "in allocated memory");
      }
    }
  });
}

Pieces first_words(Remote pages, size_t bytes) {
  Pieces pieces;
  for (size_t page = 0; page < order_pages(); ++page) pieces.push_back({pages + page * kOrderPage, bytes});
  return pieces;
}

TEST(WorkerOrder, AScattersLastPieceLandsLast) {
  expect_flag_to_land_last([](Trio& trio, uint64_t round, Remote pages, Remote flag) {
    Pieces pieces = first_words(pages, kOrderPage);
    pieces.push_back({flag, sizeof round});
    const std::vector<uint64_t> data(order_pages() * kOrderPage / sizeof round + 1, round);
    EXPECT_EQ(trio.self.run(Verb::kWrite, data, pieces), 0);
  });
}

TEST(WorkerOrder, AtomicsLandInTheirOrder) {
  expect_flag_to_land_last([](Trio& trio, uint64_t /*round*/, Remote pages, Remote flag) {
    const std::vector<uint64_t> ones(order_pages(), 1);
    trio.self.start(Verb::kAdd, ones, first_words(pages, sizeof(uint64_t)));
    trio.self.start(Verb::kAdd, {ones.data(), sizeof(uint64_t)}, {{flag, sizeof(uint64_t)}});
    trio.self.tx_ok(2);
  });
}

// The target's CPU counts up in the region's first word, and then in its last.
void expect_reads_in_order(
    const std::function<void(Trio&, Remote flag, Remote data, std::span<uint64_t>)>& read) {
  for_each_way([&](Trio& trio) {
    const Region heap(trio.target, (2 + order_pages()) * kOrderPage);
    const size_t flag_at = heap.size() - sizeof(uint64_t);
    const std::jthread counter([&](const std::stop_token& stop) {
      for (uint64_t count = 1; !stop.stop_requested(); ++count) {
        word_at(heap.data()).store(count);
        word_at(heap.data() + flag_at).store(count);
      }
    });
    std::vector<uint64_t> words(order_pages() + 2);
    for (uint64_t round = 0, flag = 0; round < order_rounds(); flag = words.front()) {
      read(trio, heap.remote() + flag_at, heap.remote(), words);
      ASSERT_GE(words.back(), words.front());
      round += words.front() != flag ? 1 : 0;
    }
  });
}

TEST(WorkerOrder, AGatherReadsItsPiecesInTheirOrder) {
  expect_reads_in_order([](Trio& trio, Remote flag, Remote data, std::span<uint64_t> words) {
    Pieces pieces = first_words(data + kOrderPage, sizeof(uint64_t));
    pieces.insert(pieces.begin(), {flag, sizeof(uint64_t)});
    pieces.push_back({data, sizeof(uint64_t)});
    EXPECT_EQ(trio.self.run(Verb::kRead, {words.data(), words.size_bytes()}, pieces), 0);
  });
}

TEST(WorkerOrder, FetchingAtomicsReadInTheirOrder) {
  expect_reads_in_order([](Trio& trio, Remote flag, Remote data, std::span<uint64_t> words) {
    const auto fetch = [&](Remote from, uint64_t& to) {
      POST(fi_fetch_atomic(trio.self.ep, nullptr, 1, nullptr, &to, nullptr, trio.self.peer, from.addr,
                           from.key, FI_UINT64, FI_ATOMIC_READ, nullptr));
    };
    trio.worker.stop();
    fetch(flag, words.front());
    trio.self.start(Verb::kRead, {&words[1], order_pages() * sizeof(uint64_t)},
                    first_words(data + kOrderPage, sizeof(uint64_t)));
    fetch(data, words.back());
    trio.worker.resume();
    trio.self.tx_ok(3);
  });
}

// The requests that `post` makes reach the worker together, and all succeed.
void arrive_together(Trio& trio, size_t requests, const std::function<void()>& post) {
  trio.worker.stop();
  post();
  progress();
  trio.worker.resume();
  trio.self.tx_ok(requests);
}

TEST(WorkerOrder, APointerAppendGoesWhereTheWordWasJustSetToPoint) {
  for_each_way([](Trio& trio) {
    const Bytes first = pattern(24, 1);
    const Bytes second = pattern(24, 2);
    for (const bool by_atomic : {true, false}) {
      for (const bool after_an_append : {false, true}) {
        SCOPED_TRACE(testing::Message()
                     << "by_atomic " << by_atomic << ", after_an_append " << after_an_append);
        const Region area(trio.target, kKiB);
        const Remote word = area.remote();
        const uint64_t new_place = word.addr + 512;
        *area.as<uint64_t>() = word.addr + 64;
        uint64_t afterwards = 0;
        arrive_together(trio, after_an_append ? 4 : 3, [&] {
          Initiator& self = trio.self;
          if (after_an_append) self.start(Verb::kAppendPtr, first, {{word, first.size()}});
          if (by_atomic) {
            POST(fi_atomic(self.ep, &new_place, 1, nullptr, self.peer, word.addr, word.key, FI_UINT64,
                           FI_ATOMIC_WRITE, nullptr));
          } else {
            self.start(Verb::kWrite, {&new_place, sizeof new_place}, {{word, sizeof new_place}},
                       {.flags = FI_COMPLETION | FI_INJECT});
          }
          self.start(Verb::kAppendPtr, second, {{word, second.size()}});
          POST(fi_fetch_atomic(self.ep, nullptr, 1, nullptr, &afterwards, nullptr, self.peer, word.addr,
                               word.key, FI_UINT64, FI_ATOMIC_READ, nullptr));
        });
        EXPECT_EQ(afterwards, new_place + second.size());
        EXPECT_EQ(*area.as<uint64_t>(), new_place + second.size());
        EXPECT_TRUE(has_pattern(area.data() + 512, second.size(), 2));
        EXPECT_TRUE(after_an_append ? has_pattern(area.data() + 64, first.size(), 1)
                                    : all_bytes(area.data() + 64, first.size(), 0));
      }
    }
  });
}

TEST(WorkerOrder, AnAppendSeesTheHeaderThatWasJustWritten) {
  for_each_way([](Trio& trio) {
    const Log log(trio.target, kKiB, kFramed);
    const Bytes empty_header(log.data(), log.data() + sizeof(fi_rdmo_log));
    const Bytes record = pattern(40, 1);
    EXPECT_EQ(trio.self.append(log.remote(), 100, 2), 0);
    arrive_together(trio, 3, [&] {
      trio.self.start(Verb::kAppend, {record.data(), 8}, {{log.remote(), 8}});
      trio.self.start(Verb::kWrite, empty_header, {{log.remote(), empty_header.size()}});
      trio.self.start(Verb::kAppend, record, {{log.remote(), record.size()}});
    });
    EXPECT_TRUE(log.take(record.size(), 1));
    EXPECT_TRUE(log.drained());
  });
}

// The first record is the second append's pointer word.
TEST(WorkerOrder, AnAppendSeesWhatAnotherAppendHasJustChanged) {
  for_each_way([](Trio& trio) {
    const Region area(trio.target, kKiB);
    const Remote outer = area.remote();
    const Remote inner = outer + 8;
    const uint64_t new_place = outer.addr + 512;
    area.as<uint64_t>()[0] = inner.addr;
    area.as<uint64_t>()[1] = outer.addr + 64;
    const Bytes record = pattern(24, 1);
    arrive_together(trio, 2, [&] {
      trio.self.start(Verb::kAppendPtr, {&new_place, sizeof new_place}, {{outer, sizeof new_place}});
      trio.self.start(Verb::kAppendPtr, record, {{inner, record.size()}});
    });
    EXPECT_EQ(area.as<uint64_t>()[1], new_place + record.size());
    EXPECT_TRUE(has_pattern(area.data() + 512, record.size(), 1));
  });
}

}  // namespace
}  // namespace rdmo::test::worker
