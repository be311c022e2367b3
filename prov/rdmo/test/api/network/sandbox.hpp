// SPDX-License-Identifier: BSD-2-Clause
// A host of a test's own making: namespaces with interfaces, routes and names that reach nothing else.
#pragma once

#include "messaging/host.hpp"
#include "messaging/transfer.hpp"

namespace rdmo::test::network {

// These tests choose their own links and workers.
inline bool runs_once() { return on_link("shm") && !with_worker(); }

// Runs `body` in a child on a host that has only loopback, no RDMA device, and no FI_RDMO_IFACE. Skips the
// test if this user cannot make namespaces.
void in_sandbox(const std::function<void()>& body);

// The rest of this group is only for a sandbox.

// Runs ip(8) with these lines.
void ip(const std::string& commands);
// Adds an interface that has a carrier. IPv6 addresses are usable at once.
void add_interface(const std::string& name, const std::vector<std::string>& addresses);
// Adds what an operator would never choose, ahead of any interface that is added later.
void add_decoys();
// Makes sysfs show an RDMA port on that interface.
void add_rdma_port(const std::string& interface, const std::string& link_layer, int gbps,
                   const std::string& state = "4: ACTIVE");
// Sets the host's name, and the content of /etc/hosts.
void set_names(const std::string& host_name, const std::string& hosts);

// The IP address and the port in one of rdmo's addresses.
std::string host_in(const void* address);
inline std::string host_of(const Node& node) { return host_in(node.address().bytes.data()); }
uint16_t port_of(const Node& node);

// `options`, changed so that a Node listens as fi_getinfo says for this node and service.
Options serving(const char* node, const char* service, Options options = {});
// Sends a message from a new client to that node and service. Returns the link that it took, or "refused".
std::string link_to(Node& server, const char* node, const char* service, const std::string& links);

}  // namespace rdmo::test::network
