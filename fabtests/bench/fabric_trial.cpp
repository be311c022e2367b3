// SPDX-License-Identifier: BSD-2-Clause
#include "fabric_trial.hpp"

#include <unistd.h>

#include "gpu.hpp"
#include "log_tests.hpp"
#include "lookup_tests.hpp"
#include "one_sided.hpp"
#include "rma_trial.hpp"
#include "tagged_trial.hpp"
#include "targets.hpp"
#include "threads_test.hpp"

namespace bench {
namespace {

constexpr size_t kScatteredPages = 2000;
constexpr size_t kPlainPieces = 4;
constexpr size_t kMaxScatterPlaces = 1 << 16;
constexpr useconds_t kNapMicroseconds = 1000;

// A side whose work on the clock and after it are both given.
class TwoSteps final : public Side {
 public:
  TwoSteps(Step timed, Step after) : timed_(std::move(timed)), after_(std::move(after)) {}

  void run(const Round& round) override { timed_(round); }
  void check(const Round& round) override { after_(round); }

 private:
  Step timed_;
  Step after_;
};

// One end of a one-sided test, with what only libfabric or only rdmo has.
class OneSidedTrial : public RmaTrial<FabricPort> {
 public:
  using RmaTrial::RmaTrial;

  // Writes to each region in a random order, in laps that start anew with each round.
  Report regions() {
    const size_t count = trial_.depth;
    const auto order = shuffled(count);
    if (is_target()) {
      std::byte* array = port_.set_aside(count * size_, allocated());
      std::vector<Remote> remotes(count);
      for (size_t i = 0; i < count; ++i) remotes[i] = port_.share(array + i * size_, size_);
      partner_.send_all(remotes);
      return serve([&](const Round& round) {
        check_last_lap(round, size_, count, [&](size_t i) { return array + order[i] * size_; });
      });
    }
    const auto remotes = partner_.receive_all<Remote>(count);
    std::vector<Remote> route(count);
    for (size_t i = 0; i < count; ++i) route[i] = remotes[order[i]];
    // No two writes in flight may share a region.
    return drive_each("fi_write", std::min(window_, count),
                      [&, next = size_t{0}](size_t slot, const std::byte* data, uint64_t) mutable {
                        port_.write(data_id(slot), data, size_, route[next]);
                        next = next_slot(next, count);
                      });
  }

  Report send_records() {
    if (!is_target()) {
      return drive_each("fi_send to FI_MULTI_RECV", window_,
                        [&port = port_, size = size_](size_t slot, const std::byte* data, uint64_t) {
                          port.send_record(data_id(slot), data, size);
                        });
    }
    RecordReceiver receiver(port_, records_in_log(), size_);
    return play(receiver, {});
  }

  Report append() {
    if (trial_.sends_records()) return send_records();
    if (!port_.has_rdmo() || trial_.variant == Variant::kPlain) return run();
    if (trial_.test == Test::kAppendPointer) return append_at_pointer();
    if (is_target()) {
      const size_t capacity = capacity_for(records_in_log());
      LogConsumer consumer(port_, make_ring(offer(fi_rdmo_log_size(capacity)), capacity), size_,
                           trial_.test == Test::kAppendData);
      return play(consumer, {});
    }
    if (trial_.variant == Variant::kConditional) {
      LogHolder holder(port_, FabricPort::accept(partner_), size_, window_);
      return drive({append_method(), window_}, [&](const Round& round) { holder.append(round, 0); });
    }
    Appender appender(port_, FabricPort::accept(partner_), size_, window_);
    if (trial_.test == Test::kAppendData) {
      return drive({"append with CQ data", window_},
                   [&](const Round& round) { appender.run_with_data(round); });
    }
    if (trial_.test == Test::kAppendFetch) {
      return drive({"fetching append", window_}, [&](const Round& round) { appender.run_fetching(round); });
    }
    return drive({append_method(), window_}, [&](const Round& round) { appender.run(round); });
  }

