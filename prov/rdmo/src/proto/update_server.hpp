// Serves appends and atomics, which are applied whole and in order.
//
// One that has to wait, for its data or for room in its log, holds up only its connection's later ones in the
// same lane: that log, or the atomics. Nothing is reserved in a log until the record can be written to its
// end.
//
// A worker must not let a request be passed where the target would have run it on arrival. So while it cannot
// judge one, that and the connection's later ones stand in a lane of arrivals, and then arrive anew in turn.
#pragma once

#include "proto/staging.hpp"

namespace rdmo {

class UpdateServer : Immovable {
 public:
  UpdateServer(Port& port, Intakes& intakes, Executor<LocalMemory>& executor)
      : port_(port),
        intakes_(intakes),
        executor_(executor),
        staging_(port.settings.staging_limit_bytes, intakes) {}

  RDMO_INLINE void serve(Connection& connection, const Access& access, Bytes data) {
    const bool simple = all_.empty() && !access.header.has(kFetch);
    const Updating updating(port_.regions.update_lock());
    if (simple && executor_.plan(access, connection.stopped_logs).ok()) [[likely]] {
      executor_.apply(access, data, nullptr);
      announce(port_, connection, access);
      return connection.outbox.done(access.header.id);
    }
    serve_in_turn(connection, access, data);
  }
  // Its data has to be fetched.
  void offer(Connection& connection, const Access& access, const Sources& sources, bool diverted);
  // Is it for Port::offload to execute?
  [[nodiscard]] RDMO_INLINE bool diverts(const Connection& connection, const Access& access) const noexcept {
    return port_.offload != nullptr &&
           (has_arrivals(connection) || port_.offload->diverts(connection, access));
  }
  // As serve, for any request that Port::offload has to execute.
  void divert(Connection& connection, const Access& access, Bytes data);
  void fail_all(Fault fault);

  [[nodiscard]] bool holds_any() const noexcept { return !all_.empty(); }
  // Tries the updates that are first in their lanes, and counts those that got somewhere.
  unsigned pump();
  [[nodiscard]] bool busy() const noexcept { return !ready_.empty(); }
  // A consumer's release wakes nobody, so a sleeper has to come back and look.
  Instant next_look() noexcept;

  void on_closing(const Region& region);

 private:
  friend struct Update;
  using ReadyList = List<Update, &Update::ready_hook>;

  void serve_in_turn(Connection& connection, const Access& access, Bytes data);
  [[nodiscard]] bool behind_others(const Connection& connection, const Access& access) const noexcept;
  [[nodiscard]] bool on_full_log(const Access& access) const noexcept;
  [[nodiscard]] bool has_arrivals(const Connection& connection) const noexcept {
    return !connection.lanes.empty() && connection.lanes.contains(this);
  }
  Update& enqueue(Connection& connection, const Access& access, bool arriving = false);
  void join_lanes(Update& update);
  void leave_lanes(Update& update) noexcept;
  void arrive(Update& update);
  void prefetch_behind(const Update& update);
  void make_ready(Update& update) noexcept;
  std::optional<Verdict> plan(Update& update);
  [[nodiscard]] bool attempt(Update& update);
  [[nodiscard]] bool fetch(Update& update);
  [[nodiscard]] bool append_by_cma(Update& update);
  void apply(Update& update);
  void acknowledge(Connection& connection, const Access& access, MutableBytes result);
  void fail(Update& update, Fault fault);
  void end(Update& update) noexcept;

  Port& port_;
  Intakes& intakes_;
  Executor<LocalMemory>& executor_;
  List<Update, &Update::all_hook> all_;
  ReadyList ready_;
  // Logs for which an update waits. Later ones queue behind it, or small records could starve a large one.
  FlatMap<const void*, Update> full_logs_;
  bool staging_full_ = false;
  Instant look_period_{};
  Staging staging_;
  alignas(kCacheLine) std::array<std::byte, kSegmentBytes> result_;
};

}  // namespace rdmo
