// The verbs link: reliable-connected queue pairs on InfiniBand or RoCE v2, set up over TCP.
#pragma once

#include "link/verbs/adapters.hpp"
#include "link/verbs/dead_paths.hpp"
#include "link/verbs/rc_connection.hpp"

namespace rdmo::verbs {

class VerbsLink final : public tcp::BootstrappedLink, Poller::Handler {
 public:
  // `adapter` has come from `source`. If it is null, connections ask that again. `burst_clock` times the
  // pauses between bursts and progress.
  VerbsLink(const LinkContext& context, std::shared_ptr<tcp::SharedListener> listener, AdapterSource source,
            std::shared_ptr<Adapter> adapter, Instant (*burst_clock)() = now);

  std::unique_ptr<Channel> dial(const Address& peer) override;
  void flush() override;
  unsigned tick(Instant now) override;
  Instant arm() override;
  std::unique_ptr<Pin> pin(MutableBytes memory, unsigned access) override {
    return adapter_->pin(memory, access);
  }
  std::shared_ptr<Pin> pin_region(const RegionToPin& region) override { return adapter_->pin_region(region); }
  void recall(const Pin& region) noexcept override;
  [[nodiscard]] bool coherent_atomics() const noexcept override { return adapter_->facts().coherent_atomics; }

  // Only the link's connections call the rest.

  // Returns the shared queues, which it creates for the first connection, and brings `port` up to date. It
  // opens the device if there is none, or after a reset. Throws.
  Queues& open_queues();
  [[nodiscard]] Queues& queues() noexcept { return *queues_; }
  [[nodiscard]] const LocalPort& port() const noexcept { return *port_; }
  [[nodiscard]] uint8_t ack_timeout() const noexcept;
  [[nodiscard]] Instant time() const noexcept { return std::max(last_tick_, now()); }

  [[nodiscard]] DeadPaths& paths() noexcept { return paths_; }
  void on_dead_path(const PortAddress& peer) noexcept;
  // Only the link's first is a warning.
  void explain_unreachable(const char* why) noexcept;

  [[nodiscard]] uint64_t burst() const noexcept { return burst_; }
  // May a request without FI_MORE be held, now that it follows another in this burst?
  [[nodiscard]] bool may_hold_burst() noexcept { return habit_.on_later_frame(burst_clock_()); }

  // Has the connection's tick called once, within 10 ms.
  void schedule_tick(RcConnection& connection) noexcept {
    if (!connection.timer_hook.is_linked()) timed_.push_back(connection);
  }
  // Has the connection's flush called at each of ours, until it succeeds.
  void defer(RcConnection& connection) noexcept {
    if (!connection.deferred_hook.is_linked()) deferred_.push_back(connection);
  }
  void count_channels(int change) noexcept { channel_count_ += change; }
  void log_failure(const std::exception& error) noexcept override;

 private:
  using Timed = List<RcConnection, &RcConnection::timer_hook>;
  using Deferred = List<RcConnection, &RcConnection::deferred_hook>;

  unsigned poll_transport() override;
  std::unique_ptr<Channel> accept(std::unique_ptr<Channel> socket) override;
  void on_ready(uint32_t epoll_events) override;

  RcConnection& add_connection(std::unique_ptr<Channel> socket, RcConnection::Origin origin);
  [[nodiscard]] bool has_fallback(const Address& peer) const noexcept;
  [[nodiscard]] bool open_device();
  void tick_connections(Instant now) noexcept;
  void take_events() noexcept;
  void fail_if_broken() noexcept;

  const Settings& settings_;
  const AdapterSource source_;
  std::shared_ptr<Adapter> adapter_;
  Poller::Watch event_watch_;
  std::optional<LocalPort> port_;
  uint32_t port_changes_ = 0;  // The adapter's count when port_ was read.
  std::unique_ptr<Queues> queues_;
  DeadPaths paths_;
  Timed timed_;
  Deferred deferred_;
  std::list<RcConnection> connections_;

  Instant (*burst_clock_)();
  tcp::PollingHabit habit_;
  uint64_t burst_ = 1;
  int channel_count_ = 0;
  Instant last_tick_{};
  Instant next_tick_{};
  Instant next_keepalive_{};
  Instant next_reopening_{};
  bool warned_of_path_ = false;
};

}  // namespace rdmo::verbs
