// SPDX-License-Identifier: BSD-2-Clause
// Gives a node the verbs link, on a fake device.
#pragma once

#include "../link/bound.hpp"
#include "../link/fake_verbs.hpp"
#include "link/verbs/link.hpp"
#include "node.hpp"

namespace rdmo::test {

inline LinkOpener verbs_opener(FakeFabric& fabric) {
  return [&fabric](const LinkContext& context, Address& self) {
    self.target = local_address("lo", AF_INET);
    auto port = std::make_shared<tcp::SharedListener>(context.poller, bound_to(self.target),
                                                      context.settings.timeout);
    LinkList links;
    const verbs::AdapterSource source{fabric.make_adapters(), self.target};
    // However slowly the test runs, its progress counts as prompt.
    links.push_back(std::make_unique<verbs::VerbsLink>(
        context, std::move(port), source, source.open(context.settings), [] { return Instant{}; }));
    return links;
  };
}

}  // namespace rdmo::test
