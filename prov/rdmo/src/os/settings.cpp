#include "os/settings.hpp"

#include <net/if.h>
#include <rdma/fi_errno.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <string_view>

#include "os/error.hpp"
#include "os/fd.hpp"
#include "os/log.hpp"

namespace rdmo {
namespace {

constexpr std::array<const char*, kLinkKinds> kLinkNames{"shm", "verbs", "tcp", "ucx"};

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

// What stands between commas, without the empty ones.
std::vector<std::string_view> items_of(std::string_view list) {
  std::vector<std::string_view> items;
  while (!list.empty()) {
    const size_t end = std::min(list.find(','), list.size());
    if (const std::string_view item = trimmed(list.substr(0, end)); !item.empty()) items.push_back(item);
    list.remove_prefix(std::min(end + 1, list.size()));
  }
  return items;
}

// One variable as the user typed it. An empty value counts as unset.
class Variable {
 public:
  explicit Variable(const char* name) : name_(name) {
    char* value = nullptr;
    if (fi_param_get(&provider(), name, &value) == 0 && value != nullptr) text_ = trimmed(value);
    for (const char c : text_) lower_ += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }

  void read(bool& value) const {
    if (text_.empty()) return;
    value = is_any_of({"1", "yes", "y", "true", "on"});
    if (!value && !is_any_of({"0", "no", "n", "false", "off"})) refuse("yes or no");
  }

  void read_bytes(size_t& value) const {
    if (text_.empty()) return;
    constexpr const char* kAccepted = "a size from 64K to 1024G, such as 256M or 256MiB";
    std::string_view unit;
    const uint64_t count = number(unit, kAccepted);
    size_t shift = 0;
    if (const size_t power = unit.empty() ? std::string_view::npos : std::string_view("kmg").find(unit[0]);
        power != std::string_view::npos) {
      shift = 10 * (power + 1);
      unit.remove_prefix(unit.substr(1).starts_with('i') ? 2 : 1);
    }
    if ((!unit.empty() && unit != "b") || count > (1ULL << 40) >> shift || count << shift < 64 * kKiB)
      refuse(kAccepted);
    value = count << shift;
  }

  void read(std::chrono::seconds& value) const {
    if (text_.empty()) return;
    constexpr const char* kAccepted = "whole seconds, from 1 to 86400";
    std::string_view unit;
    const uint64_t count = number(unit, kAccepted);
    if ((!unit.empty() && unit != "s") || count < 1 || count > 86400) refuse(kAccepted);
    value = std::chrono::seconds(count);
  }

  void read(std::vector<LinkKind>& links) const {
    if (text_.empty()) return;
    constexpr const char* kAccepted = "one or more of shm, verbs, tcp and ucx, with commas between them";
    links.clear();
    for (const std::string_view name : items_of(lower_)) {
      const auto* found = std::ranges::find(kLinkNames, name);
      if (found == kLinkNames.end()) refuse(kAccepted);
      const auto kind = static_cast<LinkKind>(found - kLinkNames.begin());
      if (std::ranges::find(links, kind) == links.end()) links.push_back(kind);
    }
    if (links.empty()) refuse(kAccepted);
  }

  void read(HmemKinds& kinds) const {
    if (text_.empty()) return;
    constexpr const char* kAccepted = "none, cuda, override, or cuda,override";
    const std::vector<std::string_view> names = items_of(lower_);
    if (names.empty()) refuse(kAccepted);
    if (names.size() == 1 && names[0] == "none") return;
    for (const std::string_view name : names) {
      if (name != "cuda" && name != "override") refuse(kAccepted);
      (name == "cuda" ? kinds.cuda : kinds.override_ops) = true;
    }
  }

  void read(PortRange& ports) const {
    if (text_.empty()) return;
    constexpr const char* kAccepted = "a port, or a range LOW-HIGH such as 7000-7099, from 1 to 65535";
    const auto port_in = [&](std::string_view text) {
      uint16_t port = 0;
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), port);
      if (error != std::errc() || end != text.data() + text.size() || port == 0) refuse(kAccepted);
      return port;
    };
    const std::string_view text = text_;
    const size_t dash = text.find('-');
    ports.low = port_in(trimmed(text.substr(0, dash)));
    ports.high = dash == std::string_view::npos ? ports.low : port_in(trimmed(text.substr(dash + 1)));
    if (ports.low > ports.high) refuse("a range LOW-HIGH, with the lower port first");
  }

  void read_number(std::optional<unsigned>& value, unsigned least, unsigned most,
                   const char* accepted) const {
    if (text_.empty()) return;
    const bool is_hex = lower_.starts_with("0x");
    const char* last = lower_.data() + lower_.size();
    unsigned parsed = 0;
    const auto [end, error] =
        std::from_chars(lower_.data() + (is_hex ? 2 : 0), last, parsed, is_hex ? 16 : 10);
    if (error != std::errc() || end != last || parsed < least || parsed > most) refuse(accepted);
    value = parsed;
  }

  void read_devices(std::vector<std::string>& devices) const {
    if (text_.empty()) return;
    constexpr const char* kAccepted = "RDMA devices or ports, such as mlx5_0 or mlx5_0:1,mlx5_1:1";
    for (const std::string_view name : items_of(text_)) {
      const size_t colon = name.find(':');
      const std::string_view port = colon == std::string_view::npos ? "1" : name.substr(colon + 1);
      if (colon == 0 || name.find_first_of(" \t/") != std::string_view::npos || port.empty() ||
          port[0] == '0' || port.find_first_not_of("0123456789") != std::string_view::npos)
        refuse(kAccepted);
      devices.emplace_back(name);
    }
    if (devices.empty()) refuse(kAccepted);
  }

