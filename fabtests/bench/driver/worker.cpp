// SPDX-License-Identifier: BSD-2-Clause
#include "worker.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <random>
#include <system_error>

#include "../channel.hpp"

namespace bench {
namespace {

// Returns the worker's standard output.
Channel spawn_worker(const std::string& program, const std::string& address, pid_t& pid) {
  auto ends = Channel::pair();
  const pid_t parent = getpid();
  pid = fork();
  if (pid < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (pid > 0) return std::move(ends.first);
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
      dup2(ends.second.fd(), STDOUT_FILENO) >= 0) {
    execlp(program.c_str(), program.c_str(), "--listen", address.c_str(), nullptr);
  }
  _exit(1);
}

}  // namespace

Worker::Worker(const std::string& program) {
  const std::string address = fmt::format("unix:rdmo-bench-{}-{}", getpid(), std::random_device()());
  const Channel output = spawn_worker(program, address, pid_);
  try {
    // Its first line says that it is ready.
    while (output.receive<char>() != '\n') {
    }
  } catch (const std::exception&) {
    stop();
    throw std::runtime_error(program + " is missing, or did not start");
  }
  setenv("FI_RDMO_WORKER", address.c_str(), 1);
  setenv("FI_RDMO_WORKER_REQUIRED", "1", 1);
}

void Worker::stop() const {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

}  // namespace bench
