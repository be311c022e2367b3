// SPDX-License-Identifier: BSD-2-Clause
// A worker's ways to serve a large request to far memory without holding it whole.
#include "proto/serve/update_lanes.hpp"
#include "proto/serve/update_server.hpp"

namespace rdmo {
namespace {

constexpr size_t kWriteSlicesInLimit = 16;
constexpr size_t kLeastWriteSliceBytes = 64 * kKiB;
// Where a slice costs no round trip over a network, it is best small enough to stay in the cache.
constexpr size_t kCachedSliceBytes = 256 * kKiB;
// A NIC's round trip is short beside a slice of this size, the next is fetched meanwhile, and a DPU has
// little memory.
constexpr size_t kNicSliceBytes = 2 * kMiB;
// An append whose slices have lost their place so often is staged whole, so that it ends.
constexpr unsigned kMostLostPlaces = 3;

bool is_read_by_nic(const Update& update) noexcept {
  return update.has_sources() && update.from().connection().traits().rdma && !update.is_fetching();
}

}  // namespace

// As the target would. The executor is left with the signal and the notice. False if it has to be staged.
bool UpdateServer::fetch_to_device(Update& update) {
  const Access& access = update.access;
  device::Extents pieces = backend_.offload().mapped_on_device(access);
  if (!pieces.has_device()) return false;
  update.to_device = std::make_unique<device::Flow>(context_.stager(), std::move(pieces));
  if (!update.awaits_verdict) leave_lanes(update);
  update.ready_hook.unlink();
  update.wait_for(status::Wait::kData);
  if (fetcher_.pull(update,
                    Fetch::Sink::on_device(*update.to_device, access.total, access.header.pieces == 1)))
    update.on_fetched();
  return true;
}

void UpdateServer::consider_slices(Update& update) {
  const Access& access = update.access;
  if (update.slices || access.fault || (update.has_data && access.header.writes())) return;
  if (backend_.offload().mapped_on_device(access).has_device()) return;
  size_t write_bytes =
      std::max(context_.settings.staging_limit_bytes / kWriteSlicesInLimit, kLeastWriteSliceBytes);
  if (update.from().connection().is_shm() && backend_.offload().copies_at_once(access))
    write_bytes = std::min(write_bytes, kCachedSliceBytes);
  if (update.from().connection().traits().rdma) write_bytes = std::min(write_bytes, kNicSliceBytes);
  if (is_sliced_read(access)) {
    update.slices.emplace(access.total, kReadSliceBytes, false);
  } else if (access.header.verb == Verb::kWrite && access.total > write_bytes) {
    update.slices.emplace(access.total, write_bytes, backend_.offload().may_meet_holes(access));
  } else if (access.header.is_append() && access.total > write_bytes && is_read_by_nic(update) &&
             update.lost_places < kMostLostPlaces) {
    update.placement = backend_.offload().place(access, write_bytes);
    if (update.placement) update.slices.emplace(access.total, write_bytes, false);
  }
}

// Takes the current slice's data, which Offload is about to get.
void UpdateServer::hand_over(Update& update, Payload& data) {
  const Slice::Kind kind = update.slices->kind();
  data.take(update.data);
  staging_.drop(update);
  update.ready_hook.unlink();
  update.wait_for(status::Wait::kTargetMemory);
  update.submitted = kind;
  if (!update.access.header.writes() || kind == Slice::Kind::kLast) return;
  update.slices->advance();
  // The next slice comes while the worker writes this one.
  if (kind == Slice::Kind::kPart && staging_.make_room_ahead(update)) start_fetching(update);
}

bool UpdateServer::execute_placed(Update& update) {
  if (!update.has_data) return fetch(update);
  if (!backend_.offload().hold_place(*update.placement)) {
    ++update.lost_places;
    staging_.drop(update);
    update.placement.reset();
    update.slices.reset();
    return true;
  }
  const bool last = update.slices->kind() == Slice::Kind::kLast;
  Payload data;
  hand_over(update, data);
  backend_.offload().submit_placed(update.from(), update.access, *update.placement, data,
                                   last ? nullptr : &update);
  if (last) end(update);
  return true;
}

bool UpdateServer::execute_slice(Update& update) {
  if (update.submitted) {
    update.ready_hook.unlink();
    return false;
  }
  if (update.placement) return execute_placed(update);
  const Slice slice = update.slices->cut(update.access);
  if (update.access.header.writes() && slice.kind != Slice::Kind::kProbe && !update.has_data)
    return fetch(update);
  Payload data;
  hand_over(update, data);
  backend_.offload().submit_slice(update.from(), update.access, slice, data, update);
  return true;
}

void UpdateServer::on_slice_ended(Update& update, Reason failure, Payload& result) {
  if (update.access.fault) return;
  if (failure != Reason::kNone) return fail(update, {failure});
  const bool last = std::exchange(update.submitted, std::nullopt) == Slice::Kind::kLast;
  if (last) update.access.forget_all();
  if (update.access.header.writes()) {
    if (last) return update.reply({});
    if (!update.is_fetching()) make_ready(update);
    return;
  }
  update.result.take(result);
  update.reply_part(update.placed(update.result), update.slices->begin(), last);
}

void UpdateServer::next_slice(Update& update) noexcept {
  update.result.clear();
  update.slices->advance();
  make_ready(update);
}

}  // namespace rdmo
