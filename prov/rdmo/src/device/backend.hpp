// SPDX-License-Identifier: BSD-2-Clause
// All that the provider needs of a vendor: to know device memory, to copy it, and to map a neighbour's.
#pragma once

#include <rdma/fi_domain.h>

#include <memory>
#include <optional>

#include "base/list.hpp"
#include "os/fd.hpp"
#include "wire/device_handle.hpp"

namespace rdmo::device {

class Backend;

// A file by which a NIC reaches device memory.
struct Dmabuf {
  Fd file;              // Empty if there is none.
  uint64_t offset = 0;  // Of the memory's first byte.
};

// A range of one device's memory, ours or a neighbour's. Its addresses are numbers and never pointers, so no
// code for host memory takes them.
class Memory : Immovable {
 public:
  virtual ~Memory() = default;

  [[nodiscard]] Backend& backend() const noexcept { return *backend_; }
  [[nodiscard]] const std::shared_ptr<Backend>& shared_backend() const noexcept { return backend_; }
  // In this process.
  [[nodiscard]] uint64_t address() const noexcept { return address_; }
  [[nodiscard]] size_t bytes() const noexcept { return bytes_; }
  // Of the allocation that holds all of it. Null if neighbours cannot map it.
  [[nodiscard]] virtual const DeviceHandle* handle() const noexcept { return nullptr; }
  // The program's file, or else a new one of the driver's. It is valid while this memory is.
  [[nodiscard]] Dmabuf dmabuf() const {
    return given_.file ? Dmabuf{Fd::borrow(given_.file.get()), given_.offset} : export_dmabuf();
  }
  void give_dmabuf(Dmabuf programs) noexcept { given_ = std::move(programs); }

 protected:
  Memory(std::shared_ptr<Backend> backend, uint64_t address, size_t bytes) noexcept
      : backend_(std::move(backend)), address_(address), bytes_(bytes) {}

 private:
  [[nodiscard]] virtual Dmabuf export_dmabuf() const { return {}; }

  const std::shared_ptr<Backend> backend_;
  const uint64_t address_;
  const size_t bytes_;
  Dmabuf given_;
};

// An address, and the memory that it lies in.
struct Place {
  static Place on_host(const void* pointer) noexcept { return {nullptr, address_of(pointer)}; }

  [[nodiscard]] bool is_on_device() const noexcept { return memory != nullptr; }
  [[nodiscard]] Place operator+(size_t bytes) const noexcept { return {memory, address + bytes}; }
  friend bool operator==(const Place&, const Place&) = default;

  const Memory* memory = nullptr;  // Null for host memory.
  uint64_t address = 0;
};

// It is not empty. At least one end is on a device, and the other is on one too or in the queue's staging.
struct Copy {
  Place to;
  Place from;
  size_t bytes;
};

// Copies that run beside the caller, and wait for none of the program's own work on the device. Any thread
// may call, one at a time. It is destroyed only when every batch has been waited for.
class CopyQueue : Immovable {
 public:
  using Ticket = uint64_t;

  virtual ~CopyQueue() = default;

  // Host memory that a device copies to and from by itself.
  [[nodiscard]] virtual MutableBytes staging() noexcept = 0;
  // Does now what the first copy to or from this memory would have to set up, since a driver may wait for the
  // program's kernels in that. A failure is left for the copy to meet.
  virtual void prepare(const Memory& /*memory*/) noexcept {}
  // Starts a batch, with few calls to the driver however long it is. Copies land in any order, within a batch
  // and between batches. Their Memory stays until the wait. A failure to start shows there too.
  [[nodiscard]] virtual Ticket start(std::span<const Copy> batch) noexcept = 0;
  // Called once for each ticket, in any order. On return the batch touches no memory. False if any of it
  // failed, which harms no other batch.
  [[nodiscard]] virtual bool wait(Ticket ticket) noexcept = 0;
};

// Any thread may call, at any time.
class Backend : Immovable {
 public:
  virtual ~Backend() = default;

  // Takes the memory of a registration, whose `iface` is not FI_HMEM_SYSTEM. Null if the host can use it as
  // its own. Throws an Error if that kind is not offered, or the memory is not of it.
  [[nodiscard]] virtual std::shared_ptr<Memory> adopt(const fi_mr_attr& attributes, uint64_t flags) = 0;
  // Is this known to be an address that the CPU cannot touch?
  [[nodiscard]] virtual bool is_on_device(const void* pointer) noexcept = 0;
  // The queue keeps the back end. Throws an Error.
  [[nodiscard]] virtual std::unique_ptr<CopyQueue> open_queue(size_t staging_bytes) = 0;

  // ---- Neighbours' memory. The process keeps a bounded cache of mappings.
  [[nodiscard]] virtual bool can_map() const noexcept { return false; }
  // The whole allocation, which is as large as the handle says. Null if it cannot be mapped. The handle is a
  // peer's word, and may be our own process's. The mapping stays open while the result is held.
  [[nodiscard]] virtual std::shared_ptr<const Memory> map(const DeviceHandle& /*handle*/) noexcept {
    return nullptr;
  }
  // These take mappings out of the cache.
  virtual void unmap(uint64_t /*exporter*/, uint64_t /*allocation*/) noexcept {}
  virtual void unmap_all(uint64_t /*exporter*/) noexcept {}
};

}  // namespace rdmo::device
