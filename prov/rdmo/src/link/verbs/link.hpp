// The verbs link: reliable-connected queue pairs on InfiniBand or RoCE v2, set up over TCP.
#pragma once

#include "link/tcp/link.hpp"
#include "link/verbs/rc_connection.hpp"

namespace rdmo::verbs {

class VerbsLink final : public Link, ChannelSink, Poller::Handler {
 public:
  VerbsLink(const LinkContext& context, std::shared_ptr<tcp::SharedListener> listener,
            std::unique_ptr<Device> device);

  [[nodiscard]] LinkKind kind() const noexcept override { return LinkKind::kVerbs; }
  std::unique_ptr<Channel> dial(const Address& peer) override;
  unsigned progress(bool others_busy) override;
  unsigned tick(Instant now) override;
  Instant arm() override;
  std::unique_ptr<Pin> pin(MutableBytes memory, unsigned access) override;
  [[nodiscard]] bool coherent_atomics() const noexcept override { return device_->facts().coherent_atomics; }

  // The rest is for its connections.

  // Creates them for the first connection. Throws.
  Queues& open_queues();
  [[nodiscard]] Queues& queues() noexcept { return *queues_; }
  [[nodiscard]] Registrar& registrar() noexcept { return registrar_; }
  [[nodiscard]] tcp::BlockPool& blocks() noexcept { return control_.blocks(); }
  [[nodiscard]] const PortAddress& port() const noexcept { return device_->facts().port; }
  [[nodiscard]] std::chrono::seconds timeout() const noexcept { return control_.timeout(); }
  [[nodiscard]] uint8_t ack_timeout() const noexcept;

  // The connection wants to be served by progress, or to get a tick.
  void schedule(RcConnection& connection) noexcept;
  void schedule_tick(RcConnection& connection) noexcept {
    if (!connection.timer_hook.is_linked()) timed_.push_back(connection);
  }
  void count_channels(int change) noexcept { channel_count_ += change; }
  void note_traffic() noexcept { quiet_calls_ = 0; }
  // Logs why a connection could not be set up.
  void explain(const std::exception& error) noexcept;

 private:
  using Attention = List<RcConnection, &RcConnection::attention_hook>;
  using Timed = List<RcConnection, &RcConnection::timer_hook>;

  void on_accepted(std::unique_ptr<Channel> control) override;
  void on_ready(uint32_t epoll_events) override;

  RcConnection& add_connection(std::unique_ptr<Channel> control, RcConnection::Origin origin);
  unsigned poll();
  unsigned serve_connections();
  void tick_connections(Instant now) noexcept;
  void fail_if_broken() noexcept;

  Poller& poller_;
  ChannelSink& sink_;
  std::unique_ptr<Device> device_;
  Poller::Watch event_watch_;
  Alarm alarm_;
  Registrar registrar_;
  std::unique_ptr<Queues> queues_;
  tcp::TcpLink control_;
  Attention attention_;
  Timed timed_;
  std::list<RcConnection> connections_;

  int channel_count_ = 0;
  uint64_t quiet_calls_ = 0;
  Instant next_tick_{};
  Instant next_keepalive_{};
  bool armed_ = false;  // Work that no completion announces has to ring the alarm.
  bool polling_ = false;
  bool explained_ = false;
};

}  // namespace rdmo::verbs
