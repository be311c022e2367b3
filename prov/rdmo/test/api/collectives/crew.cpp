// SPDX-License-Identifier: BSD-2-Clause
#include "collectives/crew.hpp"

namespace rdmo::test::collectives {
namespace {

Options not_enabled(Options options) {
  options.enable = false;
  return options;
}

}  // namespace

Member::Member(const Options& options) : node(not_enabled(options)) {
  fi_eq_attr attr{};
  attr.wait_obj = options.wait;
  check(fi_eq_open(node.fabric, &attr, &eq, nullptr));
  eq_.reset(eq);
  check(fi_ep_bind(node.ep, &eq->fid, 0));
  check(fi_enable(node.ep));
}

Member::~Member() {
  leave_all();
  node.close_endpoint();
}

fid_av_set* Member::make_set(const Ranks& ranks, uint64_t flags) {
  fi_av_set_attr attr{};
  attr.start_addr = attr.end_addr = FI_ADDR_NOTAVAIL;
  attr.flags = flags;
  fid_av_set* set = nullptr;
  check(fi_av_set(node.av, &attr, &set, nullptr));
  sets_.emplace_back(set);
  for (const fi_addr_t each : ranks) check(fi_av_set_insert(set, each));
  return set;
}

fid_mc* Member::begin_join(const Ranks& ranks, uint64_t set_flags, fi_addr_t parent) {
  fid_mc* group = nullptr;
  check(fi_join_collective(node.ep, parent, make_set(ranks, set_flags), 0, &group, this));
  return groups_.emplace_back(group).get();
}

JoinEnd Member::wait_join(Where where) {
  JoinEnd end{};
  uint32_t kind = 0;
  ssize_t result = 0;
  fi_eq_err_entry* entry = &end;
  wait_until([&] { return (result = fi_eq_read(eq, &kind, entry, sizeof *entry, 0)) != -FI_EAGAIN; }, where);
  if (result == -FI_EAVAIL) {
    check(fi_eq_readerr(eq, entry, 0), where);
    end.text = fi_eq_strerror(eq, end.prov_errno, end.err_data, nullptr, 0);
  } else if (check(result, where) != sizeof(fi_eq_entry) || kind != FI_JOIN_COMPLETE) {
    fail("an event that is not the end of a join", where);
  }
  if (end.context != this) fail("a join's event has another context", where);
  return end;
}

fi_addr_t Member::join(const Ranks& ranks, Where where) {
  fid_mc* group = begin_join(ranks);
  const JoinEnd end = wait_join(where);
  if (end.err != 0 || end.fid != &group->fid) fail("a join has failed: " + end.text, where);
  return fi_mc_addr(group);
}

void Member::barrier(fi_addr_t group, Where where) {
  check(fi_barrier(node.ep, group, nullptr), where);
  node.tx_ok(1, where);
}

Circle::Circle(size_t size, const Options& options) {
  while (this->size() != size) emplace_back(options);
  for (fi_addr_t rank = 0; rank != size; ++rank) {
    at(rank).rank = rank;
    for (Member& member : *this) member.everyone.push_back(member.node.insert(at(rank).node.address()));
  }
}

std::vector<fi_addr_t> Circle::join() {
  std::vector<fi_addr_t> groups;
  for (Member& member : *this) groups.push_back(fi_mc_addr(member.begin_join(member.everyone)));
  for (Member& member : *this) {
    if (const JoinEnd end = member.wait_join(); end.err != 0) fail("a join has failed: " + end.text);
  }
  return groups;
}

Crew::Crew(size_t size, const std::function<void(Member&, Channel&)>& body, const Options& options) {
  for (fi_addr_t rank = 0; rank != size; ++rank) {
    emplace_back([&](Channel& parent) {
      Member member(options);
      member.rank = rank;
      parent.send(member.node.address());
      while (member.everyone.size() != size)
        member.everyone.push_back(member.node.insert(parent.receive<Address>()));
      body(member, parent);
    });
  }
  std::vector<Address> names;
  for (Peer& peer : *this) names.push_back(peer.receive<Address>());
  for (Peer& peer : *this) peer.send_bytes(names.data(), names.size() * sizeof(Address));
}

void Crew::await(size_t absent, Where where) {
  for (size_t rank = 0; rank != size(); ++rank) {
    if (rank != absent) at(rank).await(where);
  }
}

void Crew::notify(size_t absent, Where where) {
  for (size_t rank = 0; rank != size(); ++rank) {
    if (rank != absent) at(rank).notify(where);
  }
}

}  // namespace rdmo::test::collectives
