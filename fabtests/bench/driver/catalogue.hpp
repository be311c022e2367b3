// SPDX-License-Identifier: BSD-2-Clause
// The tests: their names, what the numbers after the colon are, and what they report.
#pragma once

#include "../trial.hpp"

namespace bench {

enum class Figure : uint8_t { kTime, kHalfTime, kHalfTail, kRate, kBandwidth };

struct TestEntry {
  const char* name;
  const char* default_numbers;
  Figure figure;
  uint64_t least;
  uint64_t most;
  const char* counts = nullptr;  // what the numbers count, if they are not sizes

  [[nodiscard]] constexpr bool is_time() const { return figure < Figure::kRate; }
  [[nodiscard]] constexpr const char* unit() const {
    if (is_time()) return "ns";
    return figure == Figure::kRate ? "Mop/s" : "GB/s";
  }
};

inline constexpr uint64_t kMaxSize = 256 << 20;
inline constexpr uint64_t kMaxPageSize = 256 << 10;
inline constexpr uint64_t kMaxEntries = 1000000;
inline constexpr uint64_t kMaxPeers = 4096;
inline constexpr uint64_t kMaxThreads = 256;
inline constexpr int kLastGpu = 255;
inline constexpr uint64_t kMaxWindow = 4096;
inline constexpr uint64_t kMaxLinks = 1024;
inline constexpr uint64_t kMaxPieces = 65536;
inline constexpr uint64_t kCountedTestBytes = 8;  // the size in a test that counts something else

// By Test.
inline constexpr std::array<TestEntry, 32> kTests = {{
    {"latency", "8,4k", Figure::kHalfTime, 0, kMaxSize},
    {"rate", "8,4k", Figure::kRate, 0, kMaxSize},
    {"bandwidth", "1M", Figure::kBandwidth, 1, kMaxSize},
    {"write", "64", Figure::kRate, 1, kMaxSize},
    {"append", "64", Figure::kRate, 1, kMaxSize},
    {"scatter", "8", Figure::kRate, 1, kMaxSize},
    {"match-posted", "1000,100000", Figure::kTime, 1, kMaxEntries, "entries"},
    {"match-unexpected", "1000,100000", Figure::kTime, 1, kMaxEntries, "entries"},
    {"append-latency", "64", Figure::kTime, 1, kMaxSize},
    {"fill", "64", Figure::kRate, 1, kMaxSize},
    {"latency-p99", "8,4k", Figure::kHalfTail, 0, kMaxSize},
    {"write-latency", "8", Figure::kTime, 1, kMaxSize},
    {"idle", "0,256", Figure::kHalfTime, 0, kMaxPeers, "idle peers"},
    {"incast", "1,4,16", Figure::kRate, 1, kMaxPeers, "senders"},
    {"regions", "1000,10000", Figure::kTime, 1, kMaxEntries, "regions"},
    {"in-flight", "64,640", Figure::kTime, 1, kMaxWindow, "sends in flight"},
    {"record", "4k,40k", Figure::kTime, 1, kMaxSize},
    {"threads", "1,2", Figure::kRate, 1, kMaxThreads, "threads"},
    {"append-data", "64", Figure::kRate, 1, kMaxSize},
    {"append-fetch", "64", Figure::kRate, 1, kMaxSize},
    {"append-pointer", "64", Figure::kRate, 1, kMaxSize},
    {"read", "64", Figure::kRate, 1, kMaxSize},
    {"fetch-add", "8", Figure::kRate, 8, 8},
    {"accumulate", "64k", Figure::kBandwidth, 8, kMaxSize},
    {"pages", "32k", Figure::kBandwidth, 1, kMaxPageSize},
    {"paged", "4k", Figure::kBandwidth, 1, kMaxPageSize},
    {"signal", "64", Figure::kTime, 1, kMaxSize},
    {"fence", "64", Figure::kTime, 1, kMaxSize},
    {"commit", "1,64", Figure::kTime, 1, kMaxWindow, "appends in flight"},
    {"claim", "8", Figure::kTime, 8, 8},
    {"get", "64", Figure::kTime, 1, kMaxPageSize},
    {"walk", "4", Figure::kTime, 1, kMaxLinks, "links"},
}};

constexpr const TestEntry& entry_of(Test test) { return kTests.at(static_cast<size_t>(test)); }

// The trial's number after the colon.
constexpr uint64_t number_of(const Trial& trial) {
  return entry_of(trial.test).counts != nullptr ? trial.depth : trial.size;
}

}  // namespace bench
