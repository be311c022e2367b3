#include "proto/rma_server.hpp"

namespace rdmo {

RmaServer::Transfer::Transfer(RmaServer& owner, Connection& from, const Access& request)
    : server(owner), access(owner.port_, from, request) {
  connection = &from;
  id = request.header.id;
  from.tasks.push_back(*this);
  server.transfers_.push_back(*this);
  count_notice(1);
}

void RmaServer::Transfer::count_notice(int change) const noexcept {
  if (server.port_.offload != nullptr && access.header.has(kNotify))
    server.port_.offload->count_streaming_notice(change);
}

void RmaServer::Transfer::on_taken() {
  const std::unique_ptr<Transfer> self(this);
  access.release_entry();
  announce(server.port_, *connection, access);
  connection->outbox.done(id);
}

void RmaServer::Transfer::abandon(Fault fault) {
  const std::unique_ptr<Transfer> self(this);
  server.intakes_.cancel(*this);
  connection->outbox.cancel(*this);
  connection->outbox.fail(id, fault);
}

void RmaServer::pull(Connection& connection, const Access& access, const Sources& sources) {
  auto& transfer = *new Transfer(*this, connection, access);
  transfer.sink = transfer.access.buffers();
  transfer.sources = sources;
  transfer.any_order = access.header.pieces == 1;
  if (access.header.pieces != 0) transfer.descriptor = pointer_at(access.regions[0]->serial);
  if (intakes_.pull(transfer)) transfer.on_taken();
}

void RmaServer::read(Connection& connection, const Access& access) {
  if (access.total <= kSegmentBytes) {
    reply(connection, access.header.id, access.buffers());
    return announce(port_, connection, access);
  }
  // Only the initiator writes to its buffers: it may close, and free them, at any moment.
  auto& transfer = *new Transfer(*this, connection, access);
  connection.outbox.start(transfer, transfer.id, kReply, transfer.access.buffers(), 0, access.total);
}

void RmaServer::on_closing(const Region& region) {
  for (auto next = transfers_.begin(); next != transfers_.end() && region.users != 0;) {
    Transfer& transfer = *next++;
    if (transfer.access.forget(region, Reason::kRegionClosed)) transfer.abandon(transfer.access.fault);
  }
}

}  // namespace rdmo
