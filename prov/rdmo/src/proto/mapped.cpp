// SPDX-License-Identifier: BSD-2-Clause
#include "proto/mapped.hpp"

#include "exec/atomics.hpp"
#include "os/allocator.hpp"
#include "os/error.hpp"
#include "os/log.hpp"
#include "proto/direct.hpp"

namespace rdmo {
namespace {

// Mappings are scarce: the kernel allows a process 65530 by default. Further regions are served by frames.
constexpr size_t kMaxOffers = 256;     // To one connection.
constexpr size_t kMaxMappings = 4096;  // In one endpoint.

RDMO_INLINE bool permits(const MappedRegion& region, const Post& post) noexcept {
  const RequestHeader& header = post.header;
  const uint8_t rights = (header.writes() ? kMayWrite : 0) | (header.has(kFetch) ? kMayRead : 0);
  const size_t element_bytes = header.element_bytes();
  // A wider or misaligned element changes under the target's lock, not by a CPU atomic.
  if ((region.rights & rights) != rights || element_bytes > sizeof(uint64_t)) return false;
  return std::all_of(post.pieces, post.pieces + header.pieces, [&](const Piece& piece) {
    return region.holds(piece, element_bytes) &&
           (address_of(region.at(piece.address)) & (element_bytes - 1)) == 0;
  });
}

[[gnu::noinline]] void copy_pieces(const MappedRegion& region, const Post& post) noexcept {
  const bool writes = post.header.verb == Verb::kWrite;
  Cursor local(writes ? post.data.list : post.result.list);
  for (const Piece& piece : std::span(post.pieces, post.header.pieces)) {
    writes ? local.read(region.at(piece.address), piece.count)
           : local.write({region.at(piece.address), piece.count});
  }
}

// Are the operands, the compare operands and the results each one buffer?
bool has_plain_operands(const Post& post) noexcept {
  const RequestHeader& header = post.header;
  const size_t inputs = (header.writes() ? 1 : 0) + (header.compares() ? 1 : 0);
  return post.data.count == inputs && post.result.count == (header.has(kFetch) ? 1 : 0);
}

[[gnu::noinline]] void accumulate(const MappedRegion& region, const Post& post) noexcept {
  const RequestHeader& header = post.header;
  size_t at = 0;
  const auto part = [&](const Buffers& buffers, size_t index) {
    return index < buffers.count ? span_of(buffers.list[index]).data() + at : nullptr;
  };
  for (const Piece& piece : std::span(post.pieces, header.pieces)) {
    apply_atomic(header.datatype, header.op, region.at(piece.address), part(post.data, 0), part(post.data, 1),
                 part(post.result, 0), piece.count);
    at += piece.count * header.element_bytes();
  }
}

class NeighbourMapper final : public Mapper {
 public:
  explicit NeighbourMapper(std::shared_ptr<const shm::Neighbour> neighbour)
      : neighbour_(std::move(neighbour)) {}

  [[nodiscard]] bool is_accessing(uint64_t key) const noexcept override {
    return neighbour_->is_accessing(key);
  }
  [[nodiscard]] bool has_left() const noexcept override { return neighbour_->has_left(); }

 private:
  std::shared_ptr<const shm::Neighbour> neighbour_;
};

}  // namespace

void Mapped::offer(Port& port, Connection& connection, const Access& access) {
  if (connection.link_kind != LinkKind::kShm || access.header.pieces == 0 || access.header.is_append())
    return;
  const Region* region = access.regions[0];
  if (region == nullptr || !region->allocated || connection.keys_offered.size() >= kMaxOffers) return;
  const uint8_t rights = unobserved_rights(port, *region);
  if (rights == 0 || !connection.keys_offered.insert(region->key).second) return;
  // The descriptor gives all of the allocation, so it goes only to those who could trace us anyway.
  const auto allocation = allocation_holding({region->base, region->length});
  shm::ShmChannel& channel = connection.local();
  if (!allocation || !channel.same_user()) return;
  if (!connection.is_mapper)
    port.regions.mappers().add(std::make_unique<NeighbourMapper>(channel.neighbour()));
  connection.is_mapper = true;
  if (!channel.pass_descriptor(allocation->memory)) return;
  connection.outbox.send(MapFrame{.rights = rights,
                                  .key = region->key,
                                  .origin = region->origin,
                                  .length = region->length,
                                  .offset = address_of(region->base) - address_of(allocation->mapping.data()),
                                  .allocation_bytes = allocation->bytes});
}

void Mapped::revoke(Connection& connection, const Region& region) {
  if (region.rights == 0 || connection.keys_offered.erase(region.key) == 0) return;
  connection.local().announce_revocation();
  connection.outbox.send(KeyFrame{.type = FrameType::kKeyRevoke, .key = region.key});
}

void Mapped::on_offer(Connection& connection, const MapFrame& offer) {
  if (connection.link_kind != LinkKind::kShm || !within(offer.offset, offer.length, offer.allocation_bytes)) {
    return port_.reject(connection, "a malformed offer of memory");
  }
  const Fd memory = connection.local().take_descriptor();
  if (!memory || count_ >= kMaxMappings) return;
  try {
    if (connection.mapped.try_emplace(offer.key, offer, memory).second) ++count_;
  } catch (const Error& error) {
    log_info("a neighbour's memory is reached by frames: %s", error.what());
  }
}

void Mapped::on_revoke(Connection& connection, uint64_t key) noexcept {
  ++connection.revocations;
  connection.last_mapped = nullptr;
  count_ -= connection.mapped.erase(key);
}

bool Mapped::apply(Connection& connection, const Post& post) {
  const RequestHeader& header = post.header;
  if (header.verb > Verb::kAtomic || header.pieces == 0 || header.has(kNotify) ||
      port_.ordering == Ordering::kAll || connection.peer->requests_in_flight != 0) {
    return false;
  }
  if (connection.last_mapped == nullptr || connection.last_mapped->key != post.pieces->key) [[unlikely]] {
    const auto found = connection.mapped.find(post.pieces->key);
    if (found == connection.mapped.end()) return false;
    connection.last_mapped = &found->second;
  }
  const MappedRegion& region = *connection.last_mapped;
  if (!permits(region, post) || (header.verb == Verb::kAtomic && !has_plain_operands(post)) ||
      !begin_access(connection, region)) {
    return false;
  }
  if (header.verb == Verb::kWrite && header.pieces == 1) {
    post.data.gather(region.at(post.pieces->address));
  } else if (header.verb != Verb::kAtomic) {
    copy_pieces(region, post);
  } else {
    accumulate(region, post);
  }
  end_access(port_, connection);
  return true;
}

}  // namespace rdmo
