// SPDX-License-Identifier: BSD-2-Clause
// Checks the requests that name a region on a device, or one of several buffers.
#include "exec/access.hpp"

namespace rdmo {

Region* AccessChecker::find_on_device(Access& access, uint64_t key, size_t index) const noexcept {
  Region* region = finder_.table().find_on_device(key);
  if (region == nullptr || !region->open_to(realm_)) return nullptr;
  if (access.header.verb <= Verb::kAtomic) {
    access.on_device = true;
    return region;
  }
  if (!access.fault) access.fault = {Reason::kOnDevice, static_cast<uint16_t>(index)};
  return nullptr;
}

// Records the piece, cut where it passes from one buffer to the next. `spare` places are left for such cuts.
void AccessChecker::place_in_buffers(Access& access, const Piece& piece, size_t& spare) noexcept {
  RequestHeader& header = access.header;
  const size_t element_bytes = header.element_bytes();
  uint64_t address = piece.address;
  size_t left = piece.count * element_bytes;
  for (Region* region = find_buffer(access, header.pieces, piece.key, address);; region = region->next) {
    const bool is_cut = !header.is_append() && region != nullptr && region->next != nullptr &&
                        in_bounds(*region, address, 0) && !in_bounds(*region, address, left);
    const size_t bytes = is_cut ? region->from(address).size() : left;
    Reason reason = admit(region, address, bytes, header.is_append(), rights_needed(header));
    if (is_cut && reason == Reason::kNone && bytes % element_bytes != 0) reason = Reason::kSplitElement;
    if (is_cut && reason == Reason::kNone && spare == 0) reason = Reason::kTooManyPieces;
    const bool ends = !is_cut || reason != Reason::kNone;
    record(access, header.pieces++, region, address, ends ? left : bytes, reason);
    if (ends) return;
    --spare;
    address += bytes;
    left -= bytes;
  }
}

bool AccessChecker::check_in_buffers(const RequestView& request, Access& access) noexcept {
  const RequestHeader& sent = request.header;
  const bool uniform = sent.has(kUniform);
  access.header.flags &= ~kUniform;
  access.header.pieces = 0;
  access.fault = {};
  access.sent_as = sent_as_.data();
  size_t spare = kMaxPieces - sent.pieces;
  auto piece = load<Piece>(request.pieces);
  for (uint16_t i = 0; i < sent.pieces; ++i) {
    if (i != 0 && uniform) {
      piece.address = load<uint64_t>(request.pieces + sizeof piece + (i - 1) * sizeof piece.address);
    } else if (i != 0) {
      piece = load<Piece>(request.pieces + i * sizeof piece);
    }
    const size_t first = access.header.pieces;
    if (i < sent.records()) {
      if (piece.count > kMaxTransferBytes) return false;
      access.total += piece.count * sent.element_bytes();
      place_in_buffers(access, piece, spare);
    } else {
      check_window(access, piece);
      ++access.header.pieces;
    }
    std::fill(sent_as_.begin() + first, sent_as_.begin() + access.header.pieces, i);
  }
  sent_as_[access.header.pieces] = sent.pieces;
  if (sent.signals()) check_signal(access, request.signal);
  if (access.fault) access.fault.piece = sent_as_[access.fault.piece];
  if (access.fault && is_bare_notice(sent, access.total)) drop_piece(access);
  return is_within_limit(access);
}

}  // namespace rdmo
