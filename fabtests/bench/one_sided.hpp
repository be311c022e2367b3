// SPDX-License-Identifier: BSD-2-Clause
// The initiator's ways to place records and pieces in another process. Each returns once all have completed.
#pragma once

#include <bit>
#include <span>
#include <vector>

#include "fabric_port.hpp"
#include "rma_loops.hpp"

namespace bench {

// Adds records of one size to a log of rdmo's.
class Appender {
 public:
  static constexpr const char* kMethod = "append";

  Appender(FabricPort& port, Remote log, size_t size, size_t window)
      : port_(port),
        log_(log),
        size_(size),
        window_(window),
        records_(port.allocate(window * whole_lines(size) + (window + 1) * sizeof(uint64_t))),
        words_(reinterpret_cast<uint64_t*>(records_ + window * whole_lines(size))) {}

  void run(const Round& round) {
    keep_in_flight(
        port_, round, window_,
        with_payload(records_, size_, round,
                     [&port = port_, size = size_, log = log_](size_t slot, const std::byte* data, uint64_t) {
                       port.append(data_id(slot), data, size, log);
                     }));
  }

  void run_with_data(const Round& round) {
    keep_in_flight(port_, round, window_,
                   with_payload(records_, size_, round,
                                [&port = port_, size = size_, log = log_](size_t slot, const std::byte* data,
                                                                          uint64_t number) {
                                  port.append_data(data_id(slot), data, size, log, number);
                                }));
  }

  void run_fetching(const Round& round) {
    const auto post = [&port = port_, size = size_, log = log_, positions = words_](
                          size_t slot, const std::byte* data, uint64_t) {
      port.fetch_append(data_id(slot), data, size, log, positions + slot);
    };
    keep_in_flight(port_, round, window_, with_payload(records_, size_, round, post),
                   [size = size_, positions = words_](size_t slot, uint64_t number) {
                     check_total("a record's position", positions[slot], number * size);
                   });
  }

  // Here the log is a pointer to room for that many records. A fetch-add moves it back once they are full.
  void run_at_pointer(const Round& round, size_t records) {
    const Id rewind = data_id(window_);
    words_[window_] = 0 - records * size_;
    const auto post = [this, rewind, records, &port = port_, size = size_, pointer = log_,
                       left = records - round.first % records](size_t slot, const std::byte* data,
                                                               uint64_t) mutable {
      port.append_at(data_id(slot), data, size, pointer);
      if (--left != 0) return;
      left = records;
      port.wait(rewind);
      port.fetch_add(rewind, words_ + window_, words_, pointer);
    };
    keep_in_flight(port_, round, window_, with_payload(records_, size_, round, post));
    port_.wait(rewind);
  }

 private:
  FabricPort& port_;
  Remote log_;
  size_t size_;
  size_t window_;
  std::byte* records_;
  uint64_t* words_;  // a result for each slot, and then an addend
};

// Writes pieces of one size to the `places` of a remote array, in laps that start anew with each round.
class Scatterer {
 public:
  // Calls take a power of two of pieces, at most `max_pieces`, and at most `max_window` fly.
  // With `local_places`, each piece is a buffer of its own, at that place of a local array.
  Scatterer(FabricPort& port, Remote array, std::span<const uint32_t> places, size_t size, size_t max_pieces,
            size_t max_window, std::span<const uint32_t> local_places = {})
      : port_(port),
        size_(size),
        pieces_(std::bit_floor(std::min({max_pieces, port.max_pieces(), places.size()}))),
        // No two pieces in flight may share a place.
        window_(std::min(max_window, (places.size() + pieces_ - 1) / pieces_)),
        source_(port.allocate(places.size() * size)) {
    targets_.reserve(places.size());
    for (const uint32_t place : places) targets_.push_back({array.address + place * size, size, array.key});
    buffers_.reserve(local_places.size());
    for (const uint32_t place : local_places) buffers_.push_back({source_ + place * size, size});
  }

  [[nodiscard]] Load load() const {
    return {std::to_string(pieces_) + "-piece fi_writemsg", window_, pieces_};
  }

  void run(const Round& round) {
    const Payload payload = round.payload(size_);
    const size_t size = size_;
    size_t slot = 0;
    size_t index = 0;
    for (uint64_t done = 0; done < round.count; slot = next_slot(slot, window_)) {
      const size_t pieces = std::min<uint64_t>({pieces_, round.count - done, targets_.size() - index});
      const uint64_t first = round.first + done;
      port_.wait(data_id(slot));
      if (buffers_.empty()) {
        std::byte* data = source_ + index * size;
        for (size_t piece = 0; piece < pieces; ++piece) payload.write(data + piece * size, first + piece);
        port_.scatter(data_id(slot), data, pieces * size, {&targets_[index], pieces});
      } else {
        for (size_t piece = 0; piece < pieces; ++piece)
          payload.write(static_cast<std::byte*>(buffers_[index + piece].iov_base), first + piece);
        port_.scatter(data_id(slot), {&buffers_[index], pieces}, descs_, {&targets_[index], pieces});
      }
      done += pieces;
      index = index + pieces == targets_.size() ? 0 : index + pieces;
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
  std::vector<iovec> buffers_;
  std::vector<void*> descs_ = std::vector<void*>(pieces_);
};

}  // namespace bench
