#pragma once

#include "base/bytes.hpp"

namespace rdmo::verbs {

// What a FramePipe and a JobQueue tell their RcConnection.
class RcCallbacks {
 public:
  virtual void deliver(Bytes frame) = 0;
  // The connection cannot go on. `error` is for on_closed.
  virtual void fail(int error) noexcept = 0;
  // There is work for the next progress.
  virtual void schedule() noexcept = 0;

 protected:
  ~RcCallbacks() = default;
};

}  // namespace rdmo::verbs
