// SPDX-License-Identifier: BSD-2-Clause
#include "plan.hpp"

#include <fmt/core.h>
#include <net/if.h>
#include <sched.h>
#include <strings.h>

#include <cctype>
#include <charconv>
#include <cstring>
#include <fstream>

namespace bench {
namespace {

constexpr const char* kUsualTests = "latency rate bandwidth write append scatter";
constexpr const char* kScaleTests = "incast:100,1000 regions match:10000,100000 in-flight record";

template <typename... Values>
[[noreturn]] void refuse(fmt::format_string<Values...> format, Values&&... values) {
  throw std::invalid_argument(fmt::format(format, std::forward<Values>(values)...));
}

template <typename Number>
Number within(const char* what, Number value, Number least, Number most) {
  if (value >= least && value <= most) return value;
  refuse("{} must be from {} to {}, not {}", what, least, most, value);
}

std::vector<std::string> split(const std::string& text, std::string_view separator) {
  std::vector<std::string> parts;
  size_t start = 0;
  for (size_t end = 0; (end = text.find(separator, start)) != std::string::npos;
       start = end + separator.size()) {
    parts.push_back(text.substr(start, end - start));
  }
  parts.push_back(text.substr(start));
  return parts;
}

uint64_t parse_number(const char* what, const std::string& text, uint64_t least, uint64_t most) {
  uint64_t value = 0;
  const char* end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, value);
  const std::string suffix(rest, end);
  const auto is = [&](const char* name) { return strcasecmp(suffix.c_str(), name) == 0; };
  int shift = 0;
  if (is("k") || is("KiB")) shift = 10;
  if (is("M") || is("MiB")) shift = 20;
  if (error != std::errc() || (shift == 0 && !suffix.empty()) || value > most >> shift ||
      value << shift < least) {
    refuse("{} must be a number from {} to {}, not '{}'", what, least, format_size(most), text);
  }
  return value << shift;
}

std::vector<uint64_t> parse_sizes(Test test, const std::string& text) {
  const auto parse = [&entry = entry_of(test)](const std::string& number) {
    return parse_number(entry.counts != nullptr ? entry.counts : "a size", number, entry.least, entry.most);
  };
  std::vector<uint64_t> sizes;
  for (const std::string& item : split(text, ",")) {
    const auto ends = split(item, "..");
    const uint64_t first = parse(ends.front());
    const uint64_t last = parse(ends.back());
    if (ends.size() > 2 || first > last) refuse("a range looks like 1..16M, not '{}'", item);
    for (uint64_t size = first; size <= last; size = std::max<uint64_t>(1, 2 * size)) sizes.push_back(size);
  }
  return sizes;
}

std::array<double, 2> parse_crossing(const std::string& text, const Plan& plan) {
  const auto ends = split(text, "..");
  const uint64_t least = parse_number("--crossing", ends.front(), 0, 1 << 20);
  const uint64_t most = parse_number("--crossing", ends.back(), 0, 1 << 20);
  if (ends.size() != 2 || least >= most) refuse("--crossing looks like 30..100, not '{}'", text);
  if (plan.two_hosts || !plan.cpus || plan.cpus->front() == plan.cpus->back())
    refuse("--crossing needs two CPUs of one host");
  return {static_cast<double>(least), static_cast<double>(most)};
}

Level parse_level(const char* option, const std::string& text) {
  const auto* found = std::find(kLevelNames.begin(), kLevelNames.end(), text);
  if (found == kLevelNames.end()) refuse("{} must be inject, transmit or delivery, not '{}'", option, text);
  return static_cast<Level>(found - kLevelNames.begin());
}

std::array<int, 2> parse_gpus(const std::string& text) {
  const auto parts = split(text, ",");
  if (parts.size() != 2) refuse("--gpus looks like 0,1 or host,0, not '{}'", text);
  const auto parse = [](const std::string& part) {
    return part == "host" ? kOnHost : static_cast<int>(parse_number("a GPU", part, 0, kLastGpu));
  };
  return {parse(parts.front()), parse(parts.back())};
}

Series make_series(Test test, const std::string& sizes, const Options& options, bool own_cpu) {
  const Level send_level = parse_level("--send-level", options.send_level);
  const Level write_level = parse_level("--write-level", options.write_level);
  Trial trial;
  trial.test = test;
  // An unexpected message need not be delivered until it is matched, so a stronger level could not fill a
  // queue.
  if (!is_match(test)) trial.level = is_one_sided(test) ? write_level : send_level;
  trial.touch = options.touch;
  trial.thread_safe = options.thread_safe || test == Test::kThreads;
  trial.own_cpu = own_cpu;
  if (options.gpus) trial.gpus = parse_gpus(*options.gpus);
  trial.window = within<int>("--window", options.window, 1, kMaxWindow);
  if (test == Test::kWriteLatency || test == Test::kClaim) trial.window = 1;
  trial.pieces = within<int>("--pieces", options.pieces, 1, kMaxPieces);
  trial.seconds = options.seconds;
  if (!options.count.empty()) trial.count = parse_number("--count", options.count, 1, uint64_t{1} << 36);
  Series series;
  for (const uint64_t size : parse_sizes(test, sizes)) {
    if (test == Test::kAccumulate && size % sizeof(double) != 0)
      refuse("{} bytes are no whole number of doubles", size);
    const bool counted = entry_of(test).counts != nullptr;
    trial.size = counted ? kCountedTestBytes : size;
    trial.depth = counted ? size : 0;
    if (test == Test::kInFlight || test == Test::kCommit) trial.window = size;
    series.push_back(trial);
  }
  return series;
}

void add_series(const std::string& text, const Options& options, Plan& plan) {
  if (text == "scale") {
    for (const std::string& test : split(kScaleTests, " ")) add_series(test, options, plan);
    return;
  }
  const size_t colon = text.find(':');
  const std::string name = text.substr(0, colon);
  const bool own_cpu = plan.cpus && plan.cpus->front() != plan.cpus->back();
  const size_t before = plan.series.size();
  for (size_t index = 0; index < kTests.size(); ++index) {
    const auto test = static_cast<Test>(index);
    if (name != kTests[index].name && !(name == "match" && is_match(test))) continue;
    const std::string sizes =
        colon == std::string::npos ? kTests[index].default_numbers : text.substr(colon + 1);
    plan.series.push_back(make_series(test, sizes, options, own_cpu));
  }
  if (plan.series.size() == before) refuse("there is no test '{}'; see --help", name);
}

// Also keeps a contender's name harmless in CSV and in a spreadsheet.
bool is_word(const std::string& text, std::string_view punctuation) {
  const auto alphanumeric = [](unsigned char c) { return std::isalnum(c) != 0; };
  return !text.empty() && text.size() < 64 && alphanumeric(text.front()) &&
         std::all_of(text.begin(), text.end(), [&](char c) {
           return alphanumeric(c) || punctuation.find(c) != std::string_view::npos;
         });
}

std::string parse_setting(const std::string& text) {
  const auto parts = split(text, "=");
  if (parts.size() != 2 || !is_word(parts.front(), "_") || !is_word(parts.back(), "_.+-")) {
    refuse("a contender's setting looks like @FI_SHM_DISABLE_CMA=1, not '@{}'", text);
  }
  return text;
}

// From its bytes, since a bool that came from a socket may be neither.
bool is_true_or_false(const bool& flag) { return *reinterpret_cast<const unsigned char*>(&flag) <= 1; }

std::string core_of(int cpu) {
  std::string siblings = std::to_string(cpu);
  std::ifstream(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >> siblings;
  return siblings;
}

std::optional<std::array<int, 2>> choose_cpus(const std::string& text) {
  if (text == "none") return std::nullopt;
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) != 0) refuse("cannot list this host's CPUs; try --cpus none");
  std::vector<int> allowed;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) allowed.push_back(cpu);
  }
  if (text.empty()) {
    // Two threads of one core share its caches and its time, so they are the last resort.
    const auto other = std::find_if(allowed.begin(), allowed.end(),
                                    [&](int cpu) { return core_of(cpu) != core_of(allowed.front()); });
    return std::array{allowed.front(), other != allowed.end() ? *other : allowed.back()};
  }
  const auto parts = split(text, ",");
  if (parts.size() != 2) refuse("--cpus looks like 0,1 or none, not '{}'", text);
  const auto parse = [&](const std::string& part) {
    const auto cpu = static_cast<int>(parse_number("a CPU", part, 0, CPU_SETSIZE - 1));
    if (!CPU_ISSET(cpu, &set)) refuse("this process may not run on CPU {}", cpu);
    return cpu;
  };
  return std::array{parse(parts.front()), parse(parts.back())};
}

}  // namespace

