#include "worker/options.hpp"

#include <getopt.h>
#include <rdma/fi_errno.h>

#include <charconv>
#include <cstdio>

#include "os/error.hpp"

namespace rdmo::worker {
namespace {

constexpr const char* kHelp = R"(usage: rdmo-worker --listen unix:NAME|HOST:PORT [OPTION]...

Executes one-sided requests for processes that have FI_RDMO_WORKER set to the same address.

  --listen ADDRESS     unix:NAME for targets on this host, or HOST:PORT (port 0: any free one)
  --secret-file FILE   the secret that targets must prove; needed with HOST:PORT
  --cpus LIST          run on these CPUs, such as 3 or 0,2-5
  --max-targets N      attached processes (default 1024)
  --max-endpoints N    endpoints of one target (default 1024)
  --max-regions N      regions of one target (default 1048576)
  --spin MICROSECONDS  poll for this long after the last request, then sleep (default 200)
  --drain SECONDS      on SIGTERM, wait this long for initiators to finish (default 5)
  --stats              print counts at exit; SIGUSR1 prints them at any time
  --help, --version

FI_RDMO_LINKS, _IFACE, _STAGING_LIMIT, _TIMEOUT and _CMA apply as in fi_rdmo(7). See rdmo-worker(1).
)";

enum Flag : uint8_t {
  kListen = 1,
  kSecretFile,
  kCpus,
  kMaxTargets,
  kMaxEndpoints,
  kMaxRegions,
  kSpin,
  kDrain,
  kStats,
  kShowHelp,
  kShowVersion
};

constexpr std::array<option, 12> kFlags{{
    {"listen", required_argument, nullptr, kListen},
    {"secret-file", required_argument, nullptr, kSecretFile},
    {"cpus", required_argument, nullptr, kCpus},
    {"max-targets", required_argument, nullptr, kMaxTargets},
    {"max-endpoints", required_argument, nullptr, kMaxEndpoints},
    {"max-regions", required_argument, nullptr, kMaxRegions},
    {"spin", required_argument, nullptr, kSpin},
    {"drain", required_argument, nullptr, kDrain},
    {"stats", no_argument, nullptr, kStats},
    {"help", no_argument, nullptr, kShowHelp},
    {"version", no_argument, nullptr, kShowVersion},
    {},
}};

size_t number_for(int flag, std::string_view text, size_t least, size_t most) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  size_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size() && value >= least && value <= most)
    return value;
  throw Error(FI_EINVAL, std::string("--") + kFlags[static_cast<size_t>(flag - 1)].name +
                             " takes numbers from " + std::to_string(least) + " to " + std::to_string(most) +
                             ", not \"" + std::string(text.substr(0, 40)) + "\"");
}

cpu_set_t cpus_in(std::string_view list) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  for (size_t from = 0; from <= list.size();) {
    const std::string_view item = list.substr(from, list.find(',', from) - from);
    const size_t dash = item.find('-');
    const size_t first = number_for(kCpus, item.substr(0, dash), 0, CPU_SETSIZE - 1);
    const size_t last = dash == std::string_view::npos
                            ? first
                            : number_for(kCpus, item.substr(dash + 1), first, CPU_SETSIZE - 1);
    for (size_t cpu = first; cpu <= last; ++cpu) CPU_SET(cpu, &cpus);
    from += item.size() + 1;
  }
  return cpus;
}

void apply(Options& options, int flag, const char* value) {
  constexpr size_t kMany = size_t{1} << 30;
  if (flag == kListen) options.listen = value;
  if (flag == kSecretFile) options.secret = read_worker_secret(value, "--secret-file");
  if (flag == kCpus) options.cpus = cpus_in(value);
  if (flag == kMaxTargets) options.max_targets = number_for(flag, value, 1, kMany);
  if (flag == kMaxEndpoints) options.max_endpoints = number_for(flag, value, 1, kMany);
  if (flag == kMaxRegions) options.max_regions = number_for(flag, value, 1, kMany);
  if (flag == kSpin) options.spin = std::chrono::microseconds(number_for(flag, value, 0, kMany));
  if (flag == kDrain) options.drain = std::chrono::seconds(number_for(flag, value, 0, 86400));
  if (flag == kStats) options.stats = true;
}

}  // namespace

std::optional<Options> Options::parse(int count, char** arguments) {
  Options options;
  opterr = 0;
  for (int at = optind;; at = optind) {
    const int flag =
        getopt_long(count, arguments, "+", kFlags.data(), nullptr);  // NOLINT(concurrency-mt-unsafe)
    if (flag == -1 && at == count) break;
    if (flag == -1 || flag == '?') {
      throw Error(FI_EINVAL,
                  std::string("\"") + arguments[at] + "\" is no option, or lacks its value; see --help");
    }
    if (flag == kShowHelp || flag == kShowVersion) {
      (void)std::fputs(flag == kShowHelp ? kHelp : "rdmo-worker " PACKAGE_VERSION "\n", stdout);
      return std::nullopt;
    }
    apply(options, flag, optarg);
  }
  if (options.listen.empty()) throw Error(FI_EINVAL, "--listen is missing; see --help");
  options.listen_address = WorkerAddress::parse(options.listen, "--listen");
  if (!options.listen_address.local && !options.secret.present())
    throw Error(FI_EINVAL, "listening on a network needs --secret-file");
  Settings::define();
  options.settings = Settings::read();
  return options;
}

}  // namespace rdmo::worker
