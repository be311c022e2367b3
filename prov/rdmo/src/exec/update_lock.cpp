// SPDX-License-Identifier: BSD-2-Clause
#include "exec/update_lock.hpp"

#include <boost/icl/interval_set.hpp>
#include <thread>

#include "os/clock.hpp"
#include "os/per_process.hpp"

namespace rdmo {

// Closed regions stay in it, since a needless mutex harms only speed.
struct UpdateLock::Coverage {
  explicit Coverage(UpdateLock& lock) : owner(lock) {}

  UpdateLock& owner;
  boost::icl::interval_set<uint64_t> addresses;
  ListHook hook;
};

struct UpdateLock::Registry {
  std::mutex updates;
  std::mutex mutex;  // Covers the list and its members.
  List<Coverage, &Coverage::hook> domains;
};

UpdateLock::UpdateLock() noexcept = default;

UpdateLock::~UpdateLock() {
  if (!coverage_) return;
  const std::lock_guard lock(per_process<Registry>().mutex);
  coverage_.reset();
}

void UpdateLock::cover(Bytes memory) {
  const auto range = boost::icl::interval<uint64_t>::right_open(address_of(memory.data()),
                                                                address_of(memory.data()) + memory.size());
  auto& registry = per_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  if (!coverage_) {
    coverage_ = std::make_unique<Coverage>(*this);
    registry.domains.push_back(*coverage_);
  }
  coverage_->addresses += range;
  for (Coverage& other : registry.domains) {
    if (&other.owner == this || !boost::icl::intersects(other.addresses, range)) continue;
    shared_ = true;
    other.owner.share();
  }
}

// Called by another domain's thread. On return nobody holds this lock without the mutex.
void UpdateLock::share() noexcept {
  // Long past the time that the holder's store to inside_ takes to leave its CPU.
  constexpr Instant kStoreDelay = std::chrono::milliseconds(1);
  const Instant settled = shared_.exchange(true) ? Instant() : now() + kStoreDelay;
  while (now() < settled || inside_.load(std::memory_order_acquire)) std::this_thread::yield();
}

void UpdateLock::lock_shared() noexcept {
  inside_.store(false, std::memory_order_release);
  per_process<Registry>().updates.lock();
}

void UpdateLock::unlock_shared() noexcept { per_process<Registry>().updates.unlock(); }

}  // namespace rdmo
