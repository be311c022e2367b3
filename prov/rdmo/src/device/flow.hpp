// SPDX-License-Identifier: BSD-2-Clause
// One transfer's way into or out of buffers that may lie on a device. Its copies run beside the caller, and
// `finish` waits for them.
#pragma once

#include "device/stager.hpp"

namespace rdmo::device {

// Offsets and sizes are within the extents. No call fails by itself: after a failure the flow moves nothing
// more, and `finish` tells.
class Flow : Immovable {
 public:
  Flow(Stager& stager, Extents extents) noexcept : stager_(stager), extents_(std::move(extents)) {}
  ~Flow() { (void)finish(); }

  [[nodiscard]] const Extents& extents() const noexcept { return extents_; }
  [[nodiscard]] bool has_failed() const noexcept { return failed_; }
  // On return no copy is under way. False if any has failed.
  [[nodiscard]] bool finish() noexcept;

  // ---- Into the buffers. Where these overlap, their bytes land in the order of the calls.
  void write(size_t offset, Bytes data) noexcept;
  // For data that is put straight into staging, which needs a buffer on a device. The room is empty after a
  // failure, and lasts until the next call on any flow. `land` takes its first bytes.
  [[nodiscard]] MutableBytes room(size_t wanted) noexcept;
  void land(size_t offset, size_t bytes) noexcept;
  // Fills the first buffers, which are all on a device, from other device memory. It waits for the copies.
  void copy_from(const Extents& source) noexcept;

  // ---- Out of the buffers
  // The caller is likely to go on up to `end`. False after a failure.
  [[nodiscard]] bool read(size_t offset, MutableBytes to, size_t end) noexcept;
  // Reads their first bytes, and finishes.
  [[nodiscard]] bool read(MutableBytes to) noexcept {
    (void)read(0, to, to.size());
    return finish();
  }

 private:
  friend class Stager;

  [[nodiscard]] bool is_ready() noexcept;
  void add(Place from, size_t offset, size_t bytes) noexcept;

  Stager& stager_;
  const Extents extents_;
  std::optional<bool> overlaps_;
  size_t batches_ = 0;  // On their way to the device.
  bool failed_ = false;
};

}  // namespace rdmo::device
