// A log that anybody may have scribbled on, under the executor, the consumer and recovery.
#include "exec/log.hpp"

#include <utility>

#include "exec/log_keeper.hpp"
#include "test/fuzz/guarded.hpp"
#include "test/fuzz/log_calls.hpp"
#include "test/fuzz/targets.hpp"

extern "C" {
#include "lib/recovery.h"
}

namespace rdmo::test::fuzz {
namespace {

enum class LogAction : uint8_t {
  kAppend,
  kConsume,
  kRead,
  kScribble,
  kSetEnds,
  kReshape,
  kCall,
  kSync,
  kRecover,
  kCount
};

class LogRig {
 public:
  explicit LogRig(Step scene) : memory_(sizeof(fi_rdmo_log) + scene.take<uint16_t>() % 1024) {
    (void)fi_rdmo_log_init(log_, size(), scene.take<uint8_t>());
    log_->storage = scene.below(2);
  }

  void play(Step step) {
    switch (step.action<LogAction>()) {
      case LogAction::kAppend:
        return append(step);
      case LogAction::kConsume:
        return consume(step.take<uint16_t>());
      case LogAction::kRead:
        return read(step.take<uint64_t>());
      case LogAction::kScribble: {
        const MutableBytes to = memory_.bytes().subspan(step.take<uint16_t>() % size());
        return copy_bytes(to.data(), step.rest().data(), std::min(to.size(), step.rest().size()));
      }
      case LogAction::kSetEnds:
        log_->head = step.take<uint64_t>();
        log_->tail = log_->head + step.take<uint64_t>();
        return;
      case LogAction::kCall:
        return calls_.play(step);
      case LogAction::kSync:
        return sync();
      case LogAction::kRecover:
        return recover();
      default:
        // With a seal, which chance would never find.
        log_->flags = step.take<uint8_t>();
        log_->format = fi_rdmo_log_format_(log_->flags);
        log_->capacity = step.take<uint64_t>();
        log_->seal = fi_rdmo_log_seal_(log_->flags, log_->capacity);
    }
  }

 private:
  [[nodiscard]] size_t size() const { return memory_.bytes().size(); }
  [[nodiscard]] Bytes data() const { return memory_.bytes().subspan(sizeof(fi_rdmo_log), log_->capacity); }
  // The consumer's functions are for a log that has passed this.
  [[nodiscard]] bool sound() const { return fi_rdmo_log_check(log_, size()) == 0; }

  void append(Step step) {
    const bool was_sound = sound();
    LocalMemory local;
    LogState state;
    const Reason reason = state.open(local, memory_.bytes().data(), size());
    expect(reason == Reason::kNone || !was_sound, "the executor takes a sound log");
    if (reason != Reason::kNone) return;
    if (state.has(FI_RDMO_LOG_CHECKED) && !state.admit(local, region_, {.epoch = log_->epoch}).ok()) return;
    std::vector<std::pair<size_t, uint64_t>> records;  // Length and position.
    while (!step.rest().empty()) {
      if (state.plan(records.emplace_back(step.take<uint16_t>(), 0).first) != Reason::kNone) return;
    }
    for (auto& [length, position] : records) {
      const std::byte* next = filler(length).data();
      auto fill = [&](std::byte* at, size_t bytes) {
        expect(holds(data(), {at, bytes}), "a record lies within the log's data");
        copy_bytes(at, std::exchange(next, next + bytes), bytes);
        return true;
      };
      expect(state.put(local, length, fill, position), "a planned record is put");
    }
    state.publish(local);
    // Only a scribble brings a tail to the end of the positions.
    if (!was_sound || log_->tail >= 1ULL << 63) return;
    expect(sound(), "an append leaves a sound log sound");
    for (const auto& [length, position] : records) expect_record(position, length);
  }

  void expect_record(uint64_t position, size_t length) const {
    const bool framed = (log_->flags & FI_RDMO_LOG_FRAMED) != 0;
    for (Bytes wanted = filler(length); framed || !wanted.empty();) {
      size_t len = 0;
      const auto* record = static_cast<const std::byte*>(fi_rdmo_log_read(log_, &position, &len));
      if (!framed) len = std::min(len, wanted.size());
      expect(record != nullptr && same({record, len}, framed ? wanted : wanted.first(len)),
             "a record is at its position");
      if (framed) return;
      wanted = wanted.subspan(len);
    }
  }

