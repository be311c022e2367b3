// Either end of the connection between a target's process and its worker.
#pragma once

#include "link/link_set.hpp"
#include "proto/core/outbox.hpp"

namespace rdmo {

class ControlChannel : Channel::Receiver, Immovable {
 public:
  // Not closed, from either side.
  [[nodiscard]] bool alive() const noexcept { return error_ == 0; }
  [[nodiscard]] int error() const noexcept { return error_; }

 protected:
  ControlChannel(LinkSet& links, PendingWork& pending, std::unique_ptr<Channel> channel)
      : links_(links), outbox_(pending, std::move(channel)) {
    outbox_.channel()->set_receiver(*this);
    links_.count_channel(outbox_.channel()->link(), 1);
  }
  ~ControlChannel() { hang_up(); }

  // False if it is malformed, which ends the connection.
  [[nodiscard]] virtual bool on_control(Bytes frame) = 0;

  void fail(int error) noexcept {
    if (error_ == 0) error_ = error;
  }

  // Not from within a link's call. Afterwards no job of the channel's touches memory.
  void hang_up() noexcept {
    fail(ECONNRESET);
    if (outbox_.channel() == nullptr) return;
    Link& link = outbox_.channel()->link();
    outbox_.close();
    links_.count_channel(link, -1);
  }

  Outbox& outbox() noexcept { return outbox_; }
  // Null once we have hung up.
  [[nodiscard]] Channel* channel() const noexcept { return outbox_.channel(); }
  // Null unless the other end is on this host.
  [[nodiscard]] shm::ShmChannel* neighbour() const noexcept {
    return channel() != nullptr && channel()->link().kind() == LinkKind::kShm
               ? static_cast<shm::ShmChannel*>(channel())
               : nullptr;
  }

 private:
  void on_frame(Bytes frame) final {
    try {
      if (alive() && (!on_control(frame) || outbox_.overflowing())) fail(EPROTO);
    } catch (const std::bad_alloc&) {
      fail(ENOMEM);
    }
  }
  void on_closed(int error) final { fail(error); }
  void on_drained() final {}
  MutableBytes body_space(size_t /*left*/) final { return {}; }
  void on_body(size_t /*bytes*/) final { fail(EPROTO); }

  LinkSet& links_;
  Outbox outbox_;
  int error_ = 0;
};

}  // namespace rdmo
