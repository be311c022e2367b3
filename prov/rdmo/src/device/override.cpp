// SPDX-License-Identifier: BSD-2-Clause
#include "device/override.hpp"

#include <rdma/fi_errno.h>
#include <sys/uio.h>

#include <algorithm>

#include "device/staging_pages.hpp"
#include "os/cancellation.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace rdmo::device {

class OverrideBackend::Registered final : public Memory {
 public:
  // With the owner's lock held.
  Registered(const std::shared_ptr<OverrideBackend>& owner, const fi_mr_attr& attributes)
      : Memory(owner, address_of(attributes.mr_iov->iov_base), attributes.mr_iov->iov_len),
        owner_(*owner),
        kind_(load<int>(&attributes.iface)),
        // Every vendor's member of the union is an int, and a caller may leave the rest unset.
        device_(static_cast<unsigned>(attributes.device.cuda)),
        range_(owner_.ranges_.emplace(address(), bytes())) {}
  ~Registered() override {
    const std::lock_guard locked(owner_.mutex_);
    owner_.ranges_.erase(range_);
  }

  [[nodiscard]] bool shares_device_with(const Registered& other) const noexcept {
    return kind_ == other.kind_ && device_ == other.device_;
  }

  // `pieces` are on this device, and have `bytes` in all.
  [[nodiscard]] bool read(std::span<const iovec> pieces, void* to, size_t bytes) const noexcept {
    return is_whole(
        owner_.functions_.copy_from_hmem_iov(to, bytes, kind(), device_, pieces.data(), pieces.size(), 0),
        bytes);
  }
  [[nodiscard]] bool write(std::span<const iovec> pieces, const void* from, size_t bytes) const noexcept {
    return is_whole(
        owner_.functions_.copy_to_hmem_iov(kind(), device_, pieces.data(), pieces.size(), 0, from, bytes),
        bytes);
  }

 private:
  [[nodiscard]] fi_hmem_iface kind() const noexcept { return static_cast<fi_hmem_iface>(kind_); }

  static bool is_whole(ssize_t result, size_t bytes) noexcept {
    if (result == static_cast<ssize_t>(bytes)) return true;
    log_warn("the program's function returned %zd for a device copy of %zu bytes", result, bytes);
    return false;
  }

  OverrideBackend& owner_;
  const int kind_;
  const uint64_t device_;
  const Ranges::iterator range_;
};

// The program's functions return when they have copied, so a ticket is only the outcome. An endpoint may open
// its queue before the program gives them, so the queue also has the fallback's.
class OverrideBackend::Queue final : public CopyQueue {
 public:
  Queue(std::shared_ptr<OverrideBackend> owner, size_t staging_bytes)
      : owner_(std::move(owner)),
        fallback_(owner_->falls_back() ? owner_->fallback_->open_queue(staging_bytes) : nullptr),
        staging_(fallback_ ? 0 : staging_bytes) {}

  MutableBytes staging() noexcept override { return fallback_ ? fallback_->staging() : staging_.bytes(); }

  Ticket start(std::span<const Copy> batch) noexcept override {
    if (owner_->falls_back()) return fallback_->start(batch);
    const NoCancel no_cancel;
    while (!batch.empty()) {
      const size_t copied = copy_some(batch);
      if (copied == 0) return kFailed;
      batch = batch.subspan(copied);
    }
    return kCopied;
  }

  bool wait(Ticket ticket) noexcept override {
    return ticket == kCopied || (ticket != kFailed && fallback_->wait(ticket));
  }

 private:
  // No fallback counts so far.
  static constexpr Ticket kCopied = Ticket{1} << 63;
  static constexpr Ticket kFailed = kCopied + 1;

  static const Registered& memory_at(Place place) noexcept {
    return static_cast<const Registered&>(*place.memory);
  }

  [[nodiscard]] bool is_ours(const Copy& copy) const noexcept {
    return std::ranges::all_of(std::array{copy.to, copy.from}, [&](Place end) {
      return !end.is_on_device() || &end.memory->backend() == owner_.get();
    });
  }

