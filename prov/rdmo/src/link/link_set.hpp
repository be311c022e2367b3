// An endpoint's links, and the poller that they share.
#pragma once

#include <functional>
#include <vector>

#include "link/shm/link.hpp"

namespace rdmo {

using LinkList = std::vector<std::unique_ptr<Link>>;
// Opens links in order of preference, and fills in the address's port and links.
using LinkOpener = std::function<LinkList(const LinkContext&, Address&)>;

// Opens the links that the settings name and this host has.
LinkList open_links(const LinkContext& context, Address& self);
// Likewise, on a domain's RDMA devices.
struct NicShare;
LinkList open_sharing_links(const LinkContext& context, Address& self, const NicShare& share);

class LinkSet : Immovable {
 public:
  LinkSet(const Settings& settings, ChannelSink& sink) : context_{settings, poller_, sink} {}

  void open(const LinkOpener& opener, Address& self);
  [[nodiscard]] const LinkList& links() const noexcept { return links_; }

  // Counts a link's channels, since a link without any is not polled.
  void count_channel(Link& link, int change) noexcept;

  [[nodiscard]] bool has_remote() const noexcept { return remote_count_ != 0; }

  RDMO_INLINE unsigned progress_local() {
    const unsigned work = local_ != nullptr ? local_->progress(false) : 0;
    if (work != 0) local_ticks_ = kRecentTicks;
    return work;
  }
  RDMO_INLINE unsigned progress() {
    unsigned work = progress_local();
    if (remote_count_ != 0) work += progress_remote();
    return work;
  }

  RDMO_INLINE void flush() {
    for (size_t i = 0; i < remote_count_; ++i) remote_[i]->flush();
  }

  // Handles socket events and timers. It does so at each tick of the coarse clock, after a sleep, and if the
  // caller is `eager`.
  RDMO_INLINE unsigned poll_events(Instant coarse_time, bool woken, bool eager) {
    const bool ticked = std::exchange(last_tick_, coarse_time) != coarse_time;
    if (!ticked && !woken && !eager) [[likely]]
      return 0;
    const unsigned events = ticked ? dispatch_all() : dispatch();
    return events + (ticked || (woken && events != 0) ? tick(now()) : 0);
  }
  // Both progress and poll_events, for a caller that knows whether fd() is readable. If it is not, idle links
  // make no system call.
  unsigned progress_watched(Instant coarse_time, bool readable);
  // Can frames arrive that nothing but fd() announces?
  [[nodiscard]] bool has_sockets() const noexcept {
    return channels_[static_cast<size_t>(LinkKind::kTcp)] != 0;
  }

  // Has this much time passed since the last progress, by the coarse clock?
  [[nodiscard]] bool has_paused_for(Instant time) const noexcept { return coarse_now() - last_tick_ >= time; }

  Poller& poller() noexcept { return poller_; }
  unsigned dispatch() { return poller_.dispatch(); }
  unsigned tick(Instant now);
  // Arms every link for a sleep, and makes fd() readable by `deadline`. The poller's alarm must be open.
  void arm(Instant deadline);
  void ring_by(Instant deadline) noexcept { poller_.ring_by(deadline); }
  [[nodiscard]] int fd() const noexcept { return poller_.fd(); }

 private:
  static constexpr unsigned kRecentTicks = 3;
  static constexpr unsigned kDispatchesPerTick = 16;

  unsigned progress_remote();
  unsigned dispatch_all();

  // The shm link while it has channels. Its own type lets its progress be inlined.
  shm::ShmLink* local_ = nullptr;
  size_t remote_count_ = 0;
  std::array<Link*, kLinkKinds> remote_{};
  // Ticks for which the shm link still counts as busy.
  unsigned local_ticks_ = 0;
  bool remote_turn_due_ = false;  // Each tick gives the other links one turn, however busy shm is.
  Instant last_tick_{};
  bool armed_ = false;  // For progress_watched.
  std::array<int, kLinkKinds> channels_{};
  Poller poller_;
  LinkContext context_;
  LinkList links_;
};

}  // namespace rdmo
