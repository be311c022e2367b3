// SPDX-License-Identifier: BSD-2-Clause
#include "proto/serve/rma_server.hpp"

#include "exec/device_access.hpp"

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
  if (offer) server.offers_.erase(*offer);
  server.backend_.count_streaming(access, -1);
  server.context_.heap().remove(sizeof *this);
}

// A write has landed, or a read of device memory has left. Its notification comes before its answer, as a
// read's comes before its Done.
void RmaServer::Transfer::on_fetched() {
  TargetConnection& initiator = from();
  const OpId request = id();
  if (flow && !flow->finish()) return abandon({Reason::kDeviceCopy});
  if (const Fault fault = access.header.signals() ? server.signal(access) : Fault{}) return abandon(fault);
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

RmaServer::Transfer& RmaServer::begin(TargetConnection& from, const Access& access) {
  device::Extents extents = access.on_device ? extents_of(access) : device::Extents();
  auto flow =
      extents.has_device() ? std::make_unique<device::Flow>(context_.stager(), std::move(extents)) : nullptr;
  auto& transfer = *new Transfer(*this, from, access);
  transfer.flow = std::move(flow);
  return transfer;
}

Fault RmaServer::signal(const Access& access) {
  const Updating updating(context_.regions.update_gate(), *access.all_regions().back());
  if (access.on_device) return signal_on_device(context_.stager(), access);
  executor_.signal(access);
  return {};
}

void RmaServer::write_device(TargetConnection& from, const Access& access, Bytes data) {
  Fault fault = write_on_device(context_.stager(), access, data);
  if (!fault && access.header.signals()) fault = signal(access);
  if (fault) return from.refuse(access.header.id, fault);
  backend_.notify(from, access);
  from.reply(access.header.id, {});
}

void RmaServer::pull(TargetConnection& from, const Access& access, const Sources& sources) {
  Transfer& transfer = begin(from, access);
  // The kernel would not know that a NIC has written to a file's page, and a sync would leave that out.
  const bool by_stream =
      from.connection().traits().rdma &&
      std::ranges::any_of(access.all_regions(), [](const Region* region) { return !!region->durable_file; });
  transfer.set_sources(by_stream ? Sources{} : sources);
  const Fetch::Sink sink{
      .buffers = transfer.access.buffers(),
      .descriptor = access.header.pieces != 0 ? pointer_at(access.regions[0]->serial) : nullptr,
      .any_order = access.header.pieces == 1};
  if (fetcher_.pull(transfer, transfer.flow
                                  ? Fetch::Sink::on_device(*transfer.flow, access.total, sink.any_order)
                                  : sink))
    transfer.on_fetched();
}

void RmaServer::read_device(TargetConnection& from, const Access& access) {
  // The initiator takes a small read for done on arrival, and may write to the same bytes next.
  if (access.total <= kSegmentBytes && !access.header.has(kTakesHandles)) {
    std::vector<std::byte> bytes(access.total);
    if (!device::Flow(context_.stager(), extents_of(access)).read(bytes))
      return from.refuse(access.header.id, {Reason::kDeviceCopy});
    const iovec result{bytes.data(), bytes.size()};
    from.reply(access.header.id, {&result, 1, result.iov_len});
    return backend_.notify(from, access);
  }
  Transfer& transfer = begin(from, access);
  if (!transfer.flow) return transfer.reply(transfer.access.buffers());
  if (access.header.has(kTakesHandles)) {
    const auto [place, is_new] = offers_.try_emplace({&from, transfer.id()}, &transfer);
    if (!is_new) return from.connection().reject("two transfers with one id");
    transfer.offer = place;
    if (fetcher_.sharing().offer(from.connection(), transfer.id(), kReply, transfer.flow->extents(),
                                 access.total))
      return;
    offers_.erase(*std::exchange(transfer.offer, std::nullopt));
  }
  transfer.stream_from_device(*transfer.flow);
}

// There is no such read if its region has closed.
void RmaServer::on_copied(const TargetConnection& from, const DeviceFrame& frame) {
  const auto entry = offers_.extract({&from, frame.id});
  if (!entry) return;
  Transfer& transfer = *entry.mapped();
  transfer.offer.reset();
  frame.yes != 0 ? transfer.on_fetched() : transfer.stream_from_device(*transfer.flow);
}

// Even a large result is streamed, and not written by us: the initiator may free its buffers at any moment.
void RmaServer::read(TargetConnection& from, const Access& access) {
  if (access.on_device) return read_device(from, access);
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
