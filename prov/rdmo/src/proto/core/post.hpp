// An operation as the caller posts it, with its arguments checked.
#pragma once

#include "base/iov.hpp"
#include "completion/reporter.hpp"
#include "link/link.hpp"
#include "wire/request.hpp"

namespace rdmo {

// The arrays are the caller's, and last only for the call.
struct Post {
  CompletionSpec completion;
  bool fence = false;
  bool inject = false;  // The buffers last only for the call, too.
  bool more = false;
  bool is_request = false;
  uint8_t message_flags = 0;
  Buffers data;
  const void* descriptor = nullptr;  // Of the first local buffer.
  uint64_t tag = 0;
  uint64_t cq_data = 0;

  // Only a request has these.
  RequestHeader header{};
  const Piece* pieces = nullptr;
  Buffers result;

  // A link may hold a frame only while its sender is still owed a completion, and so will call us again.
  [[nodiscard]] Urgency urgency() const noexcept {
    if (inject) return Urgency::kNow;
    if (more) return Urgency::kHold;
    return completion.entry == CompletionSpec::Entry::kAlways ? Urgency::kBurst : Urgency::kNow;
  }
};

}  // namespace rdmo
