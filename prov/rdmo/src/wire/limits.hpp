// The sizes that both ends of a connection rely on. Changing one changes the wire's version.
#pragma once

#include <bit>

#include "base/bytes.hpp"

namespace rdmo {

inline constexpr size_t kInjectBytes = 256;
// An injected compare has two operands. The receiver keeps this much data, whatever its limits.
inline constexpr size_t kNeverPulledBytes = 2 * kInjectBytes;
inline constexpr size_t kEagerBytes = 8 * kKiB;
inline constexpr size_t kSarBytes = 64 * kKiB;
inline constexpr size_t kHighLatencySarBytes = 256 * kKiB;
// Sizes above kEagerBytes fall into classes, each up to twice the size of the one before.
constexpr unsigned size_class(size_t bytes) noexcept {
  return static_cast<unsigned>(std::bit_width((bytes - 1) / kEagerBytes)) - 1;
}
// The data of one frame; for a request, its data and its pieces.
inline constexpr size_t kSegmentBytes = 32 * kKiB;
inline constexpr size_t kMaxTransferBytes = size_t{1} << 40;
// An atomic's operands are staged whole.
inline constexpr size_t kMaxAtomicBytes = size_t{1} << 30;
inline constexpr size_t kMaxPieces = 1024;
// A request's pieces and its signal's word.
inline constexpr size_t kMaxPlaces = kMaxPieces + 1;
// The regions whose NIC keys one connection carries.
inline constexpr size_t kMaxNicKeys = 16384;
// The requests that an endpoint may have outstanding to one peer, and the sends besides.
inline constexpr size_t kMaxOperations = 4096;
// An initiator's short path has this many places for requests to one peer, beside kMaxOperations. Results of
// up to kSmallBytes in them are beside kResultWindowBytes too.
inline constexpr size_t kMaxSmallRequests = 126;
// Sends that have left and wait for their receives count apart, since a later send may be what gets those
// posted.
inline constexpr size_t kMaxUnmatchedSends = size_t{1} << 20;
// The results that an initiator may await from one peer, among those that come in one frame. A target has to
// keep a copy of each while the link is full. Larger ones are read as the link takes them.
inline constexpr size_t kResultWindowBytes = kMiB;
constexpr size_t result_window_cost(size_t result_bytes) noexcept {
  return result_bytes <= kSegmentBytes ? result_bytes : 0;
}
// What the requests may cost that an executor holds for one connection's fences. It keeps each one's frame.
inline constexpr size_t kFenceWindowBytes = 256 * kKiB;
constexpr size_t fence_window_cost(size_t frame_bytes) noexcept { return frame_bytes + 256; }
// What a message costs in credit beyond its data: the receiver's bookkeeping, if it is unexpected.
inline constexpr size_t kMessageOverheadBytes = 640;
inline constexpr size_t kLargestEagerCost = kEagerBytes + kMessageOverheadBytes;
// Each side of a connection starts with this much credit.
inline constexpr size_t kReserveCredit = 2 * kLargestEagerCost;

}  // namespace rdmo