  Report commit() {
    if (!port_.has_rdmo()) throw Unsupported("only rdmo has logs");
    if (!is_target()) {
      LogHolder holder(port_, FabricPort::accept(partner_), size_, window_);
      return drive({"conditional append with FI_COMMIT_COMPLETE", window_},
                   [&](const Round& round) { holder.append(round, FI_COMMIT_COMPLETE); });
    }
    LogFile file(records_in_log() * size_);
    partner_.send(file.share(port_));
    LogConsumer consumer(port_, file.log(), size_);
    return play(consumer, {});
  }

  Report claim() {
    constexpr size_t kCapacity = 64;
    if (!port_.has_rdmo()) throw Unsupported("only rdmo has logs");
    if (is_target()) {
      const fi_rdmo_log* log = LogConsumer::make_ring(offer(fi_rdmo_log_size(kCapacity)), kCapacity, true);
      return serve(
          [&](const Round& round) { check_total("the epoch", log->epoch, 1 + round.first + round.count); });
    }
    LogHolder holder(port_, FabricPort::accept(partner_), size_, 1);
    return drive({"fi_rdmo_claim"}, [&](const Round& round) {
      for (uint64_t i = 0; i < round.count; ++i) holder.claim();
    });
  }

  // Each operation adds one array to another, in as many calls as the provider needs. The sums are exact.
  Report accumulate() {
    const size_t count = size_ / sizeof(double);
    const size_t most = std::min(count, port_.max_doubles_summed());
    const auto addend = [](size_t i) -> uint64_t { return i % 251 + 1; };
    if (is_target()) {
      const auto* sums = reinterpret_cast<const double*>(offer(size_));
      return serve([&](const Round& round) {
        for (size_t i = 0; i < count; ++i) {
          check_total("a sum", static_cast<uint64_t>(sums[i]), (round.first + round.count) * addend(i));
        }
      });
    }
    const Remote sums = FabricPort::accept(partner_);
    auto* values = reinterpret_cast<double*>(port_.allocate(size_));
    for (size_t i = 0; i < count; ++i) values[i] = static_cast<double>(addend(i));
    const size_t calls = (count + most - 1) / most;
    const size_t window = std::min(trial_.window, window_ * calls);
    return drive({"fi_atomic of " + std::to_string(most) + " doubles", window_}, [&](const Round& round) {
      keep_in_flight(port_, {.count = round.count * calls}, window,
                     [=, &port = port_, at = size_t{0}](size_t slot, uint64_t) mutable {
                       port.accumulate(data_id(slot), values + at, std::min(most, count - at),
                                       sums + at * sizeof(double));
                       at = at + most < count ? at + most : 0;
                     });
    });
  }

  Report pages() {
    const auto places = shuffled(kScatteredPages);
    if (is_target()) {
      const std::byte* array = offer(places.size() * size_);
      return await_offloaded([&](const Round& round) {
        check_last_lap(round, size_, places.size(), [&](size_t i) { return array + places[i] * size_; });
      });
    }
    const bool paged = trial_.test == Test::kPaged;
    const std::vector<uint32_t> local_places(places.rbegin(), paged ? places.rend() : places.rbegin());
    Scatterer scatterer(port_, FabricPort::accept(partner_), places, size_,
                        paged ? std::min(max_pieces(), port_.max_buffers()) : max_pieces(), trial_.window,
                        local_places);
    return drive_offloaded(scatterer.load(), [&](const Round& round) { scatterer.run(round); });
  }

  // One at a time: a write, and behind it 1 more in the word that lies before its place.
  Report flagged_write() {
    if (is_target()) {
      const std::byte* word = offer(kCacheLineBytes + size_);
      return serve([&](const Round& round) {
        check_total("the word", word_at(word), round.first + round.count);
        check_last_lap(round, size_, 1, [&](size_t) { return word + kCacheLineBytes; });
      });
    }
    const Remote word = FabricPort::accept(partner_);
    std::byte* local = port_.allocate(kCacheLineBytes + size_);
    uint64_t& one = *reinterpret_cast<uint64_t*>(local) = 1;
    const bool waits = !port_.has_rdmo() || trial_.variant == Variant::kPlain;
    const bool signals = !waits && trial_.test == Test::kSignal;
    const auto post = [&](size_t, const std::byte* data, uint64_t) {
      if (signals) return port_.write_signal(data_id(0), data, size_, word + kCacheLineBytes, word);
      port_.write_with(waits ? 0 : FI_MORE, data_id(1), data, size_, word + kCacheLineBytes);
      if (waits) port_.wait(data_id(1));
      port_.add(data_id(0), one, word, waits ? 0 : FI_FENCE);
      port_.wait(data_id(1));
    };
    const char* two_calls = waits ? "write + wait + atomic" : "write + fenced atomic";
    return drive({signals ? "write with a signal" : two_calls, 1}, [&](const Round& round) {
      keep_in_flight(port_, round, 1, with_payload(local + kCacheLineBytes, size_, round, post));
    });
  }

