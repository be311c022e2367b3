// SPDX-License-Identifier: BSD-2-Clause
#include "harness/pair.hpp"

#include <gtest/gtest.h>

namespace rdmo::test {
namespace {

void play(Channel& channel, const Options& options, const Role& role, Where where) {
  Side self(channel, options, where);
  role(self);
  if (testing::Test::HasFatalFailure()) fail("an assertion failed", where);
  self.barrier(where);
}

}  // namespace

void run_pair(const Role& parent, const Role& child, Where where) { run_pair({}, {}, parent, child, where); }

void run_pair(const Options& options, const Role& parent, const Role& child, Where where) {
  run_pair(options, options, parent, child, where);
}

void run_pair(const Options& parent_options, const Options& child_options, const Role& parent,
              const Role& child, Where where) {
  Peer peer([&](Channel& channel) { play(channel, child_options, child, where); }, where);
  play(peer, parent_options, parent, where);
  peer.join(where);
}

}  // namespace rdmo::test
