// CLI11 is slow to compile, so this file is in no unit.
#include "worker/command_line.hpp"

#include <rdma/fi_errno.h>

#include <CLI/CLI.hpp>
#include <charconv>

#include "os/error.hpp"

namespace rdmo::worker {
namespace {

constexpr size_t kLargestCount = size_t{1} << 30;
constexpr size_t kLongestDrainSeconds = 86400;

class HelpFormatter final : public CLI::Formatter {
 public:
  HelpFormatter() { column_width(24); }

  std::string make_description(const CLI::App* /*app*/) const override { return {}; }
  std::string make_usage(const CLI::App* app, std::string /*name*/) const override {
    return "usage: rdmo-worker --listen unix:NAME|HOST:PORT [OPTION]...\n\n" + app->get_description() + "\n";
  }
  std::string make_option_opts(const CLI::Option* option) const override {
    return option->get_type_size() == 0 ? "" : " " + option->get_type_name();
  }
};

// Decimal only: CLI11's own conversion would take 010 for eight.
size_t parse_number(const std::string& option, std::string_view text, size_t least, size_t most) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  size_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size() && value >= least && value <= most)
    return value;
  throw Error(FI_EINVAL, option + " takes numbers from " + std::to_string(least) + " to " +
                             std::to_string(most) + ", not \"" + std::string(text.substr(0, 40)) + "\"");
}

cpu_set_t parse_cpus(std::string_view list) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  for (size_t from = 0; from <= list.size();) {
    const std::string_view item = list.substr(from, list.find(',', from) - from);
    const size_t dash = item.find('-');
    const size_t first = parse_number("--cpus", item.substr(0, dash), 0, CPU_SETSIZE - 1);
    const size_t last = dash == std::string_view::npos
                            ? first
                            : parse_number("--cpus", item.substr(dash + 1), first, CPU_SETSIZE - 1);
    for (size_t cpu = first; cpu <= last; ++cpu) CPU_SET(cpu, &cpus);
    from += item.size() + 1;
  }
  return cpus;
}

void define_options(CLI::App& app, Options& options) {
  // Each value of a repeated option is checked, and the last one holds.
  const auto add = [&](const char* name, const char* value_name, const std::string& help,
                       const std::function<void(const std::string&)>& take) {
    const auto take_all = [take](const CLI::results_t& values) {
      for (const std::string& value : values) take(value);
      return true;
    };
    return app.add_option(name, CLI::callback_t(take_all), help)->type_name(value_name)->take_all();
  };
  const auto add_number = [&]<class T>(const char* name, const char* value_name, T& field, size_t least,
                                       size_t most, const std::string& help) {
    add(name, value_name, help + " (default " + std::to_string(field / T(1)) + ")",
        [=, &field](const std::string& text) { field = T(parse_number(name, text, least, most)); });
  };

  add("--listen", "ADDRESS", "unix:NAME for targets on this host, or HOST:PORT (port 0: any free one)",
      [&](const std::string& text) { options.listen = text; })
      ->required();
  add("--secret-file", "FILE", "the secret that targets must prove; needed with HOST:PORT",
      [&](const std::string& path) { options.secret = read_worker_secret(path, "--secret-file"); });
  add("--cpus", "LIST", "run on these CPUs, such as 3 or 0,2-5",
      [&](const std::string& list) { options.cpus = parse_cpus(list); });
  add_number("--max-targets", "N", options.max_targets, 1, kLargestCount, "attached processes");
  add_number("--max-endpoints", "N", options.max_endpoints, 1, kLargestCount, "endpoints of one target");
  add_number("--max-regions", "N", options.max_regions, 1, kLargestCount, "regions of one target");
  add_number("--spin", "MICROSECONDS", options.spin, 0, kLargestCount,
             "poll for this long after the last request, then sleep");
  add_number("--drain", "SECONDS", options.drain, 0, kLongestDrainSeconds,
             "on SIGTERM, wait this long for requests that are under way");
  app.add_flag("--stats", options.stats, "print counts at exit; SIGUSR1 prints them at any time")
      ->disable_flag_override();
  app.set_help_flag("--help", "print this summary");
  app.set_version_flag("--version", "rdmo-worker " PACKAGE_VERSION)->description("print the version");
}

}  // namespace

std::optional<Options> parse_command_line(int count, char** arguments) {
  Options options;
  CLI::App app("Executes one-sided requests for processes that have FI_RDMO_WORKER set to the same address.");
  app.formatter(std::make_shared<HelpFormatter>());
  app.footer(
      "FI_RDMO_LINKS, _IFACE, _PORTS, _STAGING_LIMIT, _TIMEOUT and _CMA apply as in fi_rdmo(7).\nSee "
      "rdmo-worker(1).");
  define_options(app, options);
  try {
    app.parse(count, arguments);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw Error(FI_EINVAL, std::string(error.what()) + "; see --help");
  }
  options.listen_address = WorkerAddress::parse(options.listen, "--listen");
  if (!options.listen_address.local && !options.secret.present())
    throw Error(FI_EINVAL, "listening on a network needs --secret-file");
  Settings::define();
  options.settings = Settings::read();
  return options;
}

}  // namespace rdmo::worker
