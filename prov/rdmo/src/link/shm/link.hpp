// The link between processes on one host.
#pragma once

#include <list>
#include <vector>

#include "link/shm/channel.hpp"
#include "os/listener.hpp"

namespace rdmo::shm {

// Channels with recent traffic are hot, and polled at every progress. The others take turns, one a call, and
// are all looked at in a tick. So idle peers cost next to nothing, and a writer rings no bell unless we
// sleep.
class ShmLink final : public Link {
 public:
  // A named service also answers at its `aliases`.
  ShmLink(const LinkContext& context, const Address& self, const std::vector<NetAddress>& aliases);

  [[nodiscard]] LinkKind kind() const noexcept override { return LinkKind::kShm; }
  std::unique_ptr<Channel> dial(const Address& peer) override;
  Fd connect_to_listener(const Address& service) override;

  RDMO_INLINE unsigned progress(bool /*others_busy*/) override {
    if (!cold_.empty()) look_at_next_cold();
    unsigned work = 0;
    for (auto next = hot_.begin(); next != hot_.end();) {
      ShmChannel& channel = *next++;
      const uint64_t length = channel.peek();
      if (length == 0) continue;
      channel.used = true;
      channel.deliver(length, kBytesPerTurn);
      ++work;
    }
    return work;
  }

  unsigned tick(Instant now) override;
  Instant arm() override;

  // The channel is new, or its peer has woken us.
  void mark_awake(ShmChannel& channel) noexcept;
  // Has each tick call the channel's dial_again, until that unlinks it.
  void keep_dialling(ShmChannel& channel) noexcept { dialling_.push_back(channel); }
  // Takes a channel that has ended off the lists.
  void retire(ShmChannel& channel) noexcept;

 private:
  static constexpr size_t kBytesPerTurn = 2 * kKiB;

  // An accepted socket on which the dialler has not passed the shared memory yet.
  struct PendingSocket final : Poller::Handler {
    PendingSocket(ShmLink& owner, Fd accepted) : link(owner), socket(std::move(accepted)) {}
    void on_ready(uint32_t epoll_events) override;

    ShmLink& link;
    Fd socket;
    Poller::Watch watch;
    std::list<PendingSocket>::iterator position;
  };

  void listen_as(const Address& address);
  std::unique_ptr<Channel> dial_name(const SocketName& name);
  void accept(Fd socket);
  void heat(ShmChannel& channel) noexcept;
  void look_at_next_cold() noexcept;

  List<ShmChannel, &ShmChannel::poll_hook> hot_;
  List<ShmChannel, &ShmChannel::poll_hook> cold_;
  List<ShmChannel, &ShmChannel::dialling_hook> dialling_;
  // Channels whose peer has not been asked to wake us.
  List<ShmChannel, &ShmChannel::awake_hook> awake_;
  const LinkContext& context_;
  std::list<PendingSocket> pending_;
  Instant next_cooling_{};
  Instant next_sweep_{};
  std::list<Listener> listeners_;
};

}  // namespace rdmo::shm
