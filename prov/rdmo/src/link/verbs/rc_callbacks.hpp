#pragma once

#include "link/verbs/device.hpp"

namespace rdmo::verbs {

// What a FramePipe, a JobQueue and a Responder tell their RcConnection.
class RcCallbacks {
 public:
  virtual void deliver(Bytes frame) = 0;
  virtual void on_control(const Control& message) noexcept = 0;
  // The peer has given out a key. This comes before the frame that has it.
  virtual void on_peer_lends() noexcept = 0;
  // The peer's NIC has answered for the first time.
  virtual void on_path_works() noexcept = 0;
  // A request of the responder's has failed. This destroys the responder.
  virtual void on_responder_failed(ibv_wc_status status) noexcept = 0;
  // The connection cannot go on. `error` is for on_closed.
  virtual void fail(int error) noexcept = 0;
  // There is something to report in the next progress.
  virtual void schedule() noexcept = 0;
  // There is something to post at the link's next flush.
  virtual void defer() noexcept = 0;

 protected:
  ~RcCallbacks() = default;
};

}  // namespace rdmo::verbs