  // One call takes the copies that are adjacent on the host. Returns their number, or 0 for a failure.
  size_t copy_some(std::span<const Copy> batch) noexcept {
    const Copy& first = batch.front();
    if (!is_ours(first)) return 0;
    if (first.to.is_on_device() && first.from.is_on_device()) return copy_through_host(first) ? 1 : 0;
    const bool writes = first.to.is_on_device();
    const auto device_end = writes ? &Copy::to : &Copy::from;
    const auto host_end = writes ? &Copy::from : &Copy::to;
    const Registered& memory = memory_at(first.*device_end);
    size_t count = 0;
    size_t bytes = 0;
    for (const Copy& copy : batch.first(std::min(batch.size(), pieces_.size()))) {
      if (copy.*host_end != first.*host_end + bytes || !is_ours(copy) ||
          !memory.shares_device_with(memory_at(copy.*device_end)))
        break;
      pieces_[count++] = {pointer_at((copy.*device_end).address), copy.bytes};
      bytes += copy.bytes;
    }
    void* host = pointer_at((first.*host_end).address);
    const std::span pieces(pieces_.data(), count);
    return (writes ? memory.write(pieces, host, bytes) : memory.read(pieces, host, bytes)) ? count : 0;
  }

  bool copy_through_host(const Copy& copy) noexcept {
    const MutableBytes bounce = bounce_.bytes();
    for (size_t done = 0; done < copy.bytes; done += bounce.size()) {
      const size_t bytes = std::min(bounce.size(), copy.bytes - done);
      const iovec from{pointer_at(copy.from.address + done), bytes};
      const iovec to{pointer_at(copy.to.address + done), bytes};
      if (!memory_at(copy.from).read({&from, 1}, bounce.data(), bytes) ||
          !memory_at(copy.to).write({&to, 1}, bounce.data(), bytes))
        return false;
    }
    return true;
  }

  const std::shared_ptr<OverrideBackend> owner_;
  const std::unique_ptr<CopyQueue> fallback_;
  StagingPages staging_;
  StagingPages bounce_{256 * kKiB};
  std::array<iovec, 1024> pieces_{};
};

void OverrideBackend::set_functions(const fi_hmem_override_ops* functions) {
  if (functions == nullptr || functions->size < sizeof *functions ||
      functions->copy_from_hmem_iov == nullptr || functions->copy_to_hmem_iov == nullptr)
    throw Error(FI_EINVAL, "hmem_override_ops needs its size and both of its functions");
  const std::lock_guard locked(mutex_);
  if (has_adopted_) throw Error(FI_EBUSY, "hmem_override_ops must be set before device memory is registered");
  functions_ = *functions;
  has_functions_ = true;
}

std::shared_ptr<Memory> OverrideBackend::adopt(const fi_mr_attr& attributes, uint64_t flags) {
  const std::lock_guard locked(mutex_);
  std::shared_ptr<Memory> memory;
  if (falls_back()) {
    memory = fallback_->adopt(attributes, flags);
  } else if (!has_functions_) {
    throw Error(FI_ENOSYS, "device memory needs the program's hmem_override_ops, which fi_set_ops gives");
  } else if (load<unsigned>(&attributes.iface) > FI_HMEM_SYNAPSEAI) {
    throw Error(FI_ENOSYS, "iface is not a known kind of device memory");
  } else if ((flags & FI_HMEM_HOST_ALLOC) == 0 && attributes.mr_iov->iov_len != 0) {
    memory = std::make_shared<Registered>(shared_from_this(), attributes);
    longest_range_ = std::max(longest_range_, memory->bytes());
  }
  has_adopted_ = has_adopted_ || memory != nullptr;
  return memory;
}

// With no driver to ask, what is registered is all that we know.
bool OverrideBackend::is_on_device(const void* pointer) noexcept {
  if (falls_back()) return fallback_->is_on_device(pointer);
  const uint64_t address = address_of(pointer);
  const std::lock_guard locked(mutex_);
  for (auto range = std::reverse_iterator(ranges_.upper_bound(address));
       range != ranges_.rend() && address - range->first < longest_range_; ++range) {
    if (address - range->first < range->second) return true;
  }
  return false;
}

std::unique_ptr<CopyQueue> OverrideBackend::open_queue(size_t staging_bytes) {
  return std::make_unique<Queue>(shared_from_this(), staging_bytes);
}

std::shared_ptr<const Memory> OverrideBackend::map(const DeviceHandle& handle) noexcept {
  return falls_back() ? fallback_->map(handle) : nullptr;
}

void OverrideBackend::unmap(uint64_t exporter, uint64_t allocation) noexcept {
  if (fallback_) fallback_->unmap(exporter, allocation);
}

void OverrideBackend::unmap_all(uint64_t exporter) noexcept {
  if (fallback_) fallback_->unmap_all(exporter);
}

}  // namespace rdmo::device
