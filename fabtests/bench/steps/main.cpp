// SPDX-License-Identifier: BSD-2-Clause
// rdmo-steps PROVIDER, for scripts/count-instructions: one thread drives two endpoints in lock-step, so
// neither spins, and has callgrind count one step of one operation at a time. Each count is a dump with a
// label.
#include <fmt/core.h>
#include <valgrind/callgrind.h>

#include <bit>
#include <cstdio>
#include <future>

#include "../fabric_port.hpp"
#include "../rounds.hpp"

namespace bench {
namespace {

constexpr size_t kWindow = 64;
constexpr size_t kOperations = 2048;  // in each count, or 16 batches if that is more
constexpr size_t kRegionBytes = 1 << 19;

enum class Step : uint8_t { kPost, kComplete, kReceive, kServe, kNone };
constexpr std::array<const char*, 4> kStepNames = {"post", "complete", "receive", "serve"};

struct Operation {
  std::string name;
  size_t size;
  size_t calls;  // in a batch
  size_t pieces = 1;
  std::function<void(size_t slot)> post;
  std::function<void(size_t slot)> receive = {};
  std::function<void()> after_batch = {};
};

// Leaves a connection that has carried a message each way.
void greet(FabricPort& port, const Channel& partner, bool speaks_first) {
  port.add_partner(partner);
  port.expect_signal();
  if (speaks_first) port.signal();
  port.wait(0);
  if (!speaks_first) port.signal();
  partner.meet([&port] { port.reap(); });
}

class Pair {
 public:
  explicit Pair(const Trial& trial) : initiator(trial, kWindow), target(trial, kWindow) {
    // Connecting is the one step in which each end may wait for the other.
    const auto ends = Channel::pair();
    auto answer = std::async(std::launch::async, [&] { greet(target, ends.second, false); });
    greet(initiator, ends.first, true);
    answer.get();
  }

  void count(const Operation& operation) {
    const size_t batches = std::max<size_t>(16, kOperations / operation.calls / operation.pieces);
    for (const Step step : {Step::kNone, Step::kPost, Step::kComplete, Step::kReceive, Step::kServe}) {
      counted_ = step;
      polls_ = 0;
      for (size_t batch = 0; batch < batches; ++batch) run_batch(operation);
      if (step == Step::kNone) continue;
      dump(operation.name, operation.size, operation.calls, step,
           batches * operation.calls * operation.pieces,
           static_cast<double>(polls_) / static_cast<double>(batches));
    }
  }

  void count_empty_poll() {
    counted_ = Step::kServe;
    for (size_t i = 0; i < kOperations; ++i) take(Step::kServe, [this] { target.reap(); });
    dump("empty-poll", 0, 1, Step::kServe, kOperations, 1);
  }

  FabricPort initiator;
  FabricPort target;

 private:
  static void dump(const std::string& name, size_t size, size_t calls, Step step, size_t operations,
                   double polls) {
    const std::string label = fmt::format("{} {} {} {} {} {:.1f}", name, size, calls,
                                          kStepNames.at(static_cast<size_t>(step)), operations, polls);
    CALLGRIND_DUMP_STATS_AT(label.c_str());
  }

  static bool any_busy(const FabricPort& port, size_t slots) {
    for (size_t slot = 0; slot < slots; ++slot) {
      if (port.busy(data_id(slot))) return true;
    }
    return false;
  }

  template <typename Body>
  void take(Step step, Body body) {
    if (step == counted_) CALLGRIND_TOGGLE_COLLECT;
    body();
    if (step == counted_) CALLGRIND_TOGGLE_COLLECT;
  }

  void run_batch(const Operation& operation) {
    const size_t calls = operation.calls;
    for (size_t slot = 0; operation.receive && slot < calls; ++slot) {
      take(Step::kReceive, [&] { operation.receive(slot); });
    }
    for (size_t slot = 0; slot < calls; ++slot) take(Step::kPost, [&] { operation.post(slot); });
    for (; any_busy(initiator, calls) || any_busy(target, calls); ++polls_) {
      if (!operation.receive || any_busy(target, calls)) take(Step::kServe, [this] { target.reap(); });
      if (any_busy(initiator, calls)) take(Step::kComplete, [this] { initiator.reap(); });
    }
    if (operation.after_batch) operation.after_batch();
  }

