// SPDX-License-Identifier: BSD-2-Clause
// The order among one connection's waiting requests. A request stands in a lane for each thing that it must
// keep its turn at, such as a log, and runs when it is first in all of them.
#pragma once

#include <list>
#include <unordered_map>
#include <vector>

#include "base/list.hpp"

namespace rdmo {

class Lanes : Immovable {
 public:
  using Key = const void*;

  class Member {
   public:
    [[nodiscard]] bool is_first() const noexcept { return lanes_ahead_ == 0; }

   protected:
    ~Member() = default;

    // The last request before this one has left.
    virtual void on_first() noexcept = 0;

   private:
    friend class Lanes;

    struct Place {
      Key lane;
      std::list<Member*>::iterator at;
    };

    std::vector<Place> places_;
    size_t lanes_ahead_ = 0;  // Its lanes in which it is not yet the first.
  };

  [[nodiscard]] bool is_occupied(Key key) const noexcept { return !lanes_.empty() && lanes_.contains(key); }
  // Of an occupied lane, in order.
  [[nodiscard]] const std::list<Member*>& members(Key key) const { return lanes_.at(key); }

  // Joining the lane that it joined last changes nothing. Neither does a call that throws.
  void join(Member& member, Key key) {
    if (is_occupied(key) && lanes_.at(key).back() == &member) return;
    std::list<Member*> place{&member};
    member.places_.push_back({key, place.begin()});
    try {
      std::list<Member*>& lane = lanes_[key];
      if (!lane.empty()) ++member.lanes_ahead_;
      lane.splice(lane.end(), place);
    } catch (...) {
      member.places_.pop_back();
      throw;
    }
  }

  void leave_all(Member& member) noexcept {
    for (const Member::Place& place : member.places_) {
      const auto lane = lanes_.find(place.lane);
      const bool was_first = place.at == lane->second.begin();
      lane->second.erase(place.at);
      if (lane->second.empty()) {
        lanes_.erase(lane);
      } else if (was_first && --lane->second.front()->lanes_ahead_ == 0) {
        lane->second.front()->on_first();
      }
    }
    member.places_.clear();
    member.lanes_ahead_ = 0;
  }

 private:
  std::unordered_map<Key, std::list<Member*>> lanes_;
};

}  // namespace rdmo