  void read(std::string& value) const { value = text_; }

  void read_interface(std::string& name) const {
    if (!text_.empty() && if_nametoindex(text_.c_str()) == 0) {
      // Looking an interface up takes a socket, and the C library does not say if that is what failed.
      if (!Fd::adopt([] { return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0); }) && errno == EMFILE)
        throw_errno("socket");
      refuse("the name of a network interface, as `ip link` lists them");
    }
    name = text_;
  }

 private:
  [[nodiscard]] bool is_any_of(std::initializer_list<std::string_view> words) const {
    return std::ranges::find(words, lower_) != words.end();
  }

  uint64_t number(std::string_view& unit, const char* accepted) const {
    uint64_t value = 0;
    const char* last = lower_.data() + lower_.size();
    const auto [end, error] = std::from_chars(lower_.data(), last, value);
    if (error != std::errc()) refuse(accepted);
    unit = trimmed({end, last});
    return value;
  }

  [[noreturn]] void refuse(const char* accepted) const {
    std::string what = "FI_RDMO_";
    for (const char c : name_) what += c == '_' ? c : static_cast<char>(c - 'a' + 'A');
    throw Error(FI_EINVAL, what + " is \"" + text_.substr(0, 80) + "\"; it takes " + accepted);
  }

  std::string_view name_;
  std::string text_;
  std::string lower_;
};

}  // namespace

const char* name_of(LinkKind kind) noexcept { return kLinkNames[static_cast<size_t>(kind)]; }

void Settings::define() noexcept {
  // All settings are strings to libfabric, whose own parsers take a typing mistake for a value.
  const auto define = [](const char* name, const char* help) {
    fi_param_define(&provider(), name, FI_PARAM_STRING, "%s", help);
  };
  define("links",
         "Links that may carry data, in order of preference: shm, verbs, tcp, ucx (default: shm,verbs,tcp)");
  define(
      "iface",
      "Network interface, by name; one of an RDMA port also selects that port (default: an RDMA port's, or "
      "else the default route's)");
  define("device", "RDMA devices that may be used, as mlx5_0 or mlx5_0:1,mlx5_1:1 (default: any)");
  define("traffic_class",
         "The RDMA traffic class of endpoints whose program sets no tclass (default: 106 on RoCE, 0 on "
         "InfiniBand)");
  define("service_level", "The RDMA service level, from 0 to 15 (default: 0)");
  define("pkey", "The InfiniBand partition key (default: the first of which the port is a full member)");
  define("gid_index", "The index in the RDMA port's GID table (default: RoCE v2's, with IPv4 preferred)");
  define("ports", "LOW-HIGH: the ports that endpoints may choose to listen on (default: the kernel's)");
  define("unexpected_limit", "Bytes that an endpoint may hold for unexpected messages (default: 256M)");
  define("staging_limit",
         "Bytes that an endpoint may hold for large or waiting appends and atomics (default: 256M)");
  define("timeout", "Seconds until a host that acknowledges nothing counts as dead (default: 30)");
  define("cma", "Read large data straight from a neighbour's memory where allowed (default: yes)");
  define("stream_above",
         "Bytes above which a neighbour copies a share of large data, beside CMA (default: as measured)");
  define("hmem",
         "Back ends for device memory: cuda, override (the program's own copy functions), both, or none "
         "(default: none)");
  define("auth_key_file", "File with the auth key of endpoints whose program sets none (default: none)");
  define("worker",
         "The rdmo-worker that executes one-sided requests for this process: unix:NAME or HOST:PORT "
         "(default: none)");
  define("worker_secret_file", "File with the secret that the worker has (default: none)");
  define("worker_required",
         "Without a worker, fail fi_enable instead of executing in the process (default: no)");
  define("stats", "Print counts by link, protocol and operation when an endpoint closes (default: no)");
}

Settings Settings::read() {
  Settings settings;
  Variable("links").read(settings.links);
  Variable("iface").read_interface(settings.iface);
  Variable("ports").read(settings.ports);
  Variable("device").read_devices(settings.devices);
  Variable("traffic_class").read_number(settings.traffic_class, 0, 255, "a number from 0 to 255");
  Variable("service_level").read_number(settings.service_level, 0, 15, "a number from 0 to 15");
  Variable("pkey").read_number(settings.pkey, 1, 0xffff, "a partition key from 0x1 to 0xffff");
  Variable("gid_index").read_number(settings.gid_index, 0, 255, "a number from 0 to 255");
  Variable("unexpected_limit").read_bytes(settings.unexpected_limit_bytes);
  Variable("staging_limit").read_bytes(settings.staging_limit_bytes);
  Variable("timeout").read(settings.timeout);
  Variable("cma").read(settings.cma);
  Variable("stream_above").read_bytes(settings.stream_above_bytes);
  Variable("hmem").read(settings.hmem);
  Variable("stats").read(settings.stats);
  Variable("auth_key_file").read(settings.auth_key_file);
  Variable("worker").read(settings.worker);
  Variable("worker_secret_file").read(settings.worker_secret_file);
  Variable("worker_required").read(settings.worker_required);
  return settings;
}

}  // namespace rdmo
