// Keeps the data of large and waiting updates within FI_RDMO_STAGING_LIMIT, and shares that room out.
//
// Data that does not move gives way to an update that waits. If its sender was silent, it gets room again
// only once that has sent something, and may then lie twice as long. So a stopped sender is in the way once,
// and a slow one finishes in the end.
#pragma once

#include "proto/serve/update.hpp"
#include "proto/transfer/fetcher.hpp"

namespace rdmo {

class Staging : Immovable {
 public:
  Staging(size_t limit_bytes, HeapUse& heap) : limit_bytes_(limit_bytes), heap_(heap) {}

  // Keeps a copy of data that has arrived, if there is room to spare or it could not be fetched again.
  void keep(Update& update, Bytes data);

  // From here on, the updates that wait ask for room in their order.
  void begin_round() noexcept { awaited_bytes_ = 0; }
  enum class Room : uint8_t { kMade, kLater, kNoMemory };
  // Makes room for the update's data, which is about to be fetched. Stalled updates lose their data to make
  // the room, and each is passed to `evicted`.
  Room make_room(Update& update, const std::function<void(Update&)>& evicted);
  // As make_room, for an update that is not first in its lanes. It gets only a little, of room that is
  // plenty.
  [[nodiscard]] bool make_room_ahead(Update& update) noexcept;
  // The update is ahead of no other any more.
  static void on_turn(Update& update) noexcept;
  static void on_fetched(Update& update) noexcept;

  void drop(Update& update) noexcept;

  // How long data may lie without moving before it can first be evicted.
  static constexpr Instant kStall = std::chrono::seconds(1);

 private:
  // Data that is larger than the limit leaves a quarter of that to others.
  [[nodiscard]] size_t cost_of(size_t bytes) const noexcept {
    return bytes <= limit_bytes_ ? bytes : limit_bytes_ - limit_bytes_ / 4;
  }
  [[nodiscard]] bool fits(size_t cost) const noexcept { return used_bytes_ + cost <= limit_bytes_; }
  [[nodiscard]] bool may_ask(const Update& update, size_t cost) const noexcept;
  void drop_behind(const Update& update, size_t cost) noexcept;
  [[nodiscard]] bool evict_until_fits(size_t cost, const std::function<void(Update&)>& evicted);
  void charge(Update& update) noexcept;

  const size_t limit_bytes_;
  HeapUse& heap_;
  size_t used_bytes_ = 0;
  // The cost of the first update that has found no room in this round, and of the staged ones that have
  // passed such an update. Together they stay within the limit, so that small updates neither wait for a
  // large one nor starve it.
  size_t awaited_bytes_ = 0;
  size_t passing_bytes_ = 0;
  List<Update, &Update::staging_hook> staged_;  // By when they were last looked at.
};

}  // namespace rdmo
