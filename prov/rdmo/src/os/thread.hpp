// SPDX-License-Identifier: BSD-2-Clause
// Starts a thread of the provider's own.
#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>

namespace rdmo {

// Signals are the application's, so the thread starts with all of them blocked.
std::thread start_thread(const char* name, auto body) {
  struct SignalsBlocked {
    SignalsBlocked() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }

    sigset_t before{};
  } const blocked;
  return std::thread([name, body] {
    pthread_setname_np(pthread_self(), name);
    body();
  });
}

}  // namespace rdmo