  Report lookup() {
    const LinkedLists lists(trial_);
    if (is_target()) {
      const auto offered = port_.offer(partner_, lists.bytes(), allocated());
      return serve({}, [&](const Round& round) { lists.fill(offered.first, offered.second.address, round); });
    }
    ListReader reader(port_, lists, FabricPort::accept(partner_), trial_.runs_chains());
    return drive({reader.method(), 1}, [&](const Round& round) { reader.run(round); });
  }

  Report scatter() {
    const auto places =
        shuffled(std::bit_floor(std::clamp(kFootprintBytes / size_, kPlainPieces, kMaxScatterPlaces)));
    if (is_target()) {
      const std::byte* array = offer(places.size() * size_);
      return serve([&](const Round& round) {
        check_last_lap(round, size_, places.size(), [&](size_t i) { return array + places[i] * size_; });
      });
    }
    Scatterer scatterer(port_, FabricPort::accept(partner_), places, size_, max_pieces(), trial_.window);
    return drive(scatterer.load(), [&](const Round& round) { scatterer.run(round); });
  }

  // A round fits the log, and is checked off the clock: a consumer would take the CPU from a worker.
  Report offload() {
    if (!port_.has_rdmo() || trial_.variant == Variant::kPlain || trial_.sends_records()) {
      throw Unsupported("only rdmo's append");
    }
    const size_t records = std::max<size_t>(2, kFootprintBytes / size_);
    const size_t capacity = capacity_for(records);
    if (is_target()) return hold_log(capacity);
    // A checked ring loses some room at its wrap and behind its head.
    return fill_log(is_checked(trial_.variant) ? capacity / checked_bytes(size_) - 2 : records);
  }

 private:
  [[nodiscard]] bool has_worker() const { return trial_.variant == Variant::kWorker; }
  [[nodiscard]] size_t max_pieces() const {
    return trial_.variant == Variant::kPlain ? std::min(kPlainPieces, trial_.pieces) : trial_.pieces;
  }

  // A checked ring is as large as a plain one for these records, unless that would hold too few.
  [[nodiscard]] size_t capacity_for(size_t records) const {
    return is_checked(trial_.variant) ? std::max(records * size_, 4 * checked_bytes(size_)) : records * size_;
  }
  [[nodiscard]] fi_rdmo_log* make_ring(std::byte* memory, size_t capacity) const {
    return LogConsumer::make_ring(memory, capacity, is_checked(trial_.variant));
  }
  [[nodiscard]] const char* append_method() const {
    if (trial_.variant == Variant::kConditional) return "conditional append to a checked log";
    return trial_.variant == Variant::kChecked ? "append to a checked log" : Appender::kMethod;
  }

  // Such a target does not call libfabric from the first round to the last.
  [[nodiscard]] bool target_sleeps() const { return trial_.test != Test::kAppendLatency && has_worker(); }

  // The pointer is the first word of a plain log.
  Report append_at_pointer() {
    const size_t records = records_in_log();
    if (!is_target()) {
      Appender appender(port_, FabricPort::accept(partner_), size_, window_);
      return drive({"append at a pointer", window_},
                   [&](const Round& round) { appender.run_at_pointer(round, records); });
    }
    const auto offered = port_.offer(partner_, kPlainLogHeaderBytes + records * size_, allocated());
    std::byte* log = offered.first;
    const uint64_t start = offered.second.address + kPlainLogHeaderBytes;
    std::memcpy(log, &start, sizeof start);
    return serve([&](const Round& round) {
      check_total("the pointer", word_at(log), start + (round.first + round.count) % records * size_);
      check_plain_log(log, round);
    });
  }

