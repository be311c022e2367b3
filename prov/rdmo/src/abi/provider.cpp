// The plugin's one exported symbol. Every libfabric program runs it, so it does next to nothing.
#include "abi/fabric.hpp"
#include "abi/info.hpp"
#include "os/settings.hpp"

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() {
  fi_provider& provider = rdmo::provider();
  provider.version = FI_VERSION(0, 1);
  // The running library's, not our header's: a provider older than the API that a program asks for is
  // skipped.
  provider.fi_version = fi_version();
  provider.getinfo = rdmo::get_info;
  provider.fabric = rdmo::open_fabric;
  provider.cleanup = [] {};
  rdmo::Settings::define();
  return &provider;
}
