// One-sided access through a NIC, for links that have one.
#pragma once

#include <cstdint>

#include "base/bytes.hpp"
#include "base/list.hpp"

namespace rdmo {

// What a pin allows, beyond being read by our own NIC.
enum PinAccess : unsigned {
  kPinLocalWrite = 1,
  kPinRemoteRead = 2,
  kPinRemoteWrite = 4,
  kPinRemoteAtomic = 8,
  // Peers will have finished with the memory before the pin goes. A link that cannot revoke access, or hold
  // it to the other bits, grants some pins only with this.
  kPinTrusted = 16,
};

// Memory registered with a link's NIC, which peers name by its virtual address. Once the pin is destroyed the
// NIC does not touch that memory for any peer. It must not outlive its link, or a job that names it.
class Pin : Immovable {
 public:
  virtual ~Pin() = default;
  // Only links call this. Other code gets the key from Channel::share.
  [[nodiscard]] virtual uint64_t remote_key() const noexcept = 0;
};

// One RDMA read, write or atomic, of any length. Its owner keeps it in place until on_end, Channel::cancel or
// the channel's end.
class RdmaJob {
 public:
  enum class Kind : uint8_t { kRead, kWrite, kFetchAdd, kCompareSwap };
  enum class End : uint8_t {
    kDone,
    // The NIC would not or could not: a stale key, memory that cannot be pinned, or another job's failure.
    // The channel lives on, and the owner uses frames instead. An atomic was not applied; a read or write was
    // perhaps applied in part, and the NIC is done with it.
    kRefused,
  };

  // The job has ended. Called from progress alone, never from within start or cancel. It may start and cancel
  // jobs.
  virtual void on_end(End end) = 0;

  Kind kind = Kind::kRead;
  // For a write on verbs, where one queue pair carries all jobs: it lands after the one that was started just
  // before it, and is refused untouched if that one is refused.
  bool follows = false;
  // A read's or write's buffer, which is not empty. For an atomic: 8 bytes for the old value, or empty to
  // drop it.
  MutableBytes local;
  Pin* pin = nullptr;  // Covers `local`. Without one the link copies, or registers for this job alone.
  uint64_t remote_address = 0;
  uint64_t remote_key = 0;
  uint64_t operand = 0;  // The value that an atomic adds, or swaps in.
  uint64_t compare = 0;

 protected:
  ~RdmaJob() = default;
};

}  // namespace rdmo