  Report fill_log(size_t records) {
    const size_t window = trial_.test == Test::kFill ? window_ : 1;
    const Load load{.method = append_method(), .window = window, .round_limit = records};
    if (trial_.variant == Variant::kConditional) {
      LogHolder holder(port_, FabricPort::accept(partner_), size_, window);
      return drive_offloaded(load, [&](const Round& round) { holder.append(round, 0); });
    }
    Appender appender(port_, FabricPort::accept(partner_), size_, window);
    return drive_offloaded(load, [&](const Round& round) { appender.run(round); });
  }

  Report hold_log(size_t capacity) {
    std::byte* memory =
        port_.offer(partner_, fi_rdmo_log_size(capacity), trial_.test == Test::kFill || allocated()).first;
    LogConsumer consumer(port_, make_ring(memory, capacity), size_);
    return await_offloaded([&](const Round& round) {
      consumer.consume(Payload(size_, round.whole));
      consumer.check(round);
    });
  }

  // The last completion stops the clock, since the target may be asleep.
  Report drive_offloaded(Load load, Step transfer) {
    TwoSteps side(std::move(transfer), [this](const Round& /*round*/) {
      if (!target_sleeps()) port_.signal();
      partner_.meet([this] { port_.reap(); });
    });
    if (has_worker()) load.method += " by a worker";
    return play(side, load);
  }

  Report await_offloaded(Step inspect) {
    TwoSteps side([this](const Round& /*round*/) { await_round(); }, std::move(inspect));
    return target_sleeps() ? play_rounds(trial_, side, {}, partner_, {}) : play(side, {});
  }

  void await_round() {
    if (!target_sleeps()) port_.expect_signal();
    while (trial_.test == Test::kAppendLatency && port_.busy(0)) {
      usleep(kNapMicroseconds);
      port_.reap();
    }
    port_.wait(0);
    partner_.meet({});
  }
};

Report run_on(FabricPort& port, const Trial& trial, const Channel& partner) {
  switch (trial.test) {
    case Test::kWrite:
    case Test::kWriteLatency:
    case Test::kRead:
    case Test::kFetchAdd:
      return OneSidedTrial(port, trial, partner).run();
    case Test::kAccumulate:
      return OneSidedTrial(port, trial, partner).accumulate();
    case Test::kPages:
    case Test::kPaged:
      return OneSidedTrial(port, trial, partner).pages();
    case Test::kSignal:
    case Test::kFence:
      return OneSidedTrial(port, trial, partner).flagged_write();
    case Test::kGet:
    case Test::kWalk:
      return OneSidedTrial(port, trial, partner).lookup();
    case Test::kRegions:
      return OneSidedTrial(port, trial, partner).regions();
    case Test::kAppend:
    case Test::kAppendData:
    case Test::kAppendFetch:
    case Test::kAppendPointer:
    case Test::kRecord:
      return OneSidedTrial(port, trial, partner).append();
    case Test::kScatter:
      return OneSidedTrial(port, trial, partner).scatter();
    case Test::kAppendLatency:
    case Test::kFill:
      return OneSidedTrial(port, trial, partner).offload();
    case Test::kCommit:
      return OneSidedTrial(port, trial, partner).commit();
    case Test::kClaim:
      return OneSidedTrial(port, trial, partner).claim();
    case Test::kThreads:
      return run_threads_trial(port, trial, partner);
    default:
      return run_tagged_trial(port, trial, partner);
  }
}

}  // namespace

Report run_fabric_trial(const Trial& trial, const Channel& partner) {
  if (trial.is_on_device()) gpu::open(trial.gpu());
  return with_footprint(trial, partner, [&] {
    FabricPort port(trial, slots_for(trial));
    port.add_partner(partner);
    Report report = run_on(port, trial, partner);
    report.library = port.library();
    return report;
  });
}

}  // namespace bench
