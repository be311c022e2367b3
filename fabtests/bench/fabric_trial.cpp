// SPDX-License-Identifier: BSD-2-Clause
#include "fabric_trial.hpp"

#include <unistd.h>

#include "one_sided.hpp"
#include "tagged_trial.hpp"
#include "targets.hpp"
#include "threads_test.hpp"

namespace bench {
namespace {

constexpr size_t kLogBytes = 1 << 20;
constexpr size_t kMaxScatterPlaces = 1 << 16;
constexpr useconds_t kNapMicroseconds = 1000;

// Runs `transfer`, then trades signals with the target, which stops the clock.
class Initiator final : public Side {
 public:
  Initiator(FabricPort& port, std::function<void(const Round&)> transfer)
      : port_(port), transfer_(std::move(transfer)) {}

  void prepare(const Round& /*round*/) override { port_.expect_signal(); }

  void run(const Round& round) override {
    transfer_(round);
    port_.signal();
    port_.wait(0);
  }

 private:
  FabricPort& port_;
  std::function<void(const Round&)> transfer_;
};

// A side whose work on the clock and after it are both given.
class TwoSteps final : public Side {
 public:
  using Step = std::function<void(const Round&)>;
  TwoSteps(Step timed, Step after) : timed_(std::move(timed)), after_(std::move(after)) {}

  void run(const Round& round) override { timed_(round); }
  void check(const Round& round) override { after_(round); }

 private:
  Step timed_;
  Step after_;
};

// One end of a one-sided test.
class OneSidedTrial {
 public:
  OneSidedTrial(FabricPort& port, const Trial& trial, const Channel& partner)
      : port_(port), trial_(trial), partner_(partner), size_(trial.size), window_(bounded_window(trial)) {}

  Report write() {
    const size_t stride = whole_lines(size_);
    if (trial_.role == Role::kTarget) {
      const std::byte* array = offer(window_ * stride);
      return serve([&](const Round& round) {
        check_last_lap(round, size_, window_, [&](size_t slot) { return array + slot * stride; });
      });
    }
    const auto array = partner_.receive<Remote>();
    return drive_each("fi_write", window_,
                      [=, &port = port_, size = size_](size_t slot, const std::byte* data) {
                        port.write(data_id(slot), data, size, {array.address + slot * stride, array.key});
                      });
  }

  // Writes to each region in a random order, in laps that start anew with each round.
  Report regions() {
    const size_t count = trial_.depth;
    const auto order = shuffled(count);
    if (trial_.role == Role::kTarget) {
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
                      [&, next = size_t{0}](size_t slot, const std::byte* data) mutable {
                        port_.write(data_id(slot), data, size_, route[next]);
                        next = next_slot(next, count);
                      });
  }

  Report send_records() {
    if (trial_.role == Role::kInitiator) {
      return drive_each("fi_send to FI_MULTI_RECV", window_,
                        [&port = port_, size = size_](size_t slot, const std::byte* data) {
                          port.send_record(data_id(slot), data, size);
                        });
    }
    RecordReceiver receiver(port_, records_in_log(), size_);
    return play(receiver, {});
  }

  Report append() {
    const bool native = port_.has_rdmo() && trial_.variant != Variant::kPlain;
    const size_t records = records_in_log();
    const size_t capacity = records * size_;
    if (trial_.role == Role::kInitiator) {
      Appender appender(port_, partner_.receive<Remote>(), native, capacity, size_, window_);
      return drive({Appender::method(native), window_}, [&](const Round& round) { appender.run(round); });
    }
    if (native) {
      LogConsumer consumer(port_, offer(fi_rdmo_log_size(capacity)), capacity, size_);
      return play(consumer, {});
    }
    const std::byte* log = offer(kPlainLogHeaderBytes + capacity);
    return serve([&](const Round& round) {
      uint64_t reserved = 0;
      std::memcpy(&reserved, log, sizeof reserved);
      check_total("bytes reserved in the log", reserved, (round.first + round.count) * size_);
      check_last_lap(round, size_, records, [&](size_t i) {
        return log + kPlainLogHeaderBytes + (round.first + i) % records * size_;
      });
    });
  }

  Report scatter() {
    constexpr size_t kPlainPieces = 4;
    const auto places =
        shuffled(std::bit_floor(std::clamp(kFootprintBytes / size_, kPlainPieces, kMaxScatterPlaces)));
    if (trial_.role == Role::kTarget) {
      const std::byte* array = offer(places.size() * size_);
      return serve([&](const Round& round) {
        check_last_lap(round, size_, places.size(), [&](size_t i) { return array + places[i] * size_; });
      });
    }
    const size_t pieces =
        trial_.variant == Variant::kPlain ? std::min(kPlainPieces, trial_.pieces) : trial_.pieces;
    Scatterer scatterer(port_, partner_.receive<Remote>(), places, size_, pieces, trial_.window);
    return drive(scatterer.load(), [&](const Round& round) { scatterer.run(round); });
  }

