// What a worker adds to an engine that serves for another process's endpoint.
#pragma once

#include <optional>

#include "exec/executor.hpp"
#include "wire/address.hpp"

namespace rdmo {

class Connection;

class Offload {
 public:
  // Must this request go through plan and submit? Its memory is not mapped here, or it has to wait for the
  // target or for earlier requests.
  [[nodiscard]] virtual bool diverts(const Connection& connection, const Access& access) const noexcept = 0;

  // As Executor::plan, but empty while it cannot tell. A fault is final, and has stopped the request's strict
  // logs. `asked` is 0 at a request's first call, and ours to keep between them.
  virtual std::optional<Verdict> plan(Connection& connection, const Access& access, uint64_t& asked) = 0;
  // The request will be planned soon.
  virtual void prefetch(const Access& access) = 0;
  // Takes over what has just been planned, and answers the initiator once it is visible.
  virtual void submit(Connection& connection, const Access& access, Bytes data) = 0;

  // In place of the engine's own queue and counters.
  virtual void announce(const Address& initiator, const Access& access) = 0;

  // Would a write or an append without CQ data have to be diverted or announced? If not, it is just counted.
  [[nodiscard]] virtual bool watches(const Region& region) const noexcept = 0;
  virtual void count_unwatched() noexcept = 0;
  // One more, or one fewer, of the connections has requests that wait for a first verdict.
  virtual void count_delayed(int change) noexcept = 0;
  // One more, or one fewer, of the requests with CQ data is moving its data without having been diverted.
  virtual void count_streaming_notice(int change) noexcept = 0;

 protected:
  ~Offload() = default;
};

}  // namespace rdmo
