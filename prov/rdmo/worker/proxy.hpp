// Serves one endpoint's one-sided requests in its place. It has an engine, links and a secret of its own, so
// an initiator can name only the regions of that endpoint's domain.
#pragma once

#include <bitset>

#include "proto/engine.hpp"
#include "worker/far_executor.hpp"

namespace rdmo::worker {

class Proxy final : Offload, FarExecutor::Callbacks, Immovable {
 public:
  struct Services {
    FarExecutor& executor;
    Outbox& to_target;
    Counts& counts;
  };

  // Opens the proxy's links, and fills in the port and links of `self`.
  Proxy(Services services, const control::OpenEndpoint& command, std::unique_ptr<LentRegion> board,
        Settings settings, RegionTable& regions, const LinkOpener& opener, Address& self);

  // Closes without waiting: the worker has others to serve, and has waited for this proxy's peers already.
  ~Proxy() { (void)engine_.close(Instant()); }

  Engine& engine() noexcept { return engine_; }

  NoticeWriter& notices() noexcept override { return notices_; }
  // Wakes the target if its notice board has changed, and returns 1 if so.
  unsigned pump();

 private:
  bool diverts(const TargetConnection& connection, const Access& access) const noexcept override;
  std::optional<Verdict> plan(TargetConnection& connection, const Access& access, uint64_t& asked) override;
  status::Wait cause_of_delay(const Access& access) const noexcept override {
    return !access.fault && must_wait(access) ? status::Wait::kTargetQueue : status::Wait::kTargetMemory;
  }
  void prefetch(const Access& access) override { services_.executor.prefetch(access); }
  void submit(TargetConnection& connection, const Access& access, Bytes data) override;
  void submit_staged(TargetConnection& connection, const Access& access, Payload& data) override {
    services_.executor.submit_staged(*this, connection, access, data);
  }
  void submit_slice(TargetConnection& connection, const Access& whole, const Slice& slice, Payload& data,
                    Slice::Owner& owner) override {
    services_.executor.submit_slice(*this, connection, whole, slice, data, owner);
  }
  std::unique_ptr<Placement> place(const Access& access, size_t slice_bytes) override {
    return FarExecutor::place(access, slice_bytes);
  }
  std::optional<Verdict> plan_placed(TargetConnection& connection, const Access& access, uint64_t& asked,
                                     const Placement& placement) override;
  bool hold_place(Placement& placement) override {
    return services_.executor.hold_place(static_cast<FarPlacement&>(placement));
  }
  void submit_placed(TargetConnection& connection, const Access& access, Placement& placement, Payload& data,
                     Slice::Owner* owner) override {
    services_.executor.submit_placed(*this, connection, access, static_cast<FarPlacement&>(placement), data,
                                     owner);
  }
  bool is_far(const Access& access) const noexcept override;
  bool may_call(const TargetConnection& connection, const Access& access) const noexcept override {
    return !must_wait(access) && !services_.executor.holds_back(connection);
  }
  CallEnd call(TargetConnection& connection, const Access& access, Payload& data, CallTurn& turn,
               bool may_wait) override;
  device::Extents mapped_on_device(const Access& access) const override;
  bool copies_at_once(const Access& access) const noexcept override;
  bool may_meet_holes(const Access& access) const noexcept override;
  void notify(const Address& initiator, const Access& access) noexcept override;
  bool watches(const Region& region) const noexcept override;
  void count_unwatched(size_t requests) noexcept override { services_.counts.requests += requests; }
  void count_delayed(int change) noexcept override { delayed_ += change; }
  void count_streaming_notice(int change) noexcept override { streaming_notices_ += change; }
  void on_submitted(const Access& access) noexcept override;
  void on_ended(const Address& initiator, const Access& access, bool applied) noexcept override;

  [[nodiscard]] bool must_wait(const Access& access) const noexcept {
    return access.header.has(kNotify) &&
           submitted_notices_ + static_cast<size_t>(streaming_notices_) >= notices_.room();
  }
  void count_regions(const Access& access) noexcept;

  const Services services_;
  const bool counts_reads_;
  const bool counts_writes_;
  // A request with CQ data is begun only when its notice has a place on the board.
  NoticeWriter notices_;
  size_t submitted_notices_ = 0;
  int streaming_notices_ = 0;
  int delayed_ = 0;
  // The counts that the current request has raised. Empty between requests.
  std::bitset<control::kCounts> counted_;
  const Settings settings_;
  AddressBook book_;
  Engine engine_;
};

}  // namespace rdmo::worker
