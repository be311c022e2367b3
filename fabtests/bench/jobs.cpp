// SPDX-License-Identifier: BSD-2-Clause
#include "jobs.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <list>
#include <optional>
#include <system_error>

#include "stopwatch.hpp"

namespace bench {
namespace {

// After one process has failed, the others have this long to say why: its report may be only an effect.
constexpr double kWitnessSeconds = 0.2;
// Between SIGTERM, on which the shm provider removes its files, and SIGKILL.
constexpr double kTermSeconds = 1;
constexpr int kPollMilliseconds = 100;

Report bad_report(Status status, std::string_view reason) {
  Report report;
  report.status = status;
  report.reason = reason;
  return report;
}

class Child {
 public:
  explicit Child(const Job& job) : Child(job, Channel::pair()) {}
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  ~Child() {
    if (has_ended()) return;
    kill(pid_, SIGTERM);
    for (const Stopwatch watch; watch.seconds() < kTermSeconds; usleep(1000)) {
      if (has_ended()) return;
    }
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] int fd() const { return channel_.fd(); }

  // Nothing while it runs. A report counts only once its process has ended well.
  std::optional<Report> outcome() {
    if (!has_ended()) return std::nullopt;
    if (!outcome_) outcome_ = read_outcome();
    return outcome_;
  }

 private:
  Child(const Job& job, std::pair<Channel, Channel> ends) : channel_(std::move(ends.first)) {
    const pid_t parent = getpid();
    std::fflush(nullptr);
    pid_ = fork();
    if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (pid_ == 0) become(job, ends.second, parent);
  }

  [[noreturn]] static void become(const Job& job, const Channel& channel, pid_t parent) noexcept {
    if (prctl(PR_SET_PDEATHSIG, SIGTERM) != 0 || getppid() != parent) _exit(1);
    // What a library prints must not end up in the CSV.
    dup2(STDERR_FILENO, STDOUT_FILENO);
    job(channel);
    std::fflush(nullptr);
    _exit(0);
  }

  bool has_ended() {
    ended_ = ended_ || waitpid(pid_, &wait_status_, WNOHANG) == pid_;
    return ended_;
  }

  [[nodiscard]] Report read_outcome() const {
    if (WIFSIGNALED(wait_status_)) {
      return bad_report(Status::kFailed,
                        fmt::format("process {} died: {}", pid_, strsignal(WTERMSIG(wait_status_))));
    }
    Report report;
    if (wait_status_ != 0 || recv(fd(), &report, sizeof report, MSG_DONTWAIT) != sizeof report ||
        report.status > Status::kFailed) {
      return bad_report(Status::kFailed, fmt::format("process {} gave no result, and exit status {}", pid_,
                                                     WEXITSTATUS(wait_status_)));
    }
    return report;
  }

  Channel channel_;
  pid_t pid_ = -1;
  bool ended_ = false;
  int wait_status_ = 0;
  std::optional<Report> outcome_;
};

// Sleeps, so as not to disturb the measurement, until all have ended, one has failed, or the time is up.
void await_children(std::list<Child>& children, double deadline_seconds, const Channel* client) {
  for (const Stopwatch watch; watch.seconds() < deadline_seconds;) {
    std::vector<pollfd> running;
    for (Child& child : children) {
      const auto outcome = child.outcome();
      if (!outcome) {
        running.push_back({.fd = child.fd(), .events = POLLRDHUP, .revents = 0});
      } else if (outcome->status != Status::kOk) {
        deadline_seconds = std::min(deadline_seconds, watch.seconds() + kWitnessSeconds);
      }
    }
    if (running.empty()) return;
    running.push_back({.fd = client != nullptr ? client->fd() : -1, .events = POLLRDHUP, .revents = 0});
    // A socket closes a little before its process can be reaped.
    if (poll(running.data(), running.size(), kPollMilliseconds) > 0) usleep(200);
    if (running.back().revents != 0) return;
  }
}

}  // namespace

void report_to(const Channel& parent, const std::function<Report()>& body) {
  Report report;
  try {
    report = body();
  } catch (const Unsupported& error) {
    report = bad_report(Status::kUnsupported, error.what());
  } catch (const std::exception& error) {
    report = bad_report(Status::kFailed, error.what());
  }
  parent.send(report);
}

Report run_jobs(const std::vector<Job>& jobs, double deadline_seconds, const Channel* client) {
  std::list<Child> children;
  for (const Job& job : jobs) children.emplace_back(job);
  await_children(children, deadline_seconds, client);

  std::optional<Report> first;
  std::string failures;
  std::string hanging;
  for (Child& child : children) {
    const auto outcome = child.outcome();
    if (!outcome) {
      hanging += fmt::format(" {}", child.pid());
    } else if (outcome->status == Status::kUnsupported) {
      return *outcome;
    } else if (outcome->status == Status::kOk) {
      first = first.value_or(*outcome);
    } else if (const std::string reason = outcome->reason.str(); failures.find(reason) == std::string::npos) {
      failures += (failures.empty() ? "" : "; ") + reason;
    }
  }
  if (!failures.empty()) return bad_report(Status::kFailed, failures);
  if (first && hanging.empty()) return *first;
  return bad_report(Status::kTimeout,
                    fmt::format("no result after {} s; killed{}", deadline_seconds, hanging));
}

void restore_default_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGSEGV, SIGBUS, SIGILL, SIGABRT, SIGCHLD}) {
    std::signal(number, SIG_DFL);
  }
}

}  // namespace bench
