// SPDX-License-Identifier: BSD-2-Clause
#include "proto/serve/rma_server.hpp"

namespace rdmo {

RmaServer::Transfer::Transfer(RmaServer& owner, TargetConnection& from, const Access& request)
    : PendingRequest(from, request, status::Wait::kData),
      Fetch(from.fetches(), request.header.id),
      server(owner),
      access(owner.context_, request) {
  server.transfers_.push_back(*this);
  server.backend_.count_streaming(access, 1);
  server.context_.heap().add(sizeof *this);
}

RmaServer::Transfer::~Transfer() {
  server.backend_.count_streaming(access, -1);
  server.context_.heap().remove(sizeof *this);
}

// A write has landed. Its notification comes before its answer, as a read's comes before its Done.
void RmaServer::Transfer::on_fetched() {
  TargetConnection& initiator = from();
  const OpId request = id();
  if (access.header.signals()) server.signal(access);
  on_replied();
  initiator.reply(request, {});
}

void RmaServer::Transfer::on_replied() {
  const std::unique_ptr<Transfer> self(this);
  access.release_entry();
  server.backend_.notify(from(), access);
}

void RmaServer::Transfer::abandon(Fault fault) {
  const std::unique_ptr<Transfer> self(this);
  TargetConnection& initiator = from();
  Fetcher::cancel(*this);
  detach();
  initiator.refuse(id(), fault);
}

void RmaServer::signal(const Access& access) {
  const Updating updating(context_.regions.update_gate(), *access.all_regions().back());
  executor_.signal(access);
}

void RmaServer::pull(TargetConnection& from, const Access& access, const Sources& sources) {
  auto& transfer = *new Transfer(*this, from, access);
  // The kernel would not know that a NIC has written to a file's page, and a sync would leave that out.
  const bool by_stream =
      from.connection().traits().rdma &&
      std::ranges::any_of(access.all_regions(), [](const Region* region) { return !!region->durable_file; });
  transfer.set_sources(by_stream ? Sources{} : sources);
  const Fetch::Sink sink{
      .buffers = transfer.access.buffers(),
      .descriptor = access.header.pieces != 0 ? pointer_at(access.regions[0]->serial) : nullptr,
      .any_order = access.header.pieces == 1};
  if (fetcher_.pull(transfer, sink)) transfer.on_fetched();
}

// Even a large result is streamed, and not written by us: the initiator may free its buffers at any moment.
void RmaServer::read(TargetConnection& from, const Access& access) {
  if (access.total <= kSegmentBytes) {
    from.reply(access.header.id, access.buffers());
    return backend_.notify(from, access);
  }
  auto& transfer = *new Transfer(*this, from, access);
  transfer.reply(transfer.access.buffers());
}

void RmaServer::on_closing(const Region& region) {
  // A worker drops the regions of a target that has gone, which is no fault of the initiator's key.
  const bool target_gone = backend_.refusal() == Reason::kConnectionLost;
  const Reason reason = target_gone ? Reason::kConnectionLost : Reason::kRegionClosed;
  for (auto next = transfers_.begin(); next != transfers_.end() && region.users != 0;) {
    Transfer& transfer = *next++;
    if (transfer.access.forget(region, reason)) transfer.abandon(transfer.access.fault);
  }
}

}  // namespace rdmo
