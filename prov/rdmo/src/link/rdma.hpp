// One-sided access through a NIC, for links that have one.
#pragma once

#include <cstdint>
#include <memory>

#include "base/iov.hpp"
#include "base/list.hpp"

namespace rdmo {

enum class Urgency : uint8_t;
namespace device {
class Memory;
}

// With Traits::slow_pins, a transfer of up to this size is copied rather than registered.
inline constexpr size_t kCopiedBytes = kMiB;

// What a pin allows, beyond being read by our own NIC.
enum PinAccess : unsigned {
  kPinLocalWrite = 1,
  kPinRemoteRead = 2,
  kPinRemoteWrite = 4,
  kPinRemoteAtomic = 8,
  // Peers will have finished with the memory before the pin goes. A link that cannot revoke access, or hold
  // it to the other bits, grants some pins only with this.
  kPinTrusted = 16,
  kPinLendable = 32,  // Channel::lend may lend parts of it.
  kPinOrdered =
      64,  // The NIC's accesses to it pass none of its earlier writes, as with a remote right to write.
};

// Memory registered with a link's NIC, which peers name by its virtual address. Once the pin is destroyed the
// NIC does not touch that memory for any peer. It must not outlive its link, or a job that names it.
class Pin : Immovable {
 public:
  virtual ~Pin() = default;
  // Only links call this. Other code gets the key from Channel::share.
  [[nodiscard]] virtual uint64_t remote_key() const noexcept = 0;

  // For a pin that others may still hold: it ends once the result is dropped, and jobs that use it may then
  // be refused. No endpoint of the domain is running meanwhile. A link that needs kPinTrusted does nothing.
  virtual std::shared_ptr<void> revoke() noexcept { return nullptr; }
  // Has the pin been revoked, or its device been reset?
  [[nodiscard]] virtual bool is_stale() const noexcept { return false; }
};

// A region of the domain's, for Link::pin_region.
struct RegionToPin {
  uint64_t serial;
  MutableBytes memory;
  unsigned access;                         // The remote PinAccess bits that its rights allow.
  uint64_t realm;                          // Unless 0, only endpoints of this realm give them.
  const device::Memory* device = nullptr;  // Unless null, `memory` has that device's addresses.
};

// Pinned memory of the peer's.
struct RemoteRange {
  uint64_t address;
  uint64_t length;
  uint64_t key;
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
  // The owner has a way that needs nothing of the peer, so the job is refused rather than wait for the peer's
  // progress. That cannot be helped if a job before it fails in flight, other than for its key.
  bool has_detour = false;
  // The CPU cannot touch the local buffers, so the job is refused unless `pin` covers them all.
  bool local_on_device = false;
  // Every remote range lies on a device, and may be read.
  bool remote_on_device = false;
  Urgency urgency{};
  // A read's or write's buffer, which is not empty. For an atomic: 8 bytes for the old value, or empty to
  // drop it.
  MutableBytes local;
  Pin* pin = nullptr;  // Covers `local`. Without one the link copies, or registers for this job alone.
  uint64_t remote_address = 0;
  uint64_t remote_key = 0;
  // With Traits::lists, a read or write may have these in place of `local` and the remote address and key.
  // They have the same total, no range is empty, and the ranges are accessed in order. `pin` need not cover
  // all of the buffers.
  const Buffers* local_list = nullptr;
  std::span<const RemoteRange> remote_list;
  uint64_t operand = 0;  // The value that an atomic adds, or swaps in.
  uint64_t compare = 0;

 protected:
  ~RdmaJob() = default;
};

}  // namespace rdmo
