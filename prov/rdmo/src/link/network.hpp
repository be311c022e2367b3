// The links that are reached through an endpoint's TCP port.
#pragma once

#include <memory>
#include <vector>

#include "link/binding.hpp"
#include "link/link.hpp"

namespace rdmo {

// Opens those of verbs, tcp and ucx that the settings name and this host has, listening on one port.
// Throws if the port cannot be had.
// A host without an RDMA device gets no verbs link, silently. One without UCX gets an error.
std::vector<std::unique_ptr<Link>> open_network_links(const LinkContext& context, Binding& binding);

}  // namespace rdmo
