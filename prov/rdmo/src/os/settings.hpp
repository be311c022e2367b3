// Every FI_RDMO_* setting, with its default.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "os/net.hpp"

namespace rdmo {

// The values are bit numbers in an address.
enum class LinkKind : uint8_t { kShm = 0, kVerbs = 1, kTcp = 2, kUcx = 3 };
inline constexpr size_t kLinkKinds = 4;

const char* name_of(LinkKind kind) noexcept;

// The back ends that may serve FI_HMEM.
struct HmemKinds {
  bool cuda = false;
  bool override_ops = false;
};

struct Settings {
  std::vector<LinkKind> links{LinkKind::kShm, LinkKind::kVerbs, LinkKind::kTcp};
  std::string iface;       // Empty: choose one.
  int family = AF_UNSPEC;  // No variable sets it: a domain's address format does.
  PortRange ports;
  std::vector<std::string> devices;  // Each is DEVICE or DEVICE:PORT. Empty: any.
  std::optional<uint8_t> dscp;       // No variable sets it: an endpoint's tclass does.
  std::optional<unsigned> traffic_class;
  std::optional<unsigned> service_level;
  std::optional<unsigned> pkey;
  std::optional<unsigned> gid_index;
  size_t unexpected_limit_bytes = 256 * kMiB;
  size_t staging_limit_bytes = 256 * kMiB;
  std::chrono::seconds timeout{30};
  bool cma = true;
  size_t stream_above_bytes = 0;  // 0 leaves the choice to measurement.
  HmemKinds hmem;
  bool stats = false;
  std::string auth_key_file;  // Empty: none.
  std::string worker;         // Empty: none.
  std::string worker_secret_file;
  bool worker_required = false;

  // Tells libfabric the settings' names, so that fi_info -e lists them.
  static void define() noexcept;
  // Throws an Error that names a bad setting and what it accepts.
  static Settings read();
};

}  // namespace rdmo
