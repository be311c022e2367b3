// SPDX-License-Identifier: BSD-2-Clause
#include "proto/serve/target.hpp"

#include "os/log.hpp"

namespace rdmo {
namespace {

// What initiators that have gone may leave waiting, all together.
constexpr size_t kMaxDepartedRequests = 65536;

}  // namespace

void Target::serve_other(TargetConnection& from, const Access& access, Bytes data) {
  const RequestHeader& header = access.header;
  Sources sources;
  const bool sound = header.has(kPulled)
                         ? access.data_bytes() > kNeverPulledBytes && sources.parse(data, access.data_bytes())
                         : data.size() == (header.has(kMoved) ? 0 : access.data_bytes());
  const bool may_be_moved = header.verb == Verb::kWrite && !header.has(kPulled) && !header.signals();
  if (!sound || (header.has(kMoved) && !may_be_moved))
    return from.connection().reject("a request whose data and pieces differ");
  if (!from.admits(access)) return from.connection().reject("too many requests at once");
  const bool diverted = backend_.diverts(from, access);
  if (refusal() != Reason::kNone) {
    if (header.is_append()) from.stopped_logs().add_all();
    from.refuse_unseen(header.id, {refusal()});
  } else if (header.verb == Verb::kFlush) {
    from.stopped_logs().clear();
    access.fault ? from.refuse(header.id, access.fault) : from.reply(header.id, {});
  } else if (header.is_call()) {
    header.has(kPulled) ? updates_.serve_pulled(from, access, sources, false)
                        : updates_.serve_call(from, access, data);
  } else if (diverted && !header.has(kPulled)) {
    updates_.divert(from, access, data);
  } else if (diverted || header.verb == Verb::kAtomic || header.is_append()) {
    updates_.serve_pulled(from, access, sources, diverted);
  } else if (access.fault) {
    from.refuse(header.id, access.fault);
  } else if (header.verb == Verb::kRead) {
    rma_.read(from, access);
  } else if (header.has(kMoved)) {
    backend_.notify(from, access);
    from.reply(header.id, {});
  } else {
    rma_.pull(from, access, sources);
  }
}

// ---- Fences

// The initiator counts on the room of all that could be released, so that goes first.
void Target::hold(TargetConnection& from, Bytes frame) {
  serve_released(from);
  if (!from.connection().is_open()) return;
  Fences::Frame kept(frame.begin(), frame.end());
  RequestView request;
  Access access;
  if (!request.parse(kept) || !checker_.check(request, access))
    return from.connection().reject("a malformed request");
  if (!from.admits(access) || !fences_.hold(from, access, std::move(kept)))
    return from.connection().reject("too many requests behind a fence");
  serve_released(from);
}

unsigned Target::serve_released(TargetConnection& from) {
  unsigned served = 0;
  try {
    for (Fences::Frame frame; from.is_served() && !(frame = Fences::release(from)).empty(); ++served) {
      if (RequestView request; request.parse(frame)) serve(from, request);
    }
  } catch (const std::bad_alloc&) {
    Fences::drop_all(from);
    from.outbox().give_up();
  }
  return served;
}

unsigned Target::pump() {
  updates_.set_may_wait(handover_.state() != Handover::State::kRecalling);
  unsigned work = updates_.pump();
  if (commits_.busy()) work += commits_.pump(refusal() == Reason::kNone);
  work += backend_.throttle().pump();
  while (fences_.busy()) work += serve_released(fences_.take_stirred());
  return work;
}

// ---- Connections

void Target::on_open(TargetConnection& connection) {
  open_.push_back(connection);
  handover_.on_open(connection);
}

bool Target::may_keep_injects(const TargetConnection& connection) const noexcept {
  const size_t injects = connection.pending_injects_ + connection.held_requests_.size();
  if (injects == 0 || context_.is_closing() || connection.connection().error() == EPROTO) return false;
  size_t requests = connection.pending_requests() + connection.held_requests_.size();
  for (const TargetConnection& departed : departed_)
    requests += departed.pending_requests() + departed.held_requests_.size();
  if (requests <= kMaxDepartedRequests) return true;
  log_warn("%zu injects of a peer that has gone were dropped: too many wait", injects);
  return false;
}

bool Target::on_lost(TargetConnection& connection, Fault fault) {
  connection.hook_.unlink();
  Throttle::release(connection);
  Fences::on_lost(connection);
  if (!may_keep_injects(connection)) {
    abandon_requests(connection, fault);
    return false;
  }
  connection.departed_ = true;
  departed_.push_back(connection);
  for (auto next = connection.pending_.begin(); next != connection.pending_.end();)
    (next++)->wind_down(fault);
  return true;
}

void Target::abandon_requests(TargetConnection& connection, Fault fault) {
  connection.held_requests_.clear();
  while (!connection.pending_.empty()) connection.pending_.front().abandon(fault);
}

// ---- Who serves

// Of an initiator that has gone, the same requests land as if they had been waiting here.
void Target::serve_held(TargetConnection& from, Handover::Frames frames) {
  bool lost_one = false;
  for (const Bytes frame : frames) {
    if (!from.connection().is_open()) {
      RequestView request;
      Access access;
      if (from.connection().error() == EPROTO || !request.parse(frame) || !checker_.check(request, access) ||
          (lost_one && access.header.has(kFenced)))
        return;
      if (!outlives_initiator(access)) {
        lost_one = true;
        if (access.header.is_append()) from.stopped_logs().add_all();
        continue;
      }
    }
    on_request(from, frame);
  }
}

void Target::stand_in() {
  handover_.stand_in([this](TargetConnection& from, Handover::Frames frames) {
    try {
      serve_held(from, frames);
    } catch (const std::bad_alloc&) {
      from.outbox().give_up();
    }
  });
}

void Target::refuse_all(Reason reason) {
  backend_.set_refusal(reason);
  updates_.fail_all({reason});
}

// ---- Regions

void Target::on_closing(const Region& region) {
  commits_.on_closing(region);
  rma_.on_closing(region);
  updates_.on_closing(region);
  updates_.pump();
}

bool Target::revoke(const Region& region) noexcept {
  if (!grants_.unpin(region)) return false;
  for (TargetConnection& each : open_) {
    try {
      Grants::revoke(each, region);
    } catch (const std::bad_alloc&) {
      each.connection().close(ENOMEM);
    }
  }
  return true;
}

}  // namespace rdmo
