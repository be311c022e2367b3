// SPDX-License-Identifier: BSD-2-Clause
// Trials between two hosts. The client plans and initiates; the server runs each trial's target.
//
// One connection lasts for the session. Each trial has two more: one for its order and the target's report,
// and one between its two processes. So nothing that a killed process leaves unread disturbs the next trial.
#pragma once

#include "../channel.hpp"
#include "plan.hpp"

namespace bench {

class Client {
 public:
  // Fills in the plan's interface, if it has none.
  Client(const std::string& server, Plan& plan);

  // Throws if the server has gone.
  [[nodiscard]] Report launch(const Contender& contender, const Trial& trial) const;

 private:
  const Plan& plan_;
  Channel session_;
  std::string server_;
  uint64_t ticket_ = 0;
};

// Serves one client, until it leaves.
void serve_client(const std::string& address, Plan plan);

}  // namespace bench
