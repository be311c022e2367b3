// SPDX-License-Identifier: BSD-2-Clause
// The fetches whose sink or whose source is device memory.
#include "proto/transfer/fetcher.hpp"

namespace rdmo {

// A sender with sources has host memory, and one without may have a device's.
void Fetcher::pull_to_device(Fetch& fetch) {
  const Connection& connection = fetch.table_.connection_;
  if (!fetch.has_sources()) {
    fetch.takes_handles_ = DeviceSharing::may_take(connection, fetch.sink_.flow->extents());
  } else if (connection.traits().cma && fetch.sink_.any_order) {
    start_copying(fetch);
  }
  ask_for_stream(fetch);
}

bool Fetcher::copy_back_to_device(Fetch& fetch, size_t bytes) {
  device::Flow& flow = *fetch.sink_.flow;
  for (size_t offset = fetch.back_ - bytes; offset != fetch.back_;) {
    const MutableBytes room = flow.room(fetch.back_ - offset);
    if (room.empty() || !copy(fetch, offset, room)) return false;
    flow.land(offset, room.size());
    offset += room.size();
  }
  fetch.back_ -= bytes;
  return true;
}

void Fetcher::on_handles(FetchTable& table, const HandlesHeader& header, Bytes rest) {
  Fetch* fetch = table.by_id_.find(header.id);
  if (fetch == nullptr || !std::exchange(fetch->takes_handles_, false)) return;
  if (!sharing_.take(table.connection_, header, rest, *fetch->sink_.flow, fetch->back_))
    return ask_for_stream(*fetch);
  context_.stats().add(Stat::kIpcBytes, fetch->back_);
  finish(*fetch);
}

void Fetcher::on_abort(FetchTable& table, OpId id) {
  Fetch* fetch = table.by_id_.find(id);
  if (fetch == nullptr) return;
  cancel(*fetch);
  fetch->on_aborted({Reason::kDeviceCopy});
}

}  // namespace rdmo