  void consume(size_t most) {
    if (!sound()) return;
    size_t len = 0;
    const auto* record = static_cast<const std::byte*>(fi_rdmo_log_peek(log_, &len));
    expect(record != nullptr ? holds(data(), {record, len}) : log_->head == log_->tail,
           "a peek finds the oldest record, within the log's data");
    fi_rdmo_log_release(log_, most);
    expect(sound(), "a release leaves a sound log sound");
  }

  void read(uint64_t position) const {
    if (!sound()) return;
    const uint64_t from = position;
    size_t len = 0;
    const auto* record = static_cast<const std::byte*>(fi_rdmo_log_read(log_, &position, &len));
    expect(record == nullptr || (holds(data(), {record, len}) && position > from && position <= log_->tail),
           "a read at any position stays within the log's data, and moves on");
  }

  void sync() {
    const bool was_sound = sound();
    LogKeeper keeper(region_);
    size_t syncs = 0;
    do {
      expect(++syncs <= 2, "a truncation takes two syncs");
      while (keeper.wipe_some()) continue;
      keeper.before_sync();
    } while (keeper.after_sync());
    expect(sound() || !was_sound, "syncs leave a sound log sound");
  }

  // As fi_rdmo_log_open.
  void recover() {
    rdmo_survey survey{};
    if (rdmo_survey_log(log_, size(), &survey) != 0 || (log_->flags & FI_RDMO_LOG_CHECKED) == 0) return;
    expect(survey.end >= log_->durable, "recovery keeps what is durable");
    rdmo_repair_log(log_, &survey);
    log_->durable = log_->tail;
    rdmo_wipe_free_space(log_, 0, log_->capacity);
    expect(sound() && log_->tail == survey.end, "a recovered log is sound, and ends where the survey did");
    expect(rdmo_survey_log(log_, size(), &survey) == 0 && survey.end == log_->tail && survey.torn == 0,
           "a second recovery changes nothing");
  }

  Guarded memory_;
  fi_rdmo_log* log_ = reinterpret_cast<fi_rdmo_log*>(memory_.bytes().data());
  Region region_{.base = memory_.bytes().data(),
                 .length = size(),
                 .starts_file = true,
                 .backing = Backing::without_files()};
  LogCalls calls_{region_};
};

}  // namespace

void run_log(Step scene, Steps steps) {
  LogRig rig(scene);
  for (const Step& step : steps) rig.play(step);
}

Seeds log_seeds() {
  Seeds seeds;
  for (size_t flags = 0; flags < 32; ++flags) {
    Script& seed = seeds.emplace_back(uint16_t{400}, choice(flags), choice(flags / FI_RDMO_LOG_STRICT));
    for (int lap = 0; lap < 3; ++lap) {
      seed.then(LogAction::kAppend, uint16_t{50}, uint16_t{0}, uint16_t{21})
          .then(LogAction::kRead, uint64_t{64});
      for (const LogCalls::Kind kind :
           {LogCalls::Kind::kFetch, LogCalls::Kind::kTruncate, LogCalls::Kind::kCopy,
            LogCalls::Kind::kRelease, LogCalls::Kind::kClaim})
        seed.then(LogAction::kCall, kind, LogCalls::seed(1)).then(LogAction::kSync);
      for (int i = 0; i < 2; ++i) seed.then(LogAction::kConsume, uint16_t{45});
    }
    seed.then(LogAction::kAppend, uint16_t{5}, uint16_t{9})
        .then(LogAction::kScribble, static_cast<uint16_t>(sizeof(fi_rdmo_log) + 80), uint8_t{1})
        .then(LogAction::kRecover);
    seed.then(LogAction::kSetEnds, uint64_t{8}, uint64_t{64})
        .then(LogAction::kReshape, choice(flags), uint64_t{128})
        .then(LogAction::kScribble, static_cast<uint16_t>(sizeof(fi_rdmo_log) + 8), FI_RDMO_LOG_SKIP)
        .then(LogAction::kAppend, uint16_t{8});
  }
  return seeds;
}

}  // namespace rdmo::test::fuzz
