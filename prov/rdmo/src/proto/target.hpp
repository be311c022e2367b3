// Takes one-sided requests off a connection, checks them, and hands them to their server.
#pragma once

#include "proto/mapped.hpp"
#include "proto/rma_server.hpp"
#include "proto/update_server.hpp"

namespace rdmo {

class Target : Immovable {
 public:
  Target(Port& port, Intakes& intakes)
      : port_(port),
        rma_(port, intakes, executor_),
        updates_(port, intakes, executor_),
        checker_(port.regions, port.realm) {}

  RDMO_INLINE void on_request(Connection& connection, Bytes frame) {
    RequestView request;
    Access access;
    if (!request.parse(frame) || !checker_.check(request, access)) [[unlikely]] {
      return port_.reject(connection, "a malformed request");
    }
    if (access.header.has(kNotify) && port_.reporter.receive != nullptr) port_.reporter.receive->make_room();
    Mapped::consider(port_, connection, access);
    const bool ours = port_.refusal == Reason::kNone && !updates_.diverts(connection, access);
    if (ours && !access.header.has(kPulled) && request.data.size() == access.data_bytes() &&
        connection.pending_requests < kMaxOperations) [[likely]] {
      const Verb verb = access.header.verb;
      if (verb == Verb::kWrite && !access.fault) return rma_.write(connection, access, request.data);
      if (verb == Verb::kAtomic || access.header.is_append())
        return updates_.serve(connection, access, request.data);
    }
    serve_other(connection, access, request.data);
  }

  UpdateServer& updates() noexcept { return updates_; }

  void on_closing(const Region& region) {
    rma_.on_closing(region);
    updates_.on_closing(region);
  }

 private:
  void serve_other(Connection& connection, const Access& access, Bytes data);

  Port& port_;
  Executor<LocalMemory> executor_;
  RmaServer rma_;
  UpdateServer updates_;
  AccessChecker checker_;
};

}  // namespace rdmo
