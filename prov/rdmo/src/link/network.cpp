#include "link/network.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>

#include "link/tcp/link.hpp"
#include "link/ucx/link.hpp"
#include "link/ucx/loader.hpp"
#include "os/allocator.hpp"
#include "os/backing.hpp"
#include "os/interfaces.hpp"
#include "os/log.hpp"
#if RDMO_HAVE_VERBS
#include "link/verbs/adapters.hpp"
#include "link/verbs/link.hpp"
#endif

namespace rdmo {
namespace {

// It is no error, since the carrier may yet come, and neighbours are reached without it.
void warn_of_missing_carrier(const std::string& iface) noexcept {
  static std::atomic<bool> warned = false;
  if (!iface.empty() && !warned && lacks_carrier(iface) && !warned.exchange(true))
    log_warn("the interface %s has no carrier, so other hosts cannot be reached", iface.c_str());
}

}  // namespace

#if RDMO_HAVE_VERBS

namespace {

// A region that may never meet the NIC must not take the locked memory that the links need.
bool has_lockable_room(size_t bytes) noexcept {
  constexpr size_t kShare = 16;
  rlimit limit{};
  return getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && bytes <= limit.rlim_cur / kShare;
}

bool is_resident(Bytes memory) {
  const auto page_bytes = static_cast<size_t>(getpagesize());
  const uint64_t start = address_of(memory.data()) & ~(page_bytes - 1);
  const size_t bytes = round_up(address_of(memory.data()) + memory.size(), page_bytes) - start;
  std::vector<unsigned char> pages(bytes / page_bytes);
  return mincore(pointer_at(start), bytes, pages.data()) == 0 &&
         std::ranges::all_of(pages, [](unsigned char page) { return (page & 1) != 0; });
}

// Pinning a file's pages would fill its holes.
bool meets_no_hole(Bytes memory) {
  Backing backing;
  (void)backing.files_in(memory);
  return backing.is_memory(memory) || is_resident(memory);
}

}  // namespace

bool wants_verbs(const Settings& settings) noexcept {
  return std::ranges::find(settings.links, LinkKind::kVerbs) != settings.links.end();
}

Nics::Nics() : adapters_(std::make_shared<verbs::Adapters>()) {}

std::vector<AheadPin> Nics::pin_ahead(const RegionToPin& region, const Settings& settings,
                                      const NetAddress& source, uint64_t realm) noexcept {
  std::vector<AheadPin> pins;
  const bool on_host = region.device == nullptr;
  if (region.memory.size() <= kCopiedBytes || !wants_verbs(settings) ||
      (on_host && !has_lockable_room(region.memory.size())))
    return pins;
  try {
    if (!adapters_->has_looked())
      (void)adapters_->open(settings, Binding(source, settings).published(), realm);
    const auto adapters = adapters_->all();
    if (adapters.empty() || (on_host && !allocation_holding(region.memory) && !meets_no_hole(region.memory)))
      return pins;
    for (const auto& adapter : adapters) {
      if (auto pin = adapter->pin_region(region)) pins.push_back({std::move(pin), nullptr});
    }
  } catch (const std::exception& error) {
    log_info("a region is not pinned ahead: %s", error.what());
  }
  return pins;
}

#else

bool wants_verbs(const Settings& /*settings*/) noexcept { return false; }

Nics::Nics() = default;

std::vector<AheadPin> Nics::pin_ahead(const RegionToPin& /*region*/, const Settings& /*settings*/,
                                      const NetAddress& /*source*/, uint64_t /*realm*/) noexcept {
  return {};
}

#endif

std::vector<std::unique_ptr<Link>> open_network_links(const LinkContext& context, Binding& binding,
                                                      [[maybe_unused]] NicShare share) {
  std::vector<std::unique_ptr<Link>> links;
  std::shared_ptr<tcp::SharedListener> listener;
  const auto shared_listener = [&] {
    if (listener) return listener;
    listener = std::make_shared<tcp::SharedListener>(context.poller, binding.bind_sockets(),
                                                     context.settings.timeout);
    listener->keep(binding.take_reserved());
    return listener;
  };
  for (const LinkKind kind : context.settings.links) {
    if (kind == LinkKind::kTcp) links.push_back(std::make_unique<tcp::TcpLink>(context, shared_listener()));
    if (kind == LinkKind::kUcx) {
      auto library = ucx::load_context(context.settings, binding.published());
      links.push_back(std::make_unique<ucx::UcxLink>(context, shared_listener(), std::move(library)));
    }
#if RDMO_HAVE_VERBS
    if (kind != LinkKind::kVerbs) continue;
    const verbs::AdapterSource where{share.nics.adapters(), binding.published(), share.realm};
    auto adapter = where.open(context.settings);
    // An endpoint with no other link is better refused.
    if (adapter || (where.adapters->expects_port() && context.settings.links.size() > 1))
      links.push_back(
          std::make_unique<verbs::VerbsLink>(context, shared_listener(), where, std::move(adapter)));
#endif
  }
  if (!listener) return links;
  log_info("an endpoint listens at %s", binding.published().to_string().c_str());
  warn_of_missing_carrier(context.settings.iface);
  return links;
}

}  // namespace rdmo
