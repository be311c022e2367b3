// SPDX-License-Identifier: BSD-2-Clause
// The fetches that wait for records. Those of one log cost one look at its header between them.
#pragma once

#include "proto/serve/update.hpp"

namespace rdmo {

class Followers : Immovable {
 public:
  // Gets a fetch that has to be tried again, and is no longer ours.
  using Wake = std::function<void(Update&)>;

  // The fetch has just found no records, and its region's update lock is still held.
  void add(Update& fetch, bool is_far);
  [[nodiscard]] bool empty() const noexcept { return by_deadline_.empty(); }

  // Wakes those whose log has changed, or may have, and those whose time is up.
  void wake_due(const Wake& wake);
  // Wakes those of the same log as this fetch.
  void wake_beside(const Update& fetch, const Wake& wake);
  void wake_all(const Wake& wake);

 private:
  struct Log {
    List<Update, &Update::all_hook> fetches;
    bool is_far = false;
    uint64_t changes = 0;  // Of a mapped header, when the first fetch came.
    Instant next_look{};   // A far header is looked at by the first fetch.
  };
  struct DeadlineOf {
    using type = Instant;  // NOLINT(readability-identifier-naming)
    type operator()(const Update& fetch) const noexcept { return fetch.wait_until; }
  };

  static void leave(Update& fetch, const Wake& wake);

  std::unordered_map<void*, Log> logs_;
  boost::intrusive::multiset<
      Update, boost::intrusive::member_hook<Update, Update::DeadlineHook, &Update::deadline_hook>,
      boost::intrusive::key_of_value<DeadlineOf>, boost::intrusive::constant_time_size<false>>
      by_deadline_;
};

}  // namespace rdmo
