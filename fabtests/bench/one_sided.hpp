// SPDX-License-Identifier: BSD-2-Clause
// The initiator's ways to place records and pieces in another process. Each returns once all have completed.
#pragma once

#include <bit>
#include <span>
#include <vector>

#include "fabric_port.hpp"
#include "rounds.hpp"

namespace bench {

// A log for providers without append: a word that counts the bytes reserved, then the records.
inline constexpr size_t kPlainLogHeaderBytes = kCacheLineBytes;

// Adds records of one size to a remote log.
class Appender {
 public:
  // `native`: the log is rdmo's. Otherwise it is a plain one of `capacity` bytes, which records overwrite in
  // laps.
  Appender(FabricPort& port, Remote log, bool native, size_t capacity, size_t size, size_t window)
      : port_(port),
        log_(log),
        native_(native),
        capacity_(capacity),
        size_(size),
        window_(window),
        records_(port.allocate(window * whole_lines(size) + (window + 1) * sizeof(uint64_t))),
        positions_(reinterpret_cast<uint64_t*>(records_ + window * whole_lines(size))),
        addend_(positions_ + window) {
    *addend_ = size;
  }

  static const char* method(bool native) { return native ? "append" : "fetch-add + write"; }

  void run(const Round& round) {
    if (native_) {
      append(round);
    } else {
      reserve_and_write(round);
    }
    port_.wait_for_slots(window_);
  }

 private:
  void append(const Round& round) {
    FabricPort& port = port_;
    const Payload payload(size_, round.whole);
    const uint64_t end = round.first + round.count;
    size_t slot = 0;
    for (uint64_t number = round.first; number < end; ++number, slot = next_slot(slot, window_)) {
      std::byte* data = records_ + slot * whole_lines(size_);
      port.wait(data_id(slot));
      payload.write(data, number);
      port.append(data_id(slot), data, size_, log_);
    }
  }

  // Pipelined: a record's write is posted as soon as its place is known, with a window of records under way.
  void reserve_and_write(const Round& round) {
    const Payload payload(size_, round.whole);
    const auto reserve_id = [this](size_t slot) { return data_id(window_ + slot); };
    uint64_t reserved = 0;
    uint64_t written = 0;
    for (size_t front = 0, back = 0; written < round.count; port_.poll()) {
      for (; written < reserved && !port_.busy(reserve_id(back));
           ++written, back = next_slot(back, window_)) {
        std::byte* data = records_ + back * whole_lines(size_);
        const uint64_t address = log_.address + kPlainLogHeaderBytes + positions_[back] % capacity_;
        payload.write(data, round.first + written);
        port_.write(data_id(back), data, size_, {address, log_.key});
      }
      const uint64_t limit = std::min(round.count, written + window_);
      for (; reserved < limit && !port_.busy(data_id(front)); ++reserved, front = next_slot(front, window_)) {
        port_.fetch_add(reserve_id(front), addend_, positions_ + front, log_);
      }
    }
  }

  FabricPort& port_;
  Remote log_;
  bool native_;
  size_t capacity_;
  size_t size_;
  size_t window_;
  std::byte* records_;
  uint64_t* positions_;
  uint64_t* addend_;
};

// Writes pieces of one size to the `places` of a remote array, in laps that start anew with each round.
class Scatterer {
 public:
  // The number of places is a power of two. Calls take at most `max_pieces`, and at most `max_window` fly.
  Scatterer(FabricPort& port, Remote array, std::span<const uint32_t> places, size_t size, size_t max_pieces,
            size_t max_window)
      : port_(port),
        size_(size),
        pieces_(std::bit_floor(std::min({max_pieces, port.max_pieces(), places.size()}))),
        // No two pieces in flight may share a place.
        window_(std::min(max_window, places.size() / pieces_)),
        source_(port.allocate(places.size() * size)) {
    targets_.reserve(places.size());
    for (const uint32_t place : places) targets_.push_back({array.address + place * size, size, array.key});
  }

  [[nodiscard]] Load load() const {
    return {std::to_string(pieces_) + "-piece fi_writemsg", window_, pieces_};
  }

  void run(const Round& round) {
    const Payload payload(size_, round.whole);
    const size_t size = size_;
    size_t slot = 0;
    for (uint64_t done = 0; done < round.count; done += pieces_, slot = next_slot(slot, window_)) {
      const size_t index = done & (targets_.size() - 1);
      const size_t pieces = std::min<uint64_t>(pieces_, round.count - done);
      const uint64_t first = round.first + done;
      std::byte* data = source_ + index * size;
      port_.wait(data_id(slot));
      for (size_t piece = 0; piece < pieces; ++piece) payload.write(data + piece * size, first + piece);
      port_.scatter(data_id(slot), data, pieces * size, {&targets_[index], pieces});
    }
    port_.wait_for_slots(window_);
  }

 private:
  FabricPort& port_;
  size_t size_;
  size_t pieces_;
  size_t window_;
  std::byte* source_;
  std::vector<fi_rma_iov> targets_;
};

// Checks what a round left in an array: operation i of the round went to place_of(i % places).
template <typename PlaceOf>
void check_last_lap(const Round& round, size_t size, size_t places, PlaceOf place_of) {
  const Payload payload(size, round.whole);
  for (uint64_t i = round.count - std::min<uint64_t>(round.count, places); i < round.count; ++i) {
    payload.check(place_of(i % places), round.first + i);
  }
}

}  // namespace bench
