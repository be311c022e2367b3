// Why an operation failed, in more detail than an errno.
#pragma once

#include <cstdint>
#include <string>

namespace rdmo {

// The values travel on the wire and in prov_errno: add to the end.
enum class Reason : uint8_t {
  kNone,
  kUnknownKey,
  kNoRight,
  kOutOfBounds,
  kRegionClosed,
  kMisaligned,
  kNoLog,
  kLogDamaged,
  kNeverFits,
  kLogFull,
  kOutsideWindow,
  kWindowFull,
  kAfterFailure,
  kClosedWhileWaiting,
  kNoMemory,
  kTruncated,
  kCancelled,
  kNoMessage,
  kUnknownSource,
  kUnreachable,
  kConnectionLost,
  kTimedOut,
  kProtocol,
  kNoDescriptors,
  kServedByWorker,
  kTargetMemory,
  kNoSpace,
  kCount,
};

struct Fault {
  Reason reason = Reason::kNone;
  uint16_t piece = 0;

  explicit operator bool() const noexcept { return reason != Reason::kNone; }

  // A positive libfabric error.
  [[nodiscard]] int fi_errno() const noexcept;
  [[nodiscard]] std::string describe() const;

  // The fault as an error entry's prov_errno.
  [[nodiscard]] int code() const noexcept { return static_cast<int>(reason) | piece << 8; }
  static Fault from_code(int code) noexcept;
  // The fault of a connection that ended with this errno.
  static Fault of_connection(int error) noexcept;
};

}  // namespace rdmo
