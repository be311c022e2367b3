// SPDX-License-Identifier: BSD-2-Clause
#include "worker/placement.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace rdmo::worker {
namespace {

// An RDMA read needs nothing of the appender. But one that is refused is streamed instead, which does.
constexpr Instant kLongestSlice = std::chrono::seconds(1);

std::span<const iovec> logs_of(const Access& access) noexcept {
  return {access.extents, access.header.records()};
}

bool share_a_log(const Access& one, const Access& other) noexcept {
  return std::ranges::find_first_of(logs_of(one), logs_of(other), {}, &iovec::iov_base, &iovec::iov_base) !=
         logs_of(one).end();
}

std::vector<uint64_t> placing_words(const Access& access, HeaderCache& headers) {
  if (access.header.verb == Verb::kAppendPointer) return {headers.load(address_of(access.extents->iov_base))};
  std::vector<uint64_t> words;
  for (const iovec& log : logs_of(access)) {
    for (const size_t word : {offsetof(fi_rdmo_log, format), offsetof(fi_rdmo_log, capacity),
                              offsetof(fi_rdmo_log, tail), offsetof(fi_rdmo_log, truncations)})
      words.push_back(headers.load(address_of(log.iov_base) + word));
  }
  return words;
}

}  // namespace

struct FarPlacement::Hash {
  XXH3_state_t state{};
};

FarPlacement::FarPlacement(const Access& access, size_t slice_bytes)
    : access_(access), slice_bytes_(slice_bytes) {}

FarPlacement::~FarPlacement() = default;

bool FarPlacement::Fill::operator()(std::byte* at, size_t bytes) {
  const size_t start = std::exchange(asked_bytes_, asked_bytes_ + bytes);
  const size_t from = std::max(start, begin_);
  const size_t to = std::min(asked_bytes_, begin_ + slice_.size());
  part_ = from < to ? slice_.subspan(from - begin_, to - from) : Bytes();
  if (!part_.empty()) write_(pointer_at(address_of(at) + (from - start)), part_);
  return true;
}

uint64_t FarPlacement::Fill::checksum(uint64_t seed) {
  std::vector<uint64_t>& whole = placement_.checksums_;
  const size_t record = checked_records_++;
  if (record != whole.size()) return record < whole.size() ? whole[record] : 0;
  std::unique_ptr<Hash>& hash = placement_.hash_;
  if (!hash) {
    hash = std::make_unique<Hash>();
    XXH3_64bits_reset_withSeed(&hash->state, seed);
  }
  if (!part_.empty()) XXH3_64bits_update(&hash->state, part_.data(), part_.size());
  if (asked_bytes_ > begin_ + slice_.size()) return 0;
  whole.push_back(XXH3_64bits_digest(&hash->state));
  hash.reset();
  return whole.back();
}

bool Placements::keep_waiting(const Access& access, const FarPlacement* own) noexcept {
  if (holders_.empty() || !access.header.is_append()) return false;
  for (auto next = holders_.begin(); next != holders_.end();) {
    FarPlacement& holder = *next++;
    if (&holder == own || !share_a_log(holder.access_, access)) continue;
    if (now() < holder.lapses_at_) return true;
    holder.hook_.unlink();
  }
  return false;
}

bool Placements::hold(FarPlacement& placement, HeaderCache& headers, uint64_t batch) {
  std::vector<uint64_t> words = placing_words(placement.access_, headers);
  if (placement.placed_bytes_ == 0) {
    placement.header_words_ = std::move(words);
    holders_.push_back(placement);
  } else if (!placement.hook_.is_linked() || words != placement.header_words_) {
    return false;
  }
  placement.batch_ = batch;
  placement.lapses_at_ = kNever;
  return true;
}

void Placements::on_batch_ended(uint64_t batch) noexcept {
  for (FarPlacement& holder : holders_) {
    if (holder.batch_ == batch) holder.lapses_at_ = now() + kLongestSlice;
  }
}

}  // namespace rdmo::worker
