// SPDX-License-Identifier: BSD-2-Clause
// The status file: a memfd in which a process shows its endpoints, and which `rdmo-info --pid` reads.
//
// The process may stop at any instruction, so the file is true after every store: a record's first field is
// written last, and the one part that takes several stores has two copies. It holds numbers only, and no
// secret, key, pointer or data. No operation depends on what is in it.
#pragma once

#include <array>
#include <atomic>

#include "base/bytes.hpp"
#include "wire/address.hpp"
#include "wire/fault.hpp"

namespace rdmo::status {

inline constexpr const char* kFileName = "rdmo-status";
inline constexpr uint64_t kMagic = 0x74617473'6f6d6472;  // "rdmostat"
inline constexpr uint32_t kVersion = 2;
inline constexpr size_t kPageBytes = 4096;

// Stores a field after all earlier ones. The reader's system call orders its loads.
template <class T>
RDMO_INLINE void publish(T& field, std::type_identity_t<T> value) noexcept {
  std::atomic_ref(field).store(value, std::memory_order_release);
}

// The first page.
struct FileHeader {
  uint64_t magic;
  uint32_t version;
  uint32_t incomplete;  // Something has had no room in the file.
};

// Every other page begins with this, in the place of its first record. Zero is a free page.
struct alignas(8) PageHeader {
  enum class Kind : uint32_t { kFree, kEndpoint, kPeers, kOperations };

  Kind kind;
  uint32_t endpoint;  // Counted from 1 in the file.

  bool operator==(const PageHeader&) const = default;
};

// Nanoseconds of CLOCK_MONOTONIC_COARSE.
using Time = uint64_t;

// A Time in 32 bits of milliseconds, and back again within 49 days of `now`.
inline uint32_t short_time(Time time) noexcept { return static_cast<uint32_t>(time / 1'000'000); }
inline Time long_time(uint32_t time, Time now) noexcept {
  return now - Time{short_time(now) - time} * 1'000'000;
}

// When an operation began. Stamps of one endpoint rise. A short path has no time to read the clock, so it
// takes an odd stamp just after the latest reading: the operation began between that reading and the next.
using Stamp = uint64_t;

enum class OpKind : uint8_t {
  kNone,
  // Ours.
  kSend,
  kTaggedSend,
  kWrite,
  kRead,
  kAtomic,
  kAppend,
  kFlush,
  kCall,
  // The peer's.
  kIncomingMessage,
  kIncomingWrite,
  kIncomingRead,
  kIncomingAtomic,
  kIncomingAppend,
  kIncomingFlush,
  kIncomingCall,
  kCount,
};

// What an operation waits for.
enum class Wait : uint8_t {
  kNothing,
  // Before it starts.
  kEarlier,
  kFence,
  kConnection,
  kWorker,
  kCredit,
  kLinkRoom,
  kConfirmation,
  kKey,
  // Afterwards.
  kAnswer,
  kMatch,
  kTransmission,
  kNic,
  // At the target.
  kData,
  kLogRoom,
  kStagingRoom,
  kTargetMemory,
  kTargetQueue,
  kRecords,
  kStorage,
  kCount,
};

struct OpRecord {
  struct alignas(2) State {
    OpKind kind;  // kNone: the record is free.
    Wait wait;
  };

  State state;
  uint16_t own;   // The provider's own business.
  uint32_t peer;  // PeerRecord::number
  Stamp began;
  uint64_t bytes;
  uint64_t tag;  // Of a tagged send, and otherwise the provider's own.
};

enum class PeerState : uint8_t { kUnconnected, kConnecting, kOpen, kClosed, kFailed, kCount };

struct PeerRecord {
  struct alignas(4) State {
    PeerState state;
    uint8_t link;   // LinkKind, while it is connecting or open.
    Reason reason;  // Why it has failed.
    uint8_t unused;

    bool operator==(const State&) const = default;
  };

  uint32_t number;  // Counted from 1 in the endpoint. Zero: the record is free.
  State state;
  Time state_since;
  ShownAddress address;
  Wait refused_for;    // What the latest call that got -FI_EAGAIN lacked.
  uint32_t pid;        // Of a neighbour, while it is open; else zero.
  uint32_t works_for;  // The number of the peer whose worker this is, or zero.
  Time refused_at;
  uint64_t index;     // fi_addr_t
  uint64_t credit;    // What our messages may still cost.
  uint64_t held;      // What its unexpected messages cost us.
  uint64_t withheld;  // Answers to it that wait for room in our completion queue.
  std::array<uint64_t, 4> unused;
};

// The oldest posted receive or unexpected message of one queue.
struct Oldest {
  Time since;  // Zero if the queue is empty.
  uint64_t tag;
  uint64_t ignore;
  uint64_t bytes;
  uint64_t peer;  // PeerRecord::number, or zero for any.
};

// Untagged, then tagged.
struct Queues {
  Time sampled_at;
  uint64_t receives_ended;  // While EndpointRecord has the same, these are still the oldest.
  std::array<Oldest, 2> receives;
  std::array<Oldest, 2> unexpected;
};

// What would cost the short paths too much. Progress copies it at each tick, and before a sleep.
struct Sample {
  std::array<uint64_t, 40> counts;  // By Stat.
  Queues queues;
};

// A long time between two readings of the clock, in which odd stamps were taken.
struct Gap {
  Time from;
  Time to;
};

// It fills a page.
struct EndpointRecord {
  PageHeader header;
  uint64_t samples;  // The whole one is sample[samples % 2].
  uint64_t receives_begun;
  uint64_t receives_ended;
  uint64_t unexpected;
  Time clock;  // The latest reading.
  Time progress_at;
  uint8_t asleep;  // The latest progress has prepared for a sleep.
  uint8_t links;   // As in Address.
  uint8_t has_worker;
  uint8_t is_proxy;  // A worker runs it in a target's place.
  ShownAddress address;
  ShownAddress worker;
  uint32_t target_pid;     // Of a proxy whose target is a neighbour; else zero.
  uint32_t queue_is_full;  // Peers that send CQ data are held back. Progress copies this and the next.
  uint64_t unread;         // Entries in the queue that CQ data goes to.
  std::array<Gap, 32> gaps;
  std::array<Sample, 2> sample;
};

static_assert(sizeof(OpRecord) == 32 && sizeof(PeerRecord) == 128 && sizeof(EndpointRecord) <= kPageBytes);

}  // namespace rdmo::status
