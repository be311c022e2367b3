// SPDX-License-Identifier: BSD-2-Clause
// Latency, message rate and bandwidth, over any Port.
#pragma once

#include "histogram.hpp"
#include "payload.hpp"
#include "port.hpp"
#include "rounds.hpp"
#include "stopwatch.hpp"

namespace bench {

// Each end posts its next receive after its send, while the message travels. That is also when the initiator
// reads the clock, if it `TimesEach` round trip.
template <typename AnyPort, bool TimesEach>
class PingPong final : public Side {
 public:
  PingPong(AnyPort& port, const Trial& trial)
      : port_(port),
        size_(trial.size),
        leads_(trial.role == Role::kInitiator),
        out_(port.allocate(2 * whole_lines(size_))),
        in_(out_ + whole_lines(size_)) {}

  void prepare(const Round& /*round*/) override {
    if (!leads_) expect();
  }

  void run(const Round& round) override {
    const Payload payload = round.payload(size_);
    const uint64_t end = round.first + round.count;
    if constexpr (TimesEach) last_lap_ = Stopwatch::now();
    for (uint64_t number = round.first; number < end; ++number) {
      if (leads_) {
        give(payload, number);
        expect();
        if constexpr (TimesEach) {
          if (number != round.first) end_lap();
        }
        take(payload, number);
      } else {
        take(payload, number);
        give(payload, number);
        if (number + 1 < end) expect();
      }
    }
    if constexpr (TimesEach) {
      if (leads_) end_lap();
    }
    port_.wait(kSend);
  }

  void restart() override {
    if constexpr (TimesEach) laps_.clear();
  }

  void add_figures(Report& report) const override {
    if constexpr (TimesEach) report.tail_seconds = laps_.percentile(0.99) / 1e9;
  }

  void check(const Round& round) override {
    check_total("bytes received", port_.received_bytes(), (round.first + round.count) * size_);
  }

 private:
  static constexpr Id kSend = data_id(0);
  static constexpr Id kReceive = data_id(1);

  void expect() { port_.receive(kReceive, in_, size_, kDataTag); }

  void end_lap() {
    const double start = std::exchange(last_lap_, Stopwatch::now());
    laps_.add(static_cast<uint64_t>((last_lap_ - start) * 1e9));
  }

  void give(const Payload& payload, uint64_t number) {
    port_.wait(kSend);
    payload.write(out_, number);
    port_.send_quickly(kSend, out_, size_, kDataTag);
  }

  void take(const Payload& payload, uint64_t number) {
    port_.wait(kReceive);
    payload.check(in_, number);
  }

  AnyPort& port_;
  size_t size_;
  bool leads_;
  std::byte* out_;
  std::byte* in_;
  Histogram laps_;
  double last_lap_ = 0;
};

// A stream's receiver signals after each half window, and its sender stays within a window of the last
// signal. So a message is in flight until it is received, however early its send completes, and none is
// unexpected.
constexpr uint64_t messages_per_signal(uint64_t window) { return (window + 1) / 2; }

// The signals that a stream's sender is due in one round.
template <typename AnyPort>
class Signals {
 public:
  explicit Signals(AnyPort& port) : port_(port) {}

  void expect(const Round& round, uint64_t window) {
    const uint64_t step = messages_per_signal(window);
    due_ = (round.count + step - 1) / step;
    taken_ = 0;
    for (Id id = 0; id < std::min(kPosted, due_); ++id) port_.expect_signal(id);
  }

  [[nodiscard]] bool all_taken() const { return taken_ == due_; }
  [[nodiscard]] bool next_has_come() const { return !port_.busy(taken_ % kPosted); }

  void take() {
    const Id id = taken_ % kPosted;
    port_.wait(id);
    if (taken_++ + kPosted < due_) port_.expect_signal(id);
  }

 private:
  static constexpr uint64_t kPosted = 2;

  AnyPort& port_;
  uint64_t due_ = 0;
  uint64_t taken_ = 0;
};

template <typename AnyPort>
class StreamSender final : public Side {
 public:
  StreamSender(AnyPort& port, size_t size, size_t window)
      : port_(port),
        size_(size),
        window_(window),
        buffers_(port.allocate(window * whole_lines(size))),
        signals_(port) {}

  void prepare(const Round& round) override { signals_.expect(round, window_); }

  void run(const Round& round) override {
    AnyPort& port = port_;
    const Payload payload = round.payload(size_);
    const size_t size = size_;
    const size_t window = window_;
    const uint64_t end = round.first + round.count;
    uint64_t allowed = round.first + window;
    size_t slot = 0;
    for (uint64_t number = round.first; number < end; ++number, slot = next_slot(slot, window)) {
      if (number == allowed) {
        signals_.take();
        allowed += messages_per_signal(window);
      }
      std::byte* data = buffers_ + slot * whole_lines(size);
      port.wait(data_id(slot));
      payload.write(data, number);
      port.send(data_id(slot), data, size, kDataTag);
    }
    while (!signals_.all_taken()) signals_.take();
    port.wait_for_slots(window);
  }

 private:
  AnyPort& port_;
  size_t size_;
  size_t window_;
  std::byte* buffers_;
  Signals<AnyPort> signals_;
};

template <typename AnyPort>
class StreamReceiver final : public Side {
 public:
  StreamReceiver(AnyPort& port, size_t size, size_t window)
      : port_(port), size_(size), window_(window), buffers_(port.allocate(window * whole_lines(size))) {}

  void prepare(const Round& round) override {
    for (size_t slot = 0; slot < std::min<uint64_t>(window_, round.count); ++slot) {
      port_.receive(data_id(slot), buffers_ + slot * whole_lines(size_), size_, kDataTag);
    }
  }

  void run(const Round& round) override {
    AnyPort& port = port_;
    const Payload payload = round.payload(size_);
    const size_t size = size_;
    const size_t window = window_;
    const uint64_t end = round.first + round.count;
    size_t slot = 0;
    for (uint64_t number = round.first; number < end; port.signal()) {
      const uint64_t stop = std::min(end, number + messages_per_signal(window));
      for (; number < stop; ++number, slot = next_slot(slot, window)) {
        std::byte* data = buffers_ + slot * whole_lines(size);
        port.wait(data_id(slot));
        payload.check(data, number);
        if (number + window < end) port.receive(data_id(slot), data, size, kDataTag);
      }
    }
  }

  void check(const Round& round) override {
    check_total("bytes received", port_.received_bytes(), (round.first + round.count) * size_);
  }

 private:
  AnyPort& port_;
  size_t size_;
  size_t window_;
  std::byte* buffers_;
};

}  // namespace bench
