#include "worker/server.hpp"

#include <sys/signalfd.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <thread>

#include "os/log.hpp"

namespace rdmo::worker {
namespace {

// An idle round is well under a microsecond. A worker that shares its core lets the others in.
constexpr unsigned kIdleRoundsPerYield = 64;
constexpr Instant kLastRounds = std::chrono::milliseconds(100);

}  // namespace

Server::Server(const Options& options, const sigset_t& signals)
    : options_(options),
      control_settings_(options.listen_address.control_settings(options.settings)),
      signals_(Fd::open("signalfd", [&] { return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK); })) {
  Address self = options.listen_address.address;
  links_.open(open_links, self);
  links_.poller().open_alarm();
  context_.host = self.target;
  signal_watch_.start(links_.poller(), signals_.get(), EPOLLIN, *this);
  waiter_.add(*this);
}

// Transfers in flight are failed first, since their requests belong to the proxies.
Server::~Server() {
  for (TargetSession& session : sessions_) session.disconnect();
  for (const Instant limit = now() + std::chrono::milliseconds(200); !sessions_.empty() && now() < limit;) {
    serve_sessions();
    waiter_.progress();
  }
  sessions_.clear();
  waiter_.remove(*this);
}

std::string Server::address() const {
  return options_.listen_address.local ? options_.listen : context_.host.to_string();
}

void Server::on_accepted(std::unique_ptr<Channel> channel) {
  sessions_.emplace_back(context_, links_, pending_, std::move(channel));
}

void Server::on_ready(uint32_t /*epoll_events*/) {
  for (signalfd_siginfo signal{}; read(signals_.get(), &signal, sizeof signal) == sizeof signal;) {
    if (signal.ssi_signo == SIGUSR1) {
      print_counts();
    } else if (std::exchange(stop_asked_, true)) {
      stop_at_ = now();  // A second signal ends the wait.
    }
  }
}

void Server::print_counts() const {
  size_t targets = 0;
  size_t endpoints = 0;
  size_t regions = 0;
  for (const TargetSession& session : sessions_) {
    if (session.tenant() == nullptr) continue;
    ++targets;
    endpoints += session.tenant()->endpoints();
    regions += session.tenant()->regions();
  }
  const Counts& counts = context_.counts;
  (void)std::fprintf(stderr,
                     "rdmo-worker stats: targets=%zu endpoints=%zu regions=%zu requests=%" PRIu64
                     " batches=%" PRIu64 " header_reads=%" PRIu64 " cma_bytes=%" PRIu64 " rdma_bytes=%" PRIu64
                     " relay_bytes=%" PRIu64 " device_bytes=%" PRIu64 "\n",
                     targets, endpoints, regions, counts.requests, counts.batches, counts.header_reads,
                     counts.cma_bytes, counts.rdma_bytes, counts.relay_bytes, counts.device_bytes);
}

unsigned Server::progress() {
  const unsigned events = links_.poll_events(coarse_now(), armed_, false);
  return end_round(events + links_.progress());
}

unsigned Server::progress_shared(SharedRound& round) {
  round.has_sockets = round.has_sockets || links_.has_sockets();
  return end_round(links_.progress_watched(round.coarse_time, round.readable));
}

// Adds to the links' `work`.
unsigned Server::end_round(unsigned work) {
  for (const TargetSession& session : sessions_)
    work += session.tenant() != nullptr ? session.tenant()->pump() : 0;
  if (pending_.has_outboxes()) work += Outbox::pump_all(pending_);
  links_.flush();
  if (work != 0) armed_ = false;
  return work;
}

bool Server::arm(Waiter& waiter) {
  Instant deadline = stop_at_;
  for (const TargetSession& session : sessions_) {
    if (session.tenant() != nullptr) deadline = std::min(deadline, session.tenant()->deadline());
  }
  armed_ = true;
  links_.arm(deadline);
  return progress_after_arming(waiter) == 0;
}

unsigned Server::serve_sessions() {
  auto targets = static_cast<size_t>(std::ranges::count_if(
      sessions_, [](const TargetSession& session) { return session.tenant() != nullptr; }));
  unsigned work = 0;
  for (TargetSession& session : sessions_) {
    const bool was_target = session.tenant() != nullptr;
    work += session.serve(targets < options_.max_targets);
    if (!was_target && session.tenant() != nullptr) ++targets;
  }
  sessions_.remove_if([](const TargetSession& session) { return session.gone(); });
  if (stop_asked_ && !std::exchange(context_.draining, true)) {
    stop_at_ = std::min(stop_at_, now() + options_.drain);
    ++work;
  }
  return work;
}

bool Server::drained() const {
  const auto busy = [](const TargetSession& session) { return session.tenant() != nullptr; };
  return context_.draining && (now() >= stop_at_ || std::ranges::none_of(sessions_, busy));
}

// Requests may have arrived since the last round, and those that need no waiting can still be answered.
bool Server::finish() {
  for (const Instant limit = now() + kLastRounds;
       waiter_.progress() + serve_sessions() != 0 && now() < limit;) {
  }
  size_t unanswered = 0;
  for (const TargetSession& session : sessions_)
    unanswered += session.tenant() != nullptr ? session.tenant()->unanswered_initiators() : 0;
  if (unanswered != 0) {
    log_warn(
        "gave up on the requests of %zu initiator(s), which get FI_ECONNRESET: they did not end within "
        "--drain",
        unanswered);
  }
  return unanswered == 0;
}

bool Server::run() {
  Instant sleep_at = kNever;
  for (unsigned idle_rounds = 0; !drained();) {
    try {
      if (waiter_.progress() + serve_sessions() != 0) {
        idle_rounds = 0;
        sleep_at = kNever;
      } else if (++idle_rounds % kIdleRoundsPerYield == 0) {
        const Instant time = now();
        sleep_at = std::min(sleep_at, time + options_.spin);
        if (time < sleep_at) {
          std::this_thread::yield();
        } else if (waiter_.arm()) {
          waiter_.sleep(kNever);
        }
      }
    } catch (const std::exception& error) {
      log_warn("%s", error.what());
    }
  }
  return finish();
}

}  // namespace rdmo::worker
