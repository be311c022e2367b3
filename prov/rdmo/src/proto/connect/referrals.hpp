// SPDX-License-Identifier: BSD-2-Clause
// Asks the listening sockets of named services that do not answer where their workers are.
#pragma once

#include <list>

#include "proto/core/context.hpp"
#include "wire/referral.hpp"

namespace rdmo {

class Referrals : Immovable {
 public:
  struct Answer {
    PeerRef service;
    Referral referral;
  };

  explicit Referrals(Context& context) noexcept : context_(context) {}

  // Does nothing while a recent query to that service is open. A query that fails is simply over.
  void ask(Peer& service) noexcept;
  void cancel(const Peer& service) noexcept;
  [[nodiscard]] std::optional<Answer> take_answer() noexcept;

 private:
  struct Query final : Poller::Handler {
    Query(Peer& peer, Fd connecting) noexcept : service(&peer), socket(std::move(connecting)) {}
    void on_ready(uint32_t epoll_events) override;

    PeerRef service;
    Fd socket;  // Empty once the query is over.
    Poller::Watch watch;
    Instant began = now();
    Instant patience{};
    bool was_sent = false;
    size_t received = 0;
    Referral referral;
  };

  [[nodiscard]] Fd connect(const Address& service) const;

  Context& context_;
  std::list<Query> queries_;  // Oldest first.
};

}  // namespace rdmo
