// SPDX-License-Identifier: BSD-2-Clause
#include "link/verbs/adapter.hpp"

#include <sys/resource.h>

#include "device/backend.hpp"
#include "os/log.hpp"

namespace rdmo::verbs {
namespace {

constexpr unsigned kRemoteChanges = kPinRemoteWrite | kPinRemoteAtomic;

// What a NIC writes in any order is read only after a completion. But a program may watch the memory that
// peers write to, and a log's tail must not pass its records.
unsigned access_flags(unsigned access, const Device::Facts& facts) noexcept {
  unsigned flags = remote_flags(access, facts);
  if ((access & (kPinLocalWrite | kRemoteChanges)) != 0) flags |= IBV_ACCESS_LOCAL_WRITE;
  if ((access & kPinLendable) != 0) flags |= IBV_ACCESS_MW_BIND;
  if ((access & (kRemoteChanges | kPinOrdered)) == 0) flags |= IBV_ACCESS_RELAXED_ORDERING;
  return flags;
}

// A registration that keeps its device open.
struct HeldRegistration {
  std::shared_ptr<Adapter> adapter;
  std::unique_ptr<Registration> registration;
};

}  // namespace

MemoryPin::MemoryPin(std::shared_ptr<Adapter> adapter, std::unique_ptr<Registration> registration,
                     MutableBytes memory, unsigned access, uint64_t serial)
    : adapter_(std::move(adapter)),
      memory_(memory),
      access_(access),
      serial_(serial),
      remote_key_(registration->mr().rkey) {
  const auto held = std::make_shared<HeldRegistration>();
  *held = {adapter_, std::move(registration)};
  registration_ = {held, held->registration.get()};
}

MemoryPin::~MemoryPin() {
  if (serial_ != 0) adapter_->forget_pin(serial_);
}

bool MemoryPin::is_stale() const noexcept { return !registration_ || adapter_->is_dead(); }

bool MemoryPin::allows(Bytes part, unsigned access) const noexcept {
  const uint64_t offset = address_of(part.data()) - address_of(memory_.data());
  return !is_stale() && (access_ & access) == access && offset <= memory_.size() &&
         part.size() <= memory_.size() - offset;
}

std::unique_ptr<Registration> Adapter::register_memory(Zone zone, MutableBytes memory, unsigned access) {
  auto registration = device_->register_memory(zone, memory, access_flags(access, facts()));
  if (!registration) explain(errno);
  return registration;
}

std::unique_ptr<MemoryPin> Adapter::pin(MutableBytes memory, unsigned access, uint64_t serial) {
  auto registration = memory.empty() ? nullptr : register_memory(Zone::kJobs, memory, access);
  if (!registration) return nullptr;
  return std::make_unique<MemoryPin>(shared_from_this(), std::move(registration), memory, access, serial);
}

std::shared_ptr<Pin> Adapter::known_pin(uint64_t serial) {
  const std::lock_guard lock(mutex_);
  const auto found = region_pins_.find(serial);
  return found != region_pins_.end() ? found->second.lock() : nullptr;
}

std::unique_ptr<MemoryPin> Adapter::pin_on_host(const RegionToPin& region, unsigned access) {
  const unsigned ours = kPinLocalWrite | (facts().windows ? unsigned{kPinLendable} : 0);
  auto made = pin(region.memory, access | ours, region.serial);
  // The memory may be read-only. The kernel takes a window's region for a writable one too.
  if (!made && errno == EFAULT && (access & kRemoteChanges) == 0)
    made = pin(region.memory, access, region.serial);
  return made;
}

// The pin is ordered, since a read of the memory is what makes the NIC's writes to it visible.
std::unique_ptr<MemoryPin> Adapter::pin_on_device(const RegionToPin& region, unsigned access) {
  access |= kPinLocalWrite | kPinOrdered;
  const device::Dmabuf dmabuf = region.device->dmabuf();
  auto registration = dmabuf.file ? device_->register_dmabuf(dmabuf.file.get(), dmabuf.offset, region.memory,
                                                             access_flags(access, facts()))
                                  : nullptr;
  if (registration)
    return std::make_unique<MemoryPin>(shared_from_this(), std::move(registration), region.memory, access,
                                       region.serial);
  log_info("a region on a device is staged: %s",
           dmabuf.file ? "the NIC does not take its dmabuf" : "it has no dmabuf");
  return nullptr;
}

std::shared_ptr<Pin> Adapter::pin_region(const RegionToPin& region) {
  if (auto known = known_pin(region.serial); known && !known->is_stale()) return known;
  unsigned access = region.realm == 0 || region.realm == realm_ ? region.access : 0;
  if (!facts().coherent_atomics) access &= ~unsigned{kPinRemoteAtomic};
  std::shared_ptr<Pin> made =
      region.device != nullptr ? pin_on_device(region, access) : pin_on_host(region, access);
  if (!made) return nullptr;
  const std::lock_guard lock(mutex_);
  region_pins_[region.serial] = made;
  return made;
}

void Adapter::forget_pin(uint64_t serial) noexcept {
  const std::lock_guard lock(mutex_);
  const auto found = region_pins_.find(serial);
  if (found != region_pins_.end() && found->second.expired()) region_pins_.erase(found);
}

void Adapter::explain(int error) noexcept {
  if ((error != ENOMEM && error != EPERM) || warned_.exchange(true)) return;
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) {
    log_warn("the RDMA device is out of memory, so slower ways are tried");
    return;
  }
  log_warn(
      "memory cannot be registered for RDMA, so slower ways are tried: the locked-memory limit is %llu KiB; "
      "raise it with `ulimit -l unlimited`, or memlock in limits.conf",
      static_cast<unsigned long long>(limit.rlim_cur / kKiB));
}

// The lock is held from the read on, so that an event cannot reach later queues at the same address.
void Adapter::read_events() noexcept {
  const std::lock_guard lock(mutex_);
  while (const std::optional<DeviceEvent> event = device_->next_event()) {
    if (event->type == IBV_EVENT_DEVICE_FATAL) return on_fatal();
    if (event->queues == nullptr) {
      log_info("the RDMA device reports: %s", ibv_event_type_str(event->type));
      ++port_changes_;
    } else if (const auto mailbox = mailboxes_.find(event->queues); mailbox != mailboxes_.end()) {
      try {
        mailbox->second.push_back(*event);
        ++unread_events_;
      } catch (const std::bad_alloc&) {
        // A failed request or a time-out tells the same, later.
      }
    }
  }
}

void Adapter::open_mailbox(const DeviceQueues& queues) {
  const std::lock_guard lock(mutex_);
  mailboxes_.try_emplace(&queues);
}

void Adapter::close_mailbox(const DeviceQueues& queues) noexcept {
  const std::lock_guard lock(mutex_);
  unread_events_ -= mailboxes_.extract(&queues).mapped().size();
}

std::vector<DeviceEvent> Adapter::take_events(const DeviceQueues& queues) noexcept {
  if (unread_events_ == 0) return {};
  const std::lock_guard lock(mutex_);
  std::vector<DeviceEvent>& events = mailboxes_.find(&queues)->second;
  unread_events_ -= events.size();
  return std::exchange(events, {});
}

void Adapter::on_fatal() noexcept {
  if (!dead_.exchange(true))
    log_warn("the RDMA device of %s has failed; it is used again once it is back", port_name_.c_str());
}

}  // namespace rdmo::verbs
