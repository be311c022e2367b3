// SPDX-License-Identifier: BSD-2-Clause
#include "harness/process.hpp"

#include <gtest/gtest.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <vector>

#include "harness/gpu.hpp"
#include "harness/node.hpp"

namespace rdmo::test {
namespace {

constexpr uint8_t kBarrierMark = 0xb7;

thread_local std::vector<Peer*> live_peers;

// Moves `len` bytes by a call that does not block.
void transfer(size_t len, const std::function<ssize_t(size_t done)>& call, Where where) {
  size_t done = 0;
  wait_until(
      [&] {
        while (done < len) {
          const ssize_t moved = call(done);
          if (moved < 0 && errno == EAGAIN) return false;
          if (moved <= 0) fail("the other process is gone", where);
          done += static_cast<size_t>(moved);
        }
        return true;
      },
      where);
}

}  // namespace

Channel::~Channel() { close(fd_); }

void Channel::send_bytes(const void* data, size_t len, Where where) {
  const auto* bytes = static_cast<const char*>(data);
  transfer(
      len, [&](size_t done) { return ::send(fd_, bytes + done, len - done, MSG_DONTWAIT | MSG_NOSIGNAL); },
      where);
}

void Channel::receive_bytes(void* data, size_t len, Where where) {
  auto* bytes = static_cast<char*>(data);
  transfer(
      len, [&](size_t done) { return recv(fd_, bytes + done, len - done, MSG_DONTWAIT); }, where);
}

void Channel::notify(Where where) { send(kBarrierMark, where); }

void Channel::await(Where where) {
  if (receive<uint8_t>(where) != kBarrierMark) fail("the two processes are out of step", where);
}

void Channel::barrier(Where where) {
  notify(where);
  await(where);
}

bool Channel::ready() const {
  pollfd entry{fd_, POLLIN, 0};
  return poll(&entry, 1, 0) > 0;
}

void Channel::sleep_until_ready(Where where) const {
  note_wait(where);
  pollfd entry{fd_, POLLIN, 0};
  poll(&entry, 1, -1);
}

Peer::Peer(const std::function<void(Channel&)>& body, Where where) : Channel(-1), started_(where) {
  std::array<int, 2> fds{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds.data()) != 0) fail("socketpair failed", where);
  fd_ = fds[0];
  const pid_t parent = getpid();
  std::fflush(nullptr);
  pid_ = fork();
  if (pid_ == 0) {
    close(fd_);
    run(body, fds[1], parent);
  }
  close(fds[1]);
  if (pid_ < 0) fail("fork failed", where);
  live_peers.push_back(this);
}

void Peer::run(const std::function<void(Channel&)>& body, int fd, pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(EXIT_FAILURE);
  // Under Yama, the parent and the siblings may use CMA on this process only with its consent.
  prctl(PR_SET_PTRACER, parent);
  for (const Peer* sibling : live_peers) close(sibling->fd_);
  live_peers.clear();
  Node::forget_all();
  gpu::forget_parent();
  if (const char* iface = std::getenv("RDMO_TEST_PEER_IFACE")) setenv("FI_RDMO_IFACE", iface, 1);
  // Open until the process ends, so that the parent does not kill it before it has said why it failed.
  Channel channel(fd);
  try {
    body(channel);
  } catch (const std::exception& error) {
    ADD_FAILURE() << "in child " << getpid() << ": " << error.what();
  }
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
}

Peer::~Peer() {
  if (running_ && std::uncaught_exceptions() == 0 && !testing::Test::HasFatalFailure()) {
    try {
      join(started_);
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
  }
  if (running_) {
    ::kill(pid_, SIGKILL);
    reap(0);
  }
  std::erase(live_peers, this);
}

bool Peer::reap(int options) {
  if (running_ && waitpid(pid_, &status_, options) == pid_) running_ = false;
  return !running_;
}

void Peer::check_status(Where where) const {
  if (status_ == 0) return;
  const std::string how = WIFSIGNALED(status_) ? "died of signal " + std::to_string(WTERMSIG(status_))
                                               : "failed with status " + std::to_string(WEXITSTATUS(status_));
  fail("child " + std::to_string(pid_) + " " + how, where);
}

void Peer::join(Where where) {
  wait_until([&] { return reap(WNOHANG); }, where);
  check_status(where);
}

void Peer::kill() {
  if (running_) ::kill(pid_, SIGKILL);
  reap(0);
  if (WIFSIGNALED(status_) && WTERMSIG(status_) == SIGKILL) status_ = 0;
  check_status(started_);
}

void Peer::stop() {
  siginfo_t event{};
  if (!running_ || ::kill(pid_, SIGSTOP) != 0 ||
      waitid(P_PID, pid_, &event, WSTOPPED | WEXITED | WNOWAIT) != 0 || event.si_code != CLD_STOPPED)
    fail("the child ended before it could be stopped", started_);
}

void Peer::resume() {
  if (!running_ || ::kill(pid_, SIGCONT) != 0) fail("the child ended before it could be resumed", started_);
}

void Peer::check_all(Where where) {
  for (Peer* peer : live_peers) {
    if (peer->reap(WNOHANG)) peer->check_status(where);
  }
}

void Peer::abandon_all() {
  for (Peer* peer : live_peers) {
    if (!peer->running_) continue;
    ::kill(peer->pid_, SIGALRM);
    ::kill(peer->pid_, SIGCONT);
    for (int turn = 0; turn < 100 && !peer->reap(WNOHANG); ++turn) usleep(20'000);
    if (peer->running_) ::kill(peer->pid_, SIGKILL);
    peer->reap(0);
  }
}

}  // namespace rdmo::test
