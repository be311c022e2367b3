// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transfer/remote_keys.hpp"

#include "exec/bounds.hpp"

namespace rdmo {
namespace {

constexpr unsigned kDenialsBeforeAsking = 64;

}  // namespace

RemoteKeys::Answer RemoteKeys::aim(RemoteRange& range, const Piece& piece, size_t bytes, unsigned access,
                                   Outbox& outbox) {
  if (regions_.size() > kMaxNicKeys) regions_.clear();
  const auto [found, is_new] = regions_.try_emplace(piece.key);
  Known& known = found->second;
  if (is_new) {
    outbox.channel()->expect_jobs();
    outbox.send(KeyFrame{.type = FrameType::kKeyQuery, .key = piece.key});
  }
  if (!known.answered) return Answer::kPending;
  const KeyReplyFrame& region = known.reply;
  if (region.access == 0) {
    if (--known.denials_left == 0) regions_.erase(found);
    return Answer::kDenied;
  }
  if ((region.access & access) == 0 || !in_bounds(region, piece.address, bytes)) return Answer::kDenied;
  range = {region.address + (piece.address - region.origin), bytes, region.remote_key};
  const bool misaligned = access == kPinRemoteAtomic && range.address % sizeof(uint64_t) != 0;
  if (misaligned) return Answer::kDenied;
  return region.on_device != 0 ? Answer::kAllowedOnDevice : Answer::kAllowed;
}

void RemoteKeys::on_reply(const KeyReplyFrame& reply) {
  const auto found = regions_.find(reply.key);
  // A key that is unknown now may be registered at any moment.
  if (found != regions_.end()) found->second = {reply, true, reply.length != 0 ? kDenialsBeforeAsking : 1};
}

}  // namespace rdmo
