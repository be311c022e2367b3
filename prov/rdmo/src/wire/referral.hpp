// SPDX-License-Identifier: BSD-2-Clause
// A caller asks a named service's listening socket where the service's worker is, and that worker answers.
#pragma once

#include "wire/frames.hpp"

namespace rdmo {

// The caller's only bytes. The service itself hangs up on them.
struct ReferralQuery {
  std::array<char, 4> magic{'r', 'd', 'm', 'o'};
  uint8_t version = 1;
  std::array<char, 3> kind{'w', 'h', 'o'};

  bool operator==(const ReferralQuery&) const = default;
};
static_assert(Plain<ReferralQuery> && sizeof(ReferralQuery) == 8);

// The answer, which is in clear. The service admits whoever has its auth key, and so does the worker.
using Referral = ServerFrame;

}  // namespace rdmo
