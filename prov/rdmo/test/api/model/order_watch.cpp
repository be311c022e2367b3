// SPDX-License-Identifier: BSD-2-Clause
#include "model/order_watch.hpp"

#include <map>

namespace rdmo::test::model {
namespace {

// Few enough for a look to take microseconds.
constexpr size_t kMostProbes = 96;
constexpr size_t kProbesOfAnOperation = 6;

}  // namespace

OrderWatch::OrderWatch(const Plan& plan, const StreamRound& round, const uint8_t* arena)
    : ordering_(plan.ordering), is_on_device_(plan.has_device_arenas), arena_(arena) {
  Dice dice(plan.seed);
  choose_probes(round, dice);
  drop_ambiguous(round);
  for (Probe& probe : probes_) probe.initial = arena_[probe.offset];
  std::erase_if(probes_, [this](const Probe& probe) { return has_begun(probe); });
}

// The last operations are the least likely to be overwritten.
void OrderWatch::choose_probes(const StreamRound& round, Dice& dice) {
  for (size_t i = round.operations.size(); i-- != 0 && probes_.size() < kMostProbes;) {
    const Operation& operation = *round.operations[i];
    const size_t pieces = operation.writes ? operation.extents.size() : 0;
    const size_t stride = pieces / kProbesOfAnOperation + 1;
    for (size_t skipped = 0; skipped < pieces; skipped += stride) {
      const size_t piece = pieces - 1 - skipped;
      const Extent& extent = operation.extents[piece];
      if (extent.len == 0) continue;
      const size_t within = extent.becomes || dice.one_in(2) ? 0 : extent.len - 1;
      probes_.push_back({&operation, piece, extent.offset + within, extent.becomes});
    }
  }
  std::ranges::reverse(probes_);
}

void OrderWatch::drop_ambiguous(const StreamRound& round) {
  using Place = std::pair<size_t, std::optional<uint64_t>>;
  std::map<Place, unsigned> writers;
  for (const Probe& probe : probes_) writers[{probe.offset, probe.awaited}] = 0;
  for (const Operation* operation : round.operations) {
    if (!operation->writes) continue;
    for (const Extent& extent : operation->extents) {
      for (auto next = writers.lower_bound({extent.offset, extent.becomes}); next != writers.end(); ++next) {
        if (next->first.first >= extent.offset + extent.len || next->first.second != extent.becomes) break;
        ++next->second;
      }
    }
  }
  std::erase_if(probes_, [&](const Probe& probe) { return writers[{probe.offset, probe.awaited}] != 1; });
}

bool OrderWatch::has_begun(const Probe& probe) const {
  const uint8_t* at = arena_ + probe.offset;
  return probe.awaited
             ? __atomic_load_n(reinterpret_cast<const uint64_t*>(at), __ATOMIC_ACQUIRE) == *probe.awaited
             : __atomic_load_n(at, __ATOMIC_ACQUIRE) != probe.initial;
}

// On a device, only the signal has a place among the disjoint pieces of one operation.
bool OrderWatch::follows(const Probe& probe, const Probe& earlier) const {
  const Operation& operation = *probe.operation;
  if (earlier.operation != &operation) return operation.follows(*earlier.operation, ordering_);
  return !is_on_device_ || (operation.ends_with_signal && probe.piece == operation.extents.size() - 1);
}

void OrderWatch::seal(Probe& probe, const Probe* by) const {
  if (probe.sealed || probe.awaited) return;
  probe.sealed = __atomic_load_n(arena_ + probe.offset, __ATOMIC_ACQUIRE);
  probe.sealed_by = by;
}

void OrderWatch::look() {
  Probe* const first = probes_.data();
  for (Probe* probe = first + probes_.size(); probe != first;) {
    if ((--probe)->begun || !has_begun(*probe)) continue;
    probe->begun = true;
    for (Probe* earlier = probe; earlier != first;) {
      if ((--earlier)->sealed) continue;
      if (follows(*probe, *earlier)) seal(*earlier, probe);
    }
  }
}

void OrderWatch::on_announced(const Operation& operation) {
  for (Probe& probe : probes_) {
    if (probe.operation == &operation) seal(probe, nullptr);
  }
}

void OrderWatch::check() const {
  const auto describe = [](const Probe& probe) {
    return "piece " + std::to_string(probe.piece) + " of " + probe.operation->describe();
  };
  for (const Probe& probe : probes_) {
    if (!probe.sealed || *probe.sealed == arena_[probe.offset]) continue;
    fail("out of order: " + describe(probe) + "\nwas written after " +
         (probe.sealed_by != nullptr ? describe(*probe.sealed_by) + "\nwas visible"
                                     : "the target had read its entry"));
  }
}

}  // namespace rdmo::test::model
