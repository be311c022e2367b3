// SPDX-License-Identifier: BSD-2-Clause
// The cost of a match in a deep queue, over any Port. Each entry has its own tag. An operation matches one at
// random and replaces it, so the depth stays the same.
#pragma once

#include "payload.hpp"
#include "port.hpp"
#include "rounds.hpp"

namespace bench {

// Entries are dealt into lanes, and a batch takes one from each lane. So no two in a batch collide, and a
// lane needs just one buffer: the benchmark's own cache misses do not grow with the depth.
class Lanes {
 public:
  explicit Lanes(const Trial& trial)
      : depth_(trial.depth),
        count_(std::min(trial.window, depth_)),
        short_length_(depth_ / count_),
        long_lanes_(depth_ % count_) {}

  [[nodiscard]] size_t depth() const { return depth_; }
  [[nodiscard]] size_t count() const { return count_; }

  [[nodiscard]] size_t pick(size_t lane, uint64_t number) const {
    const uint64_t length = short_length_ + (lane < long_lanes_ ? 1 : 0);
    return lane + count_ * (((scramble(number) >> 32) * length) >> 32);
  }

  // Calls batch(number of its first operation, lanes that it uses) until the round is over.
  template <typename Batch>
  void for_each_batch(const Round& round, Batch batch) const {
    for (uint64_t done = 0; done < round.count; done += count_) {
      batch(round.first + done, std::min<uint64_t>(count_, round.count - done));
    }
  }

 private:
  size_t depth_;
  size_t count_;
  size_t short_length_;
  size_t long_lanes_;
};

template <typename AnyPort>
class MatchSender final : public Side {
 public:
  MatchSender(AnyPort& port, const Trial& trial)
      : port_(port),
        lanes_(trial),
        size_(trial.size),
        payload_(size_, true),
        unexpected_(trial.test == Test::kMatchUnexpected),
        buffers_(port.allocate(lanes_.count() * size_)) {
    if (!unexpected_) return;
    for (size_t entry = 0; entry < lanes_.depth(); ++entry) send(entry % lanes_.count(), entry);
  }

  void run(const Round& round) override {
    lanes_.for_each_batch(round, [this](uint64_t first, size_t lanes) {
      port_.expect_signal();
      for (size_t lane = 0; lane < lanes; ++lane) send(lane, lanes_.pick(lane, first + lane));
      // Sends keep their order, so this tells the receiver that the replacements are in its queue.
      if (unexpected_) port_.signal();
      port_.wait(0);
    });
    port_.wait_for_slots(lanes_.count());
  }

 private:
  void send(size_t lane, size_t entry) {
    std::byte* data = buffers_ + lane * size_;
    port_.wait(data_id(lane));
    payload_.write(data, entry);
    port_.send(data_id(lane), data, size_, kDataTag + entry);
  }

  AnyPort& port_;
  Lanes lanes_;
  size_t size_;
  Payload payload_;
  bool unexpected_;
  std::byte* buffers_;
};

template <typename AnyPort>
class MatchReceiver final : public Side {
 public:
  MatchReceiver(AnyPort& port, const Trial& trial)
      : port_(port),
        lanes_(trial),
        size_(trial.size),
        payload_(size_, true),
        unexpected_(trial.test == Test::kMatchUnexpected),
        buffers_(port.allocate(lanes_.count() * size_)) {
    if (unexpected_) return;
    for (size_t entry = 0; entry < lanes_.depth(); ++entry) post(entry % lanes_.count(), entry);
  }

  void run(const Round& round) override {
    lanes_.for_each_batch(round, [this](uint64_t first, size_t lanes) {
      if (unexpected_) {
        port_.expect_signal();
        port_.wait(0);
        for (size_t lane = 0; lane < lanes; ++lane) post(lane, lanes_.pick(lane, first + lane));
      }
      for (size_t lane = 0; lane < lanes; ++lane) {
        const size_t entry = lanes_.pick(lane, first + lane);
        port_.wait(data_id(entry));
        payload_.check(buffers_ + lane * size_, entry);
        if (!unexpected_) post(lane, entry);
      }
      port_.signal();
    });
  }

  void check(const Round& round) override {
    check_total("bytes received", port_.received_bytes(), (round.first + round.count) * size_);
  }

 private:
  void post(size_t lane, size_t entry) {
    port_.receive(data_id(entry), buffers_ + lane * size_, size_, kDataTag + entry);
  }

  AnyPort& port_;
  Lanes lanes_;
  size_t size_;
  Payload payload_;
  bool unexpected_;
  std::byte* buffers_;
};

}  // namespace bench
