#include "link/link_set.hpp"

#include <rdma/fi_errno.h>

#include <algorithm>

#include "link/network.hpp"
#include "link/shm/socket.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace rdmo {

namespace {

LinkList open_network(const LinkContext& context, const Address& self, Binding& binding, bool has_shm,
                      const NicShare& share) {
  try {
    return open_network_links(context, binding, share);
  } catch (const Error& error) {
    // In a network namespace with no interface up, neighbours can still be reached.
    const bool isolated = error.fi_errno() == EADDRNOTAVAIL && self.target.is_loopback() && !self.is_named();
    if (!has_shm || !isolated) throw;
    log_info("shared memory is the only link: %s", error.what());
    return {};
  }
}

std::unique_ptr<Link> open_shm(const LinkContext& context, Address& self, const Binding& binding) {
  if (!self.is_named() || self.target.port != 0)
    return std::make_unique<shm::ShmLink>(context, self, binding.aliases());
  // A socket address has no secret to tell endpoints apart, so it needs a port even where nothing listens on
  // it.
  const PortRange ports = context.settings.ports.empty() ? PortRange{0x8000, 0xffff} : context.settings.ports;
  std::unique_ptr<Link> link;
  ports.take_one([&](uint16_t port) {
    self.target.port = port;
    try {
      link = std::make_unique<shm::ShmLink>(context, self, std::vector<NetAddress>());
    } catch (const Error& error) {
      if (error.fi_errno() != EADDRINUSE) throw;
    }
    return link ? 0 : EADDRINUSE;
  });
  return link;
}

// A service takes its shm names first even if it does not listen on them, so they decide between two
// processes that want one address, whatever their links.
void reserve_shm_names(Binding& binding) {
  std::vector<NetAddress> names = binding.aliases();
  names.insert(names.begin(), binding.published());
  for (const NetAddress& name : names) binding.reserve(shm::bind_name(Address::named(name)));
}

}  // namespace

LinkList open_links(const LinkContext& context, Address& self) {
  const Nics own;
  return open_sharing_links(context, self, {own});
}

LinkList open_sharing_links(const LinkContext& context, Address& self, const NicShare& share) {
  const std::vector<LinkKind>& wanted = context.settings.links;
  const auto rank = [&](LinkKind kind) { return std::ranges::find(wanted, kind); };
  const bool has_shm = rank(LinkKind::kShm) != wanted.end();
  Binding binding(self.target, context.settings);
  self.target = binding.published();
  // A service's clients may be dialling already, and a neighbour that found only the port would stay on TCP.
  std::unique_ptr<Link> shm = has_shm && self.target.port != 0 ? open_shm(context, self, binding) : nullptr;
  if (!has_shm && self.is_named() && self.target.port != 0) reserve_shm_names(binding);
  LinkList links;
  if (!has_shm || wanted.size() > 1) links = open_network(context, self, binding, has_shm, share);
  self.target = binding.published();
  if (has_shm) links.push_back(shm ? std::move(shm) : open_shm(context, self, binding));
  if (links.empty()) {
    throw Error(FI_ENODEV,
                "FI_RDMO_LINKS leaves only verbs, and no RDMA device can be used; add shm or tcp, or ask "
                "rdmo-info why");
  }
  std::ranges::sort(links, {}, [&](const auto& link) { return rank(link->kind()); });
  return links;
}

void LinkSet::open(const LinkOpener& opener, Address& self) {
  links_ = opener(context_, self);
  // A named service's address is the one that its clients compute.
  if (self.is_named()) return;
  self.links = 0;
  for (const auto& link : links_) self.links |= Address::bit(link->kind());
}

void LinkSet::count_channel(Link& link, int change) noexcept {
  int& channels = channels_[static_cast<size_t>(link.kind())];
  channels += change;
  if (link.kind() == LinkKind::kShm) {
    local_ = channels != 0 ? static_cast<shm::ShmLink*>(&link) : nullptr;
  } else if (channels == 0) {
    remote_count_ = static_cast<size_t>(std::remove(remote_.data(), remote_.data() + remote_count_, &link) -
                                        remote_.data());
  } else if (channels == change) {
    remote_[remote_count_++] = &link;
  }
}

unsigned LinkSet::progress_remote() {
  const bool others_busy = local_ticks_ != 0 && !std::exchange(remote_turn_due_, false);
  unsigned work = 0;
  for (size_t i = 0; i < remote_count_; ++i) {
    remote_[i]->flush();
    work += remote_[i]->progress(others_busy);
  }
  return work;
}

// A program that seldom polls must not need a poll for each batch of sockets.
unsigned LinkSet::dispatch_all() {
  unsigned events = 0;
  for (unsigned i = 0; i < kDispatchesPerTick && events == i * Poller::kEventsPerDispatch; ++i)
    events += dispatch();
  return events;
}

unsigned LinkSet::progress_watched(Instant coarse_time, bool readable) {
  const Poller::Watched watched(poller_);
  const bool ticked = std::exchange(last_tick_, coarse_time) != coarse_time;
  unsigned work = 0;
  if (readable) work = ticked ? dispatch_all() : dispatch();
  // The alarm is among the events, and a sleeper sets it for a tick.
  if (ticked || (work != 0 && armed_)) work += tick(now());
  armed_ = armed_ && !readable;
  return work + progress();
}

unsigned LinkSet::tick(Instant now) {
  if (local_ticks_ != 0) --local_ticks_;
  remote_turn_due_ = true;
  unsigned work = 0;
  for (const auto& link : links_) work += link->tick(now);
  context_.sink.on_tick();
  return work;
}

void LinkSet::arm(Instant deadline) {
  armed_ = true;
  for (const auto& link : links_) deadline = std::min(deadline, link->arm());
  poller_.ring_by(deadline);
}

}  // namespace rdmo
