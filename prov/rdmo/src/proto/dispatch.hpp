// SPDX-License-Identifier: BSD-2-Clause
// Hands what a link delivers on one connection to the role that it is for.
#pragma once

#include "proto/roles.hpp"

namespace rdmo {

class Dispatcher final : public ConnectionRecord, Channel::Receiver {
 public:
  Dispatcher(Roles& roles, ClosedList& closed, std::unique_ptr<Channel> adopted)
      : ConnectionRecord(roles.context.pending(), closed, std::move(adopted), roles.mapping_quota),
        roles_(roles) {
    channel().set_receiver(*this);
  }

 private:
  void on_frame(Bytes frame) override;
  void on_frames(FrameRun& run) override;
  void on_closed(int reason) override;
  void on_drained() override;
  MutableBytes body_space(size_t left) override;
  void on_body(size_t bytes) override;

  void on_request(Bytes frame);
  void on_done(Bytes frame);
  RunEnd on_messages(FrameRun& run);
  void on_any_frame(Bytes frame);
  void on_other(FrameType type, Bytes frame);
  void on_control(FrameType type, Bytes frame);
  void on_data(Bytes frame);
  void on_handles(Bytes frame);
  void on_position(const PositionFrame& frame);

  Roles& roles_;
  // The body that follows the latest Body frame.
  size_t body_left_ = 0;
  bool body_is_result_ = false;
};

}  // namespace rdmo
