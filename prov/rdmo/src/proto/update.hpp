// An append or an atomic that could not be applied on arrival.
#pragma once

#include "proto/served.hpp"

namespace rdmo {

class UpdateServer;

// It owns itself.
struct Update final : Intake, Stream, Task {
  Update(UpdateServer& owner, Connection& from, const Access& request);
  ~Update();

  void on_taken() override;
  void on_streamed(bool left) override;
  void abandon(Fault fault) override;
  void wind_down(Fault fault) override;

  UpdateServer& server;
  HeldAccess access;
  ListHook all_hook;
  bool diverted = false;  // To Port::offload, which takes writes and reads too.
  // Port::offload has had no verdict yet for it, or for a request before it. Its one lane is the arrivals.
  bool arriving = false;
  uint64_t asked = 0;

  // Its place in each of its connection's lanes, and in how many it is not yet the first.
  struct Place {
    const void* lane;
    std::list<Update*>::iterator at;
  };
  std::vector<Place> places;
  size_t lanes_ahead = 0;
  ListHook ready_hook;

  // The initiator keeps the data until we say Done, so ours can be dropped and fetched again.
  Payload data;
  bool has_data = false;
  iovec buffer{};
  ListHook staging_hook;
  size_t staged_bytes = 0;
  size_t missing_seen = 0;
  Instant last_moved{};
  Payload result;
};

}  // namespace rdmo
