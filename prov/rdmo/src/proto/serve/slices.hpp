// SPDX-License-Identifier: BSD-2-Clause
// How far a request that goes in slices has got.
#pragma once

#include "proto/serve/offload.hpp"

namespace rdmo {

class Slices {
 public:
  // With `probes`, a first pass gives all of the memory its pages, so that a full file fails the request
  // before it has changed anything.
  Slices(size_t total, size_t slice_bytes, bool probes) noexcept
      : total_(total), slice_bytes_(slice_bytes), probing_(probes) {}

  // The current slice.
  [[nodiscard]] size_t begin() const noexcept { return begin_; }
  [[nodiscard]] size_t bytes() const noexcept { return std::min(slice_bytes_, total_ - begin_); }
  [[nodiscard]] Slice::Kind kind() const noexcept {
    if (probing_) return Slice::Kind::kProbe;
    return begin_ + bytes() == total_ ? Slice::Kind::kLast : Slice::Kind::kPart;
  }

  // Its pieces are valid until the next call. `whole` is a read or a write, and has no fault.
  [[nodiscard]] Slice cut(const Access& whole) {
    extents_.clear();
    regions_.clear();
    while (first_at_ + whole.extents[first_].iov_len <= begin_) first_at_ += whole.extents[first_++].iov_len;
    for (size_t i = first_, at = first_at_; at < begin_ + bytes(); at += whole.extents[i++].iov_len) {
      const size_t from = std::max(at, begin_);
      const size_t to = std::min(at + whole.extents[i].iov_len, begin_ + bytes());
      if (from >= to) continue;
      extents_.push_back({pointer_at(address_of(whole.extents[i].iov_base) + (from - at)), to - from});
      regions_.push_back(whole.regions[i]);
    }
    RequestHeader header = whole.header;
    header.pieces = static_cast<uint16_t>(extents_.size());
    if (kind() != Slice::Kind::kLast) header.flags &= ~kNotify;
    // The signal goes with the end of the data, and so is probed with that too.
    if (begin_ + bytes() != total_) header.extras &= ~(kSignalSets | kSignalAdds);
    if (header.signals()) {
      extents_.push_back(whole.extents[whole.header.pieces]);
      regions_.push_back(whole.all_regions().back());
    }
    return {kind(),
            {header, whole.cq_data, bytes(), {}, extents_.data(), regions_.data(), whole.signal_value}};
  }

  // The current slice is not the last.
  void advance() noexcept {
    begin_ += bytes();
    if (begin_ != total_) return;
    begin_ = first_ = first_at_ = 0;
    probing_ = false;
  }

 private:
  size_t total_;
  size_t slice_bytes_;
  size_t begin_ = 0;
  // The first piece of the latest cut, and its place in the whole.
  size_t first_ = 0;
  size_t first_at_ = 0;
  bool probing_;
  std::vector<iovec> extents_;
  std::vector<Region*> regions_;
};

}  // namespace rdmo
