// SPDX-License-Identifier: BSD-2-Clause
// The one-sided loops that every contender runs. Their Port also has these:
//   offer(partner, bytes, allocated)         once: memory for the partner to reach, and the partner's name
//   for it Remote accept(partner)                   what the partner has offered void write(id, data, size,
//   remote) void read(id, data, size, remote) void fetch_add(id, addend, result, remote) void finish_writes()
//   after it, a signal arrives behind every write that has completed
#pragma once

#include <bit>

#include "payload.hpp"
#include "port.hpp"
#include "rounds.hpp"

namespace bench {

// Calls post(slot, number) for each operation of the round, and done(slot, number) once it has completed.
template <typename AnyPort, typename Post, typename Done>
void keep_in_flight(AnyPort& port, const Round& round, size_t window, Post post, Done done) {
  const uint64_t first = round.first;
  const uint64_t end = first + round.count;
  for (uint64_t lap = first; lap < end; lap += window) {
    const size_t slots = std::min<uint64_t>(window, end - lap);
    for (size_t slot = 0; slot < slots; ++slot) {
      port.wait(data_id(slot));
      if (lap != first) done(slot, lap + slot - window);
      post(slot, lap + slot);
    }
  }
  port.wait_for_slots(window);
  for (uint64_t number = end - std::min<uint64_t>(window, round.count); number < end; ++number) {
    done((number - first) % window, number);
  }
}

template <typename AnyPort, typename Post>
void keep_in_flight(AnyPort& port, const Round& round, size_t window, Post post) {
  keep_in_flight(port, round, window, post, [](size_t, uint64_t) {});
}

// For keep_in_flight: writes each operation's payload to its slot of `buffers`, and calls post(slot, data,
// number).
template <typename Post>
auto with_payload(std::byte* buffers, size_t size, const Round& round, Post post) {
  return
      [=, stride = whole_lines(size), payload = round.payload(size)](size_t slot, uint64_t number) mutable {
        std::byte* data = buffers + slot * stride;
        payload.write(data, number);
        post(slot, data, number);
      };
}

// A log for contenders without append: a word that counts the bytes reserved, then the records.
inline constexpr size_t kPlainLogHeaderBytes = kCacheLineBytes;

// Adds records of one size to a plain log of `capacity` bytes, which they overwrite in laps. A record's write
// is posted as soon as its place is known, with a window of records under way.
template <typename AnyPort>
class PlainAppender {
 public:
  static constexpr const char* kMethod = "fetch-add + write";

  PlainAppender(AnyPort& port, Remote log, size_t capacity, size_t size, size_t window)
      : port_(port),
        log_(log),
        capacity_(capacity),
        size_(size),
        window_(window),
        records_(port.allocate(window * whole_lines(size) + (window + 1) * sizeof(uint64_t))),
        positions_(reinterpret_cast<uint64_t*>(records_ + window * whole_lines(size))) {
    positions_[window] = size;
  }

  // It works on copies of the members, which the compiler would read again after each call.
  void run(const Round& round) {
    AnyPort& port = port_;
    const Payload payload(size_, round.whole);
    const Remote log = log_;
    const size_t capacity = capacity_;
    const size_t size = size_;
    const size_t stride = whole_lines(size);
    const size_t window = window_;
    std::byte* const records = records_;
    uint64_t* const positions = positions_;
    const bool masks = std::has_single_bit(capacity);
    const uint64_t end = round.first + round.count;
    uint64_t reserved = round.first;
    uint64_t written = round.first;
    for (size_t front = 0, back = 0; written < end; port.poll()) {
      for (; written < reserved && !port.busy(data_id(window + back));
           ++written, back = next_slot(back, window)) {
        const uint64_t offset = masks ? positions[back] & (capacity - 1) : positions[back] % capacity;
        port.write(data_id(back), records + back * stride, size, log + (kPlainLogHeaderBytes + offset));
      }
      const uint64_t limit = std::min(end, written + window);
      for (; reserved < limit && !port.busy(data_id(front)); ++reserved, front = next_slot(front, window)) {
        payload.write(records + front * stride, reserved);
        port.fetch_add(data_id(window + front), positions + window, positions + front, log);
      }
    }
    port.wait_for_slots(window);
  }

 private:
  AnyPort& port_;
  Remote log_;
  size_t capacity_;
  size_t size_;
  size_t window_;
  std::byte* records_;
  uint64_t* positions_;  // one for each slot, and then the addend
};

// Checks what a round left in an array: operation i of the round went to place_of(i % places).
template <typename PlaceOf>
void check_last_lap(const Round& round, size_t size, size_t places, PlaceOf place_of) {
  const Payload payload = round.payload(size);
  for (uint64_t i = round.count - std::min<uint64_t>(round.count, places); i < round.count; ++i) {
    payload.check(place_of(i % places), round.first + i);
  }
}

}  // namespace bench
