// SPDX-License-Identifier: BSD-2-Clause
#include "proto/serve/grants.hpp"

#include "os/allocator.hpp"
#include "proto/transfer/remote_keys.hpp"

namespace rdmo {
namespace {

// To one connection. Further regions are served by frames.
constexpr size_t kMaxOffers = 256;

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

// The PinAccess or bulk bits that initiators' NICs get to the region.
unsigned Grants::nic_access(const Link& link, const Region& region) const noexcept {
  // A worker's copies to a device have no order with a NIC's.
  const uint8_t bulk_rights = region.on_device ? 0 : backend_.bulk_rights(region);
  const uint8_t rights = bulk_rights | backend_.direct_rights(region);
  const bool reads = (rights & kMayRead) != 0;
  // A NIC's write to a device is made visible by a read of the same region.
  const bool writes = (rights & kMayWrite) != 0 && (!region.on_device || (region.rights & kMayRead) != 0);
  unsigned access = 0;
  if (reads) access |= kPinRemoteRead;
  if (writes) access |= kPinRemoteWrite;
  if (bulk_rights != 0) return as_bulk(access);
  if (reads && writes && !region.on_device && link.coherent_atomics()) access |= kPinRemoteAtomic;
  return access;
}

void Grants::on_key_query(TargetConnection& from, uint64_t key) {
  Channel& channel = from.connection().channel();
  KeyReplyFrame reply{.key = key};
  const Region* region = context_.regions.find(key);
  if (region == nullptr) region = context_.regions.find_on_device(key);
  if (region != nullptr && region->open_to(context_.realm)) {
    reply.length = region->length;
    const bool may_tell =
        channel.traits().rdma && (from.nic_keys_.size() < kMaxNicKeys || from.nic_keys_.contains(key));
    const unsigned access = may_tell ? nic_access(channel.link(), *region) : 0;
    if (const Pin* pin = access != 0 ? pins_.for_peers(channel.link(), *region) : nullptr) {
      from.nic_keys_.insert(key);
      reply.access = static_cast<uint8_t>(access);
      reply.on_device = static_cast<uint8_t>(region->on_device);
      reply.origin = region->origin;
      reply.address = address_of(region->base);
      reply.remote_key = channel.share(*pin);
    }
  }
  from.outbox().send(reply);
}

bool Grants::may_offer(const TargetConnection& from, const Region& region) const noexcept {
  return from.connection().is_shm() && !region.closing && from.mapped_keys_.size() < kMaxOffers &&
         backend_.direct_rights(region) != 0 && !from.mapped_keys_.contains(region.key);
}

void Grants::offer_mapping(TargetConnection& from, const Access& access) {
  if (access.header.pieces == 0 || access.header.verb > Verb::kAtomic || !from.connection().has_channel())
    return;
  const Region* region = access.regions[0];
  if (region == nullptr || !region->allocated || !may_offer(from, *region)) return;
  const uint8_t rights = backend_.direct_rights(*region);
  from.mapped_keys_.insert(region->key);
  // The descriptor gives all of the allocation, so it goes only to those who could trace us anyway.
  const auto allocation = allocation_holding({region->base, region->length});
  shm::ShmChannel& channel = from.connection().shm();
  if (!allocation || !channel.same_user()) return;
  if (!from.is_mapper_)
    context_.regions.mappers().add(std::make_unique<NeighbourMapper>(channel.neighbour()));
  from.is_mapper_ = true;
  if (!channel.pass_descriptor(allocation->memory)) return;
  from.outbox().send(MapFrame{.rights = rights,
                              .key = region->key,
                              .origin = region->origin,
                              .length = region->length,
                              .offset = address_of(region->base) - address_of(allocation->mapping.data()),
                              .allocation_bytes = allocation->bytes});
}

void Grants::revoke(TargetConnection& from, const Region& region) {
  if (region.rights == 0) return;  // Such a region has no key of its own.
  const bool was_mapped = from.mapped_keys_.erase(region.key) != 0;
  if (was_mapped) from.connection().shm().publish_revocation();
  if (was_mapped || from.nic_keys_.erase(region.key) != 0)
    from.outbox().send(KeyFrame{.type = FrameType::kKeyRevoke, .key = region.key});
}

}  // namespace rdmo
