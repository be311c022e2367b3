// The TCP link: decides which sockets to look at, and when.
#pragma once

#include "link/tcp/channel.hpp"
#include "link/tcp/polling_habit.hpp"
#include "link/tcp/shared_listener.hpp"

namespace rdmo::tcp {

class TcpLink final : public Link {
 public:
  // `purpose` goes in the preamble. A BootstrappedLink has a TcpLink of its own.
  TcpLink(const LinkContext& context, std::shared_ptr<SharedListener> listener,
          LinkKind purpose = LinkKind::kTcp);
  ~TcpLink() override;

  [[nodiscard]] LinkKind kind() const noexcept override { return LinkKind::kTcp; }
  std::unique_ptr<Channel> dial(const Address& peer) override;
  Fd connect_to_listener(const Address& service) override;
  unsigned progress(bool others_busy) override;
  void flush() override;
  unsigned tick(Instant now) override;
  Instant arm() override;

  // Only the link's channels call the rest.

  [[nodiscard]] Poller& poller() const noexcept { return poller_; }
  [[nodiscard]] SharedListener& listener() const noexcept { return *listener_; }
  [[nodiscard]] BlockPool& blocks() noexcept { return blocks_; }
  [[nodiscard]] std::chrono::seconds timeout() const noexcept { return timeout_; }
  [[nodiscard]] LinkKind purpose() const noexcept { return purpose_; }
  [[nodiscard]] uint64_t burst() const noexcept { return burst_; }
  // May a frame without FI_MORE be held, now that it follows another in this burst?
  [[nodiscard]] bool may_hold_burst() noexcept { return habit_.on_later_frame(now()); }

  void add(TcpChannel& channel) noexcept;
  void remove(TcpChannel& channel) noexcept;
  void schedule_drain(TcpChannel& channel) noexcept;
  // Counts the channels that wait for their socket to become writable.
  void count_waiting(int change) noexcept { waiting_count_ += change; }
  void note_traffic() noexcept { quiet_calls_ = 0; }
  void note_input(TcpChannel& channel) noexcept;

 private:
  using Undrained = List<TcpChannel, &TcpChannel::undrained_hook>;

  unsigned drain_channels();
  unsigned poll_sockets();

  Poller& poller_;
  ChannelSink& sink_;
  std::shared_ptr<SharedListener> listener_;
  std::chrono::seconds timeout_;
  LinkKind purpose_;
  std::optional<uint8_t> dscp_;
  BlockPool blocks_;

  List<TcpChannel, &TcpChannel::member_hook> channels_;
  Undrained undrained_;  // Channels that hold frames, or owe on_drained.
  size_t channel_count_ = 0;
  int waiting_count_ = 0;

  // The channels that had input last, latest first. Reading them blindly saves a call to epoll.
  std::array<TcpChannel*, 2> hot_{};
  unsigned crowded_calls_ = 0;  // While it counts down, more channels than those in hot_ are active.
  uint64_t calls_ = 0;
  uint64_t quiet_calls_ = 0;
  uint64_t burst_ = 1;
  PollingHabit habit_;
  Instant next_check_{};
  Instant next_trim_{};
  bool armed_ = false;
};

}  // namespace rdmo::tcp
