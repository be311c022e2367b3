// SPDX-License-Identifier: BSD-2-Clause
// rdmo-demo: several processes append to one log and scatter into one buffer, first with rdmo, then the way
// that libfabric's own shm provider allows. The target verifies every byte that they leave in its memory.
#include <fmt/core.h>

#include <cstdio>

#include "../jobs.hpp"
#include "../one_sided.hpp"
#include "../stopwatch.hpp"

namespace bench {
namespace {

constexpr size_t kWriters = 3;
constexpr size_t kWindow = 64;
constexpr double kWritingSeconds = 0.4;
constexpr double kDeadlineSeconds = 120;

constexpr size_t kRecordBytes = 64;
constexpr size_t kRecordsPerBurst = 4096;
constexpr size_t kMaxRecordsEach = 64 * kRecordsPerBurst;
constexpr size_t kDemoLogBytes = kWriters * kMaxRecordsEach * kRecordBytes;

constexpr size_t kPieceBytes = 8;
constexpr size_t kPlacesEach = 16384;

// Each writer numbers its operations from a base of its own, so a payload names its writer.
constexpr int kWriterShift = 40;
constexpr uint64_t base_of(size_t writer) { return uint64_t{writer} << kWriterShift; }

struct Start {
  char unused = 0;
};
using Counts = std::array<uint64_t, kWriters>;

// Runs bursts until the time is up, so that a slow machine does less instead of taking longer.
template <typename Sender>
uint64_t write_bursts(const Channel& target, Sender& sender, size_t writer, uint64_t burst, uint64_t most) {
  // No writer starts until all are ready.
  target.meet({});
  target.receive<Start>();
  const Stopwatch watch;
  uint64_t done = 0;
  do {
    sender.run({.first = base_of(writer) + done, .count = burst, .whole = true});
    done += burst;
  } while (done < most && watch.seconds() < kWritingSeconds);
  return done;
}

Report run_writer(const Trial& trial, size_t writer, const Channel& target) {
  FabricPort port(trial, 2 * kWindow);
  const auto progress = [&port] { port.reap(); };
  port.add_partner(target);
  const auto memory = target.receive<Remote>();
  Report report;
  if (trial.test == Test::kAppend) {
    const auto append = [&](auto appender) {
      report.method = decltype(appender)::kMethod;
      report.operations = write_bursts(target, appender, writer, kRecordsPerBurst, kMaxRecordsEach);
    };
    if (port.has_rdmo()) {
      append(Appender(port, memory, kRecordBytes, kWindow));
    } else {
      append(PlainAppender(port, memory, kDemoLogBytes, kRecordBytes, kWindow));
    }
  } else {
    const auto places = shuffled(kWriters * kPlacesEach);
    Scatterer scatterer(port, memory, std::span(places).subspan(writer * kPlacesEach, kPlacesEach),
                        kPieceBytes, 1024, kWindow);
    report.method = scatterer.load().method;
    report.operations = write_bursts(target, scatterer, writer, kPlacesEach, UINT64_MAX);
  }
  port.signal();
  target.send(report);
  target.meet(progress);
  target.meet({});
  return report;
}

// Every record is there once, whole, and after its writer's previous one.
void verify_log(std::byte* memory, bool native, const Counts& counts) {
  const std::byte* records = memory + kPlainLogHeaderBytes;
  size_t bytes = 0;
  if (native) {
    records = static_cast<const std::byte*>(fi_rdmo_log_peek(reinterpret_cast<fi_rdmo_log*>(memory), &bytes));
  } else {
    std::memcpy(&bytes, memory, sizeof bytes);
  }
  uint64_t total = 0;
  for (const uint64_t count : counts) total += count;
  check_total("bytes in the log", bytes, total * kRecordBytes);
  const Payload payload(kRecordBytes, true);
  Counts seen{};
  for (size_t at = 0; at < bytes; at += kRecordBytes) {
    const size_t writer = Payload::number_of(records + at) >> kWriterShift;
    if (writer >= kWriters) throw std::runtime_error(fmt::format("byte {} of the log starts no record", at));
    payload.check(records + at, base_of(writer) + seen[writer]++);
  }
  for (size_t writer = 0; writer < kWriters; ++writer)
    check_total("a writer's records", seen[writer], counts[writer]);
}

// Every place holds its writer's last piece for it.
void verify_buffer(const std::byte* memory, const Counts& counts) {
  const auto places = shuffled(kWriters * kPlacesEach);
  for (size_t writer = 0; writer < kWriters; ++writer) {
    check_last_lap({.first = base_of(writer), .count = counts[writer], .whole = true}, kPieceBytes,
                   kPlacesEach,
                   [&](size_t i) { return memory + places[writer * kPlacesEach + i] * kPieceBytes; });
  }
}

Report run_target(const Trial& trial, const std::vector<Channel>& writers) {
  FabricPort port(trial, 0);
  const auto progress = [&port] { port.reap(); };
  const bool appending = trial.test == Test::kAppend;
  const size_t bytes = appending ? fi_rdmo_log_size(kDemoLogBytes) : kWriters * kPlacesEach * kPieceBytes;
  const auto [memory, remote] = port.expose(bytes);
  if (appending && port.has_rdmo() &&
      fi_rdmo_log_init(reinterpret_cast<fi_rdmo_log*>(memory), bytes, 0) != 0) {
    throw std::runtime_error("fi_rdmo_log_init failed");
  }
  for (size_t writer = 0; writer < kWriters; ++writer) {
    port.add_partner(writers[writer]);
    port.expect_signal(writer);
  }
  for (const Channel& writer : writers) writer.send(remote);
  for (const Channel& writer : writers) writer.meet({});
  const Stopwatch watch;
  for (const Channel& writer : writers) writer.send(Start{});
  for (size_t writer = 0; writer < kWriters; ++writer) port.wait(writer);

  Report report;
  report.seconds = watch.seconds();
  report.library = port.library();
  Counts counts{};
  for (size_t writer = 0; writer < kWriters; ++writer) {
    const auto theirs = writers[writer].receive<Report>(progress);
    counts[writer] = theirs.operations;
    report.operations += theirs.operations;
    report.method = theirs.method;
  }
  // The second meeting tells a writer that nobody is left to take its closing for an error.
  for (const Channel& writer : writers) writer.meet(progress);
  for (const Channel& writer : writers) writer.meet({});
  if (appending) {
    verify_log(memory, port.has_rdmo(), counts);
  } else {
    verify_buffer(memory, counts);
  }
  return report;
}

// Prints a line, and returns operations a second.
double show(Test test, const std::string& provider, const char* things) {
  Trial trial;
  trial.test = test;
  trial.level = Level::kDelivery;
  trial.window = kWindow;
  trial.provider = provider;
  const auto job = [](const std::function<Report()>& body) -> Job {
    return [body](const Channel& parent) { report_to(parent, body); };
  };
  std::vector<Channel> target_ends;
  std::vector<Channel> writer_ends;
  std::vector<Job> jobs = {job([&] { return run_target(trial, target_ends); })};
  for (size_t writer = 0; writer < kWriters; ++writer) {
    auto [near, far] = Channel::pair();
    target_ends.push_back(std::move(near));
    writer_ends.push_back(std::move(far));
    jobs.push_back(job([&, writer] { return run_writer(trial, writer, writer_ends[writer]); }));
  }
  const Report report = run_jobs(jobs, kDeadlineSeconds);
  if (report.status != Status::kOk) throw std::runtime_error(provider + ": " + report.reason.str());
  const double rate = static_cast<double>(report.operations) / report.seconds;
  fmt::print("  {:<23} {:<23} {:>7.2f} million {}/s  ({} sent; {} verified)\n", report.library.str(),
             report.method.str(), rate / 1e6, things, report.operations,
             test == Test::kAppend ? "log" : "buffer");
  return rate;
}

void compare(Test test, const char* things) {
  const double ours = show(test, "rdmo", things);
  const double theirs = show(test, "shm", things);
  fmt::print("  rdmo runs at {:.1f} times the rate of shm.\n\n", ours / theirs);
}

}  // namespace
}  // namespace bench

int main(int argc, char** /*argv*/) try {
  using namespace bench;
  if (argc != 1) {
    std::fputs("rdmo-demo: takes no arguments\n", stderr);
    return 2;
  }
  restore_default_signals();
  load_libfabric("lo");
  fmt::print("{} processes append {}-byte records to one log in another:\n", kWriters, kRecordBytes);
  compare(Test::kAppend, "records");
  fmt::print("{} processes scatter {}-byte pieces to random places in one buffer:\n", kWriters, kPieceBytes);
  compare(Test::kScatter, "pieces");
  fmt::print(
      "The target checked every byte of the log and of the buffer.\n"
      "These are single runs of unpinned processes. rdmo-bench takes careful measurements.\n");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rdmo-demo: %s\n", error.what());
  return 1;
}
