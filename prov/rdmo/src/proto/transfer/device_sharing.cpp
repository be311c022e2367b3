// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transfer/device_sharing.hpp"

#include "exec/bounds.hpp"

namespace rdmo {
namespace {

constexpr size_t kMaxHandles = 128;
static_assert(sizeof(HandlesHeader) + kMaxHandles * sizeof(DeviceHandle) + kMaxPieces * sizeof(DeviceRun) <=
              kMaxFrameBytes);

// The index of the allocation that holds the run. Most runs lie where the one before them did.
std::optional<size_t> allocation_of(std::span<const DeviceHandle> handles, const DeviceRun& run,
                                    size_t likely) noexcept {
  for (size_t i = 0; i < handles.size(); ++i) {
    const size_t index = (likely + i) % handles.size();
    if (within(run.address - handles[index].address, run.bytes, handles[index].bytes)) return index;
  }
  return std::nullopt;
}

}  // namespace

DeviceSharing::Neighbour& DeviceSharing::neighbour_on(Connection& connection) {
  if (const auto found = neighbours_.find(&connection); found != neighbours_.end()) return found->second;
  return neighbours_.emplace(&connection, Neighbour{&connection, connection.shm().same_user()}).first->second;
}

bool DeviceSharing::offer(Connection& connection, OpId id, uint8_t flags, const device::Extents& source,
                          size_t bytes) {
  if (!connection.is_open() || !may_offer(connection, source) || source.list().size() > kMaxPieces)
    return false;
  Neighbour& neighbour = neighbour_on(connection);
  if (!neighbour.is_trusted) return false;
  std::vector<DeviceHandle> handles;
  std::vector<DeviceRun> runs;
  size_t last = 0;
  source.for_each(0, bytes, [&](device::Extent part, size_t /*at*/) {
    runs.push_back({part.at.address, part.bytes});
    if (handles.size() > kMaxHandles) return;
    last = allocation_of(handles, runs.back(), last).value_or(handles.size());
    if (last == handles.size()) handles.push_back(*part.at.memory->handle());
  });
  if (handles.size() > kMaxHandles) return false;
  for (const DeviceHandle& handle : handles) neighbour.lent.insert(handle.allocation);
  const std::array lists{iovec{handles.data(), std::span(handles).size_bytes()},
                         iovec{runs.data(), std::span(runs).size_bytes()}};
  const HandlesHeader header{.flags = flags, .handles = static_cast<uint16_t>(handles.size()), .id = id};
  connection.outbox().allow_frame();
  connection.outbox().send(bytes_of(header), {lists.data(), lists.size(), bytes_in(lists)});
  return true;
}

bool DeviceSharing::revoke(const Region& region) noexcept {
  const DeviceHandle* handle = region.device_memory ? region.device_memory->handle() : nullptr;
  if (handle == nullptr) return false;
  bool told = false;
  for (auto& [key, neighbour] : neighbours_) {
    if (neighbour.lent.erase(handle->allocation) == 0 || !neighbour.connection->is_open()) continue;
    neighbour.connection->outbox().allow_frame();
    neighbour.connection->outbox().send(KeyFrame{.type = FrameType::kUnmap, .key = handle->allocation});
    told = true;
  }
  return told;
}

bool DeviceSharing::take(Connection& connection, const HandlesHeader& header, Bytes rest, device::Flow& sink,
                         size_t bytes) {
  const auto reject = [&] {
    connection.reject("malformed handles of device memory");
    return false;
  };
  if (header.handles == 0 || header.handles > kMaxHandles) return reject();
  Neighbour& neighbour = neighbour_on(connection);
  if (!neighbour.is_trusted) return false;
  if (!neighbour.backend) neighbour.backend = sink.extents().list().front().at.memory->shared_backend();
  std::vector<DeviceHandle> handles(header.handles);
  for (DeviceHandle& handle : handles) {
    if (!rdmo::take(rest, handle) || handle.exporter == 0) return reject();
    if (neighbour.exporter == 0) neighbour.exporter = handle.exporter;
    if (handle.exporter != neighbour.exporter) return reject();
  }
  std::vector<std::shared_ptr<const device::Memory>> mapped(handles.size());
  device::Extents source;
  size_t index = 0;
  for (DeviceRun run{}; rdmo::take(rest, run);) {
    const std::optional<size_t> found = allocation_of(handles, run, index);
    if (!found || run.bytes > bytes - source.bytes()) return reject();
    index = *found;
    if (!mapped[index]) mapped[index] = neighbour.backend->map(handles[index]);
    if (!mapped[index]) return false;
    source.add(mapped[index], mapped[index]->address() + (run.address - handles[index].address), run.bytes);
  }
  if (!rest.empty() || source.bytes() != bytes) return reject();
  sink.copy_from(source);
  // A neighbour that has closed its endpoint may have reused the buffer meanwhile.
  return !connection.channel().peer_has_left();
}

void DeviceSharing::on_unmap(const Connection& connection, uint64_t allocation) noexcept {
  const auto found = neighbours_.find(&connection);
  if (found != neighbours_.end() && found->second.backend)
    found->second.backend->unmap(found->second.exporter, allocation);
}

void DeviceSharing::on_lost(const Connection& connection) noexcept {
  const auto entry = neighbours_.extract(&connection);
  if (entry && entry.mapped().backend) entry.mapped().backend->unmap_all(entry.mapped().exporter);
}

}  // namespace rdmo
