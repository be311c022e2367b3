// SPDX-License-Identifier: BSD-2-Clause
#include "fabric_trial.hpp"

#include <unistd.h>

#include "one_sided.hpp"
#include "tagged_trial.hpp"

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

// Makes progress until the initiator's signal, and inspects its memory afterwards.
class PassiveTarget final : public Side {
 public:
  PassiveTarget(FabricPort& port, std::function<void(const Round&)> inspect)
      : port_(port), inspect_(std::move(inspect)) {}

  void prepare(const Round& /*round*/) override { port_.expect_signal(); }

  void run(const Round& /*round*/) override {
    port_.wait(0);
    port_.signal();
  }

  void check(const Round& round) override { inspect_(round); }

 private:
  FabricPort& port_;
  std::function<void(const Round&)> inspect_;
};

// Checks and releases each record of a ring as it arrives.
class LogConsumer final : public Side {
 public:
  LogConsumer(FabricPort& port, std::byte* memory, size_t capacity, size_t size)
      : port_(port), log_(reinterpret_cast<fi_rdmo_log*>(memory)), size_(size) {
    if (fi_rdmo_log_init(log_, fi_rdmo_log_size(capacity), FI_RDMO_LOG_RING | FI_RDMO_LOG_WAIT) != 0) {
      throw std::runtime_error("fi_rdmo_log_init failed");
    }
  }

  void prepare(const Round& /*round*/) override { port_.expect_signal(); }

  void run(const Round& round) override {
    const Payload payload(size_, round.whole);
    do {
      port_.poll();
      consume(payload);
    } while (port_.busy(0));
    port_.signal();
  }

  void check(const Round& round) override {
    check_total("records in the log", consumed_, round.first + round.count);
  }

  // The capacity is a multiple of the size, so no record straddles the wrap.
  void consume(const Payload& payload) {
    size_t bytes = 0;
    while (const auto* data = static_cast<const std::byte*>(fi_rdmo_log_peek(log_, &bytes))) {
      uint64_t number = consumed_;
      for (size_t at = 0; at < bytes; at += size_) payload.check(data + at, number++);
      consumed_ = number;
      fi_rdmo_log_release(log_, bytes);
      port_.note_activity();
    }
  }

 private:
  FabricPort& port_;
  fi_rdmo_log* log_;
  size_t size_;
  uint64_t consumed_ = 0;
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
    std::byte* source = port_.allocate(window_ * stride);
    return drive({"fi_write", window_}, [=, &port = port_, size = size_,
                                         window = window_](const Round& round) {
      const Payload payload(size, round.whole);
      const uint64_t end = round.first + round.count;
      size_t slot = 0;
      for (uint64_t number = round.first; number < end; ++number, slot = next_slot(slot, window)) {
        port.wait(data_id(slot));
        payload.write(source + slot * stride, number);
        port.write(data_id(slot), source + slot * stride, size, {array.address + slot * stride, array.key});
      }
      port.wait_for_slots(window);
    });
  }

  Report append() {
    const bool native = port_.has_rdmo() && !trial_.plain;
    const size_t records = std::max(2 * window_, kLogBytes / size_);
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
    const size_t pieces = trial_.plain ? std::min(kPlainPieces, trial_.pieces) : trial_.pieces;
    Scatterer scatterer(port_, partner_.receive<Remote>(), places, size_, pieces, trial_.window);
    return drive(scatterer.load(), [&](const Round& round) { scatterer.run(round); });
  }

  // A round fits the log, and is checked off the clock: a consumer would take the CPU from a worker.
  Report offload() {
    if (!port_.has_rdmo() || trial_.plain) throw Unsupported("only rdmo's append");
    const size_t records = std::max<size_t>(2, kFootprintBytes / size_);
    return trial_.role == Role::kInitiator ? fill_log(records) : hold_log(records * size_);
  }

 private:
  // Such a target does not call libfabric from the first round to the last.
  [[nodiscard]] bool target_sleeps() const { return trial_.test == Test::kFill && trial_.worker; }

  Report fill_log(size_t records) {
    const size_t window = trial_.test == Test::kFill ? window_ : 1;
    Appender appender(port_, partner_.receive<Remote>(), true, records * size_, size_, window);
    TwoSteps side([&](const Round& round) { appender.run(round); },
                  [this](const Round& /*round*/) {
                    if (!target_sleeps()) port_.signal();
                    partner_.meet([this] { port_.reap(); });
                  });
    const char* method = trial_.worker ? "append by a worker" : "append";
    return play(side, {.method = method, .window = window, .round_limit = records});
  }

  Report hold_log(size_t capacity) {
    const size_t bytes = fi_rdmo_log_size(capacity);
    const auto [memory, remote] =
        trial_.test == Test::kFill ? port_.expose_allocated(bytes) : port_.expose(bytes);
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
    const auto [memory, remote] = port_.expose(bytes);
    partner_.send(remote);
    return memory;
  }

  Report play(Side& side, const Load& load) {
    return play_rounds(trial_, side, load, partner_, [this] { port_.reap(); });
  }

  Report drive(const Load& load, std::function<void(const Round&)> transfer) {
    Initiator initiator(port_, std::move(transfer));
    return play(initiator, load);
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
      return OneSidedTrial(port, trial, partner).write();
    case Test::kAppend:
      return OneSidedTrial(port, trial, partner).append();
    case Test::kScatter:
      return OneSidedTrial(port, trial, partner).scatter();
    case Test::kAppendLatency:
    case Test::kFill:
      return OneSidedTrial(port, trial, partner).offload();
    default:
      return run_tagged_trial(port, trial, partner);
  }
}

}  // namespace

Report run_fabric_trial(const Trial& trial, const Channel& partner) {
  FabricPort port(trial, slots_for(trial));
  port.add_partner(partner);
  Report report = run_on(port, trial, partner);
  report.library = port.library();
  return report;
}

}  // namespace bench
