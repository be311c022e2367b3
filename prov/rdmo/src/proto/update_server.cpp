#include "proto/update_server.hpp"

namespace rdmo {
namespace {

constexpr Instant kFirstLook = std::chrono::microseconds(100);
constexpr Instant kLongestLook = std::chrono::milliseconds(10);

constexpr size_t kPrefetchedArrivals = 64;

// Calls `visit` with each lane of a request, some perhaps more than once, until it returns true.
bool any_lane(const Access& access, auto visit) {
  // A pointer append is an atomic on its word, and never waits for room.
  const Verb verb = access.header.verb;
  if (verb != Verb::kAppend) return (verb == Verb::kAtomic || verb == Verb::kAppendPointer) && visit(nullptr);
  for (size_t i = 0; i < access.header.records(); ++i) {
    if (access.regions[i] != nullptr && visit(access.extents[i].iov_base)) return true;
  }
  return false;
}

}  // namespace

Update::Update(UpdateServer& owner, Connection& from, const Access& request)
    : server(owner), access(owner.port_, from, request) {
  connection = &from;
  id = request.header.id;
  from.tasks.push_back(*this);
  if (access.header.has(kInjected)) ++from.pending_injects;
}

Update::~Update() {
  if (access.header.has(kInjected)) --connection->pending_injects;
}

void Update::on_taken() {
  has_data = true;
  server.make_ready(*this);
}

void Update::on_streamed(bool /*left*/) {
  connection->outbox.done(id);
  server.end(*this);
}

void Update::abandon(Fault /*fault*/) { server.end(*this); }

// Any but an inject fails in its turn, so that no later inject leaves a gap in a strict log.
void Update::wind_down(Fault fault) {
  if (access.header.has(kInjected) && has_data) return;
  if (!access.header.is_append()) return abandon(fault);
  server.staging_.drop(*this);
  access.fault = fault;
  if (lanes_ahead == 0) server.make_ready(*this);
}

// ---- Arrival

bool UpdateServer::behind_others(const Connection& connection, const Access& access) const noexcept {
  return !connection.lanes.empty() &&
         any_lane(access, [&](const void* lane) { return connection.lanes.contains(lane); });
}

bool UpdateServer::on_full_log(const Access& access) const noexcept {
  return !access.fault &&
         any_lane(access, [&](const void* lane) { return full_logs_.find(lane) != nullptr; });
}

void UpdateServer::serve_in_turn(Connection& connection, const Access& access, Bytes data) {
  if (!behind_others(connection, access) && !on_full_log(access) && access.result_bytes() <= result_.size()) {
    const Verdict verdict = executor_.plan(access, connection.stopped_logs);
    if (verdict.fault) {
      executor_.stop_strict_logs(access, connection.stopped_logs);
      return refuse(connection, access.header.id, verdict.fault);
    }
    if (verdict.ok()) {
      executor_.apply(access, data, access.header.has(kFetch) ? result_.data() : nullptr);
      return acknowledge(connection, access, std::span(result_).first(access.result_bytes()));
    }
  }
  staging_.keep(enqueue(connection, access), data);
}

void UpdateServer::divert(Connection& connection, const Access& access, Bytes data) {
  uint64_t asked = 0;
  bool arriving = has_arrivals(connection);
  if (!arriving && !behind_others(connection, access) && !on_full_log(access)) {
    const std::optional<Verdict> verdict = port_.offload->plan(connection, access, asked);
    arriving = !verdict;
    if (verdict && verdict->fault) return refuse(connection, access.header.id, verdict->fault);
    if (verdict && verdict->ok()) return port_.offload->submit(connection, access, data);
  }
  Update& update = enqueue(connection, access, arriving);
  update.diverted = true;
  update.asked = asked;
  staging_.keep(update, data);
}

void UpdateServer::offer(Connection& connection, const Access& access, const Sources& sources,
                         bool diverted) {
  Update& update = enqueue(connection, access, has_arrivals(connection));
  update.sources = sources;
  update.diverted = diverted;
}

Update& UpdateServer::enqueue(Connection& connection, const Access& access, bool arriving) {
  auto& update = *new Update(*this, connection, access);
  all_.push_back(update);
  update.arriving = arriving;
  join_lanes(update);
  return update;
}

void UpdateServer::join_lanes(Update& update) {
  const auto join = [&](const void* key) {
    std::list<Update*>& lane = update.connection->lanes[key];
    if (!lane.empty() && lane.back() == &update) return false;
    std::list<Update*> place{&update};
    update.places.push_back({key, place.begin()});
    if (!lane.empty()) ++update.lanes_ahead;
    if (lane.empty() && key == this) port_.offload->count_delayed(1);
    lane.splice(lane.end(), place);
    return false;
  };
  update.arriving ? join(this) : any_lane(update.access, join);
  if (update.lanes_ahead == 0) make_ready(update);
}

void UpdateServer::leave_lanes(Update& update) noexcept {
  auto& lanes = update.connection->lanes;
  for (const Update::Place& place : update.places) {
    const auto lane = lanes.find(place.lane);
    const bool was_first = place.at == lane->second.begin();
    lane->second.erase(place.at);
    if (lane->second.empty()) {
      lanes.erase(lane);
      if (place.lane == this) port_.offload->count_delayed(-1);
    } else if (was_first && --lane->second.front()->lanes_ahead == 0) {
      make_ready(*lane->second.front());
    }
  }
  update.places.clear();
}

// The first of the arrivals has to wait as it would at the target, where others may pass it.
void UpdateServer::arrive(Update& update) {
  update.arriving = false;
  update.ready_hook.unlink();
  leave_lanes(update);
  join_lanes(update);
}

void UpdateServer::prefetch_behind(const Update& update) {
  const std::list<Update*>& arrivals = update.connection->lanes.at(this);
  size_t count = 0;
  for (auto next = arrivals.begin(); next != arrivals.end() && count != kPrefetchedArrivals; ++next, ++count)
    port_.offload->prefetch((*next)->access);
}

void UpdateServer::make_ready(Update& update) noexcept {
  if (!update.ready_hook.is_linked()) ready_.push_back(update);
  port_.agenda.due = true;
}

// ---- Waiting

unsigned UpdateServer::pump() {
  full_logs_.clear();
  staging_full_ = false;
  unsigned work = 0;
  // An update's successor joins the end of ready_, so initiators take turns.
  ReadyList waiting;
  while (!ready_.empty()) {
    Update& update = ready_.front();
    update.ready_hook.unlink();
    waiting.push_back(update);
    Connection& connection = *update.connection;
    try {
      if (connection.state != Connection::State::kClosed && attempt(update)) ++work;
    } catch (const std::bad_alloc&) {
      connection.outbox.give_up();
    }
  }
  ready_.swap(waiting);
  if (work != 0) look_period_ = {};
  return work;
}

Instant UpdateServer::next_look() noexcept {
  if (!busy()) return kNever;
  look_period_ = std::clamp(look_period_ + look_period_ / 2, kFirstLook, kLongestLook);
  return now() + look_period_;
}

std::optional<Verdict> UpdateServer::plan(Update& update) {
  StoppedLogs& stopped = update.connection->stopped_logs;
  update.diverted = update.diverted ||
                    (port_.offload != nullptr && port_.offload->diverts(*update.connection, update.access));
  if (update.diverted) return port_.offload->plan(*update.connection, update.access, update.asked);
  const Verdict verdict = executor_.plan(update.access, stopped);
  if (verdict.fault) executor_.stop_strict_logs(update.access, stopped);
  return verdict;
}

// False if it has to wait.
bool UpdateServer::attempt(Update& update) {
  const Updating updating(port_.regions.update_lock());
  if (update.arriving &&
      (update.access.header.has(kPulled) || behind_others(*update.connection, update.access))) {
    arrive(update);
    return true;
  }
  const std::optional<Verdict> verdict = plan(update);
  if (update.arriving && !verdict) prefetch_behind(update);
  if (verdict && verdict->fault) {
    refuse(*update.connection, update.id, verdict->fault);
    end(update);
    return true;
  }
  if (verdict && verdict->full_log != nullptr) full_logs_.set(verdict->full_log, &update);
  if (!verdict) return false;
  if (on_full_log(update.access)) {
    if (update.arriving) arrive(update);
    return false;
  }
  if (update.diverted) {
    if (!update.has_data) return fetch(update);
    port_.offload->submit(*update.connection, update.access, update.data.span());
    end(update);
  } else if (!update.result.resize(update.access.result_bytes())) {
    fail(update, {Reason::kNoMemory});
  } else if (update.has_data) {
    apply(update);
  } else if (!append_by_cma(update)) {
    return fetch(update);
  }
  return true;
}

// Straight into the log: the call returns before anyone else is served, so a stopped sender blocks nothing.
bool UpdateServer::append_by_cma(Update& update) {
  const Access& access = update.access;
  constexpr size_t kWorthACall = 4 * kKiB;
  if (!access.header.is_append() || !update.connection->traits.copies || update.sources.empty()) return false;
  if (access.total / access.header.records() < kWorthACall) return false;
  size_t offset = 0;
  auto fill = [&](std::byte* at, size_t bytes) {
    return intakes_.copy(update, std::exchange(offset, offset + bytes), {at, bytes});
  };
  if (!executor_.append(access, fill, access.header.has(kFetch) ? update.result.span().data() : nullptr)) {
    update.sources = {};
    return false;
  }
  update.access.release_entry();
  acknowledge(*update.connection, access, update.result.span());
  end(update);
  return true;
}

bool UpdateServer::fetch(Update& update) {
  if (staging_full_) return false;
  const Staging::Room room = staging_.make_room(update, [this](Update& evicted) {
    if (evicted.lanes_ahead == 0) make_ready(evicted);
  });
  if (room == Staging::Room::kLater) {
    staging_full_ = true;
    return false;
  }
  if (room == Staging::Room::kNoMemory) {
    fail(update, {Reason::kNoMemory});
    return true;
  }
  update.ready_hook.unlink();
  update.buffer = {update.data.span().data(), update.data.span().size()};
  update.sink = {&update.buffer, 1, update.buffer.iov_len};
  if (intakes_.pull(update)) update.on_taken();
  return true;
}

// ---- The end

void UpdateServer::apply(Update& update) {
  const Access& access = update.access;
  const MutableBytes result = update.result.span();
  executor_.apply(access, update.data.span(), access.header.has(kFetch) ? result.data() : nullptr);
  update.access.release_entry();
  if (result.size() <= kSegmentBytes) {
    acknowledge(*update.connection, access, result);
    return end(update);
  }
  // It keeps its lane meanwhile, so a connection has one large result at a time. Its regions may close.
  announce(port_, *update.connection, access);
  staging_.drop(update);
  update.ready_hook.unlink();
  update.access.forget_all();
  update.buffer = {result.data(), result.size()};
  update.connection->outbox.start(update, update.id, kReply, {&update.buffer, 1, result.size()}, 0,
                                  result.size());
}

void UpdateServer::acknowledge(Connection& connection, const Access& access, MutableBytes result) {
  announce(port_, connection, access);
  const iovec buffer{result.data(), result.size()};
  result.empty() ? connection.outbox.done(access.header.id)
                 : reply(connection, access.header.id, {&buffer, 1, result.size()});
}

// It is answered at its next attempt, like any request with a fault.
void UpdateServer::fail(Update& update, Fault fault) {
  update.access.fault = fault;
  make_ready(update);
}

void UpdateServer::fail_all(Fault fault) {
  while (!all_.empty()) {
    Update& update = all_.back();
    update.connection->outbox.fail(update.id, fault);
    end(update);
  }
}

void UpdateServer::end(Update& update) noexcept {
  const std::unique_ptr<Update> owned(&update);
  Connection& connection = *update.connection;
  staging_.drop(update);
  connection.outbox.cancel(update);
  leave_lanes(update);
}

// Each fails in its turn, so that a batch cancels only later appends to its other logs.
void UpdateServer::on_closing(const Region& region) {
  for (auto next = all_.begin(); next != all_.end() && region.users != 0; ++next) {
    Update& update = *next;
    const bool waited = update.access.header.is_append() && !update.under_way();
    if (!update.access.forget(region, waited ? Reason::kClosedWhileWaiting : Reason::kRegionClosed)) continue;
    staging_.drop(update);
    if (update.lanes_ahead == 0) make_ready(update);
  }
}

}  // namespace rdmo
