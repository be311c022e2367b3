// SPDX-License-Identifier: BSD-2-Clause
// Endpoints that join groups, and a process for each.
#pragma once

#include <rdma/fi_collective.h>

#include <deque>

#include "harness/harness.hpp"

namespace rdmo::test::collectives {

inline constexpr uint64_t kCaps = FI_TAGGED | FI_COLLECTIVE;

using Ranks = std::vector<fi_addr_t>;

// The end of a join. `err` is 0 for a success.
struct JoinEnd : fi_eq_err_entry {
  std::string text;
};

// A node with an event queue. It closes the sets and the groups that it has made.
class Member {
 public:
  explicit Member(const Options& options = {.caps = kCaps});
  ~Member();

  fid_av_set* make_set(const Ranks& ranks, uint64_t flags = 0);
  // The member is the context of the join.
  fid_mc* begin_join(const Ranks& ranks, uint64_t set_flags = 0, fi_addr_t parent = FI_ADDR_NOTAVAIL);
  JoinEnd wait_join(Where where = Where::current());
  // Fails unless the join succeeds, and returns the group's address.
  fi_addr_t join(const Ranks& ranks, Where where = Where::current());
  void leave_all() { groups_.clear(); }

  void barrier(fi_addr_t group, Where where = Where::current());

  Node node;
  fid_eq* eq = nullptr;
  fi_addr_t rank = 0;  // Its index in every address vector.
  Ranks everyone;

 private:
  Owned<fid_eq> eq_;
  std::vector<Owned<fid_av_set>> sets_;
  std::vector<Owned<fid_mc>> groups_;
};

// Members in this process, which know each other.
class Circle : public std::deque<Member> {
 public:
  explicit Circle(size_t size, const Options& options = {.caps = kCaps});
  // Returns each member's address of the group.
  std::vector<fi_addr_t> join();
};

// Members in child processes, which know each other when `body` begins.
class Crew : public std::deque<Peer> {
 public:
  Crew(size_t size, const std::function<void(Member&, Channel& parent)>& body,
       const Options& options = {.caps = kCaps});

  // For each member other than `absent`: await, or notify.
  void await(size_t absent = SIZE_MAX, Where where = Where::current());
  void notify(size_t absent = SIZE_MAX, Where where = Where::current());
};

}  // namespace rdmo::test::collectives
