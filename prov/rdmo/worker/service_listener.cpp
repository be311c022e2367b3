// SPDX-License-Identifier: BSD-2-Clause
#include "worker/service_listener.hpp"

#include <sys/socket.h>

#include "link/shm/socket.hpp"
#include "os/listener.hpp"

namespace rdmo::worker {
namespace {

// A service that runs has accepted its callers by then.
constexpr Instant kLookDelay = std::chrono::milliseconds(10);
// Further callers stay in the kernel's queue.
constexpr size_t kMaxHeldCallers = 1024;

}  // namespace

ServiceListener::ServiceListener(Poller& poller, std::vector<Fd> sockets, const Referral& referral)
    : poller_(poller), referral_(referral), to_service_(std::move(sockets.front())) {
  for (Fd& socket : std::span(sockets).subspan(1)) sockets_.emplace_back(*this, std::move(socket));
}

// A caller that cannot be passed on sees a hang-up, and dials again.
ServiceListener::~ServiceListener() {
  pass_on();
  for (const Fd& caller : silent_) (void)shm::pass_memory(to_service_, caller);
}

void ServiceListener::Socket::on_ready(uint32_t /*epoll_events*/) {
  watch.stop();
  is_watched = false;
  owner.look_at_ = std::min(owner.look_at_, now() + kLookDelay);
}

unsigned ServiceListener::pump() {
  if (look_at_ == kNever || now() < look_at_) return 0;
  look_at_ = now() + kLookDelay;
  look();
  if (silent_.empty() && for_service_.empty()) look_at_ = kNever;
  return 1;
}

bool ServiceListener::has_room() const noexcept {
  return silent_.size() + for_service_.size() < kMaxHeldCallers;
}

void ServiceListener::look() {
  if (!has_room()) std::erase_if(for_service_, has_hung_up);
  for (Fd& caller : std::exchange(silent_, {})) sort(std::move(caller), false);
  for (Socket& socket : sockets_) {
    if (socket.is_watched) continue;
    accept_all(socket);
    socket.watch.start(poller_, socket.fd.get(), EPOLLIN, socket);
    socket.is_watched = true;
  }
  pass_on();
}

void ServiceListener::accept_all(Socket& socket) {
  for (size_t i = 0; i < kMaxHeldCallers && has_room(); ++i) {
    Fd caller = accept_from(socket.fd);
    if (!caller) return;
    sort(std::move(caller), true);
  }
}

// A query that comes too late goes to the service, and its sender asks again.
void ServiceListener::sort(Fd caller, bool may_wait) {
  ReferralQuery first;
  const ssize_t got = recv(caller.get(), &first, sizeof first, MSG_PEEK | MSG_DONTWAIT);
  if (got == sizeof first && first == ReferralQuery{}) {
    (void)recv(caller.get(), &first, sizeof first, MSG_DONTWAIT);
    (void)send(caller.get(), &referral_, sizeof referral_, MSG_NOSIGNAL | MSG_DONTWAIT);
  } else if (got < 0 && errno == EAGAIN && may_wait) {
    silent_.push_back(std::move(caller));
  } else if (!has_hung_up(caller)) {
    for_service_.push_back(std::move(caller));
  }
}

void ServiceListener::pass_on() noexcept {
  while (!for_service_.empty() && shm::pass_memory(to_service_, for_service_.front()) == 0)
    for_service_.pop_front();
}

}  // namespace rdmo::worker
