// Serves one endpoint's one-sided requests in its place. It has an engine, links and a secret of its own, so
// an initiator can name no region but that endpoint's domain's.
#pragma once

#include <boost/circular_buffer.hpp>

#include "proto/engine.hpp"
#include "worker/far_executor.hpp"

namespace rdmo::worker {

class Proxy final : Offload, FarExecutor::Client, Immovable {
 public:
  struct Context {
    FarExecutor& executor;
    Outbox& to_target;
    Counts& counts;
  };

  // `self` gets the port and links.
  Proxy(Context context, const control::OpenEndpoint& command, Settings settings, RegionTable& regions,
        const LinkOpener& opener, Address& self);

  Engine& engine() noexcept { return engine_; }

  // False if the target returns more than it had.
  [[nodiscard]] bool add_credit(uint64_t notices) noexcept;
  // Sends the notices that had to wait, and counts them.
  unsigned pump();

 private:
  bool diverts(const Connection& connection, const Access& access) const noexcept override;
  std::optional<Verdict> plan(Connection& connection, const Access& access, uint64_t& asked) override;
  void prefetch(const Access& access) override { context_.executor.prefetch(access); }
  void submit(Connection& connection, const Access& access, Bytes data) override;
  void announce(const Address& initiator, const Access& access) override;
  bool watches(const Region& region) const noexcept override;
  void count_unwatched() noexcept override { ++context_.counts.requests; }
  void count_delayed(int change) noexcept override { delayed_ += change; }
  void on_submitted(const Access& access) noexcept override;
  void on_ended(const Address& initiator, const Access& access, bool applied) noexcept override;

  [[nodiscard]] bool must_wait(const Access& access) const noexcept {
    return access.header.has(kNotify) && completions_.size() + promised_ >= credit_;
  }
  void find_counters(const Access& access);

  const Context context_;
  const uint64_t id_;
  const bool counts_reads_;
  const bool counts_writes_;
  // The target's queue is bounded: a request with CQ data is applied only when its notice has a place there.
  size_t credit_ = control::kNoticeWindow;
  size_t promised_ = 0;
  size_t submitted_ = 0;  // While there are any, tallies_ keeps the entries that they will need.
  int delayed_ = 0;
  // It has its room from the start, so that no notice is lost for want of memory.
  boost::circular_buffer<control::CompletionNotice> completions_{control::kNoticeWindow};
  std::unordered_map<uint64_t, uint64_t> tallies_;  // These add up while the target is not reading.
  std::vector<uint64_t> counted_;                   // What find_counters has found.
  const Settings settings_;
  AddressBook book_;
  Engine engine_;
};

}  // namespace rdmo::worker
