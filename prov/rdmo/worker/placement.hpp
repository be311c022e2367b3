// SPDX-License-Identifier: BSD-2-Clause
// A large append that goes in slices, each straight to its place beyond the tail, where no consumer looks.
//
// From its first slice to its last it holds its logs, and other appends to them wait. Calls do not, and the
// hold lapses if a slice is overdue. So each slice is planned afresh, and if a log has changed the append
// begins again.
#pragma once

#include <functional>

#include "proto/serve/offload.hpp"
#include "worker/header_cache.hpp"

namespace rdmo::worker {

class FarPlacement final : public Placement {
 public:
  FarPlacement(const Access& access, size_t slice_bytes);
  ~FarPlacement() override;

  [[nodiscard]] size_t slice_bytes() const noexcept { return slice_bytes_; }

  // The executor's `fill` for one slice. It is asked for all records, and writes what the slice has of them.
  class Fill {
   public:
    using Write = std::function<void(std::byte*, Bytes)>;
    // The placement goes on to the next slice.
    Fill(FarPlacement& placement, Bytes slice, Write write) noexcept
        : placement_(placement),
          slice_(slice),
          begin_(std::exchange(placement.placed_bytes_, placement.placed_bytes_ + slice.size())),
          write_(std::move(write)) {}

    [[nodiscard]] bool is_last() const noexcept { return begin_ + slice_.size() == placement_.access_.total; }
    bool operator()(std::byte* at, size_t bytes);
    // Of the checked record that has just been asked for. It means nothing before that record's last slice.
    uint64_t checksum(uint64_t seed);

   private:
    FarPlacement& placement_;
    const Bytes slice_;
    const size_t begin_;
    const Write write_;
    size_t asked_bytes_ = 0;
    size_t checked_records_ = 0;
    Bytes part_;  // What the slice had of the latest record.
  };

 private:
  friend class Placements;
  struct Hash;

  const Access& access_;
  const size_t slice_bytes_;
  size_t placed_bytes_ = 0;
  std::vector<uint64_t>
      header_words_;                 // Those that decide the records' places, as the first slice found them.
  std::vector<uint64_t> checksums_;  // Of the checked records that are whole.
  std::unique_ptr<Hash> hash_;       // Of the next one, if it has begun.
  ListHook hook_;                    // While it holds its logs.
  uint64_t batch_ = 0;               // That of the latest slice.
  Instant lapses_at_ = kNever;
};

// The placements that hold logs of one target.
class Placements : Immovable {
 public:
  // Does another append than `own`, which may be null, hold one of the request's logs?
  [[nodiscard]] bool keep_waiting(const Access& access, const FarPlacement* own) noexcept;
  // For an append that has just been planned: takes or keeps its logs for a slice in `batch`. False if its
  // earlier slices are no longer in the right place.
  [[nodiscard]] bool hold(FarPlacement& placement, HeaderCache& headers, uint64_t batch);
  void on_batch_ended(uint64_t batch) noexcept;

 private:
  List<FarPlacement, &FarPlacement::hook_> holders_;
};

}  // namespace rdmo::worker
