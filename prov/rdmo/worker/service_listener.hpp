// SPDX-License-Identifier: BSD-2-Clause
// Answers for a named service that does not: it accepts the callers that wait on the service's sockets, tells
// those that ask where the proxy is, and passes the others on to the service.
#pragma once

#include <deque>
#include <list>

#include "os/poller.hpp"
#include "wire/referral.hpp"

namespace rdmo::worker {

class ServiceListener : Immovable {
 public:
  // `sockets` are as in control::OpenEndpoint.
  ServiceListener(Poller& poller, std::vector<Fd> sockets, const Referral& referral);
  ~ServiceListener();

  unsigned pump();
  [[nodiscard]] Instant deadline() const noexcept { return look_at_; }

 private:
  struct Socket final : Poller::Handler {
    Socket(ServiceListener& listener, Fd listening) noexcept : owner(listener), fd(std::move(listening)) {}
    void on_ready(uint32_t epoll_events) override;

    ServiceListener& owner;
    Fd fd;
    Poller::Watch watch;
    bool is_watched = false;
  };

  void look();
  void accept_all(Socket& socket);
  void sort(Fd caller, bool may_wait);
  void pass_on() noexcept;
  [[nodiscard]] bool has_room() const noexcept;

  Poller& poller_;
  const Referral referral_;
  Fd to_service_;
  std::list<Socket> sockets_;
  std::vector<Fd> silent_;      // Callers that had sent nothing at the last look.
  std::deque<Fd> for_service_;  // Callers that to_service_ has had no room for.
  Instant look_at_{};
};

}  // namespace rdmo::worker
