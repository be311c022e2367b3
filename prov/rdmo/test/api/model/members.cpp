// SPDX-License-Identifier: BSD-2-Clause
#include "model/members.hpp"

#include <unistd.h>

namespace rdmo::test::model {

std::jthread start_vital_thread(std::function<void()> body) {
  return std::jthread([run = std::move(body)] {
    try {
      run();
    } catch (const std::exception& error) {
      ADD_FAILURE() << "in child " << getpid() << ": " << error.what();
      std::fflush(nullptr);
      _exit(EXIT_FAILURE);
    }
  });
}

}  // namespace rdmo::test::model
