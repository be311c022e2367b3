// SPDX-License-Identifier: BSD-2-Clause
#pragma once

#include "wire/frames.hpp"

namespace rdmo {

// What a receive's completion says of a message.
struct Envelope {
  [[nodiscard]] bool is_tagged() const noexcept { return (header.flags & kTagged) != 0; }

  MessageHeader header;
  uint64_t length;
};

}  // namespace rdmo
