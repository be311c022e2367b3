// The life of one UCX channel. Its control socket sets it up, and reports the peer's end.
#pragma once

#include <optional>
#include <vector>

#include "link/ucx/jobs.hpp"
#include "link/ucx/messages.hpp"

namespace rdmo::ucx {

class UcxLink;
class SharedEndpoint;

class UcxChannel final : public Channel, Channel::Receiver, Messages::Owner {
 public:
  UcxChannel(UcxLink& link, std::unique_ptr<Channel> control);
  ~UcxChannel() override;

  std::byte* reserve(size_t bytes) override;
  bool commit(size_t bytes, Urgency urgency) override;
  uint64_t share(const Pin& pin) override;
  void start(RdmaJob& job) override;
  void cancel(RdmaJob& job) noexcept override { jobs_.cancel(job); }
  void admit() noexcept override {
    if (control_) control_->admit();
  }
  [[nodiscard]] bool unsent() const noexcept override;
  void mark() noexcept override { messages_.mark(); }
  [[nodiscard]] Delivery delivery() const noexcept override;
  void abort() noexcept override {
    if (control_) control_->abort();
  }

  // The rest is for the link and its pins.

  // Sends a dialler's offer, or has it sent once the socket is connected.
  void introduce() noexcept;
  void take_message(const MessageHeader& header, Bytes payload) noexcept;
  void revoke(uint64_t key) noexcept;
  // Notices that its route has failed, or that the socket has had its time to say why.
  void check(Instant now) noexcept;
  // Does what schedule asked for. It may call the receiver and jobs.
  void serve();

  ListHook attention_hook;

 private:
  enum class State : uint8_t {
    kSettingUp,
    kOpen,
    kUcxFailed,  // UCX has failed. A peer that has closed still has messages on the socket.
    kEnding,     // The socket has ended, and UCX may still hold messages.
    kFailed,     // Nothing more is delivered.
    kClosed,
  };

  // The control channel's.
  void on_frame(Bytes frame) override;
  void on_closed(int error) override;
  void on_drained() override;
  MutableBytes body_space(size_t /*left*/) override { return {}; }
  void on_body(size_t /*bytes*/) override { end(State::kFailed, EPROTO); }

  void schedule() noexcept override;
  bool deliver(MessageKind kind, Bytes payload) override;
  [[nodiscard]] Endpoint* endpoint() const noexcept override;

  void send_offer();
  void take_offer(Bytes frame);
  void connect();
  void take_spilled(Bytes frame) noexcept;
  void serve_open();
  void guard(auto step) noexcept;
  void on_ucx_failed() noexcept;
  void end(State state, int error) noexcept;
  void release() noexcept;

  UcxLink& link_;
  std::unique_ptr<Channel> control_;
  std::vector<std::byte> peer_address_;  // From its offer.
  std::shared_ptr<SharedEndpoint> shared_endpoint_;
  Messages messages_;
  Jobs jobs_;
  std::optional<MessageHeader> spilled_header_;
  Instant deadline_ = kNever;  // Of kCut.
  size_t shared_count_ = 0;
  int error_ = 0;
  State state_ = State::kSettingUp;
  bool offered_ = false;
  bool ended_cleanly_ = false;  // The peer has closed the control socket, and has not aborted it.
  bool owes_drained_ = false;
  uint32_t id_;
};

}  // namespace rdmo::ucx
