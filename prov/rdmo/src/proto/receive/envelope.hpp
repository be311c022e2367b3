// SPDX-License-Identifier: BSD-2-Clause
#pragma once

#include "wire/frames.hpp"

namespace rdmo {

// What a receive's completion says of a message.
struct Envelope {
  MessageHeader header;
  uint64_t length;
};

}  // namespace rdmo
