// Finding the UCX module, and the devices that it may use.
#pragma once

#include <vector>

#include "link/ucx/module.hpp"
#include "os/net.hpp"

namespace rdmo::ucx {

// Where to look for the module. That is relative to the file that holds this code, so that an installation
// can be moved.
std::vector<std::string> module_directories();

// Loads the module, and confines UCX to the RDMA device on `iface`, or else to `iface` itself. Without one,
// an endpoint that is bound to loopback stays there, and any other gets all devices. Throws.
std::shared_ptr<Context> load_context(const std::string& iface, const NetAddress& bound,
                                      const std::vector<std::string>& directories = module_directories());

}  // namespace rdmo::ucx
