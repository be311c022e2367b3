// SPDX-License-Identifier: BSD-2-Clause
// The serve role: it takes one-sided requests off connections, checks them, and hands them to their server.
#pragma once

#include "proto/serve/fences.hpp"
#include "proto/serve/grants.hpp"
#include "proto/serve/handover.hpp"
#include "proto/serve/rma_server.hpp"
#include "proto/serve/small_server.hpp"

namespace rdmo {

class Target : Immovable {
 public:
  Target(Context& context, Offload* offload, Fetcher& fetcher, Pins& pins)
      : context_(context),
        backend_(context, offload),
        grants_(context, backend_, pins),
        rma_(context, backend_, fetcher, executor_),
        updates_(context, backend_, commits_, fetcher, executor_),
        checker_(context.regions, context.realm) {}

  // ---- The initiators' frames

  RDMO_INLINE void on_request(TargetConnection& from, Bytes frame) {
    RequestView request;
    if (!request.parse(frame)) [[unlikely]]
      return from.connection().reject("a malformed request");
    if (refusal() != Reason::kNone && handover_.hold(from, frame)) [[unlikely]]
      return;
    if (Fences::holds(from, request.header)) [[unlikely]]
      return hold(from, frame);
    serve(from, request);
  }

  [[nodiscard]] RunEnd on_requests_small(TargetConnection& from, FrameRun& run) {
    return small_.serve(from, run);
  }

  void on_key_query(TargetConnection& from, uint64_t key) { grants_.on_key_query(from, key); }
  void on_copied(TargetConnection& from, const DeviceFrame& frame) { rma_.on_copied(from, frame); }
  void on_server_query(TargetConnection& from) { handover_.on_query(from); }

  // ---- Connections

  void on_open(TargetConnection& connection);
  // True if the connection has to stay until is_finished, because its injects are still to be applied.
  [[nodiscard]] bool on_lost(TargetConnection& connection, Fault fault);
  static bool is_finished(const TargetConnection& departed) noexcept {
    return departed.pending_requests() == 0 && departed.held_requests_.empty();
  }
  // Ends the connection's pending requests, injects too.
  static void abandon_requests(TargetConnection& connection, Fault fault);

  // ---- Who serves

  Handover& handover() noexcept { return handover_; }
  // Executes requests in a worker's place, beginning with those that were held.
  void stand_in();
  // Fails the requests that wait, and all later ones.
  void refuse_all(Reason reason);
  [[nodiscard]] Reason refusal() const noexcept { return backend_.refusal(); }

  // ---- Regions

  // Fails the requests that use the region. On return none touches it.
  void on_closing(const Region& region);
  // Revokes what initiators were granted of the region. False if there can have been nothing.
  bool revoke(const Region& region) noexcept;

  [[nodiscard]] bool busy() const noexcept {
    return updates_.busy() || commits_.busy() || fences_.busy() || backend_.throttle().busy();
  }
  unsigned pump();
  // When pump has to run, even if nothing arrives.
  Instant deadline() noexcept { return updates_.next_look(); }

 private:
  using ConnectionList = List<TargetConnection, &TargetConnection::hook_>;

  RDMO_INLINE void serve(TargetConnection& from, const RequestView& request) {
    Access access;
    if (!checker_.check(request, access)) [[unlikely]]
      return from.connection().reject("a malformed request");
    // Once the request has been applied it is too late to find no room for its CQ data.
    if (access.header.has(kNotify) && context_.reporter.receive != nullptr)
      context_.reporter.receive->make_room();
    grants_.consider_mapping(from, access);
    if (Commits::may_commit(access.header) && backend_.refusal() == Reason::kNone) [[unlikely]]
      commits_.expect(from, access);
    const bool ours = backend_.refusal() == Reason::kNone && !backend_.diverts(from, access);
    if (ours && !access.header.has(kPulled) && request.data.size() == access.data_bytes() &&
        from.admits(access)) [[likely]] {
      const Verb verb = access.header.verb;
      if (verb == Verb::kWrite && !access.fault) return rma_.write(from, access, request.data);
      if (verb == Verb::kAtomic || access.header.is_append())
        return updates_.serve(from, access, request.data);
    }
    serve_other(from, access, request.data);
  }

  void hold(TargetConnection& from, Bytes frame);
  unsigned serve_released(TargetConnection& from);
  void serve_held(TargetConnection& from, Handover::Frames frames);
  void serve_other(TargetConnection& from, const Access& access, Bytes data);
  [[nodiscard]] bool may_keep_injects(const TargetConnection& connection) const noexcept;

  Context& context_;
  Backend backend_;
  Grants grants_;
  Fences fences_{context_};
  Handover handover_{context_, backend_};
  Commits commits_{context_};
  ConnectionList open_;
  ConnectionList departed_;
  Executor<LocalMemory> executor_;
  RmaServer rma_;
  UpdateServer updates_;
  AccessChecker checker_;
  SmallServer small_{context_, backend_, grants_, updates_, executor_, checker_};
};

}  // namespace rdmo
