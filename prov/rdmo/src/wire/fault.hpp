// Why an operation failed, in more detail than an errno.
#pragma once

#include <algorithm>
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
  kClosedPort,
  kRefused,
  kNoRoute,
  kHostUnreachable,
  kWorkerUnreachable,
  kRemoved,
  kStaleEpoch,
  kUnclaimedEpoch,
  kWrongTail,
  kLogClosed,
  kNoRecord,
  kReleased,
  kDiverged,
  kRecordDamaged,
  kNotChecked,
  kNotDurable,
  kSyncFailed,
  kResultTooSmall,
  kRestarted,
  kBadChain,
  kOverBudget,
  kBeyondInput,
  kStrictLog,
  kSplitElement,
  kTooManyPieces,
  kDisagreement,
  kMemberLeft,
  kNoCollectives,
  kOnDevice,
  kDeviceCopy,
  kCount,
};

struct Fault {
  Reason reason = Reason::kNone;
  uint16_t piece = 0;

  explicit operator bool() const noexcept { return reason != Reason::kNone; }

  // A chain's fault names its step in place of a piece. Steps count from 1, and pieces stay below kStepBase.
  static constexpr unsigned kStepBase = 1536;
  static Fault at_step(Reason why, unsigned number) noexcept {
    return {why, static_cast<uint16_t>(kStepBase + number)};
  }
  [[nodiscard]] unsigned step() const noexcept { return piece > kStepBase ? piece - kStepBase : 0; }

  // A positive libfabric error.
  [[nodiscard]] int fi_errno() const noexcept;
  [[nodiscard]] std::string describe() const;

  // The fault as the low kCodeBits of an error entry's prov_errno.
  static constexpr int kCodeBits = 19;
  [[nodiscard]] int code() const noexcept {
    return static_cast<int>(reason) | std::min<int>(piece, (1 << (kCodeBits - 8)) - 1) << 8;
  }
  static Fault from_code(int code) noexcept;
  // The fault of a connection that ended with this errno.
  static Fault of_connection(int error) noexcept;
  // The same for one that never opened. Zero says that no link had a way to the peer.
  static Fault of_dial(int error) noexcept;
};

}  // namespace rdmo
