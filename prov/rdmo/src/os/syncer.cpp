// SPDX-License-Identifier: BSD-2-Clause
#include "os/syncer.hpp"

#include <sys/eventfd.h>

#include "os/cancellation.hpp"
#include "os/thread.hpp"

namespace rdmo {
namespace {

constexpr size_t kMostSyncThreads = 16;

}  // namespace

Syncer::~Syncer() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

std::shared_ptr<const Syncer::Job> Syncer::start(std::shared_ptr<DurableFile> file, Bytes memory) {
  if (!bell_) {
    Fd bell = Fd::open("eventfd", [] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
    watch_.start(poller_, bell.get(), EPOLLIN, *this);
    bell_ = std::move(bell);
  }
  auto job = std::make_shared<Job>();
  job->file = std::move(file);
  job->memory = memory;
  {
    const std::lock_guard lock(mutex_);
    if (idle_ <= jobs_.size() && threads_.size() < kMostSyncThreads) {
      threads_.reserve(kMostSyncThreads);
      threads_.push_back(start_thread("rdmo-sync", [this] { run(); }));
      ++idle_;
    }
    jobs_.emplace_back(job);
  }
  changed_.notify_one();
  return job;
}

void Syncer::on_ready(uint32_t /*epoll_events*/) {
  const NoCancel no_cancel;
  eventfd_t count = 0;
  eventfd_read(bell_.get(), &count);
}

void Syncer::run() noexcept {
  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [&] { return stopping_ || !jobs_.empty(); });
    if (stopping_) return;
    const std::shared_ptr<Job> job = jobs_.front().lock();
    jobs_.pop_front();
    if (!job) continue;
    --idle_;
    lock.unlock();
    const bool synced = job->file->sync(job->memory);
    lock.lock();
    ++idle_;
    job->state = synced ? Job::State::kSynced : Job::State::kFailed;
    eventfd_write(bell_.get(), 1);
  }
}

}  // namespace rdmo
