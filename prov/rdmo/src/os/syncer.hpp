// SPDX-License-Identifier: BSD-2-Clause
// Threads that wait for storage, so that an endpoint does not. None starts before the first sync.
#pragma once

#include <condition_variable>
#include <deque>
#include <thread>
#include <vector>

#include "os/durable_file.hpp"
#include "os/poller.hpp"

namespace rdmo {

class Syncer final : Poller::Handler, Immovable {
 public:
  struct Job {
    enum class State : uint8_t { kRunning, kSynced, kFailed };

    std::shared_ptr<DurableFile> file;
    Bytes memory;
    std::atomic<State> state = State::kRunning;
  };

  // The poller becomes readable when a job ends.
  explicit Syncer(Poller& poller) : poller_(poller) {}
  // Waits for the syncs that have begun.
  ~Syncer();

  // Throws. The job is dropped if the caller lets go of it before it has begun.
  [[nodiscard]] std::shared_ptr<const Job> start(std::shared_ptr<DurableFile> file, Bytes memory);

 private:
  void on_ready(uint32_t epoll_events) override;
  void run() noexcept;

  Poller& poller_;
  Fd bell_;
  Poller::Watch watch_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::weak_ptr<Job>> jobs_;
  size_t idle_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace rdmo
