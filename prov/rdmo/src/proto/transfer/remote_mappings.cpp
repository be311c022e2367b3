// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transfer/remote_mappings.hpp"

#include "exec/atomics.hpp"
#include "exec/signal.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace rdmo {
namespace {

// Are an atomic's operands, compare operands and results each one buffer?
bool has_plain_operands(const Post& post) noexcept {
  const RequestHeader& header = post.header;
  const size_t inputs = (header.writes() ? 1 : 0) + (header.compares() ? 1 : 0);
  return post.data.count == inputs && post.result.count == (header.has(kFetch) ? 1 : 0);
}

}  // namespace

RDMO_INLINE bool RemoteMappings::Mapping::permits(const Post& post) const noexcept {
  const RequestHeader& header = post.header;
  const uint8_t needed = rights_needed(header);
  const size_t element_bytes = header.element_bytes();
  // A wider or misaligned element changes under the target's lock, not by a CPU atomic.
  if ((rights & needed) != needed || element_bytes > sizeof(uint64_t)) return false;
  if (header.verb == Verb::kAtomic && !has_plain_operands(post)) return false;
  if (header.signals()) {
    const Piece word{post.signal.address, 1, post.signal.key};
    if (!holds(word, sizeof(uint64_t)) || address_of(at(word.address)) % sizeof(uint64_t) != 0) return false;
  }
  return std::all_of(post.pieces, post.pieces + header.pieces, [&](const Piece& piece) {
    return holds(piece, element_bytes) && (address_of(at(piece.address)) & (element_bytes - 1)) == 0;
  });
}

[[gnu::noinline]] void RemoteMappings::Mapping::copy_pieces(const Post& post) const noexcept {
  const bool writes = post.header.verb == Verb::kWrite;
  Cursor local(writes ? post.data.list : post.result.list);
  for (const Piece& piece : std::span(post.pieces, post.header.pieces)) {
    writes ? local.read(at(piece.address), piece.count) : local.write({at(piece.address), piece.count});
    std::atomic_thread_fence(std::memory_order_acq_rel);  // The pieces apply in array order.
  }
}

[[gnu::noinline]] void RemoteMappings::Mapping::accumulate(const Post& post) const noexcept {
  const RequestHeader& header = post.header;
  size_t done = 0;
  const auto part = [&](const Buffers& buffers, size_t index) {
    return index < buffers.count ? span_of(buffers.list[index]).data() + done : nullptr;
  };
  for (const Piece& piece : std::span(post.pieces, header.pieces)) {
    apply_atomic(header.datatype, header.op, at(piece.address), part(post.data, 0), part(post.data, 1),
                 part(post.result, 0), piece.count);
    done += piece.count * header.element_bytes();
  }
}

void RemoteMappings::on_offer(const MapFrame& offer) {
  if (!connection_.is_shm() || !within(offer.offset, offer.length, offer.allocation_bytes))
    return connection_.reject("a malformed offer of memory");
  const Fd memory = connection_.shm().take_descriptor();
  if (!memory || quota_.is_spent()) return;
  try {
    if (regions_.try_emplace(offer.key, offer, memory).second) quota_.take();
  } catch (const Error& error) {
    log_info("a neighbour's memory is reached by frames: %s", error.what());
  }
}

void RemoteMappings::on_revoke(uint64_t key) noexcept {
  ++revocations_;
  last_ = nullptr;
  quota_.give_back(regions_.erase(key));
}

void RemoteMappings::clear() noexcept {
  last_ = nullptr;
  quota_.give_back(regions_.size());
  regions_.clear();
}

bool RemoteMappings::apply(const Post& post) noexcept {
  const RequestHeader& header = post.header;
  if (header.verb > Verb::kAtomic || header.pieces == 0 || header.has(kNotify) || header.has(kCommit))
    return false;
  if (last_ == nullptr || last_->key != post.pieces->key) [[unlikely]] {
    const auto found = regions_.find(post.pieces->key);
    if (found == regions_.end()) return false;
    last_ = &found->second;
  }
  const Mapping& region = *last_;
  if (!region.permits(post) || !begin_access(region)) return false;
  if (header.verb == Verb::kWrite && header.pieces == 1) {
    post.data.gather(region.at(post.pieces->address));
  } else if (header.verb != Verb::kAtomic) {
    region.copy_pieces(post);
  } else {
    region.accumulate(post);
  }
  if (header.signals()) [[unlikely]]
    apply_signal(LocalMemory{}, header, region.at(post.signal.address), post.signal.value);
  end_access();
  return true;
}

}  // namespace rdmo
