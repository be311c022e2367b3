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
  kFill
};

constexpr bool is_match(Test test) { return test == Test::kMatchPosted || test == Test::kMatchUnexpected; }
// These compare a target that has a worker with one that has none.
constexpr bool is_offload(Test test) { return test == Test::kAppendLatency || test == Test::kFill; }
constexpr bool is_append(Test test) { return test == Test::kAppend || is_offload(test); }
constexpr bool is_one_sided(Test test) {
  return test == Test::kWrite || is_append(test) || test == Test::kScatter;
}

// The completion levels of fi_cq(3).
enum class Level : uint8_t { kInject, kTransmit, kDelivery };
inline constexpr std::array<const char*, 3> kLevelNames = {"inject", "transmit", "delivery"};

enum class Role : uint8_t { kInitiator, kTarget };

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
  bool touch = false;        // write and read every byte while the clock runs
  bool plain = false;        // do without rdmo's extensions
  bool worker = false;       // an rdmo-worker executes for the target
  bool thread_safe = false;  // ask for locks, although one thread runs
  bool own_cpu = false;      // the partner runs on another CPU
  uint64_t size = 0;         // bytes of a message, record or piece
  uint64_t depth = 0;        // entries in the queue of a matching test
  uint64_t window = 0;       // calls in flight
  uint64_t pieces = 0;       // the most pieces in a scatter call
  uint64_t count = 0;        // operations to time, or 0 for as many as fill `seconds`
  double seconds = 0;
  Text<64> provider;
};

enum class Status : uint8_t { kOk, kUnsupported, kFailed, kTimeout };

struct Report {
  Status status = Status::kOk;
  uint64_t operations = 0;
  uint64_t window = 0;
  double seconds = 0;
  Text<32> method;
  Text<96> library;
  Text<320> reason;  // unless kOk
};

// The contender cannot run this trial, which is no failure.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace bench
