// SPDX-License-Identifier: BSD-2-Clause
#include "attach/reattacher.hpp"

#include <rdma/fi_errno.h>

#include "attach/attachment.hpp"
#include "os/error.hpp"
#include "os/log.hpp"
#include "os/thread.hpp"

namespace rdmo {
namespace {

using std::chrono::milliseconds;

// How often the worker's socket is looked at. A program that makes progress sees its end sooner.
constexpr Instant kWatchPeriod = milliseconds(100);
// The pause between attempts doubles, within these bounds.
constexpr Instant kFirstRetry = milliseconds(5);
constexpr Instant kLongestRetry = milliseconds(250);
constexpr Instant kLongestRetryIfRefused = std::chrono::seconds(4);
// Initiators wait during a recall, so one that does not end is given up, and tried again ever more seldom.
constexpr Instant kLongestRecall = milliseconds(500);
constexpr Instant kLongestRecallPause = std::chrono::seconds(16);
constexpr Instant kEndpointLook = milliseconds(5);

// Runs `step` without the lock.
void unlocked(std::unique_lock<std::mutex>& lock, auto step) {
  lock.unlock();
  const auto relock = [](std::unique_lock<std::mutex>* its) { its->lock(); };
  const std::unique_ptr<std::unique_lock<std::mutex>, decltype(relock)> guard(&lock, relock);
  step();
}

}  // namespace

void Reattacher::start() {
  try {
    thread_ = start_thread("rdmo-attach", [this] { run(); });
  } catch (const std::system_error& error) {
    log_warn("no thread can be started, so a worker that ends will not be replaced: %s", error.what());
  }
}

void Reattacher::join() noexcept {
  attachment_.changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void Reattacher::try_now(Lock& lock) {
  if (!thread_.joinable()) return;
  const uint64_t ticket = ++asked_;
  attachment_.changed_.notify_all();
  attachment_.changed_.wait_for(lock, attachment_.settings_.timeout, [&] { return answered_ >= ticket; });
}

void Reattacher::answer_callers() noexcept {
  answered_ = attachment_.phase_ == Attachment::Phase::kGone ? trying_ : asked_;
  attachment_.changed_.notify_all();
}

void Reattacher::run() noexcept {
  Lock lock(attachment_.mutex_);
  for (Instant pause = kFirstRetry; !attachment_.closing_;) {
    try {
      if (attachment_.phase_ != Attachment::Phase::kGone) {
        if (attachment_.phase_ == Attachment::Phase::kAttached) pause = kFirstRetry;
        watch(lock);
        continue;
      }
      attachment_.changed_.wait_for(lock, pause, [&] { return attachment_.closing_ || asked_ != answered_; });
      pause = std::min(2 * pause, warned_ ? kLongestRetryIfRefused : kLongestRetry);
      trying_ = asked_;
      if (!attachment_.closing_) attach(lock);
    } catch (const Error& error) {
      on_failed(error.fi_errno() == FI_ECONNREFUSED || error.fi_errno() == FI_ECONNRESET ? nullptr
                                                                                         : error.what());
    } catch (const std::exception& error) {
      on_failed(error.what());
    }
    answer_callers();
  }
}

// Relayed accesses are left to the program's progress, so this makes none while the worker is there.
void Reattacher::watch(Lock& lock) {
  attachment_.changed_.wait_for(lock, kWatchPeriod);
  const WorkerSession& session = *attachment_.session_;
  const auto is_ending = [&] {
    return session.channel() != nullptr && (!session.alive() || session.channel()->peer_has_left());
  };
  while (is_ending() && attachment_.progress(true) != 0) {
  }
  // An attempt has failed, and this worker may have some of the proxies.
  if (attachment_.phase_ == Attachment::Phase::kHandingOver) {
    attachment_.drain();
    attachment_.progress(true);
  }
}

void Reattacher::attach(Lock& lock) {
  unlocked(lock, [&] {
    attachment_.connect();
    attachment_.lend_all();
  });
  if (!recall_endpoints(lock)) return;
  unlocked(lock, [&] { attachment_.open_proxies(); });
  warned_ = false;
  if (attachment_.phase_ == Attachment::Phase::kAttached)
    log_info("attached to a new worker at %s", attachment_.settings_.worker.c_str());
}

// `why` is null if there is simply no worker.
void Reattacher::on_failed(const char* why) noexcept {
  if (why != nullptr && !attachment_.closing_ && !std::exchange(warned_, true))
    log_warn("cannot attach to the new worker at %s: %s", attachment_.settings_.worker.c_str(), why);
  if (attachment_.phase_ > Attachment::Phase::kLent) return;
  attachment_.session_->end();
  attachment_.phase_ = Attachment::Phase::kGone;
}

// Keeps the endpoints awake until `done`. False at the deadline, and if the worker goes.
bool Reattacher::await(Lock& lock, Instant deadline, auto done) {
  for (;;) {
    attachment_.progress(true);
    if (attachment_.closing_ || attachment_.phase_ == Attachment::Phase::kGone) return false;
    if (std::ranges::all_of(attachment_.endpoints_, done)) return true;
    if (now() >= deadline) return false;
    answer_callers();
    attachment_.wake_sleepers();
    attachment_.changed_.wait_for(lock, kEndpointLook);
  }
}

// True once the phase is kHandingOver, and no endpoint stands in.
bool Reattacher::recall_endpoints(Lock& lock) {
  using Phase = Attachment::Phase;
  using Endpoint = Attachment::Endpoint;
  for (Instant pause = kLongestRecall;; pause = std::min(2 * pause, kLongestRecallPause)) {
    // A roll call comes first, so that an endpoint that gets no progress stalls no other's initiators.
    for (Endpoint* endpoint : attachment_.endpoints_) endpoint->was_polled = false;
    if (!await(lock, kNever, [](const Endpoint* each) {
          return each->was_polled || !(each->stands_in || each->holds_requests);
        }))
      return false;
    attachment_.phase_ = Phase::kHandingOver;
    if (await(lock, now() + kLongestRecall, [](const Endpoint* each) { return !each->stands_in; }))
      return true;
    if (attachment_.phase_ == Phase::kGone) return false;
    attachment_.phase_ = Phase::kLent;
    attachment_.wake_sleepers();
    if (attachment_.changed_.wait_for(
            lock, pause, [&] { return attachment_.closing_ || attachment_.phase_ == Phase::kGone; }))
      return false;
  }
}

}  // namespace rdmo
