// Keeps the data of large and waiting updates within FI_RDMO_STAGING_LIMIT.
#pragma once

#include "proto/serve/update.hpp"
#include "proto/transfer/fetcher.hpp"

namespace rdmo {

class Staging : Immovable {
 public:
  explicit Staging(size_t limit_bytes) : limit_bytes_(limit_bytes) {}

  // Keeps a copy of data that has arrived, if there is room to spare or it could not be fetched again.
  void keep(Update& update, Bytes data);

  enum class Room : uint8_t { kMade, kLater, kNoMemory };
  // Makes room for the update's data, which is about to be fetched. Data larger than the limit is staged
  // alone. Stalled updates lose their data to make the room, and each is passed to `evicted`.
  Room make_room(Update& update, const std::function<void(Update&)>& evicted);

  void drop(Update& update) noexcept;

  // How long data may lie without moving before it can be evicted.
  static constexpr Instant kStall = std::chrono::seconds(1);

 private:
  [[nodiscard]] bool fits(size_t bytes) const noexcept {
    return used_bytes_ == 0 || used_bytes_ + bytes <= limit_bytes_;
  }
  void charge(Update& update) noexcept;

  const size_t limit_bytes_;
  size_t used_bytes_ = 0;
  List<Update, &Update::staging_hook> staged_;  // By when they were last seen to move.
};

}  // namespace rdmo
