// One TCP connection.
#pragma once

#include "link/tcp/reader.hpp"
#include "link/tcp/socket.hpp"

namespace rdmo::tcp {

class TcpLink;

class TcpChannel final : public Channel, Poller::Handler {
 public:
  // `dialled` is where the socket is connecting to, or empty if it was accepted.
  TcpChannel(TcpLink& link, Fd socket, const std::optional<NetAddress>& dialled);
  ~TcpChannel() override;

  std::byte* reserve(size_t bytes) override;
  bool commit(size_t bytes, Urgency urgency) override;
  void begin_body(size_t frame_bytes, size_t length) override;
  size_t write_body(Bytes data) override;
  size_t write_runs(std::span<const iovec> runs) override;
  void admit() noexcept override { socket_.trust(); }
  [[nodiscard]] bool peer_has_left() const noexcept override {
    return !is_connected() || has_hung_up(socket_);
  }
  [[nodiscard]] bool unsent() const noexcept override;
  [[nodiscard]] bool leaves_host_at_once(size_t bytes) noexcept override;
  void mark() noexcept override { mark_ = written_ + outbox_.data().size(); }
  [[nodiscard]] Delivery delivery() const noexcept override;
  void abort() noexcept override;

  // While reserve gives null because it is connecting: asks for on_drained when that is over.
  void drain_when_connected() noexcept { owes_drained_ = true; }

  // Only TcpLink and the bootstrap call the rest.

  // Reads the socket, and calls the receiver. True if anything was delivered.
  bool receive();
  // Sends the held frames, as far as the socket takes them.
  void push() noexcept;
  // Calls push, and then on_drained if that is due.
  void drain();
  // Makes the poller run this channel's handler.
  void request_attention() noexcept { watch_.change(EPOLLIN | EPOLLOUT); }
  void check_liveness() noexcept;

  ListHook member_hook;
  ListHook undrained_hook;

 private:
  enum class State : uint8_t {
    kConnecting,
    kOpen,
    kBlocked,  // The socket is full.
    kBroken,   // Nothing more is sent. The socket is shut down, so reading it leads to on_closed.
    kProbing,  // The dial has timed out, and the socket asks whether the host is there.
    kClosed,
  };

  [[nodiscard]] bool is_connected() const noexcept {
    return state_ == State::kOpen || state_ == State::kBlocked;
  }
  [[nodiscard]] bool is_mark_acknowledged() const noexcept;
  void on_ready(uint32_t epoll_events) override;
  void send_preamble() noexcept;
  void append_record(size_t frame_bytes, size_t body_bytes);
  size_t transmit(std::span<const iovec> body, bool corks = false) noexcept;
  void set_state(State state) noexcept;
  void break_connection(int error) noexcept;
  [[nodiscard]] bool probe_host() noexcept;
  void close(int error);

  TcpLink& link_;
  Fd socket_;
  Poller::Watch watch_;
  Reader reader_;
  Buffer outbox_;
  size_t body_left_ = 0;
  uint64_t burst_ = 0;       // The link's burst in which we last committed.
  size_t burst_frames_ = 0;  // Of the latest burst with frames of Urgency::kBurst.
  bool corked_ = false;      // The kernel holds what we gave it last, and waits for more.
  // Bytes of records and bodies, counted since the channel began.
  uint64_t written_ = 0;  // How many the kernel has taken.
  uint64_t mark_ = 0;
  // What `delivery` says once the socket is no longer connected.
  Delivery last_delivery_ = Delivery::kUnderWay;
  std::optional<Headroom> headroom_;  // The kernel's last figure, less what we have written since.
  NetAddress dialled_;
  int error_ = 0;
  State state_ = State::kOpen;
  bool reached_;  // We know that an endpoint has taken the connection.
  bool owes_drained_ = false;
  bool in_flight_ = false;  // Some sent bytes may be unacknowledged.
};

}  // namespace rdmo::tcp
