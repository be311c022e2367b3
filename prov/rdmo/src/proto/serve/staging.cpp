#include "proto/serve/staging.hpp"

namespace rdmo {

void Staging::charge(Update& update) noexcept {
  update.staged_bytes = cost_of(update.data.span().size());
  update.missing_seen = update.has_data ? 0 : update.data.span().size();
  update.last_look = coarse_now();
  update.still_looks = 0;
  used_bytes_ += update.staged_bytes;
  heap_.add(update.staged_bytes);
  staged_.push_back(update);
}

void Staging::keep(Update& update, Bytes data) {
  const bool charged = data.size() > kNeverPulledBytes;
  // Half is left for data that is being fetched, which frees its room sooner than data that waits for a
  // consumer.
  if (charged && used_bytes_ + data.size() > limit_bytes_ / 2) return;
  update.data.assign(data);
  update.has_data = true;
  if (charged) charge(update);
}

// One connection fetches into a quarter of the room, or else for one update.
bool Staging::may_ask(const Update& update, size_t cost) const noexcept {
  const TargetConnection& from = update.from();
  return update.evicted_at != from.fetches().arrivals() &&
         (from.fetching_bytes_ == 0 || from.fetching_bytes_ + cost <= limit_bytes_ / 4);
}

// Their data cannot move before this update's has, so to wait for it would be in vain.
void Staging::drop_behind(const Update& update, size_t cost) noexcept {
  for (auto next = staged_.begin(); next != staged_.end() && !fits(cost);) {
    Update& staged = *next++;
    if (&staged.from() == &update.from() && staged.has_data && !staged.is_first()) drop(staged);
  }
}

bool Staging::evict_until_fits(size_t cost, const std::function<void(Update&)>& evicted) {
  const Instant time = coarse_now();
  while (!fits(cost)) {
    Update& oldest = staged_.front();
    if (time - oldest.last_look < kStall) return false;
    const size_t missing = oldest.is_fetching() ? oldest.missing_bytes() : 0;
    oldest.still_looks = std::exchange(oldest.missing_seen, missing) == missing ? oldest.still_looks + 1 : 0;
    if (oldest.still_looks < oldest.patience) {
      oldest.last_look = time;
      oldest.staging_hook.unlink();
      staged_.push_back(oldest);
      continue;
    }
    if (oldest.is_fetching()) oldest.patience *= 2;
    if (oldest.awaits_stream()) oldest.evicted_at = oldest.from().fetches().arrivals();
    drop(oldest);
    evicted(oldest);
  }
  return true;
}

Staging::Room Staging::make_room(Update& update, const std::function<void(Update&)>& evicted) {
  const size_t cost = cost_of(update.data_bytes());
  if (!may_ask(update, cost)) return Room::kLater;
  const bool passes = awaited_bytes_ != 0;
  if (passes && (!fits(cost) || awaited_bytes_ + passing_bytes_ + cost > limit_bytes_)) return Room::kLater;
  drop_behind(update, cost);
  if (!evict_until_fits(cost, evicted)) {
    awaited_bytes_ = cost;
    return Room::kLater;
  }
  if (!update.data.resize(update.data_bytes())) return Room::kNoMemory;
  charge(update);
  update.has_passed = passes;
  if (passes) passing_bytes_ += cost;
  update.fetching_bytes = cost;
  update.from().fetching_bytes_ += cost;
  return Room::kMade;
}

bool Staging::make_room_ahead(Update& update) noexcept {
  constexpr size_t kAheadBytes = 2 * kMiB;
  const size_t bytes = update.data_bytes();
  size_t& ahead = update.from().ahead_bytes_;
  if (update.evicted_at || awaited_bytes_ != 0 || ahead + bytes > kAheadBytes ||
      used_bytes_ + bytes > limit_bytes_ / 8 || !update.data.resize(bytes))
    return false;
  charge(update);
  ahead += update.ahead_bytes = bytes;
  return true;
}

void Staging::on_turn(Update& update) noexcept {
  update.from().ahead_bytes_ -= std::exchange(update.ahead_bytes, 0);
}

void Staging::on_fetched(Update& update) noexcept {
  update.from().fetching_bytes_ -= std::exchange(update.fetching_bytes, 0);
}

void Staging::drop(Update& update) noexcept {
  Fetcher::cancel(update);
  update.to_device.reset();
  on_fetched(update);
  on_turn(update);
  if (std::exchange(update.has_passed, false)) passing_bytes_ -= update.staged_bytes;
  heap_.remove(update.staged_bytes);
  used_bytes_ -= std::exchange(update.staged_bytes, 0);
  update.staging_hook.unlink();
  update.data.clear();
  update.has_data = false;
}

}  // namespace rdmo
