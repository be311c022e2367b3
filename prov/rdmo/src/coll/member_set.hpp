// SPDX-License-Identifier: BSD-2-Clause
// An ordered set of entries of an address vector. A call that throws has changed nothing.
#pragma once

#include <rdma/fabric.h>

#include <algorithm>
#include <span>
#include <vector>

namespace rdmo::coll {

class MemberSet {
 public:
  [[nodiscard]] std::span<const fi_addr_t> members() const noexcept { return members_; }
  [[nodiscard]] bool contains(fi_addr_t member) const noexcept {
    return member < is_member_.size() && is_member_[member];
  }

  // Appends. False if it is there already.
  bool insert(fi_addr_t member) {
    if (contains(member)) return false;
    if (member >= is_member_.size()) is_member_.resize(member + 1);
    members_.push_back(member);
    is_member_[member] = true;
    return true;
  }
  // False if it is not there.
  bool remove(fi_addr_t member) noexcept {
    return remove_if([&](fi_addr_t each) { return each == member; }) != 0;
  }

  // `other` may be this set.
  void unite(const MemberSet& other) {
    MemberSet both = *this;
    for (const fi_addr_t member : other.members_) both.insert(member);
    *this = std::move(both);
  }
  void intersect(const MemberSet& other) noexcept {
    remove_if([&](fi_addr_t each) { return !other.contains(each); });
  }
  void subtract(const MemberSet& other) noexcept {
    remove_if([&](fi_addr_t each) { return other.contains(each); });
  }

 private:
  size_t remove_if(auto goes) noexcept {
    return std::erase_if(members_, [&](fi_addr_t each) {
      if (goes(each)) is_member_[each] = false;
      return !contains(each);
    });
  }

  std::vector<fi_addr_t> members_;
  std::vector<bool> is_member_;
};

}  // namespace rdmo::coll
