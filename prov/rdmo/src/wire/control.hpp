// The frames between a target's process and its worker, after the handshake. See docs/formats.md.
#pragma once

#include <tuple>

#include "wire/device_handle.hpp"
#include "wire/notice_board.hpp"

namespace rdmo::control {

// How many commands and relayed accesses may be unanswered.
inline constexpr size_t kMaxUnanswered = 4096;

// The most that OpenEndpoint::sockets may be.
inline constexpr uint8_t kMaxSockets = 32;

enum class Type : uint8_t {
  kAnswer = 67,
  kOpenEndpoint,
  kCloseEndpoint,
  kRegister,
  kCount,
  kRevoke,
  kNoticeCredit,
  kDoorbell,
  kLoad,
  kStore,
  kRelayed,
  kDrain,
  kSyncFailed,
};

// How the worker reaches a region.
enum class AccessMethod : uint8_t { kMapped, kCma, kRdma, kRelay, kDevice };

// The target numbers its commands, and its domains, endpoints and regions, from 1. Serial 0
// says whether the worker has room for the target.
struct Answer {
  Type type = Type::kAnswer;
  AccessMethod method = AccessMethod::kRelay;
  NetAddress listens{};  // In answer to kOpenEndpoint: where the proxy listens.
  int32_t error = 0;     // A positive libfabric error.
  uint64_t serial = 0;
  PortRange ports{};  // In answer to kOpenEndpoint: those that the proxy had to choose from.
  uint8_t cma_refused =
      0;  // In answer to kRegister: the region is relayed, since the worker may not trace the target.
  std::array<uint8_t, 3> unused{};
};

struct OpenEndpoint {
  Type type = Type::kOpenEndpoint;
  uint8_t counts_reads = 0;
  uint8_t counts_writes = 0;
  uint8_t link_count = 0;
  // A worker on the same host listens as the target does.
  std::array<uint8_t, 8> links{};
  std::array<char, 18> iface{};
  NetAddress where{};  // With the port that the last worker had, if any, since addresses name that one.
  Secret secret{};
  uint64_t serial = 0;
  uint64_t domain = 0;
  uint64_t endpoint = 0;
  Key auth_key{};  // The proxy's auth key, which is derived from the endpoint's.
  uint64_t realm = 0;
  // The endpoint's NoticeBoard. As a region it has the endpoint's number.
  uint64_t board_address = 0;
  uint64_t board_remote_key = 0;
  AccessMethod board_method =
      AccessMethod::kRelay;  // With kMapped, its descriptor was passed before this frame.
  // The sockets of a named service that were passed after the board: one on which callers are passed
  // back, and then those that it listens on.
  uint8_t sockets = 0;
  uint8_t has_dscp = 0;  // The endpoint has a traffic class.
  uint8_t dscp = 0;
  PortRange ports{};

  auto secrets() noexcept { return std::tie(secret, auth_key, realm); }
};

struct Register {
  Type type = Type::kRegister;
  uint8_t rights = 0;
  uint8_t pinned = 0;
  // The region has FI_RMA_PMEM. Its file's descriptor was passed before this frame, and `allocation_address`
  // is where the file would begin.
  uint8_t durable = 0;
  uint8_t sync_failed = 0;
  uint8_t continues = 0;  // It is the next buffer of the region that has this key.
  uint8_t on_device = 0;
  uint8_t unused = 0;
  uint64_t serial = 0;
  uint64_t domain = 0;
  uint64_t region = 0;
  uint64_t key = 0;
  uint64_t origin = 0;
  uint64_t address = 0;
  uint64_t length = 0;
  uint64_t remote_key = 0;
  // Not 0 if the region lies in an allocation, whose descriptor was passed before this frame.
  uint64_t allocation = 0;
  uint64_t allocation_address = 0;
  uint64_t allocation_bytes = 0;
  uint64_t realm = 0;
  // Outside these addresses the region lies in no mapped file.
  uint64_t files_start = 0;
  uint64_t files_end = 0;
  DeviceHandle handle{};  // Zero unless the region is on a device, and a neighbour can map it.

  auto secrets() noexcept { return std::tie(realm); }
};

// kCloseEndpoint, kRevoke, kCount (`value` is the index of the region's count, or 0) and kNoticeCredit, which
// has no answer. From a worker, kSyncFailed: a region's file has lost data.
struct Command {
  Type type;
  std::array<uint8_t, 7> unused{};
  uint64_t serial = 0;
  uint64_t object = 0;
  uint64_t value = 0;
};

// A notice board has changed. This frame only wakes the target.
struct Doorbell {
  Type type = Type::kDoorbell;
};

// From a worker: it has sent the target's initiators away, and hangs up once it touches no memory. From a
// target: the worker is to do that.
struct Drain {
  Type type = Type::kDrain;
};

// kLoad, or kStore and the data: the target touches its memory for a worker that cannot. Answers come in
// order: kRelayed, with `length` 0 if it was refused, and a load's data.
struct Relay {
  Type type;
  uint8_t follows = 0;      // This access is to be refused if the one before it was.
  uint8_t no_space = 0;     // The access was refused because a file has no room there.
  uint8_t copy_failed = 0;  // It was refused because a device's copy has failed.
  uint32_t length = 0;
  uint64_t region = 0;
  uint64_t address = 0;
};

}  // namespace rdmo::control
