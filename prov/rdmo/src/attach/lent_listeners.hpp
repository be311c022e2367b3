// SPDX-License-Identifier: BSD-2-Clause
// A named service lends its listening sockets to a worker on its host, which tells first callers where it is.
// The worker passes back the callers that want the service itself.
#pragma once

#include <vector>

#include "os/listener.hpp"

namespace rdmo {

class LentListeners final : Poller::Handler, Immovable {
 public:
  // Lends all that wait in the endpoint's `poller`. Throws.
  explicit LentListeners(Poller& poller);

  // In the order of control::OpenEndpoint::sockets.
  [[nodiscard]] std::vector<const Fd*> sockets() const;

 private:
  void on_ready(uint32_t epoll_events) override;

  const std::vector<Listener*> listeners_;
  // A socket pair. It outlives workers, and so do the callers that wait in it.
  Fd ours_;
  Fd workers_;
  Poller::Watch watch_;
};

}  // namespace rdmo
