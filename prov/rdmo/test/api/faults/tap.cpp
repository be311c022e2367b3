// SPDX-License-Identifier: BSD-2-Clause
#include "faults/tap.hpp"

#include <netinet/in.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>

namespace rdmo::test::faults {
namespace {

constexpr size_t kPreambleBytes = 8;
constexpr int kStopLookMs = 10;

sockaddr_in loopback_port(uint16_t port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}}; }

}  // namespace

Tap::Tap(uint16_t port, uint16_t onward)
    : listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)), onward_(onward) {
  sockaddr_in place = loopback_port(port);
  auto* generic = reinterpret_cast<sockaddr*>(&place);
  socklen_t length = sizeof place;
  const int on = 1;
  setsockopt(listener_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (bind(listener_, generic, length) != 0 || listen(listener_, SOMAXCONN) != 0 ||
      getsockname(listener_, generic, &length) != 0) {
    fail("the tap cannot listen");
  }
  port_ = ntohs(place.sin_port);
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

Tap::~Tap() {
  thread_ = {};
  for (const Flow& flow : flows_) close(flow.from);
  close(listener_);
}

size_t Tap::bytes() const {
  const std::lock_guard lock(mutex_);
  size_t sum = 0;
  for (const Flow& flow : flows_) sum += flow.recorded.size();
  return sum;
}

bool Tap::saw(const Bytes& bytes) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(
      flows_, [&](const Flow& flow) { return !std::ranges::search(flow.recorded, bytes).empty(); });
}

void Tap::run(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::vector<pollfd> watched{{listener_, POLLIN, 0}};
    for (const Flow& flow : flows_) watched.push_back({flow.open ? flow.from : -1, POLLIN, 0});
    poll(watched.data(), watched.size(), kStopLookMs);
    const std::lock_guard lock(mutex_);
    for (size_t i = 1; i < watched.size(); ++i) {
      if (watched[i].revents != 0) pass_on(flows_[i - 1]);
    }
    if (watched[0].revents != 0) accept_caller();
  }
}

void Tap::accept_caller() {
  const int caller = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC);
  if (caller < 0) return;
  if (onward_ == 0) return flows_.push_back({caller, caller, kPreambleBytes});
  const int callee = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const sockaddr_in place = loopback_port(onward_);
  EXPECT_EQ(connect(callee, reinterpret_cast<const sockaddr*>(&place), sizeof place), 0);
  flows_.push_back({caller, callee, 0});
  flows_.push_back({callee, caller, 0});
}

void Tap::pass_on(Flow& flow) {
  std::array<uint8_t, 4096> block{};
  const ssize_t got = recv(flow.from, block.data(), block.size(), MSG_DONTWAIT);
  if (got <= 0) {
    flow.open = false;
    shutdown(flow.to, SHUT_WR);
    return;
  }
  const size_t start = std::max(flow.recorded.size(), flow.skipped);
  flow.recorded.insert(flow.recorded.end(), block.begin(), block.begin() + got);
  if (start < flow.recorded.size())
    send(flow.to, &flow.recorded[start], flow.recorded.size() - start, MSG_NOSIGNAL);
}

}  // namespace rdmo::test::faults
