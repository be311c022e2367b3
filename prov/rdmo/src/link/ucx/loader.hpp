// Finding the UCX module, and the devices that it may use.
#pragma once

#include <vector>

#include "link/ucx/module.hpp"
#include "os/settings.hpp"

namespace rdmo::ucx {

// Where to look for the module. That is relative to the file that holds this code, so that an installation
// can be moved.
std::vector<std::string> module_directories();

// Loads the module, and confines UCX to the settings' ports, and to the RDMA device that the verbs link would
// use, or else to the endpoint's interface. Throws.
std::shared_ptr<Context> load_context(const Settings& settings, const NetAddress& bound,
                                      const std::vector<std::string>& directories = module_directories());

}  // namespace rdmo::ucx
