#include "link/ucx/loader.hpp"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <sstream>

#include "os/error.hpp"
#include "os/interfaces.hpp"
#include "os/port_choice.hpp"

namespace rdmo::ucx {
namespace {

constexpr const char* kModuleFile = "/librdmo-ucx.so";

const Module& load_module(const std::vector<std::string>& directories) {
  const std::string problem = "FI_RDMO_LINKS names ucx, but ";
  for (const std::string& directory : directories) {
    const std::string path = directory + kModuleFile;
    if (access(path.c_str(), F_OK) != 0) continue;
    // The module is never closed: UCX's hooks stay in the process.
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    const void* module = library != nullptr ? dlsym(library, kModuleSymbol) : nullptr;
    if (module == nullptr) throw Error(ENODEV, problem + "its module does not load: " + dlerror());
    return *static_cast<const Module*>(module);
  }
  throw Error(ENODEV, problem + directories.front() + kModuleFile + " is missing; build rdmo --with-ucx");
}

Defaults defaults_for(const Settings& settings, const NetAddress& bound) {
  Defaults defaults{"lo", settings.ports.empty() ? "" : settings.ports.to_string(), ""};
  if (settings.iface.empty() && settings.devices.empty() && bound.is_loopback()) return defaults;
  defaults.devices = settings.iface.empty() ? interface_with(bound) : settings.iface;
  const std::vector<RankedPort> ports = rank_ports(list_rdma_ports(), settings, defaults.devices);
  if (ports.empty() || !ports.front().obstacle.empty()) return defaults;
  const RdmaPort& port = ports.front().port;
  defaults.devices = port.name();
  if (const auto chosen = chosen_traffic_class(settings, port.kind == RdmaPort::Kind::kRoce))
    defaults.traffic_class = std::to_string(*chosen);
  return defaults;
}

}  // namespace

std::vector<std::string> module_directories() {
  Dl_info info{};
  link_map* self = nullptr;
  std::array<char, PATH_MAX> path{};
  if (dladdr1(kModuleFile, &info, reinterpret_cast<void**>(&self), RTLD_DL_LINKMAP) != 0 &&
      self->l_name[0] != '\0' && dlinfo(self, RTLD_DI_ORIGIN, path.data()) == 0) {
    return {path.data()};
  }
  // A program looks where the plugin was installed with it, and then where libfabric is told to look.
  if (readlink("/proc/self/exe", path.data(), path.size() - 1) < 0) throw_errno("readlink /proc/self/exe");
  std::string directory = path.data();
  directory.resize(directory.rfind('/'));
  std::vector<std::string> directories{directory + "/" RDMO_BIN_TO_PROVIDERS};
  const char* setting = secure_getenv("FI_PROVIDER_PATH");
  std::istringstream list(setting != nullptr ? setting : "");
  for (std::string entry; std::getline(list, entry, ':');) {
    if (!entry.empty()) directories.push_back(entry);
  }
  return directories;
}

std::shared_ptr<Context> load_context(const Settings& settings, const NetAddress& bound,
                                      const std::vector<std::string>& directories) {
  return load_module(directories).open(defaults_for(settings, bound));
}

}  // namespace rdmo::ucx
