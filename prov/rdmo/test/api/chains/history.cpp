// SPDX-License-Identifier: BSD-2-Clause
// Gibbons and Korach's test for a register. A value's zone lies between the first end and the last start
// among its PUT and GETs. If the end comes first, the key held the value throughout, and else at some time in
// it.
#include "chains/history.hpp"

#include <algorithm>
#include <map>

namespace rdmo::test::chains {
namespace {

struct Zone {
  [[nodiscard]] bool is_held() const { return first_end < last_start; }

  uint64_t put_began;
  uint64_t first_end;
  uint64_t last_start;
};

}  // namespace

testing::AssertionResult is_linearizable(const std::vector<Event>& history) {
  std::map<uint64_t, Zone> zones{{0, {0, 1, 0}}};
  for (const Event& event : history) {
    if (event.is_put) zones[event.value] = {event.began, event.ended, event.began};
  }
  for (const Event& event : history) {
    if (event.is_put || event.ended == Event::kNever) continue;
    const auto found = zones.find(event.value);
    if (found == zones.end() || event.ended < found->second.put_began)
      return testing::AssertionFailure() << "a GET found " << event.value << " before any PUT of it";
    found->second.first_end = std::min(found->second.first_end, event.ended);
    found->second.last_start = std::max(found->second.last_start, event.began);
  }
  // Whichever way another zone runs, it conflicts with a held one under the same condition.
  for (const auto& [value, zone] : zones) {
    if (!zone.is_held()) continue;
    for (const auto& [other_value, other] : zones) {
      if (other_value != value && other.first_end < zone.last_start && zone.first_end < other.last_start)
        return testing::AssertionFailure() << other_value << " was there while " << value << " had to be";
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace rdmo::test::chains
