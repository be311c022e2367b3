// SPDX-License-Identifier: BSD-2-Clause
// What the driver asks of a pair of processes, and what they answer. Both cross a socket as they are.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace bench {

enum class Test : uint8_t {
  kLatency,
  kRate,
  kBandwidth,
  kWrite,
  kAppend,
  kScatter,
  kMatchPosted,
  kMatchUnexpected,
  kAppendLatency,
  kFill,
  kTailLatency,
  kWriteLatency,
  kIdle,
  kIncast,
  kRegions,
  kInFlight,
  kRecord,
  kThreads,
  kAppendData,
  kAppendFetch,
  kAppendPointer,
  kRead,
  kFetchAdd,
  kAccumulate,
  kPages,
  kPaged,
  kSignal,
  kFence,
  kCommit,
  kClaim,
  kGet,
  kWalk
};

constexpr bool is_match(Test test) { return test == Test::kMatchPosted || test == Test::kMatchUnexpected; }
// These compare a target that has a worker with one that has none.
constexpr bool is_offload(Test test) {
  return test == Test::kAppendLatency || test == Test::kFill || test == Test::kPages;
}
constexpr bool is_append(Test test) {
  return test == Test::kAppend || test == Test::kAppendData || test == Test::kAppendFetch ||
         test == Test::kAppendPointer || test == Test::kRecord || test == Test::kAppendLatency ||
         test == Test::kFill;
}
constexpr bool may_be_checked(Test test) {
  return test == Test::kAppend || test == Test::kRecord || test == Test::kAppendLatency ||
         test == Test::kFill;
}
constexpr bool holds_a_log(Test test) { return test == Test::kCommit || test == Test::kClaim; }
// These write, and then add to a word that says so.
constexpr bool is_flagged(Test test) { return test == Test::kSignal || test == Test::kFence; }
constexpr bool is_lookup(Test test) { return test == Test::kGet || test == Test::kWalk; }
constexpr bool is_atomic(Test test) {
  return is_append(test) || is_flagged(test) || holds_a_log(test) || test == Test::kFetchAdd ||
         test == Test::kAccumulate;
}
constexpr bool is_one_sided(Test test) {
  return test == Test::kWrite || test == Test::kWriteLatency || test == Test::kRead ||
         test == Test::kRegions || test == Test::kScatter || test == Test::kPages || test == Test::kPaged ||
         is_lookup(test) || is_atomic(test);
}
// These need nothing but write, read and fetch-add in one region.
constexpr bool is_plain_rma(Test test) {
  return test == Test::kWrite || test == Test::kWriteLatency || test == Test::kRead ||
         test == Test::kFetchAdd || (is_append(test) && !is_offload(test));
}
constexpr bool is_ping_pong(Test test) {
  return test == Test::kLatency || test == Test::kTailLatency || test == Test::kIdle;
}

constexpr bool may_use_devices(Test test) {
  return test == Test::kLatency || test == Test::kTailLatency || test == Test::kRate ||
         test == Test::kBandwidth || test == Test::kInFlight || test == Test::kWrite ||
         test == Test::kWriteLatency || test == Test::kRead || test == Test::kScatter ||
         test == Test::kPages || test == Test::kPaged;
}

// The completion levels of fi_cq(3).
enum class Level : uint8_t { kInject, kTransmit, kDelivery };
inline constexpr std::array<const char*, 3> kLevelNames = {"inject", "transmit", "delivery"};

enum class Role : uint8_t { kInitiator, kTarget };

// Where an end keeps its buffers: on the GPU of that number, or here.
inline constexpr int kOnHost = -1;

// Another way to do the one-sided tests.
enum class Variant : uint8_t {
  kUsual,
  kPlain,         // without rdmo's extensions
  kWorker,        // an rdmo-worker executes for the target
  kAllocated,     // the target's memory is from the contender's allocator
  kMultiReceive,  // records are messages to FI_MULTI_RECV buffers
  kChecked,       // the log is checked
  kConditional,   // it is also claimed, and each append names its epoch and tail
};
inline constexpr std::array<const char*, 7> kVariantNames = {
    "", "plain", "worker", "allocated", "multi-recv", "checked", "conditional"};
constexpr bool is_checked(Variant variant) {
  return variant == Variant::kChecked || variant == Variant::kConditional;
}

// Text of a fixed size, cut to fit. It reads back as one printable line, whoever wrote it.
template <size_t Capacity>
class Text {
 public:
  Text& operator=(std::string_view text) {
    chars_.fill('\0');
    text.copy(chars_.data(), Capacity);
    return *this;
  }

  [[nodiscard]] std::string str() const {
    std::string text(chars_.begin(), std::find(chars_.begin(), chars_.end(), '\0'));
    std::replace_if(
        text.begin(), text.end(), [](char c) { return c < ' ' || c > '~'; }, '?');
    return text;
  }

 private:
  std::array<char, Capacity> chars_{};
};

struct Trial {
  Test test = Test::kLatency;
  Role role = Role::kInitiator;
  Level level = Level::kInject;
  Variant variant = Variant::kUsual;
  bool touch = false;        // write and read every byte while the clock runs
  bool thread_safe = false;  // ask for locks, even if one thread runs
  bool own_cpu = false;      // the partner runs on another CPU
  uint64_t size = 0;         // bytes of a message, record or piece
  uint64_t depth = 0;        // what a test counts in place of bytes: queue entries, peers, regions or threads
  uint64_t window = 0;       // calls in flight
  uint64_t pieces = 0;       // the most pieces in a scatter call
  uint64_t count = 0;        // operations to time, or 0 for as many as fill `seconds`
  double seconds = 0;
  std::array<int, 2> gpus = {kOnHost, kOnHost};  // by Role
  Text<64> provider;

  [[nodiscard]] int gpu() const { return gpus.at(static_cast<size_t>(role)); }
  [[nodiscard]] bool is_on_device() const { return gpu() != kOnHost; }
  [[nodiscard]] bool uses_devices() const { return gpus.front() != kOnHost || gpus.back() != kOnHost; }
  [[nodiscard]] bool runs_chains() const {
    return is_lookup(test) && variant != Variant::kPlain && provider.str() == "rdmo";
  }
  [[nodiscard]] bool sends_records() const { return variant == Variant::kMultiReceive && is_append(test); }
};

enum class Status : uint8_t { kOk, kUnsupported, kFailed, kTimeout };

struct Report {
  Status status = Status::kOk;
  uint64_t operations = 0;
  uint64_t window = 0;
  double seconds = 0;
  double tail_seconds = 0;  // the 99th percentile of a round trip, where each is timed
  double setup_seconds = 0;
  std::array<int64_t, 2> memory_bytes{};  // by Role: what the trial has added to each process
  Text<64> method;
  Text<96> library;
  Text<320> reason;  // unless kOk
};

// The contender cannot run this trial, which is no failure.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace bench
