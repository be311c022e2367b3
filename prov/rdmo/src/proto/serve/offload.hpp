// SPDX-License-Identifier: BSD-2-Clause
// All that a worker adds to an engine which serves in the place of another process's endpoint.
#pragma once

#include <optional>

#include "device/extents.hpp"
#include "exec/executor.hpp"
#include "exec/log_commands.hpp"
#include "proto/serve/target_connection.hpp"

namespace rdmo {

// A large read or write of far memory goes in slices, one at a time, so that the worker never holds it whole.
struct Slice {
  enum class Kind : uint8_t {
    kProbe,  // Gives the slice's memory its pages, and moves no data.
    kPart,
    kLast,  // The target is told of the whole request.
  };

  class Owner {
   public:
    // A read's slice has its data in `result`. The owner may be destroyed in here, or at any time before.
    virtual void on_slice_ended(Reason failure, Payload& result) = 0;

    ListHook slice_hook;  // The worker's.

   protected:
    ~Owner() = default;
  };

  Kind kind;
  Access access;
};

// The worker's state for an append that goes in slices. Later appends to its logs may wait until it is gone.
class Placement : Immovable {
 public:
  virtual ~Placement() = default;
};

// A call's place among those that wait for far memory. Leaving it makes the call start afresh.
struct CallTurn {
  void leave() noexcept {
    hook.unlink();
    has_begun = false;
  }

  ListHook hook;
  bool has_begun = false;
};

class Offload {
 public:
  // Must this request go through plan and submit? It must if its memory is not mapped here, or if it has to
  // wait for the target or for earlier requests.
  [[nodiscard]] virtual bool diverts(const TargetConnection& from, const Access& access) const noexcept = 0;

  // As Executor::plan, but empty while the worker cannot tell. A fault is final, and has stopped the
  // request's strict logs. `asked` is 0 at a request's first call, and the worker's to keep between calls.
  virtual std::optional<Verdict> plan(TargetConnection& from, const Access& access, uint64_t& asked) = 0;
  // Why plan has given no verdict.
  [[nodiscard]] virtual status::Wait cause_of_delay(const Access& access) const noexcept = 0;
  // The request will be planned soon.
  virtual void prefetch(const Access& access) = 0;
  // Takes over what has just been planned, and answers the initiator once that is visible.
  virtual void submit(TargetConnection& from, const Access& access, Bytes data) = 0;
  // As submit, but it takes the data, and so need not copy it.
  virtual void submit_staged(TargetConnection& from, const Access& access, Payload& data) = 0;
  // As submit_staged, for a slice of `whole` that has just been planned. The owner is answered, perhaps
  // within this call.
  virtual void submit_slice(TargetConnection& from, const Access& whole, const Slice& slice, Payload& data,
                            Slice::Owner& owner) = 0;

  // For an append that stays in place meanwhile. Null if it cannot go in slices.
  virtual std::unique_ptr<Placement> place(const Access& access, size_t slice_bytes) = 0;
  // As plan, before each slice.
  virtual std::optional<Verdict> plan_placed(TargetConnection& from, const Access& access, uint64_t& asked,
                                             const Placement& placement) = 0;
  // Follows that, and comes just before submit_placed. False if the earlier slices have lost their place.
  [[nodiscard]] virtual bool hold_place(Placement& placement) = 0;
  // As submit_slice, for the append's next bytes. The last have no owner, and are as for submit_staged.
  virtual void submit_placed(TargetConnection& from, const Access& access, Placement& placement,
                             Payload& data, Slice::Owner* owner) = 0;

  // Is any of the request's memory not mapped here?
  [[nodiscard]] virtual bool is_far(const Access& access) const noexcept = 0;
  // May a call to mapped memory run now?
  [[nodiscard]] virtual bool may_call(const TargetConnection& from, const Access& access) const noexcept = 0;
  // Runs a call to far memory as far as it can. Once that is done, it takes the data, and answers the
  // initiator.
  virtual CallEnd call(TargetConnection& from, const Access& access, Payload& data, CallTurn& turn,
                       bool may_wait) = 0;

  // A write's pieces, if the worker has mapped them all on a device, and otherwise none. Once the write has
  // been planned, no earlier request is still at work on a device.
  [[nodiscard]] virtual device::Extents mapped_on_device(const Access& access) const = 0;
  // Does the worker's own CPU reach all of the request's memory?
  [[nodiscard]] virtual bool copies_at_once(const Access& access) const noexcept = 0;
  // Could the request find that a mapped file has no room?
  [[nodiscard]] virtual bool may_meet_holes(const Access& access) const noexcept = 0;

  // Tells the target's queue and counters of a request that the engine has executed.
  virtual void notify(const Address& initiator, const Access& access) = 0;

  // Would a request that fetches nothing and has no CQ data have to be diverted or notified? If not, it is
  // just counted.
  [[nodiscard]] virtual bool watches(const Region& region) const noexcept = 0;
  virtual void count_unwatched(size_t requests) noexcept = 0;
  // One more, or one fewer, of the connections has requests that wait for a first verdict.
  virtual void count_delayed(int change) noexcept = 0;
  // One more, or one fewer, of the requests with CQ data is moving its data without having been diverted.
  virtual void count_streaming_notice(int change) noexcept = 0;

 protected:
  ~Offload() = default;
};

}  // namespace rdmo
