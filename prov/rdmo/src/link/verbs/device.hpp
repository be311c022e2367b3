// All that the verbs link asks of an RDMA device. Tests put a fake behind it.
#pragma once

#include <infiniband/verbs.h>

#include <optional>

#include "link/verbs/format.hpp"

namespace rdmo::verbs {

// An ibv_mr.
class Registration : public Pin {
 public:
  [[nodiscard]] virtual uint32_t local_key() const noexcept = 0;
};

// A queue pair's retry count. On Soft-RoCE, 7 would retry for ever.
inline constexpr uint8_t kRetries = 6;

struct Path {
  PortAddress port;
  uint8_t ack_timeout = 0;  // 4.096 us times 2 to this power.
};

// A reliable-connected ibv_qp. Once it is destroyed the NIC touches no memory for it, but completions may
// remain.
class QueuePair : Immovable {
 public:
  virtual ~QueuePair() = default;
  [[nodiscard]] virtual PairAddress address() const noexcept = 0;
  [[nodiscard]] virtual size_t inline_bytes() const noexcept = 0;
  // Makes the pair ready to send and receive. Throws.
  virtual void connect(const Path& path, PairAddress peer) = 0;
  // Lets the peer use keys, with PinAccess bits, after connect. Throws.
  virtual void allow(unsigned access) = 0;
  // Posts one work request. Returns 0 or an errno.
  [[nodiscard]] virtual int post(ibv_send_wr& request) noexcept = 0;
  // Moves the pair to the error state.
  virtual void halt() noexcept = 0;
};

struct PairShape {
  uint32_t depth;
  bool receives;  // The pair takes buffers from the shared receive queue.
};

// A completion queue and a shared receive queue. It outlives its queue pairs.
class DeviceQueues : Immovable {
 public:
  virtual ~DeviceQueues() = default;
  // Throws.
  [[nodiscard]] virtual std::unique_ptr<QueuePair> create_pair(PairShape shape) = 0;
  // Posts from the front of a chain, and returns how many it took.
  [[nodiscard]] virtual size_t post_receives(std::span<ibv_recv_wr> chain) noexcept = 0;
  // Returns the number of completions, or a negative number if the queue is broken.
  [[nodiscard]] virtual int poll(std::span<ibv_wc> completions) noexcept = 0;
  // The next completion makes event_fd readable, until acknowledge_events.
  virtual void request_event() noexcept = 0;
  virtual void acknowledge_events() noexcept = 0;
  [[nodiscard]] virtual int event_fd() const noexcept = 0;
};

struct DeviceEvent {
  ibv_event_type type;
  std::optional<uint32_t> pair_number;
};

// One port of a device, with a protection domain of its own. It outlives what it makes.
class Device : Immovable {
 public:
  struct Facts {
    PortAddress port;
    uint32_t max_completions = 0;
    uint32_t max_receives = 0;
    bool coherent_atomics = false;
  };

  virtual ~Device() = default;
  [[nodiscard]] virtual const Facts& facts() const noexcept = 0;
  // `access` has PinAccess bits. Returns null, with errno set, on failure.
  [[nodiscard]] virtual std::unique_ptr<Registration> register_memory(MutableBytes memory,
                                                                      unsigned access) = 0;
  // Throws.
  [[nodiscard]] virtual std::unique_ptr<DeviceQueues> create_queues(uint32_t completions,
                                                                    uint32_t receives) = 0;
  // Readable while next_event has an asynchronous event to return.
  [[nodiscard]] virtual int event_fd() const noexcept = 0;
  [[nodiscard]] virtual std::optional<DeviceEvent> next_event() noexcept = 0;
};

// Opens the device on `iface`. Without a name: the device that has the address `bound`, else the first
// active InfiniBand port. Null if there is none, or it cannot be used.
std::unique_ptr<Device> open_device(const std::string& iface, const NetAddress& bound);

}  // namespace rdmo::verbs
