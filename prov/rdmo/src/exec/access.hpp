// Checks a request's keys, rights and bounds. Every remote access to a region starts here.
#pragma once

#include <array>

#include <rdma/fi_ext_rdmo.h>

#include "base/iov.hpp"
#include "exec/region.hpp"
#include "wire/request.hpp"

namespace rdmo {

// A request with its pieces found in the target's memory.
struct Access {
  RequestHeader header;
  uint64_t cq_data;
  size_t total;  // The bytes of its records.
  Fault fault;   // The fault of the first bad piece.
  // For each piece: where it lies, and its length. An append's piece lies at its log or pointer word.
  const iovec* extents;
  // For each piece: its region, which is null for a bad piece.
  Region* const* regions;

  [[nodiscard]] size_t data_bytes() const noexcept { return header.data_bytes(total); }
  [[nodiscard]] size_t result_bytes() const noexcept { return header.result_bytes(total); }
  [[nodiscard]] Buffers buffers() const noexcept { return {extents, header.pieces, total}; }
};

// The Rights that a request needs of its regions.
inline uint8_t rights_needed(const RequestHeader& header) noexcept {
  return (header.writes() ? kMayWrite : 0) | (header.has(kFetch) ? kMayRead : 0);
}

// May an initiator of this realm use these bytes of the region, with these Rights?
RDMO_INLINE Reason check_piece(const Region& region, uint64_t realm, uint64_t address, size_t bytes,
                               uint8_t rights) noexcept {
  if (!region.open_to(realm)) return Reason::kUnknownKey;
  if ((region.rights & rights) != rights) return Reason::kNoRight;
  return in_bounds(region, address, bytes) ? Reason::kNone : Reason::kOutOfBounds;
}

class AccessChecker : Immovable {
 public:
  explicit AccessChecker(RegionTable& table, uint64_t realm = 0) : finder_(table), realm_(realm) {}

  RDMO_INLINE Region* find(uint64_t key) noexcept { return finder_.find(key); }

  // Checks the request, and fills `access`, which is valid until the next call. False if no initiator could
  // have sent this.
  [[nodiscard]] RDMO_INLINE bool check(const RequestView& request, Access& access) noexcept {
    const RequestHeader& header = request.header;
    access = {header, request.cq_data, 0, {}, extents_.data(), regions_.data()};
    const uint8_t rights = rights_needed(header);
    const std::byte* next = request.pieces;
    Piece piece{};
    for (uint16_t i = 0; i < header.pieces; ++i) {
      if (i == 0 || !header.has(kUniform)) {
        piece = load<Piece>(next);
        next += sizeof piece;
      } else {
        piece.address = load<uint64_t>(next);
        next += sizeof piece.address;
      }
      const bool window = i >= header.records();
      if (!window && piece.count > kMaxTransferBytes) return false;
      const size_t bytes = piece.count * header.element_bytes();
      if (!window) access.total += bytes;
      // How much of a log is touched is for its header to say.
      const size_t touched = header.is_append() && !window ? 0 : bytes;
      Reason reason = locate(piece, touched, window ? uint8_t{kMayWrite} : rights, i);
      if (reason == Reason::kNone && !window) reason = populate(header, touched, i);
      extents_[i].iov_len = bytes;
      if (reason != Reason::kNone && !access.fault) access.fault = {reason, i};
    }
    return access.total <= (header.verb == Verb::kAtomic ? kMaxAtomicBytes : kMaxTransferBytes);
  }

 private:
  RDMO_INLINE Reason locate(const Piece& piece, size_t bytes, uint8_t rights, size_t index) noexcept {
    regions_[index] = nullptr;
    Region* region = find(piece.key);
    if (region == nullptr) return Reason::kUnknownKey;
    if (const Reason reason = check_piece(*region, realm_, piece.address, bytes, rights);
        reason != Reason::kNone)
      return reason;
    regions_[index] = region;
    extents_[index].iov_base = region->from(piece.address).data();
    return Reason::kNone;
  }

  // Gives a piece its pages. For an append, that is the log's header or the pointer word. The executor sees
  // to the records.
  RDMO_INLINE Reason populate(const RequestHeader& header, size_t bytes, size_t index) noexcept {
    Region& region = *regions_[index];
    const auto* at = static_cast<const std::byte*>(extents_[index].iov_base);
    if (header.is_append()) bytes = std::min(region.room_from(at), sizeof(fi_rdmo_log));
    if (region.populate({at, bytes}, header.writes())) [[likely]]
      return Reason::kNone;
    regions_[index] = nullptr;
    return Reason::kNoSpace;
  }

  RegionFinder finder_;
  const uint64_t realm_;
  std::array<iovec, kMaxPieces> extents_;
  std::array<Region*, kMaxPieces> regions_;
};

}  // namespace rdmo
