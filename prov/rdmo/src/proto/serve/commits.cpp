// SPDX-License-Identifier: BSD-2-Clause
#include "proto/serve/commits.hpp"

#include "os/log.hpp"

namespace rdmo {
namespace {

// In a file these are durable unasked.
bool changes_holding(const RequestHeader& header) noexcept {
  return header.verb == Verb::kLogCommand && static_cast<LogCommand>(header.op) <= LogCommand::kClose;
}

}  // namespace

// A request that has been applied. The volumes that it waits for own it.
class Commits::Waiting final : PendingRequest {
 public:
  Waiting(TargetConnection& from, const Access& access, size_t syncs) noexcept
      : PendingRequest(from, access, status::Wait::kStorage), syncs_(syncs) {}

  void on_sync_ended(Reason failure) noexcept {
    if (!is_attached() || (failure == Reason::kNone && --syncs_ != 0)) return;
    TargetConnection& initiator = from();
    detach();
    failure == Reason::kNone ? initiator.reply(id(), {}) : initiator.refuse_unseen(id(), {failure});
  }

 private:
  void abandon(Fault /*fault*/) override { detach(); }
  void on_replied() override {}

  size_t syncs_;
};

void Commits::expect(TargetConnection& from, Access& access) {
  const RequestHeader& header = access.header;
  if (access.fault || (!header.has(kCommit) && !(changes_holding(header) && access.regions[0]->durable_file)))
    return;
  std::vector<Region*> regions(access.all_regions().begin(), access.all_regions().end());
  if (header.verb == Verb::kFlush) {
    std::ranges::copy_if(context_.regions.durable(), std::back_inserter(regions),
                         [&](const Region* region) { return region->open_to(context_.realm); });
  }
  if (regions.empty()) access.fault = {Reason::kNotDurable};
  for (size_t i = 0; i < regions.size() && !access.fault; ++i) {
    if (!regions[i]->durable_file) {
      access.fault = {Reason::kNotDurable, static_cast<uint16_t>(i)};
    } else if (regions[i]->durable_file->has_failed()) {
      access.fault = {Reason::kSyncFailed};
    }
  }
  if (access.fault) return;
  std::ranges::sort(regions);
  ExpectedCommit expected{this, header, access.total, {}};
  expected.header.flags &= ~kFetch;
  for (Region* region : std::span(regions.begin(), std::unique(regions.begin(), regions.end())))
    expected.region_serials.push_back(volume_of(*region).region.serial);
  from.expected_commits_.insert_or_assign(header.id, std::move(expected));
}

void Commits::on_applied(TargetConnection& from, const ExpectedCommit& expected) noexcept {
  try {
    const auto waiting =
        std::make_shared<Waiting>(from, Access{expected.header, 0, expected.total, {}, nullptr, nullptr},
                                  expected.region_serials.size());
    for (const uint64_t serial : expected.region_serials) {
      const auto found = volumes_.find(serial);
      if (found == volumes_.end()) return waiting->on_sync_ended(Reason::kRegionClosed);
      found->second.for_next_sync.push_back(waiting);
      activate(found->second);
    }
  } catch (const std::bad_alloc&) {
    from.outbox().give_up();
  }
}

void Commits::sync_for(const Access& access) {
  for (Region* region : access.all_regions()) {
    if (!region->durable_file) continue;
    Volume& volume = volume_of(*region);
    volume.wants_sync = volume.wants_sync || !volume.sync;
    activate(volume);
  }
}

void Commits::activate(Volume& volume) noexcept {
  if (!volume.hook.is_linked()) active_.push_back(volume);
  context_.pending().schedule();
}

void Commits::on_closing(const Region& region) noexcept {
  const auto closing = volumes_.extract(region.serial);
  if (!closing) return;
  answer(closing.mapped().for_this_sync, Reason::kRegionClosed);
  answer(closing.mapped().for_next_sync, Reason::kRegionClosed);
}

void Commits::answer(WaitingList& list, Reason failure) noexcept {
  for (const std::shared_ptr<Waiting>& waiting : list) waiting->on_sync_ended(failure);
  list.clear();
}

unsigned Commits::pump(bool executes) {
  unsigned work = 0;
  for (auto next = active_.begin(); next != active_.end();) {
    Volume& volume = *next++;
    if (volume.sync && volume.sync->state == Syncer::Job::State::kRunning) continue;
    const Updating updating(context_.regions.update_gate(), volume.region);
    if (volume.sync) end_sync(volume, executes);
    if (!begin_sync(volume, executes)) volume.hook.unlink();
    ++work;
  }
  return work;
}

// False if the volume has nothing to do.
bool Commits::begin_sync(Volume& volume, bool executes) {
  if (!volume.wants_sync && volume.for_next_sync.empty()) return false;
  if (executes && volume.keeper.wipe_some()) return true;
  if (executes) volume.keeper.before_sync();
  try {
    volume.sync = syncer_.start(volume.region.durable_file, {volume.region.base, volume.region.length});
  } catch (const std::exception& error) {
    log_warn("a sync could not begin: %s", error.what());
    answer(volume.for_next_sync, Reason::kNoMemory);
    return volume.wants_sync = false;
  }
  context_.stats().add(Stat::kSyncs);
  volume.for_this_sync.swap(volume.for_next_sync);
  volume.wants_sync = false;
  return true;
}

void Commits::end_sync(Volume& volume, bool executes) {
  const bool synced = std::exchange(volume.sync, nullptr)->state == Syncer::Job::State::kSynced;
  if (executes && !synced) volume.keeper.after_failure();
  if (executes && synced && volume.keeper.after_sync()) volume.wants_sync = true;
  answer(volume.for_this_sync, synced ? Reason::kNone : Reason::kSyncFailed);
}

}  // namespace rdmo