  Step counted_ = Step::kNone;
  size_t polls_ = 0;
};

Trial trial_for(const char* provider, Test test) {
  Trial trial;
  trial.test = test;
  trial.level = is_one_sided(test) ? Level::kDelivery : Level::kInject;
  trial.window = kWindow;
  trial.provider = provider;
  return trial;
}

void count_messages(const char* provider) {
  Pair pair(trial_for(provider, Test::kRate));
  constexpr size_t kLargest = 4096;
  const std::byte* out = pair.initiator.allocate(kLargest);
  std::byte* in = pair.target.allocate(kWindow * kLargest);
  const auto count = [&](const char* name, size_t size, size_t calls, auto send) {
    pair.count(
        {.name = name,
         .size = size,
         .calls = calls,
         .post = [&](size_t slot) { (pair.initiator.*send)(data_id(slot), out, size, kDataTag); },
         .receive =
             [&](size_t slot) { pair.target.receive(data_id(slot), in + slot * size, size, kDataTag); }});
  };
  count("tagged-inject", 8, 1, &FabricPort::send_quickly);
  count("tagged-send", 8, 1, &FabricPort::send);
  count("tagged-send", 8, kWindow, &FabricPort::send);
  count("tagged-send", kLargest, 16, &FabricPort::send);
  pair.count_empty_poll();
}

void count_writes(const char* provider) {
  Pair pair(trial_for(provider, Test::kScatter));
  std::byte* out = pair.initiator.allocate(kRegionBytes);
  const Remote array = pair.target.expose(kRegionBytes).second;
  for (const size_t calls : {size_t{1}, kWindow}) {
    pair.count({.name = "write", .size = 64, .calls = calls, .post = [&](size_t slot) {
                  pair.initiator.write(data_id(slot), out, 64, {array.address + 64 * slot, array.key});
                }});
  }
  const size_t count = std::bit_floor(std::min<size_t>(1024, pair.initiator.max_pieces()));
  const auto places = shuffled(kRegionBytes / 8);
  std::vector<fi_rma_iov> pieces(count);
  for (size_t i = 0; i < count; ++i) pieces[i] = {array.address + 8 * uint64_t{places[i]}, 8, array.key};
  pair.count({.name = "scatter-piece", .size = 8, .calls = 1, .pieces = count, .post = [&](size_t slot) {
                pair.initiator.scatter(data_id(slot), out, 8 * count, pieces);
              }});
}

void count_appends(const char* provider) {
  Pair pair(trial_for(provider, Test::kAppend));
  const std::byte* out = pair.initiator.allocate(64);
  const auto exposed = pair.target.expose(kRegionBytes);
  auto* log = reinterpret_cast<fi_rdmo_log*>(exposed.first);
  if (fi_rdmo_log_init(log, kRegionBytes, FI_RDMO_LOG_RING | FI_RDMO_LOG_WAIT) != 0) {
    throw std::runtime_error("fi_rdmo_log_init failed");
  }
  for (const size_t calls : {size_t{1}, kWindow}) {
    pair.count({.name = "append",
                .size = 64,
                .calls = calls,
                .post = [&](size_t slot) { pair.initiator.append(data_id(slot), out, 64, exposed.second); },
                .after_batch =
                    [&] {
                      check_total("bytes in the log", fi_rdmo_log_tail(log) - fi_rdmo_log_head(log),
                                  64 * calls);
                      for (size_t bytes = 0; fi_rdmo_log_peek(log, &bytes) != nullptr;)
                        fi_rdmo_log_release(log, bytes);
                    }});
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  if (argc != 2 || RUNNING_ON_VALGRIND == 0) {
    std::fputs("rdmo-steps: scripts/count-instructions starts this program\n", stderr);
    return 2;
  }
  bench::load_libfabric("lo");
  CALLGRIND_START_INSTRUMENTATION;
  bench::count_messages(argv[1]);
  bench::count_writes(argv[1]);
  if (std::string_view(argv[1]) == "rdmo") bench::count_appends(argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rdmo-steps: %s\n", error.what());
  return 1;
}
