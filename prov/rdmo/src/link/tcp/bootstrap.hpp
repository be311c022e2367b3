// SPDX-License-Identifier: BSD-2-Clause
// What the verbs and UCX links share. Each of their connections has a TCP socket beside it, the bootstrap
// socket. The two ends exchange offers on it, the dialler first, and it later reports the peer's end.
#pragma once

#include "link/tcp/link.hpp"

namespace rdmo::tcp {

class BootstrappedLink;

// One connection's bootstrap socket, and the rules of set-up and end that do not depend on the transport.
class BootstrappedConnection : Channel::Receiver {
 public:
  // For the dialler: sends the offer now, or once the socket has connected.
  void offer_when_connected() noexcept;
  // The connection cannot go on. A later progress gives `error` to the receiver's on_closed.
  virtual void fail(int error) noexcept = 0;

 protected:
  // `step_error` is what on_closed reports if a guarded step throws after the set-up.
  BootstrappedConnection(BootstrappedLink& link, std::unique_ptr<Channel> socket, int step_error) noexcept;
  ~BootstrappedConnection() = default;

  [[nodiscard]] virtual bool is_setting_up() const noexcept = 0;
  // Passes this end's offer to send_on_socket. Throws.
  virtual void send_offer() = 0;
  virtual void on_socket_frame(Bytes frame) = 0;
  virtual void on_socket_closed(int error) = 0;
  // Does the work for which the link's schedule was called, and counts it. It may call the receiver and jobs.
  virtual unsigned run_scheduled() = 0;

  // Runs `step`. If it throws, the set-up or a message is lost, so the connection fails.
  void guard(auto step) noexcept {
    try {
      step();
    } catch (const std::exception& error) {
      on_step_failed(error);
    }
  }

  // Calls send_offer, unless that has been done.
  void offer_once();
  // Sends one frame of both parts. False if the socket is full or broken.
  [[nodiscard]] bool send_on_socket(Bytes head, Bytes tail = {});
  // Until close_socket.
  [[nodiscard]] TcpChannel& socket() const noexcept { return static_cast<TcpChannel&>(*socket_); }
  void close_socket() noexcept { socket_.reset(); }

  // Channel::peer_has_left.
  [[nodiscard]] bool has_socket_ended() const noexcept { return !socket_ || socket_->peer_has_left(); }
  // These pass Channel::admit and Channel::abort on to the socket, if it is still open.
  void admit_socket() noexcept;
  void abort_socket() noexcept;
  // Channel::delivery. A peer that closed its socket without aborting has read all that it acknowledged.
  [[nodiscard]] Delivery delivery_of(bool acknowledged) const noexcept;

  void unschedule() noexcept { scheduled_hook_.unlink(); }

 private:
  friend class BootstrappedLink;

  // Events of the socket.
  void on_frame(Bytes frame) final { on_socket_frame(frame); }
  void on_closed(int error) final;
  void on_drained() final;
  MutableBytes body_space(size_t /*left*/) final { return {}; }
  void on_body(size_t bytes) final;

  void on_step_failed(const std::exception& error) noexcept;

  BootstrappedLink& owner_;
  std::unique_ptr<Channel> socket_;
  ListHook scheduled_hook_;
  const int step_error_;
  bool offered_ = false;
  bool ended_cleanly_ = false;
};

// Owns the bootstrap sockets' TcpLink, and decides when the transport is polled and connections run.
class BootstrappedLink : public Link, ChannelSink {
 public:
  [[nodiscard]] LinkKind kind() const noexcept final { return sockets_.purpose(); }
  Fd connect_to_listener(const Address& service) final { return sockets_.connect_to_listener(service); }
  unsigned progress(bool others_busy) final;

  // The rest is for the link's connections.

  // Has the next progress call the connection's run_scheduled, and wakes a sleeping endpoint for that.
  void schedule(BootstrappedConnection& connection) noexcept;
  void note_traffic() noexcept { quiet_calls_ = 0; }
  [[nodiscard]] bool is_polling() const noexcept { return polling_; }
  // Logs why a connection's guarded step has thrown.
  virtual void log_failure(const std::exception& error) noexcept = 0;

  [[nodiscard]] BlockPool& blocks() noexcept { return sockets_.blocks(); }
  [[nodiscard]] std::chrono::seconds timeout() const noexcept { return sockets_.timeout(); }

 protected:
  // While the link is quiet and another is busy, one call of progress in `quiet_poll_period` polls.
  BootstrappedLink(const LinkContext& context, std::shared_ptr<SharedListener> listener, LinkKind kind,
                   uint64_t quiet_poll_period);

  // Takes the transport's completions, and counts them.
  virtual unsigned poll_transport() = 0;
  // Makes the channel of a bootstrap socket that has been accepted. Throws.
  virtual std::unique_ptr<Channel> accept(std::unique_ptr<Channel> socket) = 0;

  // Polls the transport, and runs the scheduled connections.
  unsigned poll();
  [[nodiscard]] bool has_scheduled() const noexcept { return !scheduled_.empty(); }

  // Link::dial, tick and arm, for the bootstrap sockets. The link's own arm has to call arm_sockets.
  [[nodiscard]] std::unique_ptr<Channel> dial_socket(const Address& peer) { return sockets_.dial(peer); }
  void tick_sockets(Instant now) { sockets_.tick(now); }
  Instant arm_sockets();

  [[nodiscard]] Poller& poller() const noexcept { return sockets_.poller(); }
  void wake_by(Instant when) noexcept { poller().ring_by(when); }
  // The link's first failure is a warning. Later ones are logged as information.
  void warn_once(const char* what, const std::exception& error) noexcept;

 private:
  using Scheduled = List<BootstrappedConnection, &BootstrappedConnection::scheduled_hook_>;

  void on_accepted(std::unique_ptr<Channel> socket) final { sink_.on_accepted(accept(std::move(socket))); }
  unsigned run_scheduled();

  ChannelSink& sink_;
  TcpLink sockets_;
  Scheduled scheduled_;
  const uint64_t quiet_poll_period_;
  uint64_t quiet_calls_ = 0;  // Calls of progress since the last traffic.
  bool armed_ = false;        // The endpoint may be asleep, so scheduled work has to ring the alarm.
  bool polling_ = false;
  bool warned_ = false;
};

}  // namespace rdmo::tcp
