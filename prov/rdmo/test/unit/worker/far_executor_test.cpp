// The 13 defects of DOCA's RDMO worker, against the asynchronous executor, and what its cache and batches
// promise.
#include "../proto/seeds.hpp"
#include "rig.hpp"

namespace rdmo::test {
namespace {

constexpr Reason kFine = Reason::kNone;
constexpr size_t kPulledSize = 3 * kSegmentBytes + 5;

void with_rigs(const std::function<void(Rig&)>& body) {
  for_each_seed(8, [&](Dice& dice) {
    Rig rig(dice.word());
    body(rig);
  });
}

Call to_pointer(Bytes record, uint64_t word, uint64_t key, std::optional<Piece> window = std::nullopt) {
  Call call = Call::append(record, key);
  call.post.header.verb = Verb::kAppendPointer;
  call.pieces[0].address = word;
  if (window) call.pieces.push_back(*window);
  return call;
}

Call with_pieces(Call call, std::vector<Piece> pieces) {
  call.pieces = std::move(pieces);
  return call;
}

std::vector<Blob> records_in(const fi_rdmo_log* log) {
  std::vector<Blob> records;
  uint64_t position = fi_rdmo_log_head(log);
  size_t length = 0;
  while (const void* record = fi_rdmo_log_read(log, &position, &length)) {
    records.push_back(blob_of({static_cast<const std::byte*>(record), length}));
  }
  EXPECT_EQ(position, fi_rdmo_log_tail(log));
  return records;
}

// Each record is noise salted with its length, so any part of one that is missing shows.
Bytes record_of(size_t length) { return noise(length, length); }

void watch_for_torn_records(Rig& rig, const FarArea& area) {
  rig.memory.observer = [&area] {
    for (const Blob& record : records_in(area.log())) EXPECT_TRUE(equal(record, record_of(record.size())));
  };
}

bool all_zero(Bytes bytes) { return equal(bytes, Blob(bytes.size())); }

TEST(FarDefects, D01_AnUnknownKeyIsNoSuccess) {
  with_rigs([](Rig& rig) {
    const FarArea& area = rig.lend_log(1, 4096, 0);
    EXPECT_EQ(rig.run(Call::append(record_of(8), 2)), Reason::kUnknownKey);
    EXPECT_EQ(rig.run(with_pieces(Call::append(record_of(16), 1), {{0, 8, 1}, {0, 8, 2}})),
              Reason::kUnknownKey);
    rig.inject(Call::write(record_of(8), 0, 2));
    EXPECT_EQ(rig.run(Call::flush()), Reason::kUnknownKey);
    EXPECT_EQ(fi_rdmo_log_tail(area.log()), 0U);
  });
}

TEST(FarDefects, D02_TheTailDoesNotMoveBeforeTheDataIsChecked) {
  with_rigs([](Rig& rig) {
    const FarArea& word = rig.lend(1, 64);
    const FarArea& data = rig.lend(2, 64);
    Ticket& wrong_key = rig.post(to_pointer(record_of(8), 0, 1, Piece{0, 64, 3}));
    Ticket& too_long = rig.post(to_pointer(record_of(65), 0, 1, Piece{0, 64, 2}));
    EXPECT_EQ(rig.run(to_pointer(record_of(8), 0, 1, Piece{0, 64, 2})), kFine);
    EXPECT_EQ(rig.run(Call::flush()), kFine);
    EXPECT_EQ(wrong_key.reason(), Reason::kUnknownKey);
    EXPECT_EQ(too_long.reason(), Reason::kWindowFull);
    EXPECT_EQ(word.word(), 8U);
    EXPECT_TRUE(equal(data.bytes().first(8), record_of(8)) && all_zero(data.bytes().subspan(8)));
  });
}

TEST(FarDefects, D03_ThePointersOwnAddressIsChecked) {
  with_rigs([](Rig& rig) {
    const FarArea& area = rig.lend(1, 64);
    EXPECT_EQ(rig.run(to_pointer(record_of(8), 64, 1)), Reason::kOutOfBounds);
    EXPECT_EQ(rig.run(to_pointer(record_of(8), 60, 1)), Reason::kOutOfBounds);
    EXPECT_EQ(rig.run(to_pointer(record_of(8), 4, 1)), Reason::kMisaligned);
    EXPECT_EQ(rig.counts.header_reads, 0U);
    EXPECT_TRUE(all_zero(area.bytes()));
  });
}

TEST(FarDefects, D04_NoRangePassesByWrapping) {
  with_rigs([](Rig& rig) {
    const FarArea& area = rig.lend(1, 64);
    EXPECT_EQ(rig.run(Call::write(record_of(16), UINT64_MAX - 7, 1)), Reason::kOutOfBounds);
    area.set_word(UINT64_MAX - 7);
    EXPECT_EQ(rig.run(to_pointer(record_of(16), 0, 1)), Reason::kOutsideWindow);
    EXPECT_EQ(area.word(), UINT64_MAX - 7);
    EXPECT_TRUE(all_zero(area.bytes().subspan(8)));
  });
}

TEST(FarDefects, D05_AScatterOfAnySizeIsAppliedWholeAndInOrder) {
  with_rigs([](Rig& rig) {
    for (const size_t piece_bytes : {size_t{8}, size_t{3000}}) {
      const FarArea& area = rig.lend(piece_bytes, 16 * piece_bytes);
      const Bytes data = noise(64 * piece_bytes, 5);
      Blob model(area.region.length);
      std::vector<Piece> pieces;
      for (size_t i = 0; i < 64; ++i) {
        pieces.push_back({rig.dice.below(15 * piece_bytes), piece_bytes, piece_bytes});
        std::memcpy(&model[pieces.back().address], &data[i * piece_bytes], piece_bytes);
      }
      std::vector<Piece> spoilt = pieces;
      spoilt.back().address = area.region.length - 1;
      EXPECT_EQ(rig.run(with_pieces(Call::write(data, 0, 0), spoilt)), Reason::kOutOfBounds);
      EXPECT_TRUE(all_zero(area.bytes()));
      EXPECT_EQ(rig.run(with_pieces(Call::write(data, 0, 0), pieces)), kFine);
      EXPECT_TRUE(equal(area.bytes(), model));
    }
  });
}

TEST(FarDefects, D06_FailuresAndDeregistrationSpareRequestsInFlight) {
  with_rigs([](Rig& rig) {
    FarArea& closing = rig.lend_log(1, kMiB, FI_RDMO_LOG_FRAMED);
    const FarArea& staying = rig.lend_log(2, kMiB, FI_RDMO_LOG_FRAMED);
    std::vector<Ticket*> doubtful;
    std::vector<Ticket*> sure;
    for (size_t i = 1; i <= 12; ++i) {
      doubtful.push_back(&rig.post(Call::append(record_of(i % 4 == 0 ? kPulledSize : i), 1)));
      rig.post(with_pieces(Call::write(record_of(16), 0, 0), {{512, 8, 2}, {0, 8, 3}}));
      sure.push_back(&rig.post(Call::append(record_of(i), 2)));
    }
    for (size_t rounds = rig.dice.below(40); rounds != 0; --rounds) rig.round();
    rig.revoke(closing);
    const Blob at_close = blob_of(closing.bytes());
    size_t applied = 0;
    for (Ticket* ticket : doubtful) applied += rig.end_of(*ticket) == kFine ? 1 : 0;
    for (Ticket* ticket : sure) EXPECT_EQ(rig.end_of(*ticket), kFine);
    EXPECT_TRUE(equal(closing.bytes(), at_close));
    EXPECT_EQ(records_in(closing.log()).size(), applied);
    EXPECT_EQ(records_in(staying.log()).size(), sure.size());
  });
}

TEST(FarDefects, D07_TheTailMovesForSmallAndLargeRecordsAlike) {
  with_rigs([](Rig& rig) {
    const FarArea& area = rig.lend(1, kMiB);
    area.set_word(8);
    constexpr std::array kSizes{size_t{5}, kPulledSize, size_t{64}, kPulledSize + 1, size_t{1}};
    for (const size_t size : kSizes) rig.post(to_pointer(record_of(size), 0, 1));
    EXPECT_EQ(rig.run(Call::flush()), kFine);
    size_t at = 8;
    for (const size_t size : kSizes)
      EXPECT_TRUE(equal(area.bytes().subspan(std::exchange(at, at + size), size), record_of(size)));
    EXPECT_EQ(area.word(), at);
  });
}

TEST(FarDefects, D08_NoRecordIsLostBehindAFencedFlush) {
  with_rigs([](Rig& rig) {
    const FarArea& area = rig.lend_log(1, 4096, FI_RDMO_LOG_FRAMED);
    rig.post(Call::append(record_of(1), 1));
    rig.post(Call::flush().fenced());
    rig.post(Call::append(record_of(2), 1));
    EXPECT_EQ(rig.run(Call::append(record_of(3), 1)), kFine);
    EXPECT_EQ(records_in(area.log()),
              (std::vector{blob_of(record_of(1)), blob_of(record_of(2)), blob_of(record_of(3))}));
  });
}

TEST(FarDefects, D09_TheTailNeedsNoFlushAndNoFlushPublishesAnUnfinishedRecord) {
  with_rigs([](Rig& rig) {
    const FarArea& area = rig.lend_log(1, kMiB, FI_RDMO_LOG_FRAMED);
    watch_for_torn_records(rig, area);
    Ticket& large = rig.second.post(Rig::kProxy, Call::append(record_of(kPulledSize), 1));
    for (size_t i = 1; i <= 6; ++i) {
      EXPECT_EQ(rig.run(Call::append(record_of(300 + i), 1)), kFine);
      EXPECT_GE(records_in(area.log()).size(), i);
      EXPECT_EQ(rig.run(Call::flush()), kFine);
    }
    EXPECT_EQ(rig.end_of(large), kFine);
    EXPECT_EQ(records_in(area.log()).size(), 7U);
  });
}

TEST(FarDefects, D10_TheConsumerCanResetTheTail) {
  with_rigs([](Rig& rig) {
    const FarArea& word = rig.lend(1, 64);
    const FarArea& log = rig.lend_log(2, 64, 0);
    for (uint64_t turn = 0; turn < 4; ++turn) {
      word.set_word(8);
      EXPECT_EQ(fi_rdmo_log_init(log.log(), log.region.length, 0), 0);
      rig.post(to_pointer(noise(24, turn), 0, 1));
      rig.post(Call::append(noise(24, turn), 2));
      EXPECT_EQ(rig.run(Call::flush()), kFine);
      EXPECT_EQ(word.word(), 32U);
      EXPECT_TRUE(equal(word.bytes().subspan(8, 24), noise(24, turn)));
      EXPECT_EQ(records_in(log.log()), std::vector<Blob>{blob_of(noise(24, turn))});
    }
  });
}

TEST(FarDefects, D11_AnOverflowIsReportedAndHangsNoFlush) {
  with_rigs([](Rig& rig) {
    const FarArea& area = rig.lend_log(1, 64, FI_RDMO_LOG_RING);
    EXPECT_EQ(rig.run(Call::append(record_of(48), 1)), kFine);
    rig.inject(Call::append(record_of(17), 1));
    EXPECT_EQ(rig.run(Call::flush().fenced()), Reason::kLogFull);
    fi_rdmo_log_release(area.log(), 48);
    EXPECT_EQ(rig.run(Call::append(record_of(17), 1)), kFine);
    EXPECT_EQ(rig.run(Call::flush()), kFine);
  });
}

TEST(FarDefects, D12_AnImmediateReadSucceedsAndAFailedWriteBackFails) {
  with_rigs([](Rig& rig) {
    const FarArea& area = rig.lend_log(1, 4096, FI_RDMO_LOG_FRAMED);
    rig.memory.immediate_percent = rig.memory.speed_percent = 100;
    EXPECT_EQ(rig.run(Call::append(record_of(1), 1)), kFine);
    rig.memory.immediate_percent = rig.memory.speed_percent = 50;
    for (const uint64_t failing :
         {address_of(area.log()), address_of(&area.log()->tail), address_of(area.log() + 1) + 16}) {
      rig.memory.fails = [&](const worker::Transfer&, uint64_t address) { return address == failing; };
      EXPECT_EQ(rig.run(Call::append(record_of(2), 1)), Reason::kTargetMemory);
    }
    rig.memory.fails = nullptr;
    EXPECT_EQ(rig.run(Call::append(record_of(3), 1)), kFine);
    EXPECT_EQ(records_in(area.log()), (std::vector{blob_of(record_of(1)), blob_of(record_of(3))}));
  });
}

TEST(FarDefects, D13_QueuesAreBoundedAndAKeyOpensOnlyItsOwnDomain) {
  for_each_seed(2, [](Dice& dice) {
    Rig rig(dice.word());
    const FarArea& area = rig.lend_log(1, 4096, 0);
    EXPECT_EQ(rig.end_of(rig.first.post(Rig::kOtherProxy, Call::append(record_of(1), 1))),
              Reason::kUnknownKey);
    // This target never takes a notice.
    Call notifying = Call::append(record_of(1), 1);
    notifying.post.header.flags |= kNotify;
    Ticket* last = nullptr;
    for (size_t i = 0; i <= control::kNoticeWindow; ++i) last = &rig.post(notifying);
    rig.run_until([&] { return fi_rdmo_log_tail(area.log()) >= control::kNoticeWindow; });
    rig.run_a_while();
    EXPECT_EQ(fi_rdmo_log_tail(area.log()), control::kNoticeWindow);
    EXPECT_TRUE(last->waits());
  });
}

TEST(FarExecutor, ARequestIsAnsweredOnlyOnceItsNoticeIsAtTheTarget) {
  with_rigs([](Rig& rig) {
    const FarArea& area = rig.lend_log(1, 4096, 0);
    const control::NoticeBoard& board = rig.boards[0];
    const auto on_board = [&](const worker::Transfer&, uint64_t at) {
      return within(at - address_of(&board), 1, sizeof board);
    };
    Call notifying = Call::append(record_of(1), 1);
    notifying.post.header.flags |= kNotify;
    rig.memory.stalls = on_board;
    Ticket& stalled = rig.post(notifying);
    rig.run_until([&] { return fi_rdmo_log_tail(area.log()) != 0; });
    rig.run_a_while();
    EXPECT_TRUE(stalled.waits());
    rig.memory.stalls = nullptr;
    EXPECT_EQ(rig.end_of(stalled), kFine);
    EXPECT_EQ(board.tail, 1U);

    // A notice that could not be written fails its request, and goes with the next.
    rig.memory.fails = on_board;
    EXPECT_EQ(rig.run(notifying), Reason::kTargetMemory);
    rig.memory.fails = nullptr;
    EXPECT_EQ(rig.run(notifying), kFine);
    EXPECT_EQ(board.tail, 3U);
    for (size_t i = 0; i < 3; ++i) EXPECT_EQ(board.notices.at(i).length, record_of(1).size());
  });
}

TEST(FarExecutor, ARunOfAppendsReadsItsHeaderOnce) {
  with_rigs([](Rig& rig) {
    const FarArea& area = rig.lend_log(1, kMiB, FI_RDMO_LOG_FRAMED);
    // The first append's data is held up, so the log stays busy while the others come.
    rig.memory.stalls = [](const worker::Transfer& transfer, uint64_t) { return transfer.writes; };
    for (size_t i = 0; i < 100; ++i) rig.post(Call::append(record_of(i), 1));
    rig.run_a_while();
    rig.memory.stalls = nullptr;
    EXPECT_EQ(rig.run(Call::flush()), kFine);
    EXPECT_EQ(records_in(area.log()).size(), 100U);
    EXPECT_EQ(rig.counts.header_reads, 1U);
    EXPECT_LE(rig.counts.batches, 2U);
  });
}

TEST(FarExecutor, AHeaderThatIsBeingReadPausesOnlyItsInitiator) {
  with_rigs([](Rig& rig) {
    const FarArea& slow = rig.lend_log(1, 4096, 0);
    rig.lend_log(2, 4096, 0);
    rig.memory.stalls = [&](const worker::Transfer&, uint64_t address) {
      return address == address_of(slow.log());
    };
    Ticket& paused = rig.post(Call::append(record_of(8), 1));
    Ticket& behind = rig.post(Call::append(record_of(8), 2));
    EXPECT_EQ(rig.end_of(rig.second.post(Rig::kProxy, Call::append(record_of(8), 2))), kFine);
    rig.run_a_while();
    EXPECT_TRUE(paused.waits() && behind.waits());
    rig.memory.stalls = nullptr;
    EXPECT_EQ(rig.end_of(paused), kFine);
    EXPECT_EQ(rig.end_of(behind), kFine);
  });
}

TEST(FarExecutor, TwoWritersPassRecordsThroughASmallWaitingRing) {
  with_rigs([](Rig& rig) {
    const FarArea& area = rig.lend_log(1, 2048, FI_RDMO_LOG_RING | FI_RDMO_LOG_FRAMED | FI_RDMO_LOG_WAIT);
    watch_for_torn_records(rig, area);
    constexpr size_t kEach = 40;
    // The length tells the writer and the record's number.
    for (size_t i = 0; i < 2 * kEach; ++i)
      (i % 2 == 0 ? rig.first : rig.second).post(Rig::kProxy, Call::append(record_of(7 * i), 1));
    std::array<size_t, 2> next{0, 1};
    rig.run_until([&] {
      size_t length = 0;
      if (rig.dice.chance(30) && fi_rdmo_log_peek(area.log(), &length) != nullptr) {
        EXPECT_EQ(length / 7, std::exchange(next[length % 2], next[length % 2] + 2));
        fi_rdmo_log_release(area.log(), length);
      }
      return next[0] + next[1] == 4 * kEach + 1;
    });
  });
}

TEST(FarExecutor, AtomicsOnOneWordAreAtomicAndInOrder) {
  with_rigs([](Rig& rig) {
    const FarArea& area = rig.lend(1, 64);
    const uint64_t one = 1;
    std::array<uint64_t, 100> old{};
    Ticket* last = nullptr;
    for (size_t i = 0; i < old.size(); ++i) {
      const Call add =
          Call::atomic(FI_SUM, bytes_of(one), std::as_writable_bytes(std::span(&old[i], 1)), 8, 1);
      last = &(i % 2 == 0 ? rig.first : rig.second).post(Rig::kProxy, add);
      if (rig.dice.chance(30)) rig.round();
    }
    EXPECT_EQ(rig.run(Call::flush()), kFine);
    EXPECT_EQ(rig.end_of(*last), kFine);
    EXPECT_EQ(area.word(8), old.size());
    for (size_t i = 2; i < old.size(); ++i) EXPECT_LT(old[i - 2], old[i]);
    std::ranges::sort(old);
    EXPECT_EQ(std::ranges::adjacent_find(old), old.end());
  });
}

// Requests from a seed on a few words, of which the first is a pointer word, and what the target makes of
// them.
class Script {
 public:
  static constexpr size_t kWords = 8;
  static constexpr size_t kRequests = 60;
  using Words = std::array<uint64_t, kWords>;

