// SPDX-License-Identifier: BSD-2-Clause
// A TCP port on 127.0.0.1 that records what passes through it.
#pragma once

#include <mutex>
#include <thread>

#include "harness/harness.hpp"

namespace rdmo::test::faults {

class Tap {
 public:
  // Joins each caller to the port `onward` of 127.0.0.1.
  static Tap in_front_of(uint16_t onward) { return {0, onward}; }
  // Listens on `port`, and sends each caller its own bytes back, from the first record on.
  static Tap mirror_on(uint16_t port) { return {port, 0}; }
  Tap(const Tap&) = delete;
  Tap& operator=(const Tap&) = delete;
  ~Tap();

  [[nodiscard]] uint16_t port() const { return port_; }
  [[nodiscard]] size_t bytes() const;
  // Have these bytes passed, in either direction?
  [[nodiscard]] bool saw(const Bytes& bytes) const;

 private:
  // One direction of a connection. It owns `from`.
  struct Flow {
    int from;
    int to;
    size_t skipped;  // So many of its first bytes are not passed on.
    Bytes recorded{};
    bool open = true;
  };

  Tap(uint16_t port, uint16_t onward);
  void run(const std::stop_token& stop);
  void accept_caller();
  static void pass_on(Flow& flow);

  int listener_;
  uint16_t port_ = 0;
  uint16_t onward_;
  mutable std::mutex mutex_;
  std::vector<Flow> flows_;
  std::jthread thread_;
};

}  // namespace rdmo::test::faults
