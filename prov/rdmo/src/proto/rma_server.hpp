// Serves writes and reads, scatters and gathers. Large ones move straight between the link and the region.
#pragma once

#include "proto/intakes.hpp"
#include "proto/served.hpp"

namespace rdmo {

class RmaServer : Immovable {
 public:
  RmaServer(Port& port, Intakes& intakes, Executor<LocalMemory>& executor)
      : port_(port), intakes_(intakes), executor_(executor) {}

  // The access has no fault.
  RDMO_INLINE void write(Connection& connection, const Access& access, Bytes data) {
    executor_.write(access, data);
    announce(port_, connection, access);
    connection.outbox.done(access.header.id);
  }
  void pull(Connection& connection, const Access& access, const Sources& sources);
  void read(Connection& connection, const Access& access);

  void on_closing(const Region& region);

 private:
  // It owns itself.
  struct Transfer final : Intake, Stream, Task {
    Transfer(RmaServer& owner, Connection& from, const Access& request);
    ~Transfer() { count_notice(-1); }
    void count_notice(int change) const noexcept;
    void on_taken() override;
    void on_streamed(bool /*left*/) override { on_taken(); }
    void abandon(Fault fault) override;

    RmaServer& server;
    HeldAccess access;
    ListHook hook;
  };

  Port& port_;
  Intakes& intakes_;
  Executor<LocalMemory>& executor_;
  List<Transfer, &Transfer::hook> transfers_;
};

}  // namespace rdmo
