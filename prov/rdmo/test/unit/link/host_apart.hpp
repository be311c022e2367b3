// SPDX-License-Identifier: BSD-2-Clause
// Gives a host a table of descriptors of its own, as another process would have, since RLIMIT_NOFILE holds
// for each table. A thread has that table, and runs only while the test's waits for it.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "harness.hpp"

namespace rdmo::test {

class HostApart : Immovable {
 public:
  // The descriptors that are open now are in both tables.
  explicit HostApart(Host& host) : host_(host), thread_([this] { serve(); }) {
    run([] { EXPECT_EQ(unshare(CLONE_FILES), 0); });
    host_.progress_elsewhere = [this] {
      unsigned events = 0;
      run([&] { events = host_.progress_here(); });
      return events;
    };
  }

  // The host's link goes with its descriptors.
  ~HostApart() {
    host_.progress_elsewhere = nullptr;
    run([&] {
      host_.accepted.clear();
      host_.dialled.clear();
      host_.link.reset();
      is_over_ = true;
    });
    thread_.join();
  }

  // For whatever uses the host's descriptors.
  void run(std::function<void()> task) {
    std::unique_lock lock(mutex_);
    task_ = std::move(task);
    changed_.notify_one();
    changed_.wait(lock, [&] { return !task_; });
  }

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    while (!is_over_) {
      changed_.wait(lock, [&] { return !!task_; });
      std::exchange(task_, nullptr)();
      changed_.notify_one();
    }
  }

  Host& host_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::function<void()> task_;
  bool is_over_ = false;
  std::thread thread_;
};

}  // namespace rdmo::test
