// rdmo-worker: executes one-sided requests in their targets' place. See rdmo-worker(1).
#include <sys/resource.h>

#include <cstdio>

#include "os/error.hpp"
#include "os/log.hpp"
#include "worker/command_line.hpp"
#include "worker/server.hpp"

namespace {

using rdmo::worker::Options;

constexpr int kGaveUp = 3;

// Each endpoint and each of its peers takes descriptors.
void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Runs the worker, and returns the exit status.
int serve(const Options& options) {
  if (options.cpus && sched_setaffinity(0, sizeof(cpu_set_t), &*options.cpus) != 0) {
    throw rdmo::Error(EINVAL, "--cpus names no CPU that this process may use");
  }
  raise_descriptor_limit();
  sigset_t signals;
  sigemptyset(&signals);
  for (const int each : {SIGTERM, SIGINT, SIGUSR1}) sigaddset(&signals, each);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  (void)std::signal(SIGPIPE, SIG_IGN);
  rdmo::worker::Server server(options, signals);
  std::printf("rdmo-worker ready on %s\n", server.address().c_str());
  (void)std::fflush(stdout);
  const bool drained = server.run();
  if (options.stats) server.print_counts();
  return drained ? 0 : kGaveUp;
}

}  // namespace

int main(int count, char** arguments) {
  rdmo::log_to_stderr("rdmo-worker");
  std::optional<Options> options;
  try {
    options = rdmo::worker::parse_command_line(count, arguments);
    return options ? serve(*options) : 0;
  } catch (const std::exception& error) {
    rdmo::log_warn("%s%s", options ? "cannot serve: " : "", error.what());
    return options ? 1 : 2;
  }
}
