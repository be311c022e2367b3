// SPDX-License-Identifier: BSD-2-Clause
// The one-sided tests that every contender runs: write, read, fetch-add, and append by fetch-add + write.
#pragma once

#include "rma_loops.hpp"

namespace bench {

using Step = std::function<void(const Round&)>;

// Runs `transfer`, then trades signals with the target, which stops the clock.
template <typename AnyPort>
class Initiator final : public Side {
 public:
  Initiator(AnyPort& port, Step transfer) : port_(port), transfer_(std::move(transfer)) {}

  void prepare(const Round& /*round*/) override { port_.expect_signal(); }

  void run(const Round& round) override {
    transfer_(round);
    port_.finish_writes();
    port_.signal();
    port_.wait(0);
  }

 private:
  AnyPort& port_;
  Step transfer_;
};

// Makes progress until the initiator's signal. It works on its memory only before and after that.
template <typename AnyPort>
class PassiveTarget final : public Side {
 public:
  PassiveTarget(AnyPort& port, Step before, Step after)
      : port_(port), before_(std::move(before)), after_(std::move(after)) {}

  void prepare(const Round& round) override {
    if (before_) before_(round);
    port_.expect_signal();
  }

  void run(const Round& /*round*/) override {
    port_.wait(0);
    port_.signal();
  }

  void check(const Round& round) override {
    if (after_) after_(round);
  }

 private:
  AnyPort& port_;
  Step before_;
  Step after_;
};

// One end of such a test.
template <typename AnyPort>
class RmaTrial {
 public:
  RmaTrial(AnyPort& port, const Trial& trial, const Channel& partner)
      : port_(port), trial_(trial), partner_(partner), size_(trial.size), window_(bounded_window(trial)) {}

  Report run() {
    if (is_append(trial_.test)) return plain_append();
    if (trial_.test == Test::kFetchAdd) return fetch_add();
    return trial_.test == Test::kRead ? read() : write();
  }

 protected:
  [[nodiscard]] bool is_target() const { return trial_.role == Role::kTarget; }
  [[nodiscard]] bool allocated() const { return trial_.variant == Variant::kAllocated; }
  [[nodiscard]] size_t records_in_log() const { return std::max(2 * window_, kLogBytes / size_); }

  std::byte* offer(size_t bytes) { return port_.offer(partner_, bytes, allocated()).first; }

  Report play(Side& side, Load load) {
    if (allocated()) load.method += " to allocated memory";
    return play_rounds(trial_, side, load, partner_, [this] { port_.reap(); });
  }

  Report drive(const Load& load, Step transfer) {
    Initiator<AnyPort> initiator(port_, std::move(transfer));
    return play(initiator, load);
  }

  // Calls post(slot, data, number) for each operation. Each round starts with a fresh copy of `post`.
  template <typename Post>
  Report drive_each(const char* method, size_t window, const Post& post) {
    std::byte* source = port_.allocate(window * whole_lines(size_));
    return drive({method, window}, [=, this](const Round& round) {
      keep_in_flight(port_, round, window, with_payload(source, size_, round, post));
    });
  }

  Report serve(Step after, Step before = {}) {
    PassiveTarget<AnyPort> target(port_, std::move(before), std::move(after));
    return play(target, {});
  }

  // Record n of the trial is in place n % records_in_log().
  void check_plain_log(const std::byte* log, const Round& round) const {
    const size_t records = records_in_log();
    check_last_lap(round, size_, records, [&](size_t i) {
      return log + kPlainLogHeaderBytes + (round.first + i) % records * size_;
    });
  }

  static uint64_t word_at(const std::byte* memory) {
    uint64_t word = 0;
    std::memcpy(&word, memory, sizeof word);
    return word;
  }

  AnyPort& port_;
  const Trial& trial_;
  const Channel& partner_;
  size_t size_;
  size_t window_;

 private:
  static constexpr size_t kLogBytes = 1 << 20;

  Report write() {
    const size_t stride = whole_lines(size_);
    if (is_target()) {
      const std::byte* array = offer(window_ * stride);
      return serve([&](const Round& round) {
        check_last_lap(round, size_, window_, [&](size_t slot) { return array + slot * stride; });
      });
    }
    const Remote array = port_.accept(partner_);
    return drive_each(AnyPort::kWriteCall, window_,
                      [=, &port = port_, size = size_](size_t slot, const std::byte* data, uint64_t) {
                        port.write(data_id(slot), data, size, array + slot * stride);
                      });
  }

  // The target numbers its places anew for each round. The initiator spoils a buffer's number before each
  // read.
  Report read() {
    const size_t stride = whole_lines(size_);
    if (is_target()) {
      std::byte* array = offer(window_ * stride);
      return serve({}, [&](const Round& round) {
        const Payload payload = round.payload(size_);
        for (size_t slot = 0; slot < window_; ++slot)
          payload.write(array + slot * stride, round.first + slot);
      });
    }
    const Remote array = port_.accept(partner_);
    std::byte* buffers = port_.allocate(window_ * stride);
    return drive({AnyPort::kReadCall, window_}, [=, this, &port = port_, size = size_](const Round& round) {
      const uint64_t first = round.first;
      keep_in_flight(
          port, round, window_,
          [=, &port, number = round.payload(sizeof(uint64_t))](size_t slot, uint64_t) {
            number.write(buffers + slot * stride, ~(first + slot));
            port.read(data_id(slot), buffers + slot * stride, size, array + slot * stride);
          },
          [=, payload = round.payload(size)](size_t slot, uint64_t) {
            payload.check(buffers + slot * stride, first + slot);
          });
    });
  }

  // Each adds one to the same word, and so must fetch its own number.
  Report fetch_add() {
    if (is_target()) {
      const std::byte* word = offer(kCacheLineBytes);
      return serve(
          [&](const Round& round) { check_total("the word", word_at(word), round.first + round.count); });
    }
    const Remote word = port_.accept(partner_);
    auto* results = reinterpret_cast<uint64_t*>(port_.allocate((window_ + 1) * sizeof(uint64_t)));
    const uint64_t* addend = &(results[window_] = 1);
    return drive({"fetch-add", window_}, [=, this, &port = port_](const Round& round) {
      keep_in_flight(
          port, round, window_,
          [=, &port](size_t slot, uint64_t) { port.fetch_add(data_id(slot), addend, results + slot, word); },
          [=](size_t slot, uint64_t number) { check_total("a fetched word", results[slot], number); });
    });
  }

  Report plain_append() {
    const size_t capacity = records_in_log() * size_;
    if (is_target()) {
      const std::byte* log = offer(kPlainLogHeaderBytes + capacity);
      return serve([&](const Round& round) {
        check_total("bytes reserved in the log", word_at(log), (round.first + round.count) * size_);
        check_plain_log(log, round);
      });
    }
    PlainAppender appender(port_, port_.accept(partner_), capacity, size_, window_);
    return drive({appender.kMethod, window_}, [&](const Round& round) { appender.run(round); });
  }
};

}  // namespace bench