Contender parse_contender(const std::string& text) {
  const auto with_settings = split(text, "@");
  const auto with_variant = split(with_settings.front(), "/");
  const auto parts = split(with_variant.front(), ":");
  const auto* variant = with_variant.size() == 1
                            ? kVariantNames.begin()
                            : std::find(kVariantNames.begin() + 1, kVariantNames.end(), with_variant.back());
  if (parts.size() > 2 || !is_word(parts.front(), "_;") || !is_word(parts.back(), "_;+") ||
      with_variant.size() > 2 || variant == kVariantNames.end()) {
    refuse("a contender looks like shm, rdmo:tcp or rdmo/plain, not '{}'", text);
  }
  Contender contender;
  contender.name = text;
  contender.provider = parts.front();
  contender.variant = static_cast<Variant>(variant - kVariantNames.begin());
  if (contender.provider != "rdmo") {
    if (contender.variant == Variant::kWorker) refuse("only rdmo has a worker: '{}'", text);
    if (is_checked(contender.variant)) refuse("only rdmo has checked logs: '{}'", text);
    if (contender.variant == Variant::kAllocated && !contender.is_ucx())
      refuse("only rdmo and ucx have an allocator: '{}'", text);
    if (parts.size() == 2 && !contender.is_ucx()) refuse("only rdmo and ucx have links: '{}'", text);
  }
  if (parts.size() == 2) contender.links = parts.back();
  std::replace(contender.links.begin(), contender.links.end(), '+', ',');
  for (size_t i = 1; i < with_settings.size(); ++i)
    contender.settings.push_back(parse_setting(with_settings[i]));
  return contender;
}

