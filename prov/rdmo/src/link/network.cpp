#include "link/network.hpp"

#include <atomic>

#include "link/tcp/link.hpp"
#include "link/ucx/link.hpp"
#include "link/ucx/loader.hpp"
#include "os/interfaces.hpp"
#include "os/log.hpp"
#if RDMO_HAVE_VERBS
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

std::vector<std::unique_ptr<Link>> open_network_links(const LinkContext& context, Binding& binding) {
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
    if (auto device = verbs::open_device(context.settings.iface, binding.published())) {
      links.push_back(std::make_unique<verbs::VerbsLink>(context, shared_listener(), std::move(device)));
    }
#endif
  }
  if (!listener) return links;
  log_info("an endpoint listens at %s", binding.published().to_string().c_str());
  warn_of_missing_carrier(context.settings.iface);
  return links;
}

}  // namespace rdmo
