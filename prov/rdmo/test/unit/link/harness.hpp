// Stands in for an endpoint above a link: owns channels, makes progress and records what is delivered.
#pragma once

#include <gtest/gtest.h>
#include <poll.h>
#include <sched.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "bound.hpp"
#include "link/link.hpp"

namespace rdmo::test {

using Blob = std::vector<std::byte>;

inline Blob pattern(size_t size, uint64_t seed) {
  Blob blob(round_up(size, 8));
  for (size_t i = 0; i < size; i += 8) store(blob.data() + i, mix((seed << 32) + i + 1));
  blob.resize(size);
  return blob;
}

inline bool same(Bytes left, Bytes right) {
  return left.size() == right.size() &&
         (left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0);
}

// One end of a connection.
class Side final : Channel::Receiver {
 public:
  explicit Side(std::unique_ptr<Channel> owned) : channel(std::move(owned)) { channel->set_receiver(*this); }

  // Empty if the channel has no room; else what commit returned.
  std::optional<bool> send(Bytes frame, Urgency urgency = Urgency::kNow) const {
    std::byte* room = channel->reserve(frame.size());
    if (room == nullptr) return std::nullopt;
    EXPECT_EQ(address_of(room) % 8, 0U);
    std::memcpy(room, frame.data(), frame.size());
    return channel->commit(frame.size(), urgency);
  }

  std::unique_ptr<Channel> channel;
  std::vector<Blob> frames;
  int error = 0;
  int drained = 0;
  Blob body;  // Where bodies go. Those beyond its end are dropped.
  size_t body_step = SIZE_MAX;
  size_t body_bytes = 0;

 private:
  void on_frame(Bytes frame) override {
    EXPECT_EQ(error, 0);
    EXPECT_EQ(address_of(frame.data()) % 8, 0U);
    frames.emplace_back(frame.begin(), frame.end());
  }
  void on_closed(int why) override {
    EXPECT_EQ(error, 0);
    error = why;
  }
  void on_drained() override {
    EXPECT_EQ(error, 0);
    ++drained;
  }
  MutableBytes body_space(size_t left) override {
    if (body_bytes >= body.size()) return {};
    return MutableBytes(body).subspan(body_bytes, std::min({left, body_step, body.size() - body_bytes}));
  }
  void on_body(size_t bytes) override { body_bytes += bytes; }
};

class Host : ChannelSink {
 public:
  Host() { poller.open_alarm(); }

  [[nodiscard]] LinkContext context() { return {settings, poller, *this}; }

  Side& dial(const Host& peer) { return dial(peer.address); }
  Side& dial(const Address& peer) {
    auto channel = link->dial(peer);
    if (!channel) throw std::runtime_error("the link does not reach the peer");
    return dialled.emplace_back(std::move(channel));
  }

  unsigned progress() { return progress_elsewhere ? progress_elsewhere() : progress_here(); }
  unsigned progress_here() {
    unsigned events = link->tick(now() + clock_offset);
    events += poller.dispatch();
    link->flush();
    events += link->progress(false);
    link->flush();
    return events;
  }

  // Does what an endpoint does before it sleeps, until nothing is left to do.
  void arm() {
    do {
      link->arm();
    } while (progress() != 0 || is_woken(0));
  }

  [[nodiscard]] bool is_woken(int wait_ms = -1) const {
    pollfd entry{poller.fd(), POLLIN, 0};
    return poll(&entry, 1, wait_ms) == 1;
  }

  Settings settings;
  Poller poller;
  Address address;
  Instant clock_offset{};
  std::function<unsigned()> progress_elsewhere;
  std::unique_ptr<Link> link;
  std::deque<Side> dialled;
  std::deque<Side> accepted;

 private:
  void on_accepted(std::unique_ptr<Channel> channel) override { accepted.emplace_back(std::move(channel)); }
};

// The test's deadline ends a wait that is in vain.
inline void run_until(std::initializer_list<Host*> hosts, const std::function<bool()>& done) {
  while (!done()) {
    unsigned events = 0;
    for (Host* host : hosts) events += host->progress();
    if (events == 0) sched_yield();
  }
}

struct Ends {
  Side& near;  // It dialled.
  Side& far;
};

// Returns once both ends can send.
inline Ends connect(Host& from, Host& to) {
  const size_t index = to.accepted.size();
  Side& near = from.dial(to);
  run_until({&from, &to}, [&] {
    if (near.error != 0) throw std::runtime_error("connecting failed: " + std::to_string(near.error));
    return to.accepted.size() > index && near.channel->reserve(1) != nullptr &&
           to.accepted[index].channel->reserve(1) != nullptr;
  });
  return {near, to.accepted[index]};
}

}  // namespace rdmo::test
