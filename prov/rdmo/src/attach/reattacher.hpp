// SPDX-License-Identifier: BSD-2-Clause
// The thread that attaches a process to its worker's successor, whether or not the program makes progress.
#pragma once

#include <mutex>
#include <thread>

#include "base/list.hpp"
#include "os/clock.hpp"

namespace rdmo {

class Attachment;

// Its state is under the attachment's mutex.
class Reattacher : Immovable {
 public:
  explicit Reattacher(Attachment& attachment) noexcept : attachment_(attachment) {}

  void start();
  // The attachment is closing.
  void join() noexcept;
  // Has an attempt begin now, and waits until that has ended or needs the endpoints' progress.
  void try_now(std::unique_lock<std::mutex>& lock);

 private:
  using Lock = std::unique_lock<std::mutex>;

  void run() noexcept;
  void watch(Lock& lock);
  void attach(Lock& lock);
  [[nodiscard]] bool recall_endpoints(Lock& lock);
  [[nodiscard]] bool await(Lock& lock, Instant deadline, auto done);
  void on_failed(const char* why) noexcept;
  void answer_callers() noexcept;

  Attachment& attachment_;
  // Calls of try_now: all, those before the current attempt began, and those that may return.
  uint64_t asked_ = 0;
  uint64_t trying_ = 0;
  uint64_t answered_ = 0;
  bool warned_ = false;
  std::thread thread_;
};

}  // namespace rdmo
