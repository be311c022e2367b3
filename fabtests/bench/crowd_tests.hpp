// SPDX-License-Identifier: BSD-2-Clause
// An endpoint with many peers, over any Port. The peers are further endpoints in its partner's process: a
// process for each would measure the scheduler.
#pragma once

#include <memory>
#include <span>

#include "message_tests.hpp"

namespace bench {

template <typename AnyPort>
using Crowd = std::vector<std::unique_ptr<AnyPort>>;

// Peers connect several at a time, since a polling endpoint may look for new ones only now and then.
inline constexpr size_t kPeersAtOnce = 32;

// Opens `count` endpoints, and has each send one signal to the partner, which calls admit_crowd.
template <typename AnyPort>
Crowd<AnyPort> open_crowd(const AnyPort& model, const Trial& trial, const Channel& partner, size_t count,
                          size_t slots) {
  Crowd<AnyPort> crowd(count);
  for (size_t first = 0; first < count; first += kPeersAtOnce) {
    const auto group = std::span(crowd).subspan(first, std::min(kPeersAtOnce, count - first));
    for (auto& port : group) {
      port = model.sibling(trial, slots);
      port->add_partner(partner);
    }
    for (auto& port : group) port->send(data_id(0), nullptr, 0, kSignalTag);
    const auto progress = [&] {
      for (auto& port : group) port->poll();
    };
    for (auto& port : group) {
      while (port->busy(data_id(0))) progress();
    }
    partner.meet(progress);
  }
  return crowd;
}

template <typename AnyPort>
void admit_crowd(AnyPort& port, const Channel& partner, size_t count) {
  for (size_t first = 0; first < count; first += kPeersAtOnce) {
    const size_t group = std::min(kPeersAtOnce, count - first);
    for (size_t i = 0; i < group; ++i) port.add_partner(partner);
    for (size_t i = 0; i < group; ++i) {
      port.expect_signal();
      port.wait(0);
    }
    partner.meet([&port] { port.reap(); });
  }
  port.address_first_partner();
}

// The senders share the window, but each has two messages in flight at least.
constexpr size_t incast_window_each(const Trial& trial) {
  return std::max<uint64_t>(2, trial.window / trial.depth);
}
constexpr size_t incast_window(const Trial& trial) { return trial.depth * incast_window_each(trial); }

// A payload's number is its sender's, then its place among that sender's messages.
inline constexpr int kSenderShift = 48;

// A stream whose messages come from each sender in turn. The receiver's signals go to the first.
template <typename AnyPort>
class IncastSender final : public Side {
 public:
  IncastSender(AnyPort& port, const Trial& trial, const Channel& partner)
      : size_(trial.size),
        window_each_(incast_window_each(trial)),
        crowd_(open_crowd(port, trial, partner, trial.depth - 1, window_each_)),
        signals_(port) {
    add_sender(port);
    for (const auto& other : crowd_) add_sender(*other);
  }

  void prepare(const Round& round) override { signals_.expect(round, window()); }

  void run(const Round& round) override {
    const Payload payload(size_, true);
    uint64_t allowed = window();
    size_t turn = 0;
    size_t slot = 0;
    for (uint64_t sent = 0; sent < round.count; ++sent) {
      if (sent == allowed) {
        take_signal();
        allowed += messages_per_signal(window());
      }
      Sender& sender = senders_[turn];
      std::byte* data = sender.buffers + slot * size_;
      sender.port->wait(data_id(slot));
      payload.write(data, sender.next_number++);
      sender.port->send(data_id(slot), data, size_, kDataTag);
      turn = next_slot(turn, senders_.size());
      if (turn == 0) slot = next_slot(slot, window_each_);
    }
    while (!signals_.all_taken()) take_signal();
    for (Sender& sender : senders_) sender.port->wait_for_slots(window_each_);
  }

 private:
  struct Sender {
    AnyPort* port;
    std::byte* buffers;
    uint64_t next_number;
  };

  [[nodiscard]] size_t window() const { return senders_.size() * window_each_; }

  void add_sender(AnyPort& port) {
    senders_.push_back(
        {&port, port.allocate(window_each_ * size_), uint64_t{senders_.size()} << kSenderShift});
  }

  // Any sender may be holding back a message that the signal waits for.
  void take_signal() {
    while (!signals_.next_has_come()) {
      senders_.front().port->poll();
      next_polled_ = next_slot(next_polled_, senders_.size());
      senders_[next_polled_].port->reap();
    }
    signals_.take();
  }

  size_t size_;
  size_t window_each_;
  Crowd<AnyPort> crowd_;
  Signals<AnyPort> signals_;
  std::vector<Sender> senders_;
  size_t next_polled_ = 0;
};

template <typename AnyPort>
class IncastReceiver final : public Side {
 public:
  IncastReceiver(AnyPort& port, const Trial& trial, const Channel& partner)
      : port_(port),
        size_(trial.size),
        window_(incast_window(trial)),
        buffers_(port.allocate(window_ * size_)) {
    admit_crowd(port, partner, trial.depth - 1);
    for (uint64_t sender = 0; sender < trial.depth; ++sender) next_numbers_.push_back(sender << kSenderShift);
  }

  void prepare(const Round& round) override {
    for (size_t slot = 0; slot < std::min<uint64_t>(window_, round.count); ++slot) post(slot);
  }

  void run(const Round& round) override {
    const Payload payload(size_, true);
    size_t slot = 0;
    for (uint64_t taken = 0; taken < round.count; port_.signal()) {
      const uint64_t stop = std::min(round.count, taken + messages_per_signal(window_));
      for (; taken < stop; ++taken, slot = next_slot(slot, window_)) {
        const std::byte* data = buffers_ + slot * size_;
        port_.wait(data_id(slot));
        const size_t sender = std::min(Payload::number_of(data) >> kSenderShift, next_numbers_.size() - 1);
        payload.check(data, next_numbers_[sender]++);
        if (taken + window_ < round.count) post(slot);
      }
    }
  }

  void check(const Round& round) override {
    check_total("bytes received", port_.received_bytes(), (round.first + round.count) * size_);
  }

 private:
  void post(size_t slot) { port_.receive(data_id(slot), buffers_ + slot * size_, size_, kDataTag); }

  AnyPort& port_;
  size_t size_;
  size_t window_;
  std::byte* buffers_;
  std::vector<uint64_t> next_numbers_;  // by sender
};

}  // namespace bench
