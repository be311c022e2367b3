// The worker's one thread: it accepts targets, and drives their proxies until it is told to stop.
#pragma once

#include <csignal>

#include "worker/target_session.hpp"

namespace rdmo::worker {

class Server final : ChannelSink, Progressor, Poller::Handler, Immovable {
 public:
  // Starts to listen. The caller has blocked `signals`: SIGTERM, SIGINT and SIGUSR1.
  Server(const Options& options, const sigset_t& signals);
  ~Server();

  // The address in the form of --listen, with the port that was chosen.
  [[nodiscard]] std::string address() const;
  // Serves until the worker has drained, or the time for that is over. False if it has had to give up on
  // requests.
  [[nodiscard]] bool run();
  void print_counts() const;

 private:
  void on_accepted(std::unique_ptr<Channel> channel) override;
  void on_ready(uint32_t epoll_events) override;
  unsigned progress() override;
  unsigned progress_shared(SharedRound& round) override;
  unsigned end_round(unsigned work);
  bool arm(Waiter& waiter) override;
  void forget(Waiter& /*waiter*/) noexcept override {}
  [[nodiscard]] int fd() const noexcept override { return links_.fd(); }

  unsigned serve_sessions();
  [[nodiscard]] bool drained() const;
  [[nodiscard]] bool finish();

  const Options& options_;
  const std::shared_ptr<StatusFile> status_ = StatusFile::share();  // Shows a worker that has no target.
  const Settings control_settings_;
  Waiter waiter_{Threading::kSerial, true};
  WorkerContext context_{options_, waiter_, {}, {}};
  PendingWork pending_;
  LinkSet links_{control_settings_, *this};
  Fd signals_;
  Poller::Watch signal_watch_;
  bool armed_ = false;
  bool stop_asked_ = false;
  Instant stop_at_ = kNever;
  std::list<TargetSession> sessions_;
};

}  // namespace rdmo::worker