  explicit Script(Rig& rig) : rig_(rig), area_(rig.lend(1, 4096)) {
    area_.set_word(words_[0] = sizeof(Words));
    states.push_back(words_);
    for (size_t i = 0; i < kRequests; ++i) {
      post(operands_[i], fetched[i], expected[i]);
      if (rig.dice.chance(10)) rig.round();
    }
  }

  [[nodiscard]] Words visible() const { return load<Words>(area_.bytes().data()); }

  std::vector<Words> states;  // After each store.
  std::array<uint64_t, kRequests> fetched{};
  std::array<uint64_t, kRequests> expected{};

 private:
  void set(size_t word, uint64_t value) {
    words_[word] = value;
    states.push_back(words_);
  }

  void post(std::array<uint64_t, 3>& values, uint64_t& result, uint64_t& due) {
    for (uint64_t& value : values) value = sizeof(Words) + rig_.dice.below(1000);
    const MutableBytes to = std::as_writable_bytes(std::span(&result, 1));
    const size_t word = rig_.dice.below(kWords);
    const size_t kind = rig_.dice.below(5);
    due = kind < 4 ? words_[kind == 3 ? 0 : word] : 0;
    if (kind == 0) {
      rig_.post(Call::read(to, 8 * word, 1));
    } else if (kind <= 2) {
      const bool adds = kind == 1 && word != 0;
      rig_.post(Call::atomic(adds ? FI_SUM : FI_ATOMIC_WRITE, bytes_of(values[0]), to, 8 * word, 1));
      set(word, values[0] + (adds ? words_[word] : 0));
    } else if (kind == 3) {
      due = 0;
      rig_.post(to_pointer(bytes_of(values[0]), 0, 1));
      set(0, words_[0] + 8);
    } else {
      std::vector<Piece> pieces;
      for (const uint64_t value : values) {
        pieces.push_back({8 * rig_.dice.below(kWords), 8, 1});
        set(pieces.back().address / 8, value);
      }
      rig_.post(with_pieces(Call::write(bytes_of(values), 0, 1), pieces));
    }
  }

