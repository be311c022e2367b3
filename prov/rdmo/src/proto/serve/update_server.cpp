// SPDX-License-Identifier: BSD-2-Clause
#include "proto/serve/update_server.hpp"

#include "exec/device_access.hpp"
#include "proto/serve/update_lanes.hpp"

namespace rdmo {
namespace {

constexpr Instant kFirstLook = std::chrono::microseconds(100);
constexpr Instant kLongestLook = std::chrono::milliseconds(10);

constexpr size_t kPrefetchedRequests = 64;
// How far the search goes for updates whose data can move while an earlier one's does.
constexpr size_t kUpdatesAhead = 128;

bool is_read_directly(const Update& update) noexcept {
  constexpr size_t kWorthACall = 4 * kKiB;
  const Access& access = update.access;
  const Connection& connection = update.from().connection();
  return access.header.is_append() && update.has_sources() && connection.has_channel() &&
         connection.channel().may_copy() && access.total / access.header.records() >= kWorthACall;
}

}  // namespace

Update::Update(UpdateServer& owner, TargetConnection& from, const Access& request)
    : PendingRequest(from, request, status::Wait::kEarlier),
      Fetch(from.fetches(), request.header.id),
      server(owner),
      access(owner.context_, request) {}

void Update::abandon(Fault /*fault*/) { server.end(*this); }

// An append that is no inject fails in its turn, so that no later inject leaves a gap in a strict log.
void Update::wind_down(Fault fault) {
  if (access.header.has(kInjected) && has_data) return;
  access.header.is_append() ? server.fail(*this, fault) : abandon(fault);
}

void Update::on_replied() { server.end(*this); }

Buffers Update::placed(Payload& bytes) noexcept {
  const size_t begin = slices ? slices->begin() : 0;
  buffers = {iovec{nullptr, begin}, iovec{bytes.span().data(), bytes.span().size()}};
  if (begin == 0) return {&buffers[1], 1, buffers[1].iov_len};
  return {buffers.data(), 2, begin + buffers[1].iov_len};
}

void Update::on_part_sent() { server.next_slice(*this); }

void Update::on_slice_ended(Reason failure, Payload& slice_result) {
  server.on_slice_ended(*this, failure, slice_result);
}

void Update::on_fetched() {
  if (to_device) {
    if (!std::exchange(to_device, nullptr)->finish()) return on_aborted({Reason::kDeviceCopy});
    access.header.extras |= kMoved;
  }
  Staging::on_fetched(*this);
  has_data = true;
  if (is_first() && !submitted) server.make_ready(*this);
}

void Update::on_aborted(Fault fault) { server.fail(*this, fault); }

void Update::on_first() noexcept {
  if (!is_fetching()) server.make_ready(*this);
}

// ---- Arrival

bool UpdateServer::on_full_log(const Access& access) const noexcept {
  return !access.fault && any_lane(access, [&](Lanes::Key lane) { return full_logs_.find(lane) != nullptr; });
}

// As Executor's, for memory of any kind.
Fault UpdateServer::apply(const Access& access, Bytes data, std::byte* result) {
  if (!access.header.has(kFetch)) result = nullptr;
  if (access.on_device) return accumulate_on_device(context_.stager(), access, data, result);
  executor_.apply(access, data, result);
  return {};
}

void UpdateServer::serve_in_turn(TargetConnection& from, const Access& access, Bytes data) {
  if (!is_behind_others(from, access) && !on_full_log(access) && access.result_bytes() <= result_.size()) {
    const Verdict verdict = executor_.plan(access, from.stopped_logs());
    if (verdict.fault) {
      executor_.stop_strict_logs(access, from.stopped_logs());
      return from.refuse(access.header.id, verdict.fault, verdict.value);
    }
    if (verdict.ok()) {
      if (const Fault fault = apply(access, data, result_.data()))
        return from.refuse(access.header.id, fault);
      backend_.notify(from, access);
      const iovec result{result_.data(), access.result_bytes()};
      return from.reply(access.header.id, {&result, 1, result.iov_len});
    }
  }
  staging_.keep(enqueue(from, access, false), data);
}

void UpdateServer::divert(TargetConnection& from, const Access& access, Bytes data) {
  uint64_t asked = 0;
  bool awaits_verdict = awaits_verdicts(from);
  if (!awaits_verdict && !is_sliced_read(access) && !is_behind_others(from, access) && !on_full_log(access)) {
    const std::optional<Verdict> verdict = backend_.offload().plan(from, access, asked);
    awaits_verdict = !verdict;
    if (verdict && verdict->fault) return from.refuse(access.header.id, verdict->fault, verdict->value);
    if (verdict && verdict->ok()) return backend_.offload().submit(from, access, data);
  }
  Update& update = enqueue(from, access, awaits_verdict);
  update.diverted = true;
  update.asked = asked;
  staging_.keep(update, data);
}

void UpdateServer::serve_pulled(TargetConnection& from, const Access& access, const Sources& sources,
                                bool diverted) {
  Update& update = enqueue(from, access, awaits_verdicts(from));
  update.set_sources(sources);
  update.diverted = diverted;
}

// ---- Lanes

Update& UpdateServer::enqueue(TargetConnection& from, const Access& access, bool awaits_verdict) {
  auto& update = *new Update(*this, from, access);
  all_.push_back(update);
  context_.heap().add(sizeof update);
  update.wait_until = end_of_wait(access);
  update.awaits_verdict = awaits_verdict;
  // An append that names no region fails in its turn. Later ones to other strict logs must not land
  // meanwhile.
  const std::span regions(access.regions, access.header.pieces);
  if (access.header.verb == Verb::kAppend && std::ranges::find(regions, nullptr) != regions.end())
    from.stopped_logs().add_all();
  update.turn = from.stopped_logs().take_turn();
  join_lanes(update);
  return update;
}

void UpdateServer::join_lanes(Update& update) {
  Lanes& lanes = update.from().lanes();
  if (update.awaits_verdict) {
    lanes.join(update, backend_.verdict_lane());
    if (update.is_first()) backend_.offload().count_delayed(1);
  } else {
    any_lane(update.access, [&](Lanes::Key lane) {
      lanes.join(update, lane);
      return false;
    });
  }
  if (update.is_first()) make_ready(update);
}

void UpdateServer::leave_lanes(Update& update) noexcept {
  const bool was_delayed = awaits_verdicts(update.from());
  update.from().lanes().leave_all(update);
  if (was_delayed && !awaits_verdicts(update.from())) backend_.offload().count_delayed(-1);
}

// Moves the update from the head of the verdict lane to its log's or the atomics' lane. It would have had to
// wait at the target too, so later requests may now pass it.
void UpdateServer::join_own_lanes(Update& update) {
  update.awaits_verdict = false;
  update.ready_hook.unlink();
  leave_lanes(update);
  join_lanes(update);
}

void UpdateServer::prefetch_behind(const Update& update) {
  size_t count = 0;
  for (const Lanes::Member* member : update.from().lanes().members(backend_.verdict_lane())) {
    if (++count > kPrefetchedRequests) return;
    backend_.offload().prefetch(static_cast<const Update*>(member)->access);
  }
}

void UpdateServer::make_ready(Update& update) noexcept {
  if (!update.ready_hook.is_linked()) ready_.push_back(update);
  context_.pending().schedule();
}

// ---- Waiting

unsigned UpdateServer::pump() {
  full_logs_.clear();
  staging_.begin_round();
  if (!followers_.empty()) may_wait_ ? followers_.wake_due(wake_) : followers_.wake_all(wake_);
  unsigned work = 0;
  // An update's successor joins the end of ready_, so initiators take turns.
  ReadyList waiting;
  while (!ready_.empty()) {
    Update& update = ready_.front();
    update.ready_hook.unlink();
    waiting.push_back(update);
    const TargetConnection& from = update.from();
    try {
      if (from.is_served() && attempt(update)) ++work;
    } catch (const std::bad_alloc&) {
      from.outbox().give_up();
    }
  }
  ready_.swap(waiting);
  reader_.end_round();
  // Nothing announces the records that this round has appended.
  if (work != 0 && !followers_.empty()) followers_.wake_due(wake_);
  if (work != 0) look_period_ = {};
  return work;
}

Instant UpdateServer::next_look() noexcept {
  if (!busy()) return kNever;
  look_period_ = std::clamp(look_period_ + look_period_ / 2, kFirstLook, kLongestLook);
  return now() + look_period_;
}

std::optional<Verdict> UpdateServer::plan(Update& update) {
  TargetConnection& from = update.from();
  const StoppedLogs::InTurn in_turn(from.stopped_logs(), update.turn);
  update.diverted = update.diverted || backend_.diverts_alone(from, update.access);
  if (update.diverted) {
    consider_slices(update);
    if (update.placement)
      return backend_.offload().plan_placed(from, update.access, update.asked, *update.placement);
    const bool whole = !update.slices || update.access.fault;
    return backend_.offload().plan(from, whole ? update.access : update.slices->cut(update.access).access,
                                   update.asked);
  }
  const Verdict verdict = executor_.plan(update.access, from.stopped_logs());
  if (verdict.fault) executor_.stop_strict_logs(update.access, from.stopped_logs());
  return verdict;
}

// Plans the update, and fails it or carries it on. False if it has to wait.
bool UpdateServer::attempt(Update& update) {
  const Updating updating(context_.regions.update_gate(), update.access.all_regions());
  if (update.awaits_verdict && (update.access.header.has(kPulled) || is_sliced_read(update.access) ||
                                is_behind_others(update.from(), update.access))) {
    join_own_lanes(update);
    return true;
  }
  if (update.access.header.is_call()) return attempt_call(update);
  const std::optional<Verdict> verdict = plan(update);
  if (!verdict) {
    update.wait_for(backend_.offload().cause_of_delay(update.access));
    if (update.awaits_verdict) prefetch_behind(update);
    return false;
  }
  if (verdict->fault) {
    update.from().refuse(update.id(), verdict->fault, verdict->value);
    end(update);
    return true;
  }
  if (verdict->full_log != nullptr) full_logs_.set(verdict->full_log, &update);
  if (verdict->needs_sync) commits_.sync_for(update.access);
  if (!on_full_log(update.access)) return execute(update);
  update.wait_for(verdict->needs_sync ? status::Wait::kStorage : status::Wait::kLogRoom);
  if (update.awaits_verdict) join_own_lanes(update);
  return false;
}

// The update has just been planned, and nothing is in its way. False if it has to wait for staging room.
bool UpdateServer::execute(Update& update) {
  const Access& access = update.access;
  if (update.slices) return execute_slice(update);
  if (update.diverted) {
    if (!update.has_data) return fetch_to_device(update) || fetch(update);
    backend_.offload().submit_staged(update.from(), access, update.data);
    end(update);
  } else if (!update.result.resize(access.result_bytes())) {
    fail(update, {Reason::kNoMemory});
  } else if (update.has_data) {
    if (access.header.has(kPulled) && update.from().connection().is_open()) fetch_ahead(update);
    const Fault fault = apply(access, update.data.span(), update.result.span().data());
    fault ? fail(update, fault) : acknowledge(update);
  } else if (append_directly(update)) {
    Outbox& outbox = update.from().outbox();
    acknowledge(update);
    outbox.send_done_now();  // The round may go on for long.
  } else {
    return fetch(update);
  }
  return true;
}

// Visits the connection's next few updates whose data is still with their sender, until `visit` returns
// false.
void UpdateServer::for_each_behind(Update& update, auto visit) {
  size_t count = 0;
  for (auto next = std::next(all_.iterator_to(update)); next != all_.end() && ++count <= kUpdatesAhead;
       ++next) {
    Update& later = *next;
    if (&later.from() != &update.from() || later.has_data || later.is_fetching() || later.is_applied)
      continue;
    if (later.diverted || later.awaits_verdict || later.access.fault || !visit(later)) return;
  }
}

// Reads straight into the log. The call returns before anyone else is served, so a stopped sender blocks
// nothing.
bool UpdateServer::append_directly(Update& update) {
  const Access& access = update.access;
  if (!is_read_directly(update)) return false;
  if (reader_.wants_more(update.from().fetches()) && reader_.ask_ahead(update, access.total)) {
    for_each_behind(update, [&](Update& later) {
      return is_read_directly(later) && reader_.ask_ahead(later, later.access.total);
    });
  }
  DirectReader::Runs fill(reader_, update, access.total);
  if (executor_.append(access, fill, access.header.has(kFetch) ? update.result.span().data() : nullptr))
    return true;
  update.set_sources({});
  return false;
}

bool UpdateServer::fetch(Update& update) {
  const Staging::Room room = staging_.make_room(update, [this](Update& evicted) {
    evicted.call_turn.leave();
    if (evicted.is_first()) make_ready(evicted);
  });
  if (room == Staging::Room::kLater) {
    update.wait_for(status::Wait::kStagingRoom);
    return false;
  }
  if (room == Staging::Room::kNoMemory) {
    fail(update, {Reason::kNoMemory});
    return true;
  }
  if (update.access.header.verb == Verb::kWrite && !update.awaits_verdict) leave_lanes(update);
  start_fetching(update);
  if (!update.diverted) fetch_ahead(update);
  return true;
}

void UpdateServer::start_fetching(Update& update) {
  update.ready_hook.unlink();
  const Buffers buffers = update.placed(update.data);
  update.wait_for(status::Wait::kData);
  if (fetcher_.pull(update, {.buffers = buffers, .skipped = update.buffers[0].iov_len})) update.on_fetched();
}

// Without this the link would idle for a round trip after each update.
void UpdateServer::fetch_ahead(Update& update) {
  Staging::on_turn(update);
  for_each_behind(update, [&](Update& later) {
    if (later.is_first() || is_read_directly(later) || !staging_.make_room_ahead(later)) return false;
    start_fetching(later);
    return true;
  });
}

// ---- The end

// The update has been applied. It keeps its lanes until its result has gone, so that a connection has one
// large result at a time. Its regions may close meanwhile.
void UpdateServer::acknowledge(Update& update) {
  update.is_applied = true;
  update.access.release_entry();
  backend_.notify(update.from(), update.access);
  staging_.drop(update);
  update.ready_hook.unlink();
  update.access.forget_all();
  update.reply(update.placed(update.result));
}

// The update is answered in its turn, like any request with a fault.
void UpdateServer::fail(Update& update, Fault fault) noexcept {
  update.access.fault = fault;
  update.call_turn.leave();
  update.placement.reset();
  staging_.drop(update);
  if (update.is_first()) make_ready(update);
}

void UpdateServer::fail_all(Fault fault) {
  followers_.wake_all(wake_);
  while (!all_.empty()) {
    Update& update = all_.back();
    update.from().refuse_unseen(update.id(), fault);
    end(update);
  }
}

void UpdateServer::end(Update& update) noexcept {
  const std::unique_ptr<Update> owned(&update);
  context_.heap().remove(sizeof update);
  staging_.drop(update);
  leave_lanes(update);
}

// Failing each in its turn lets a batch cancel only the later appends to its other logs.
void UpdateServer::on_closing(const Region& region) {
  followers_.wake_all(wake_);
  for (auto next = all_.begin(); next != all_.end() && region.users != 0; ++next) {
    Update& update = *next;
    const bool waited = update.access.header.is_append() && !update.is_fetching();
    if (update.access.forget(region, waited ? Reason::kClosedWhileWaiting : Reason::kRegionClosed))
      fail(update, update.access.fault);
  }
}

}  // namespace rdmo
