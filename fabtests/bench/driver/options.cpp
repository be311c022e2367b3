// SPDX-License-Identifier: BSD-2-Clause
// The only user of CLI11, which is slow to compile.
#include "options.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

namespace bench {
namespace {

constexpr const char* kFooter = R"(Tests, with their default sizes. Without any, the first six run.
  latency:8,4k  rate:8,4k  bandwidth:1M  write:64  append:64  scatter:8
  latency-p99:8,4k  write-latency:8  record:4k,40k  signal:64  fence:64  paged:4k  get:64
  append-data:64  append-fetch:64  append-pointer:64  read:64  fetch-add  accumulate:64k
  append-latency:64  fill:64  pages:32k  (for rdmo/worker and rdmo)
  claim  commit:1,64  (for rdmo; commit counts durable appends in flight)
These count peers, threads, regions, links or queue entries, in place of bytes:
  idle:0,256  incast:1,4,16  regions:1000,10000  in-flight:64,640  threads:1,2  walk:4
  match-posted:1000,100000  match-unexpected:1000,100000  ("match" runs both)
"scale" shows how time and memory grow with ten times the peers, regions, depth and record size.
Sizes are lists such as 8,4k,1M, or ranges that double, such as 1..16M.

Contenders: a libfabric provider (rdmo, shm, tcp, ...), rdmo:LINK[+LINK], ucx, ucx:tcp.
Then, if wanted: /plain, /multi-recv, /allocated, /worker, /checked or /conditional, and @VARIABLE=VALUE.

Examples:
  rdmo-bench -c rdmo,shm,ucx
  rdmo-bench -c rdmo:tcp,tcp latency:8 append
  rdmo-bench --gpus 0,1 latency bandwidth write read paged
  rdmo-bench --listen node1                                             (on node1)
  rdmo-bench --connect node1 --plot . latency:1..1M bandwidth:1..16M    (on another host)
See rdmo-bench(1).)";

}  // namespace

std::optional<Options> parse_options(int argc, char** argv) {
  Options options;
  CLI::App app("Measures libfabric providers and UCX side by side, on one host or two.", "rdmo-bench");
  app.footer(kFooter);
  app.set_version_flag("--version", "rdmo-bench " PACKAGE_VERSION);
  app.add_option("tests", options.tests, "What to measure")->type_name("TEST[:SIZES]");
  app.add_option("-c,--contenders", options.groups, "Compare the first with the rest; repeat for more groups")
      ->type_name("A,B,...=rdmo,shm")
      ->allow_extra_args(false);
  // A later option overrides an earlier one, so that a script can supply defaults.
  app.option_defaults()->take_last();
  app.add_option("-n,--count", options.count, "Operations in a run, in place of --time")->type_name("N");
  app.add_option("--cpus", options.cpus, "Initiator's and target's CPU, or none")->type_name("A,B");
  app.add_option("--gpus", options.gpus, "Initiator's and target's memory: a GPU's number, or host")
      ->type_name("A,B");
  app.add_option("--crossing", options.crossing, "Count a run only if a cache line crosses in so many ns")
      ->type_name("LOW..HIGH");
  app.add_option("--iface", options.interface, "Network interface (lo, or the one towards the other host)")
      ->type_name("NAME");
  app.add_option("--listen", options.listen, "Be the target for one client, on this address of ours")
      ->type_name("HOST[:PORT]");
  app.add_option("--connect", options.connect, "Measure against the server there")->type_name("HOST[:PORT]");
  app.add_option("--plot", options.plot_directory, "Also draw DIR/TEST.svg, with gnuplot")->type_name("DIR");
  app.option_defaults()->always_capture_default();
  app.add_option("-r,--runs", options.runs, "Runs of each contender");
  app.add_option("-t,--time", options.seconds, "Seconds that a run is timed for");
  app.add_option("-w,--window", options.window, "Calls in flight");
  app.add_option("--pieces", options.pieces, "The most pieces in a scatter call");
  app.add_option("--send-level", options.send_level, "Completion level of sends: inject, transmit, delivery");
  app.add_option("--write-level", options.write_level, "Completion level of one-sided operations");
  app.add_option("--deadline", options.deadline_seconds,
                 "Seconds that a run may overrun before it is killed");
  app.add_flag("--touch", options.touch, "Write and check every byte while the clock runs");
  app.add_flag("--thread-safe", options.thread_safe, "Ask for FI_THREAD_SAFE, not FI_THREAD_DOMAIN");
  app.add_flag("--csv", options.csv, "Print CSV, not a table");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw std::invalid_argument(error.what());
  }
  for (const CLI::Option* given : app.parse_order()) {
    const std::string name = given->get_name();
    if (options.listen && name != "--listen" && name != "--iface" && name != "--cpus") {
      throw std::invalid_argument("--listen takes only --iface and --cpus; give " + name + " to the client");
    }
  }
  return options;
}

}  // namespace bench
