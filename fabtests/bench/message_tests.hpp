// SPDX-License-Identifier: BSD-2-Clause
// Latency, message rate and bandwidth, over any Port.
#pragma once

#include "payload.hpp"
#include "port.hpp"
#include "rounds.hpp"

namespace bench {

// Each end posts its next receive after its send, while the message travels.
template <typename AnyPort>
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
    const Payload payload(size_, round.whole);
    const uint64_t end = round.first + round.count;
    for (uint64_t number = round.first; number < end; ++number) {
      if (leads_) {
        give(payload, number);
        expect();
        take(payload, number);
      } else {
        take(payload, number);
        give(payload, number);
        if (number + 1 < end) expect();
      }
    }
    port_.wait(kSend);
  }

  void check(const Round& round) override {
    check_total("bytes received", port_.received_bytes(), (round.first + round.count) * size_);
  }

 private:
  static constexpr Id kSend = data_id(0);
  static constexpr Id kReceive = data_id(1);

  void expect() { port_.receive(kReceive, in_, size_, kDataTag); }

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
};

// A stream's receiver signals after each half window, and its sender stays within a window of the last
// signal. So a message is in flight until it is received, however early its send completes, and none is
// unexpected.
constexpr uint64_t messages_per_signal(uint64_t window) { return (window + 1) / 2; }

template <typename AnyPort>
class StreamSender final : public Side {
 public:
  StreamSender(AnyPort& port, size_t size, size_t window)
      : port_(port), size_(size), window_(window), buffers_(port.allocate(window * whole_lines(size))) {}

  void prepare(const Round& round) override {
    const uint64_t step = messages_per_signal(window_);
    signals_due_ = (round.count + step - 1) / step;
    signals_taken_ = 0;
    for (Id id = 0; id < std::min(kSignalsPosted, signals_due_); ++id) port_.expect_signal(id);
  }

  void run(const Round& round) override {
    AnyPort& port = port_;
    const Payload payload(size_, round.whole);
    const size_t size = size_;
    const size_t window = window_;
    const uint64_t end = round.first + round.count;
    uint64_t allowed = round.first + window;
    size_t slot = 0;
    for (uint64_t number = round.first; number < end; ++number, slot = next_slot(slot, window)) {
      if (number == allowed) {
        take_signal();
        allowed += messages_per_signal(window);
      }
      std::byte* data = buffers_ + slot * whole_lines(size);
      port.wait(data_id(slot));
      payload.write(data, number);
      port.send(data_id(slot), data, size, kDataTag);
    }
    while (signals_taken_ < signals_due_) take_signal();
    port.wait_for_slots(window);
  }

 private:
  static constexpr uint64_t kSignalsPosted = 2;

  void take_signal() {
    const Id id = signals_taken_ % kSignalsPosted;
    port_.wait(id);
    if (signals_taken_++ + kSignalsPosted < signals_due_) port_.expect_signal(id);
  }

  AnyPort& port_;
  size_t size_;
  size_t window_;
  std::byte* buffers_;
  uint64_t signals_due_ = 0;
  uint64_t signals_taken_ = 0;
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
    const Payload payload(size_, round.whole);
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
