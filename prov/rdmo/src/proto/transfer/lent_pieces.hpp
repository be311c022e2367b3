// SPDX-License-Identifier: BSD-2-Clause
// The receiver's view of data that its sender pins piece by piece. It asks for the next piece as it
// begins one, so that the sender registers while data moves.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "wire/frames.hpp"
#include "wire/limits.hpp"

namespace rdmo {

class LentPieces {
 public:
  // What has been lent from `offset` to the end of its piece. Empty if that has yet to come.
  [[nodiscard]] std::optional<Source> at(uint64_t offset) noexcept {
    if (next_.holds(offset)) current_ = std::exchange(next_, {});
    if (!current_.holds(offset)) return std::nullopt;
    const uint64_t skipped = offset - current_.offset;
    return Source{current_.source.address + skipped, current_.source.length - skipped, current_.source.key};
  }

  // True if the sender has yet to be asked for the piece at `offset`, which the caller then does.
  [[nodiscard]] bool ask(uint64_t offset) noexcept {
    if (std::exchange(asked_, offset) == offset) return false;
    awaited_ = true;
    return true;
  }

  // False if the frame answers no question that is still open.
  [[nodiscard]] bool take(const LendFrame& lent) noexcept {
    if (lent.offset != asked_ || !std::exchange(awaited_, false)) return false;
    next_ = {lent.offset, lent.piece};
    next_.source.length = std::min<uint64_t>(next_.source.length, kMaxTransferBytes);
    return true;
  }

 private:
  struct Placed {
    [[nodiscard]] bool holds(uint64_t at) const noexcept { return at - offset < source.length; }

    uint64_t offset = 0;
    Source source{};
  };

  Placed current_;
  Placed next_;
  uint64_t asked_ = UINT64_MAX;
  bool awaited_ = false;
};

}  // namespace rdmo
