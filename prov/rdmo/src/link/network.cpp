#include "link/network.hpp"

namespace rdmo {

std::vector<std::unique_ptr<Link>> open_network_links(const LinkContext& /*context*/, NetAddress& /*where*/) {
  return {};
}

}  // namespace rdmo