  // A round fits the log, and is checked off the clock: a consumer would take the CPU from a worker.
  Report offload() {
    if (!port_.has_rdmo() || trial_.variant == Variant::kPlain || trial_.sends_records()) {
      throw Unsupported("only rdmo's append");
    }
    const size_t records = std::max<size_t>(2, kFootprintBytes / size_);
    return trial_.role == Role::kInitiator ? fill_log(records) : hold_log(records * size_);
  }

 private:
  [[nodiscard]] bool has_worker() const { return trial_.variant == Variant::kWorker; }
  [[nodiscard]] bool allocated() const { return trial_.variant == Variant::kAllocated; }
  [[nodiscard]] size_t records_in_log() const { return std::max(2 * window_, kLogBytes / size_); }

  // Such a target does not call libfabric from the first round to the last.
  [[nodiscard]] bool target_sleeps() const { return trial_.test == Test::kFill && has_worker(); }

  Report fill_log(size_t records) {
    const size_t window = trial_.test == Test::kFill ? window_ : 1;
    Appender appender(port_, partner_.receive<Remote>(), true, records * size_, size_, window);
    TwoSteps side([&](const Round& round) { appender.run(round); },
                  [this](const Round& /*round*/) {
                    if (!target_sleeps()) port_.signal();
                    partner_.meet([this] { port_.reap(); });
                  });
    const char* method = has_worker() ? "append by a worker" : "append";
    return play(side, {.method = method, .window = window, .round_limit = records});
  }

  Report hold_log(size_t capacity) {
    const size_t bytes = fi_rdmo_log_size(capacity);
    const auto [memory, remote] = port_.expose(bytes, trial_.test == Test::kFill || allocated());
    LogConsumer consumer(port_, memory, capacity, size_);
    partner_.send(remote);
    TwoSteps side([this](const Round& /*round*/) { await_appends(); },
                  [&](const Round& round) {
                    consumer.consume(Payload(size_, round.whole));
                    consumer.check(round);
                  });
    return target_sleeps() ? play_rounds(trial_, side, {}, partner_, {}) : play(side, {});
  }

  void await_appends() {
    if (!target_sleeps()) port_.expect_signal();
    while (trial_.test == Test::kAppendLatency && port_.busy(0)) {
      usleep(kNapMicroseconds);
      port_.reap();
    }
    port_.wait(0);
    partner_.meet({});
  }

  std::byte* offer(size_t bytes) {
    const auto [memory, remote] = port_.expose(bytes, allocated());
    partner_.send(remote);
    return memory;
  }

  Report play(Side& side, Load load) {
    if (allocated()) load.method += " to allocated memory";
    return play_rounds(trial_, side, load, partner_, [this] { port_.reap(); });
  }

  Report drive(const Load& load, std::function<void(const Round&)> transfer) {
    Initiator initiator(port_, std::move(transfer));
    return play(initiator, load);
  }

  // Calls post(slot, data) for each operation. Each round starts with a fresh copy of `post`.
  template <typename Post>
  Report drive_each(const char* method, size_t window, const Post& first_post) {
    const size_t stride = whole_lines(size_);
    std::byte* source = port_.allocate(window * stride);
    return drive({method, window}, [=, &port = port_, size = size_](const Round& round) {
      Post post = first_post;
      const Payload payload(size, round.whole);
      const uint64_t end = round.first + round.count;
      size_t slot = 0;
      for (uint64_t number = round.first; number < end; ++number, slot = next_slot(slot, window)) {
        port.wait(data_id(slot));
        payload.write(source + slot * stride, number);
        post(slot, source + slot * stride);
      }
      port.wait_for_slots(window);
    });
  }

  Report serve(std::function<void(const Round&)> inspect) {
    PassiveTarget target(port_, std::move(inspect));
    return play(target, {});
  }

  FabricPort& port_;
  const Trial& trial_;
  const Channel& partner_;
  size_t size_;
  size_t window_;
};

Report run_on(FabricPort& port, const Trial& trial, const Channel& partner) {
  switch (trial.test) {
    case Test::kWrite:
    case Test::kWriteLatency:
      return OneSidedTrial(port, trial, partner).write();
    case Test::kRegions:
      return OneSidedTrial(port, trial, partner).regions();
    case Test::kAppend:
    case Test::kRecord:
      if (trial.sends_records()) return OneSidedTrial(port, trial, partner).send_records();
      return OneSidedTrial(port, trial, partner).append();
    case Test::kScatter:
      return OneSidedTrial(port, trial, partner).scatter();
    case Test::kAppendLatency:
    case Test::kFill:
      return OneSidedTrial(port, trial, partner).offload();
    case Test::kThreads:
      return run_threads_trial(port, trial, partner);
    default:
      return run_tagged_trial(port, trial, partner);
  }
}

}  // namespace

Report run_fabric_trial(const Trial& trial, const Channel& partner) {
  return with_footprint(trial, partner, [&] {
    FabricPort port(trial, slots_for(trial));
    port.add_partner(partner);
    Report report = run_on(port, trial, partner);
    report.library = port.library();
    return report;
  });
}

}  // namespace bench
