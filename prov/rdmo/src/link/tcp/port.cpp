#include "link/tcp/port.hpp"

#include <cerrno>

#include "link/tcp/socket.hpp"
#include "os/log.hpp"

namespace rdmo::tcp {

// A socket that has yet to send its preamble, or whose channel has gone.
class Port::Guest final : Poller::Handler {
 public:
  Guest(Port& port, Fd socket, bool leaving) : port_(port), socket_(std::move(socket)), leaving_(leaving) {
    watch_.start(port.poller_, socket_.get(), EPOLLIN, *this);
  }

  // May destroy this guest.
  void on_ready(uint32_t /*epoll_events*/) override {
    const bool stays = leaving_ ? discard_input(socket_) && has_unacknowledged(socket_) : read_preamble();
    if (!stays) port_.guests_.erase(place);
  }

  void before_closing() const noexcept { discard_input(socket_); }

  std::list<Guest>::iterator place;

 private:
  // True while more of it is to come.
  bool read_preamble() {
    const ssize_t result = receive_some(socket_, MutableBytes(preamble_).subspan(received_));
    if (result < 0) return result == -EAGAIN;
    received_ += static_cast<size_t>(result);
    if (received_ < preamble_.size()) return true;
    hand_over(load<Preamble>(preamble_.data()));
    return false;
  }

  void hand_over(const Preamble& preamble) noexcept {
    const auto link = static_cast<size_t>(preamble.link);
    if (preamble != Preamble{.link = preamble.link} || link >= kLinkKinds) {
      log_warn("a connection was refused: it is not from this version of rdmo");
      return;
    }
    if (!port_.takers_[link]) return;
    watch_.stop();
    try {
      port_.takers_[link](std::move(socket_));
    } catch (const std::exception& error) {
      log_warn("a connection was refused: %s", error.what());
    }
  }

  Port& port_;
  Fd socket_;
  Poller::Watch watch_;
  bool leaving_;
  std::array<std::byte, sizeof(Preamble)> preamble_{};
  size_t received_ = 0;
};

Port::Port(Poller& poller, NetAddress& where, std::chrono::seconds timeout)
    : poller_(poller),
      timeout_(timeout),
      guest_limit_(stranger_limit()),
      listener_(poller, bind_socket(where), [this](Fd socket) {
        tune_socket(socket, timeout_);
        admit(std::move(socket), false).on_ready(EPOLLIN);
        while (guests_.size() > guest_limit_) guests_.pop_front();
      }) {}

Port::~Port() {
  for (const Guest& guest : guests_) guest.before_closing();
}

void Port::retire(Fd socket) noexcept {
  if (!discard_input(socket) || !has_unacknowledged(socket)) return;
  // Input that met a closed socket would be answered with a reset.
  shutdown(socket.get(), SHUT_WR);
  try {
    admit(std::move(socket), true);
  } catch (const std::exception& error) {
    log_info("a connection was closed abruptly: %s", error.what());
  }
}

Port::Guest& Port::admit(Fd socket, bool leaving) {
  const auto place = guests_.emplace(guests_.end(), *this, std::move(socket), leaving);
  place->place = place;
  return *place;
}

}  // namespace rdmo::tcp
