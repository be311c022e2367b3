// SPDX-License-Identifier: BSD-2-Clause
// Runs a plan: starts and ends its processes, leads them through each round, and calls the judge.
#pragma once

#include "model/judge.hpp"
#include "model/members.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::model {

// It opens no endpoint, so that its children inherit none.
class Director {
 public:
  // `patience` bounds each wait.
  Director(const Plan& plan, std::chrono::seconds patience);
  Director(const Director&) = delete;
  Director& operator=(const Director&) = delete;

  // Returns the route's evidence. A failure says in which round, and after which events and operations.
  uint64_t run();

 private:
  void play(const Round& round);
  void start_members(const Round& round);
  void start_worker();
  void start_target();
  void strike(const Round& round);
  [[nodiscard]] bool is_due(const Event& event) const;
  void carry_out(const Event& event, const Round& round);
  void end_target(Ending ending);
  void bury(const Round& round);
  void note_workers_evidence();

  void order(Phase phase) { board_.orders.step = step_of(round_, phase); }
  void await_initiators(Phase phase);
  void await_target(Phase phase);
  void await(const std::function<bool()>& done, const std::function<std::string()>& what);
  [[nodiscard]] std::string first_unfinished(unsigned initiator) const;
  [[nodiscard]] pid_t pid_of(unsigned who) const;

  const Plan& plan_;
  const std::chrono::seconds patience_;
  Board board_;
  Judge judge_;
  size_t round_ = 0;
  const worker::MemoryFile secret_{"a secret of the model test"};
  // Where each worker listens: on this host, or on another device.
  const std::string worker_address_ = worker::unused_address();
  const messaging::Service worker_port_;
  // The target's network interface.
  Settings iface_;
  Services services_;
  std::optional<worker::Daemon> worker_;
  std::optional<Peer> target_;
  std::array<std::optional<Peer>, kMostInitiators> initiators_;
};

}  // namespace rdmo::test::model
