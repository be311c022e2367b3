// SPDX-License-Identifier: BSD-2-Clause
#include "rounds.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "stopwatch.hpp"

namespace bench {
namespace {

// Private and shared pages, but not those of libraries.
int64_t resident_bytes() {
  std::FILE* status = std::fopen("/proc/self/status", "re");
  if (status == nullptr) throw std::runtime_error("cannot read /proc/self/status");
  int64_t kibibytes = 0;
  for (std::array<char, 256> line{}; std::fgets(line.data(), line.size(), status) != nullptr;) {
    const std::string_view text = line.data();
    if (text.starts_with("RssAnon:") || text.starts_with("RssShmem:")) {
      kibibytes += std::strtoll(std::strchr(line.data(), ':') + 1, nullptr, 10);
    }
  }
  std::fclose(status);
  return kibibytes * 1024;
}

class Rounds {
 public:
  Rounds(const Trial& trial, Side& side, const Channel& partner, const Channel::Progress& progress,
         uint64_t limit)
      : trial_(trial), side_(side), partner_(partner), progress_(progress), limit_(limit) {}

  // Returns the seconds that it took.
  double lead(uint64_t count, bool whole) {
    double seconds = 0;
    side_.restart();
    for (const uint64_t end = played_ + count; played_ < end;) {
      const Round round{.first = played_, .count = std::min(limit_, end - played_), .whole = whole};
      partner_.send(round);
      played_ += round.count;
      seconds += play(round);
    }
    return seconds;
  }

  void follow() {
    for (Round round; (round = partner_.receive<Round>(progress_)).count != 0;) play(round);
  }

 private:
  double play(Round round) {
    // To write or read a number on a device would take as long as the operation that is measured.
    round.numbered = trial_.uses_devices() ? 0 : 1;
    round.on_device = trial_.is_on_device() ? 1 : 0;
    side_.prepare(round);
    partner_.meet(progress_);
    const Stopwatch watch;
    side_.run(round);
    const double seconds = watch.seconds();
    side_.check(round);
    return seconds;
  }

  const Trial& trial_;
  Side& side_;
  const Channel& partner_;
  const Channel::Progress& progress_;
  uint64_t limit_;
  uint64_t played_ = 0;
};

// Warms up with ever longer rounds, then times one that should fill trial.seconds. A pause during the
// warm-up, as when a provider grows a pool, makes that one far too short, and then it only counts as more
// warm-up.
void fill_the_time(Rounds& rounds, const Trial& trial, uint64_t least, Report& report) {
  bool warm = false;
  for (report.operations = least;;) {
    report.seconds = rounds.lead(report.operations, trial.touch);
    const double share = report.seconds / trial.seconds;
    if (warm && share >= 0.5) return;
    warm = share >= 0.125;
    const double factor = warm ? 1 / share : 2;
    report.operations =
        std::max(least, static_cast<uint64_t>(static_cast<double>(report.operations) * factor));
  }
}

}  // namespace

Report play_rounds(const Trial& trial, Side& side, const Load& load, const Channel& partner,
                   const Channel::Progress& progress) {
  Rounds rounds(trial, side, partner, progress, load.round_limit);
  Report report;
  if (trial.role == Role::kTarget) {
    rounds.follow();
  } else {
    const uint64_t one_window = load.window * load.operations_per_call;
    rounds.lead(one_window, true);
    report.setup_seconds = Stopwatch::now();
    if (trial.count == 0) {
      fill_the_time(rounds, trial, 2 * one_window, report);
    } else {
      report.operations = trial.count;
      report.seconds = rounds.lead(trial.count, trial.touch);
    }
    side.add_figures(report);
    rounds.lead(one_window, true);
    partner.send(Round{});
  }
  report.memory_bytes.at(static_cast<size_t>(trial.role)) = resident_bytes();
  // Neither closes its endpoint while the other still needs it, or could still take its closing for an error.
  partner.meet(progress);
  partner.meet({});
  report.method = load.method;
  report.window = load.window;
  return report;
}

Report with_footprint(const Trial& trial, const Channel& partner, const std::function<Report()>& body) {
  partner.meet({});
  const int64_t bytes_before = resident_bytes();
  const double start = Stopwatch::now();
  Report report = body();
  report.setup_seconds -= start;
  const auto role = static_cast<size_t>(trial.role);
  partner.send(report.memory_bytes.at(role) -= bytes_before);
  report.memory_bytes.at(1 - role) = partner.receive<int64_t>();
  return report;
}

uint64_t bounded_window(const Trial& trial) {
  return std::min(trial.window, std::max<uint64_t>(2, kFootprintBytes / std::max<uint64_t>(1, trial.size)));
}

void fail_total(const char* what, uint64_t found, uint64_t expected) {
  throw std::runtime_error(fmt::format("{}: {}, expected {}", what, found, expected));
}

}  // namespace bench
