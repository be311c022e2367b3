// An operation as the caller posts it, with its arguments checked.
#pragma once

#include "base/iov.hpp"
#include "completion/reporter.hpp"
#include "device/extents.hpp"
#include "link/link.hpp"
#include "wire/request.hpp"

namespace rdmo {

// A link may hold a frame only while its sender is still owed a completion, and so will call us again.
inline Urgency urgency_of(bool inject, bool more, const CompletionSpec& completion) noexcept {
  if (inject) return Urgency::kNow;
  if (more) return Urgency::kHold;
  return completion.entry == CompletionSpec::Entry::kAlways ? Urgency::kBurst : Urgency::kNow;
}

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
  Signal signal{};
  Operands operands{};

  // Then only Op::keep can hold the lists.
  [[nodiscard]] bool has_many_buffers() const noexcept {
    return data.count > kMaxBuffers || result.count > kMaxBuffers;
  }
  [[nodiscard]] Urgency urgency() const noexcept { return urgency_of(inject, more, completion); }
};

// The local buffers of a post that has some on a device. A list that has none there is empty.
struct DeviceLists {
  device::Extents data;
  device::Extents result;
};

// A request of one piece whose data travels in its frame, with at most one buffer of each kind. One that
// compares is never pulled.
struct SmallPost {
  // Its flags and its counter follow from the header.
  CompletionSpec completion;
  RequestHeader header;
  Piece piece;
  Bytes data{};
  Bytes compare{};
  MutableBytes result{};
  uint64_t cq_data = 0;
  bool more = false;
  const void* condition = nullptr;  // With kConditional.

  [[nodiscard]] Urgency urgency() const noexcept {
    return urgency_of(header.has(kInjected), more, completion);
  }
};

}  // namespace rdmo
