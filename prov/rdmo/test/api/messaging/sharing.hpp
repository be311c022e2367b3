// SPDX-License-Identifier: BSD-2-Clause
// Endpoints with a shared receive context, and nodes that send to them.
#pragma once

#include "messaging/transfer.hpp"

namespace rdmo::test::messaging {

struct Sharing {
  fi_threading threading = FI_THREAD_SAFE;
  fi_progress progress = FI_PROGRESS_MANUAL;
  fi_wait_obj wait = FI_WAIT_NONE;
  uint64_t bind_flags = 0;
  Settings settings{};
};

inline Options sharing_options(const Sharing& sharing = {}) {
  return {.caps = kDirectedCaps | FI_MULTI_RECV,
          .hints =
              [=](fi_info& hints) {
                hints.ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
                hints.domain_attr->threading = sharing.threading;
                hints.domain_attr->data_progress = sharing.progress;
              },
          .settings = sharing.settings,
          .enable = false};
}

inline Owned<fid_ep> open_shared_context(Node& node) {
  fid_ep* srx = nullptr;
  check(fi_srx_context(node.domain, node.info->rx_attr, &srx, nullptr));
  return Owned<fid_ep>(srx);
}

// Three endpoints with one context and one queue, and two senders. `base` only lends its domain and vector.
struct SharingGroup {
  static constexpr size_t kEndpoints = 3;

  explicit SharingGroup(const Sharing& sharing = {})
      : base(sharing_options(sharing)),
        cq(open_cq(base.domain, sharing.wait)),
        srx(open_shared_context(base)) {
    for (size_t i = 0; i < kEndpoints; ++i) add_endpoint(sharing.bind_flags);
  }

  // Its place in `endpoints` is its address for the senders.
  void add_endpoint(uint64_t bind_flags = 0) {
    fid_ep* ep = endpoints.emplace_back(open_bare_endpoint(base.domain, base.info.get())).get();
    check(fi_ep_bind(ep, &base.av->fid, 0));
    check(fi_ep_bind(ep, &srx->fid, 0));
    check(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV | bind_flags));
    check(fi_enable(ep));
    for (std::unique_ptr<Node>& sender : senders) sender->insert(name_of(ep));
  }
  fi_addr_t know(size_t sender) { return base.insert(senders[sender]->address()); }
  Completion next(Where where = Where::current()) { return wait_cq(cq.get(), where); }
  void drive() { fi_cq_read(cq.get(), nullptr, 0); }
  void sent(size_t sender, size_t count = 1) {
    for (size_t done = 0; done < count;) {
      wait_until([&] {
        drive();
        const std::optional<Completion> entry = poll_cq(senders[sender]->tx_cq);
        EXPECT_TRUE(!entry || entry->err == 0);
        done += entry ? 1 : 0;
        return entry.has_value();
      });
    }
  }
  // Returns once the sender's earlier messages to that endpoint have arrived.
  void settle(size_t sender, fi_addr_t endpoint) {
    Buffer marker(0);
    check(try_trecv(srx.get(), marker, {.tag = kMarker, .flags = FI_COMPLETION}));
    post([&] {
      drive();
      return fi_tinject(senders[sender]->ep, nullptr, 0, endpoint, kMarker);
    });
    if (next().op_context != &marker) fail("a receive completed that should not have");
  }

  static constexpr uint64_t kMarker = 0x7e57'0000'0000'0003;

  std::array<std::unique_ptr<Node>, 2> senders{std::make_unique<Node>(), std::make_unique<Node>()};
  Node base;
  Owned<fid_cq> cq;
  Owned<fid_ep> srx;
  std::vector<Owned<fid_ep>> endpoints;
};

}  // namespace rdmo::test::messaging
