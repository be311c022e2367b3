// SPDX-License-Identifier: BSD-2-Clause
// Serves appends, atomics and calls, which are applied whole and in order.
//
// An update that waits for its data holds up only its connection's later ones in the same lane: that log, or
// the atomics. One that waits for room holds up every connection's appends to that log. Nothing is reserved
// in a log until the record can be written to its end, except by a worker's Placement.
#pragma once

#include "exec/call_runner.hpp"
#include "proto/serve/backend.hpp"
#include "proto/serve/commits.hpp"
#include "proto/serve/followers.hpp"
#include "proto/serve/staging.hpp"
#include "proto/transfer/direct_reader.hpp"

namespace rdmo {

class UpdateServer : Immovable {
 public:
  UpdateServer(Context& context, Backend& backend, Commits& commits, Fetcher& fetcher,
               Executor<LocalMemory>& executor)
      : context_(context),
        backend_(backend),
        commits_(commits),
        fetcher_(fetcher),
        executor_(executor),
        reader_(context, fetcher),
        staging_(context.settings.staging_limit_bytes, context.heap()) {}

  // Serves a request whose data has come in its frame.
  RDMO_INLINE void serve(TargetConnection& from, const Access& access, Bytes data) {
    const bool simple = all_.empty() && !access.header.has(kFetch) && !access.on_device;
    const Updating updating(context_.regions.update_gate(), access.all_regions());
    if (simple && executor_.plan(access, from.stopped_logs()).ok()) [[likely]] {
      executor_.apply(access, data, nullptr);
      backend_.notify(from, access);
      return from.reply(access.header.id, {});
    }
    serve_in_turn(from, access, data);
  }

  // Likewise, for a call.
  void serve_call(TargetConnection& from, const Access& access, Bytes data);
  // An executor that is about to hand over answers fetches at once.
  void set_may_wait(bool may_wait) noexcept { may_wait_ = may_wait; }

  // No update waits, so a new one has none to keep its place behind.
  [[nodiscard]] bool is_idle() const noexcept { return all_.empty(); }

  // Queues a request whose data we have to fetch.
  void serve_pulled(TargetConnection& from, const Access& access, const Sources& sources, bool diverted);
  // As serve, for any request that Backend::diverts.
  void divert(TargetConnection& from, const Access& access, Bytes data);

  void fail_all(Fault fault);
  // Each request that uses the region fails in its turn.
  void on_closing(const Region& region);

  [[nodiscard]] bool busy() const noexcept { return !ready_.empty() || !followers_.empty(); }
  // Tries the updates that are first in their lanes, and counts those that got somewhere.
  unsigned pump();
  // A consumer's release wakes nobody, so a sleeper has to come back by this time and look.
  Instant next_look() noexcept;

 private:
  friend struct Update;
  using ReadyList = List<Update, &Update::ready_hook>;

  void serve_in_turn(TargetConnection& from, const Access& access, Bytes data);
  [[nodiscard]] Fault apply(const Access& access, Bytes data, std::byte* result);
  [[nodiscard]] bool on_full_log(const Access& access) const noexcept;
  [[nodiscard]] bool awaits_verdicts(const TargetConnection& from) const noexcept {
    return from.lanes().is_occupied(backend_.verdict_lane());
  }
  Update& enqueue(TargetConnection& from, const Access& access, bool awaits_verdict);
  void join_lanes(Update& update);
  void leave_lanes(Update& update) noexcept;
  void join_own_lanes(Update& update);
  void prefetch_behind(const Update& update);
  void make_ready(Update& update) noexcept;
  std::optional<Verdict> plan(Update& update);
  [[nodiscard]] bool attempt(Update& update);
  [[nodiscard]] bool execute(Update& update);
  void consider_slices(Update& update);
  [[nodiscard]] bool execute_slice(Update& update);
  [[nodiscard]] bool execute_placed(Update& update);
  void hand_over(Update& update, Payload& data);
  void on_slice_ended(Update& update, Reason failure, Payload& result);
  void next_slice(Update& update) noexcept;
  [[nodiscard]] bool fetch(Update& update);
  [[nodiscard]] bool fetch_to_device(Update& update);
  void start_fetching(Update& update);
  void fetch_ahead(Update& update);
  void for_each_behind(Update& update, auto visit);
  [[nodiscard]] bool append_directly(Update& update);
  static Instant end_of_wait(const Access& access) noexcept;
  [[nodiscard]] bool call_at_once(TargetConnection& from, const Access& access, Bytes data);
  [[nodiscard]] bool attempt_call(Update& update);
  CallEnd run_call(Update& update);
  void acknowledge(Update& update);
  void fail(Update& update, Fault fault) noexcept;
  void end(Update& update) noexcept;

  Context& context_;
  Backend& backend_;
  Commits& commits_;
  Fetcher& fetcher_;
  Executor<LocalMemory>& executor_;
  List<Update, &Update::all_hook> all_;
  ReadyList ready_;  // First in their lanes, and not being fetched or answered.
  // Logs for which an update waits. Later ones queue behind it, or small records could starve a large one.
  FlatMap<const void*, Update> full_logs_;
  Instant look_period_{};
  DirectReader reader_;
  Staging staging_;
  CallRunner runner_;
  Followers followers_;  // They are in neither list.
  bool may_wait_ = true;
  const Followers::Wake wake_ = [this](Update& fetch) {
    all_.push_back(fetch);
    make_ready(fetch);
  };
  alignas(kCacheLine) std::array<std::byte, kSegmentBytes> result_;
};

}  // namespace rdmo
