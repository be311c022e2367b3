// All that the verbs link asks of an RDMA device. Tests put a fake behind it.
#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <vector>

#include "link/verbs/format.hpp"
#include "os/rdma_ports.hpp"

namespace rdmo::verbs {

// A protection domain. Frames have one to themselves, in which nothing allows remote access: a stranger's
// pair is connected before it has proved anything, and some drivers ignore a pair's access flags.
enum class Zone : uint8_t { kFrames, kJobs };

class Registration : Immovable {
 public:
  virtual ~Registration() = default;
  [[nodiscard]] virtual ibv_mr& mr() const noexcept = 0;
};

// A memory window of type 2, in Zone::kJobs. Destroying it ends its binding.
class MemoryWindow : Immovable {
 public:
  virtual ~MemoryWindow() = default;
  [[nodiscard]] virtual ibv_mw& mw() const noexcept = 0;
};

// A queue pair's retry count. On Soft-RoCE, 7 would retry for ever.
inline constexpr uint8_t kRetries = 6;

// How we use our port.
struct LocalPort {
  PortAddress address;
  uint16_t pkey_index = 0;
  uint8_t gid_index = 0;
  bool global = false;  // Packets have a global route header.
  uint8_t traffic_class = 0;
  uint8_t service_level = 0;
};

struct Path {
  LocalPort own;
  PortAddress peer;
  uint8_t ack_timeout = 0;  // 4.096 us times 2 to this power.
};

class ReceiveTarget {
 public:
  // Posts from the front of a chain, and returns how many it took.
  [[nodiscard]] virtual size_t post_receives(std::span<ibv_recv_wr> chain) noexcept = 0;

 protected:
  ~ReceiveTarget() = default;
};

// A reliable-connected ibv_qp. Once it is destroyed the NIC touches no memory for it, but completions may
// remain.
class QueuePair : public ReceiveTarget, Immovable {
 public:
  virtual ~QueuePair() = default;
  [[nodiscard]] virtual PairAddress address() const noexcept = 0;
  // Makes the pair ready to send and receive. Throws.
  virtual void connect(const Path& path, PairAddress peer) = 0;
  // Posts a chain of work requests, with one doorbell. Returns 0 or an errno; some may have been posted then.
  [[nodiscard]] virtual int post(ibv_send_wr& first) noexcept = 0;
  // Moves the pair to the error state.
  virtual void halt() noexcept = 0;
};

struct PairShape {
  Zone zone = Zone::kJobs;
  uint16_t pkey_index = 0;
  uint32_t depth = 1;
  uint32_t buffers = 1;  // In one request.
  uint32_t inline_bytes = 0;
  unsigned access = 0;  // The peer's PinAccess bits.
  bool shares_receives = false;
  uint32_t own_receives = 1;  // Unless it shares them.
};

// A completion queue, and perhaps a shared receive queue in Zone::kFrames. It outlives its queue pairs.
class DeviceQueues : public ReceiveTarget, Immovable {
 public:
  virtual ~DeviceQueues() = default;
  // Throws.
  [[nodiscard]] virtual std::unique_ptr<QueuePair> create_pair(const PairShape& shape) = 0;
  // Returns the number of completions, or a negative number if the queue is broken.
  [[nodiscard]] virtual int poll(std::span<ibv_wc> completions) noexcept = 0;
  // The next completion makes event_fd readable, until acknowledge_events.
  virtual void request_event() noexcept = 0;
  virtual void acknowledge_events() noexcept = 0;
  [[nodiscard]] virtual int event_fd() const noexcept = 0;
};

struct DeviceEvent {
  ibv_event_type type;
  const DeviceQueues* queues = nullptr;  // Null for an event of the port or the device.
  std::optional<uint32_t> pair_number = std::nullopt;
};

// What can change while a device is open.
struct PortState {
  struct Gid {
    uint32_t index;
    NetAddress address;
    bool is_roce_v2;
    unsigned interface_index;
  };

  bool active = false;
  bool ethernet = false;
  bool needs_grh = false;
  uint16_t lid = 0;
  uint8_t mtu = 0;
  std::vector<Gid> gids;
  std::vector<uint16_t> pkeys;  // On InfiniBand, by index.
};

// One port of a device. It outlives what it makes, and several threads may call it at once.
class Device : Immovable {
 public:
  struct Facts {
    uint32_t max_completions = 0;
    uint32_t max_shared_receives = 0;  // 0 without shared receive queues.
    uint32_t max_buffers = 1;          // In one request of any kind.
    uint8_t reads = 0;
    bool atomics = false;
    bool coherent_atomics = false;
    bool windows = false;
  };

  virtual ~Device() = default;
  [[nodiscard]] virtual const Facts& facts() const noexcept = 0;
  // Throws.
  [[nodiscard]] virtual PortState query_port() = 0;
  // `flags` are ibv_access_flags. These three return null, with errno set, on failure.
  [[nodiscard]] virtual std::unique_ptr<Registration> register_memory(Zone zone, MutableBytes memory,
                                                                      unsigned flags) = 0;
  // In Zone::kJobs. `memory` has the addresses by which requests name the file's bytes from `offset` on.
  [[nodiscard]] virtual std::unique_ptr<Registration> register_dmabuf(int file, uint64_t offset,
                                                                      MutableBytes memory,
                                                                      unsigned flags) = 0;
  [[nodiscard]] virtual std::unique_ptr<MemoryWindow> create_window() = 0;
  // Throws.
  [[nodiscard]] virtual std::unique_ptr<DeviceQueues> create_queues(uint32_t completions,
                                                                    uint32_t shared_receives) = 0;
  // Readable while next_event has an asynchronous event to return. After a reset it stays in error.
  [[nodiscard]] virtual int event_fd() const noexcept = 0;
  [[nodiscard]] virtual std::optional<DeviceEvent> next_event() noexcept = 0;
};

// The remote ones of these PinAccess bits, as ibv_access_flags.
inline unsigned remote_flags(unsigned access, const Device::Facts& facts) noexcept {
  unsigned flags = 0;
  if ((access & kPinRemoteRead) != 0) flags |= IBV_ACCESS_REMOTE_READ;
  if ((access & kPinRemoteWrite) != 0) flags |= IBV_ACCESS_REMOTE_WRITE;
  if ((access & kPinRemoteAtomic) != 0 && facts.atomics) flags |= IBV_ACCESS_REMOTE_ATOMIC;
  return flags;
}

// By libibverbs. Throws.
std::unique_ptr<Device> open_device(const RdmaPort& port);

}  // namespace rdmo::verbs
