// The verbs link: reliable-connected queue pairs on InfiniBand or RoCE v2, set up over TCP.
#pragma once

#include "link/verbs/rc_connection.hpp"

namespace rdmo::verbs {

class VerbsLink final : public tcp::BootstrappedLink, Poller::Handler {
 public:
  VerbsLink(const LinkContext& context, std::shared_ptr<tcp::SharedListener> listener,
            std::unique_ptr<Device> device);

  std::unique_ptr<Channel> dial(const Address& peer) override;
  unsigned tick(Instant now) override;
  Instant arm() override;
  std::unique_ptr<Pin> pin(MutableBytes memory, unsigned access) override;
  [[nodiscard]] bool coherent_atomics() const noexcept override { return device_->facts().coherent_atomics; }

  // Only the link's connections call the rest.

  // Returns the shared queues, which it creates for the first connection. Throws.
  Queues& open_queues();
  [[nodiscard]] Queues& queues() noexcept { return *queues_; }
  [[nodiscard]] Registrar& registrar() noexcept { return registrar_; }
  [[nodiscard]] const PortAddress& port() const noexcept { return device_->facts().port; }
  [[nodiscard]] uint8_t ack_timeout() const noexcept;

  // Has the connection's tick called once, within 10 ms.
  void schedule_tick(RcConnection& connection) noexcept {
    if (!connection.timer_hook.is_linked()) timed_.push_back(connection);
  }
  void count_channels(int change) noexcept { channel_count_ += change; }
  void log_failure(const std::exception& error) noexcept override;

 private:
  using Timed = List<RcConnection, &RcConnection::timer_hook>;

  unsigned poll_transport() override;
  std::unique_ptr<Channel> accept(std::unique_ptr<Channel> socket) override;
  void on_ready(uint32_t epoll_events) override;

  RcConnection& add_connection(std::unique_ptr<Channel> socket, RcConnection::Origin origin);
  void tick_connections(Instant now) noexcept;
  void fail_if_broken() noexcept;

  std::unique_ptr<Device> device_;
  Poller::Watch event_watch_;
  Registrar registrar_;
  std::unique_ptr<Queues> queues_;
  Timed timed_;
  std::list<RcConnection> connections_;

  int channel_count_ = 0;
  Instant next_tick_{};
  Instant next_keepalive_{};
};

}  // namespace rdmo::verbs
