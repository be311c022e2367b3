#include "proto/serve/staging.hpp"

namespace rdmo {

void Staging::charge(Update& update) noexcept {
  update.staged_bytes = update.data.span().size();
  update.missing_seen = update.has_data ? 0 : update.staged_bytes;
  update.last_moved = coarse_now();
  used_bytes_ += update.staged_bytes;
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

Staging::Room Staging::make_room(Update& update, const std::function<void(Update&)>& evicted) {
  const size_t bytes = update.access.data_bytes();
  const Instant time = coarse_now();
  while (!fits(bytes)) {
    Update& oldest = staged_.front();
    if (time - oldest.last_moved < kStall) return Room::kLater;
    const size_t missing = oldest.is_fetching() ? oldest.missing_bytes() : 0;
    if (std::exchange(oldest.missing_seen, missing) != missing) {
      oldest.last_moved = time;
      staged_.shift_forward();
    } else {
      drop(oldest);
      evicted(oldest);
    }
  }
  if (!update.data.resize(bytes)) return Room::kNoMemory;
  charge(update);
  return Room::kMade;
}

void Staging::drop(Update& update) noexcept {
  Fetcher::cancel(update);
  used_bytes_ -= std::exchange(update.staged_bytes, 0);
  update.staging_hook.unlink();
  update.data.clear();
  update.has_data = false;
}

}  // namespace rdmo
