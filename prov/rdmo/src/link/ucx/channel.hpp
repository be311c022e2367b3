// The life of one UCX channel. Its bootstrap socket sets it up, and reports the peer's end.
#pragma once

#include <optional>
#include <vector>

#include "link/tcp/bootstrap.hpp"
#include "link/ucx/jobs.hpp"
#include "link/ucx/spill.hpp"

namespace rdmo::ucx {

class UcxLink;
class SharedEndpoint;

class UcxChannel final : public Channel, public tcp::BootstrappedConnection, Messages::Owner {
 public:
  UcxChannel(UcxLink& link, std::unique_ptr<Channel> socket);
  ~UcxChannel() override;

  std::byte* reserve(size_t bytes) override;
  bool commit(size_t bytes, Urgency urgency) override;
  uint64_t share(const Pin& pin) override;
  void start(RdmaJob& job) override;
  void cancel(RdmaJob& job) noexcept override;
  void admit() noexcept override { admit_socket(); }
  [[nodiscard]] bool peer_has_left() const noexcept override { return has_socket_ended(); }
  void shut_down() noexcept override;
  [[nodiscard]] bool unsent() const noexcept override;
  void mark() noexcept override { messages_.mark(); }
  [[nodiscard]] Delivery delivery() const noexcept override;
  void abort() noexcept override { abort_socket(); }

  // Only UcxLink and its pins call the rest.

  void take_message(const MessageHeader& header, Bytes payload) noexcept;
  void revoke(uint64_t key) noexcept;
  // Acknowledges what has arrived. Looks whether the UCX endpoint has failed, and ends the channel once the
  // socket has had time to say why.
  void check(Instant now) noexcept;

 private:
  enum class State : uint8_t {
    kSettingUp,
    kOpen,
    kUcxFailed,  // UCX has failed. A peer that has closed still has messages on the socket.
    kEnding,     // The socket has ended, and UCX may still hold messages.
    kFailed,     // Nothing more is delivered.
    kClosed,
  };

  void fail(int error) noexcept override { end(State::kFailed, error); }
  [[nodiscard]] bool is_setting_up() const noexcept override { return state_ == State::kSettingUp; }
  void send_offer() override;
  void on_socket_frame(Bytes frame) override;
  void on_socket_closed(int error) override { end(State::kEnding, error); }
  unsigned run_scheduled() override;

  void schedule() noexcept override;
  bool deliver(MessageKind kind, Bytes payload) override;
  [[nodiscard]] Endpoint* endpoint() const noexcept override;

  void accept_offer(Bytes frame);
  void connect();
  void take_spilled(Bytes frame) noexcept;
  void run_open();
  void regain_memory(Instant patience) noexcept;
  void on_ucx_failed() noexcept;
  void end(State state, int error) noexcept;
  void release() noexcept;

  UcxLink& link_;
  std::vector<std::byte> peer_address_;  // The peer's UCX worker, from its offer.
  std::shared_ptr<SharedEndpoint> shared_endpoint_;
  Messages messages_;
  Jobs jobs_;
  std::optional<Spill> spill_;                   // Once our endpoint is closing.
  std::optional<MessageHeader> spilled_header_;  // Of the peer's spill.
  Instant deadline_ = kNever;                    // When State::kUcxFailed ends.
  // Pins whose keys the peer holds.
  size_t shared_count_ = 0;
  int error_ = 0;
  State state_ = State::kSettingUp;
  bool owes_drained_ = false;
  bool acknowledges_at_check_ = false;
  uint32_t id_;
};

}  // namespace rdmo::ucx
