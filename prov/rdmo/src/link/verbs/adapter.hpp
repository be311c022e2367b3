// SPDX-License-Identifier: BSD-2-Clause
// An open device that several endpoints of a domain share, with its pins and its asynchronous events.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <string>

#include "link/verbs/device.hpp"

namespace rdmo::verbs {

class Adapter;

// The user's memory, registered in Zone::kJobs.
class MemoryPin final : public Pin {
 public:
  // `serial` is that of a region, or 0.
  MemoryPin(std::shared_ptr<Adapter> adapter, std::unique_ptr<Registration> registration, MutableBytes memory,
            unsigned access, uint64_t serial);
  ~MemoryPin() override;

  [[nodiscard]] uint64_t remote_key() const noexcept override { return remote_key_; }
  std::shared_ptr<void> revoke() noexcept override { return std::move(registration_); }
  [[nodiscard]] bool is_stale() const noexcept override;

  // Is `part` inside, and are these PinAccess bits given?
  [[nodiscard]] bool allows(Bytes part, unsigned access) const noexcept;
  // Not of a stale pin.
  [[nodiscard]] const std::shared_ptr<Registration>& registration() const noexcept { return registration_; }

 private:
  std::shared_ptr<Adapter> adapter_;
  std::shared_ptr<Registration> registration_;
  MutableBytes memory_;
  unsigned access_;
  uint64_t serial_;
  uint32_t remote_key_;
};

// Any thread may call it.
class Adapter : public std::enable_shared_from_this<Adapter>, Immovable {
 public:
  Adapter(std::string port_name, std::unique_ptr<Device> device, uint64_t realm)
      : port_name_(std::move(port_name)), device_(std::move(device)), realm_(realm) {}

  [[nodiscard]] const std::string& port_name() const noexcept { return port_name_; }
  [[nodiscard]] Device& device() const noexcept { return *device_; }
  [[nodiscard]] const Device::Facts& facts() const noexcept { return device_->facts(); }

  // These three take PinAccess bits, and return null on failure.
  [[nodiscard]] std::unique_ptr<Registration> register_memory(Zone zone, MutableBytes memory,
                                                              unsigned access);
  [[nodiscard]] std::unique_ptr<MemoryPin> pin(MutableBytes memory, unsigned access, uint64_t serial = 0);
  // A region has one pin, for as long as somebody holds it.
  [[nodiscard]] std::shared_ptr<Pin> pin_region(const RegionToPin& region);
  // Warns of the locked-memory limit, once, if `error` can come of it.
  void explain(int error) noexcept;

  // Events reach whichever endpoint reads the device first, so each is kept for the queues that it concerns.
  void read_events() noexcept;
  void open_mailbox(const DeviceQueues& queues);
  void close_mailbox(const DeviceQueues& queues) noexcept;
  [[nodiscard]] std::vector<DeviceEvent> take_events(const DeviceQueues& queues) noexcept;
  // This changes whenever the port's state may have.
  [[nodiscard]] uint32_t port_changes() const noexcept { return port_changes_; }

  // The device was reset or removed. It has to be opened again, if it comes back.
  void on_fatal() noexcept;
  [[nodiscard]] bool is_dead() const noexcept { return dead_.load(std::memory_order_relaxed); }

 private:
  friend class MemoryPin;

  [[nodiscard]] std::shared_ptr<Pin> known_pin(uint64_t serial);
  [[nodiscard]] std::unique_ptr<MemoryPin> pin_on_host(const RegionToPin& region, unsigned access);
  [[nodiscard]] std::unique_ptr<MemoryPin> pin_on_device(const RegionToPin& region, unsigned access);
  void forget_pin(uint64_t serial) noexcept;

  const std::string port_name_;
  const std::unique_ptr<Device> device_;
  const uint64_t realm_;
  std::mutex mutex_;  // For the two maps. No registration is made under it.
  std::map<uint64_t, std::weak_ptr<Pin>> region_pins_;
  std::map<const DeviceQueues*, std::vector<DeviceEvent>> mailboxes_;
  std::atomic<size_t> unread_events_ = 0;
  std::atomic<uint32_t> port_changes_ = 0;
  std::atomic<bool> dead_ = false;
  std::atomic<bool> warned_ = false;
};

}  // namespace rdmo::verbs