void check_trial(const Trial& trial) {
  if (static_cast<size_t>(trial.test) >= kTests.size() ||
      static_cast<size_t>(trial.level) >= kLevelNames.size() || !is_true_or_false(trial.touch) ||
      !is_true_or_false(trial.thread_safe) || !is_true_or_false(trial.own_cpu)) {
    refuse("there is no such test");
  }
  const TestEntry& entry = entry_of(trial.test);
  within(entry.counts != nullptr ? entry.counts : "a size", number_of(trial), entry.least, entry.most);
  if (entry.counts != nullptr) within("a size", trial.size, kCountedTestBytes, kCountedTestBytes);
  if (trial.test == Test::kThreads && !trial.thread_safe) refuse("threads need FI_THREAD_SAFE");
  for (const int gpu : trial.gpus) within("a GPU", gpu, kOnHost, kLastGpu);
  within<uint64_t>("--window", trial.window, 1, kMaxWindow);
  within<uint64_t>("--pieces", trial.pieces, 1, kMaxPieces);
}

Plan make_plan(const Options& options) {
  Plan plan;
  plan.runs = within("--runs", options.runs, 1, 1000);
  plan.deadline_seconds = within("--time", options.seconds, 0.001, 3600.0) +
                          within("--deadline", options.deadline_seconds, 0.1, 86400.0);
  plan.cpus = choose_cpus(options.cpus);
  plan.two_hosts = options.listen || options.connect;
  if (!options.crossing.empty()) plan.crossing_ns = parse_crossing(options.crossing, plan);
  plan.interface = options.interface.empty() && !plan.two_hosts ? "lo" : options.interface;
  if (!plan.interface.empty() && if_nametoindex(plan.interface.c_str()) == 0) {
    refuse("there is no network interface '{}'", plan.interface);
  }
  const std::vector<std::string> usual_groups = {plan.two_hosts ? "rdmo,tcp" : "rdmo,shm"};
  for (const std::string& group : options.groups.empty() ? usual_groups : options.groups) {
    plan.groups.emplace_back();
    for (const std::string& name : split(group, ",")) {
      const Contender& contender = plan.groups.back().emplace_back(parse_contender(name));
      // A server must not let its client choose what it loads or where it logs.
      if (plan.two_hosts && !contender.settings.empty()) {
        refuse("between two hosts, put settings in each one's environment: '{}'", name);
      }
    }
  }
  for (const std::string& test : options.tests.empty() ? split(kUsualTests, " ") : options.tests) {
    add_series(test, options, plan);
  }
  return plan;
}

std::string format_number(const Trial& trial) {
  return entry_of(trial.test).counts != nullptr ? std::to_string(trial.depth) : format_size(trial.size);
}

std::string format_size(uint64_t size) {
  if (size != 0 && size % (1 << 20) == 0) return fmt::format("{}M", size >> 20);
  if (size != 0 && size % (1 << 10) == 0) return fmt::format("{}k", size >> 10);
  return std::to_string(size);
}

}  // namespace bench
