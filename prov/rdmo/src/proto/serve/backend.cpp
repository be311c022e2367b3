// SPDX-License-Identifier: BSD-2-Clause
#include "proto/serve/backend.hpp"

namespace rdmo {

void Backend::notify_endpoint(TargetConnection& from, const Access& access) {
  const RequestHeader& header = access.header;
  if (header.has(kNotify) && context_.reporter.receive != nullptr) {
    context_.reporter.receive->push() = {
        {nullptr, notification_flags(header), access.total, nullptr, access.cq_data, 0},
        context_.source_of(from.connection().peer()),
        false};
    throttle_.on_entry(from);
  }
  if (!header.writes() || !context_.regions.counted()) return;
  // A request counts once on each counter, however many of its pieces or regions share that.
  std::array<Counter*, kMaxPlaces> counters;
  auto* end = counters.data();
  for (const Region* region : access.all_regions()) {
    if (region->counter == nullptr || std::find(counters.data(), end, region->counter) != end) continue;
    *end++ = region->counter;
    region->counter->add(1);
  }
}

// What may happen without the executor, leaving aside the counts of writes.
uint8_t Backend::unseen_rights(const Region& region) const noexcept {
  if ((region.rights & kMayChain) != 0) return 0;            // A direct access could fall between two steps.
  if (region.continues || region.next != nullptr) return 0;  // An initiator knows one range for each key.
  const Reporter& reporter = context_.reporter;
  uint8_t rights = region.rights & (kMayRead | kMayWrite);
  if (region.durable_file) rights &= ~kMayWrite;  // A sync would miss a NIC's writes.
  if (reporter.counter(CounterKind::kRemoteRead) != nullptr) rights &= ~kMayRead;
  return rights;
}

uint8_t Backend::direct_rights(const Region& region) const noexcept {
  // Regions that are lent to a worker have one executor, which is that or its stand-in.
  if (!has_direct_access_) return 0;
  const bool counts =
      context_.reporter.counter(CounterKind::kRemoteWrite) != nullptr || region.counter != nullptr;
  return unseen_rights(region) & (counts ? kMayRead : kMayRead | kMayWrite);
}

}  // namespace rdmo