  Rig& rig_;
  const FarArea& area_;
  Words words_{};
  std::array<std::array<uint64_t, 3>, kRequests> operands_{};
};

TEST(FarExecutor, TheTargetSeesOnlyStatesThatItWouldHaveGoneThroughItself) {
  for_each_seed(50, [](Dice& dice) {
    Rig rig(dice.word());
    const Script script(rig);
    auto reached = script.states.begin();
    rig.memory.observer = [&] { reached = std::find(reached, script.states.end(), script.visible()); };
    EXPECT_EQ(rig.run(Call::flush()), kFine);
    EXPECT_TRUE(reached != script.states.end());
    EXPECT_EQ(script.visible(), script.states.back());
    EXPECT_EQ(script.fetched, script.expected);
  });
}

TEST(FarExecutor, WritesToAHeaderCannotKeepAnAppendWaiting) {
  with_rigs([](Rig& rig) {
    rig.lend_log(1, 4096, 0);
    const uint64_t head = 0;
    Ticket* append = nullptr;
    for (size_t round = 0; round < 400 && (append == nullptr || append->waits()); ++round) {
      for (int i = 0; i < 4; ++i)
        rig.second.post(Rig::kProxy, Call::write(bytes_of(head), offsetof(fi_rdmo_log, head), 1));
      if (round == 50) append = &rig.post(Call::append(record_of(8), 1));
      rig.round();
    }
    EXPECT_TRUE(append->succeeded());
    EXPECT_EQ(rig.end_of(rig.second.post(Rig::kProxy, Call::flush())), kFine);
  });
}

TEST(FarExecutor, AFailedCompareWritesNothingBack) {
  with_rigs([](Rig& rig) {
    const FarArea& area = rig.lend(1, 64);
    area.set_word(5);
    rig.memory.fails = [](const worker::Transfer& transfer, uint64_t) { return transfer.writes; };
    const std::array<uint64_t, 2> swap_and_compare{9, 4};
    uint64_t old = 0;
    EXPECT_EQ(rig.run(Call::atomic(FI_CSWAP, bytes_of(swap_and_compare),
                                   std::as_writable_bytes(std::span(&old, 1)), 0, 1)),
              kFine);
    EXPECT_EQ(old, 5U);
  });
}

}  // namespace
}  // namespace rdmo::test
