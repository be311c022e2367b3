#include "link/tcp/shared_listener.hpp"

#include <cerrno>

#include "link/tcp/socket.hpp"
#include "os/log.hpp"
#include "wire/referral.hpp"

namespace rdmo::tcp {

// A socket that has yet to send its preamble, or whose channel has gone.
class SharedListener::PendingSocket final : Poller::Handler {
 public:
  PendingSocket(SharedListener& owner, Fd socket, bool lingering)
      : owner_(owner), socket_(std::move(socket)), lingering_(lingering) {
    watch_.start(owner.poller_, socket_.get(), EPOLLIN, *this);
  }

  // May destroy this object.
  void on_ready(uint32_t /*epoll_events*/) override {
    const bool stays = lingering_ ? discard_input(socket_) && has_unacknowledged(socket_) : read_preamble();
    if (!stays) owner_.pending_.erase(position);
  }

  void before_closing() const noexcept { discard_input(socket_); }

  std::list<PendingSocket>::iterator position;

 private:
  // True while more of the preamble is to come.
  bool read_preamble() {
    const ssize_t result = receive_some(socket_, MutableBytes(preamble_).subspan(received_));
    if (result < 0) return result == -EAGAIN;
    received_ += static_cast<size_t>(result);
    if (received_ < preamble_.size()) return true;
    if (load<ReferralQuery>(preamble_.data()) != ReferralQuery{}) hand_over(load<Preamble>(preamble_.data()));
    return false;
  }

  void hand_over(const Preamble& preamble) noexcept {
    const auto link = static_cast<size_t>(preamble.link);
    if (preamble != Preamble{.link = preamble.link} || link >= kLinkKinds) {
      log_warn("a connection was refused: it is not from this version of rdmo");
      return;
    }
    if (!owner_.handlers_[link]) return;
    watch_.stop();
    try {
      owner_.handlers_[link](std::move(socket_));
    } catch (const std::exception& error) {
      log_warn("a connection was refused: %s", error.what());
    }
  }

  SharedListener& owner_;
  Fd socket_;
  Poller::Watch watch_;
  bool lingering_;
  std::array<std::byte, sizeof(Preamble)> preamble_{};
  size_t received_ = 0;
};

SharedListener::SharedListener(Poller& poller, std::vector<Fd> bound, std::chrono::seconds timeout,
                               size_t pending_limit)
    : poller_(poller), timeout_(timeout), pending_limit_(pending_limit) {
  for (Fd& each : bound) {
    listeners_.emplace_back(poller, std::move(each), [this](Fd socket) {
      tune_socket(socket, timeout_);
      add_pending(std::move(socket), false).on_ready(EPOLLIN);
      while (pending_.size() > pending_limit_) pending_.pop_front();
    });
  }
}

SharedListener::~SharedListener() {
  for (const PendingSocket& pending : pending_) pending.before_closing();
}

void SharedListener::retire(Fd socket) noexcept {
  if (!discard_input(socket) || !has_unacknowledged(socket)) return;
  // Input that met a closed socket would be answered with a reset.
  shutdown(socket.get(), SHUT_WR);
  try {
    add_pending(std::move(socket), true);
  } catch (const std::exception& error) {
    log_info("a connection was closed abruptly: %s", error.what());
  }
}

SharedListener::PendingSocket& SharedListener::add_pending(Fd socket, bool lingering) {
  const auto position = pending_.emplace(pending_.end(), *this, std::move(socket), lingering);
  position->position = position;
  return *position;
}

}  // namespace rdmo::tcp
