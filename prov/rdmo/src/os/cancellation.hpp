// SPDX-License-Identifier: BSD-2-Clause
// pthread_cancel unwinds a thread from within send, close and most other system calls, where our state is
// half changed. So it may act only where a blocking call waits, and is put off everywhere else.
#pragma once

#include <pthread.h>

#include "base/list.hpp"

namespace rdmo {

// Puts cancellation off for a scope, at the cost of two atomics. Calls that set something up hold one
// throughout. The data path holds one around each system call and each call into another library.
class NoCancel : Immovable {
 public:
  NoCancel() noexcept { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  ~NoCancel() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace rdmo
